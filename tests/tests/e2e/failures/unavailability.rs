//! How many nodes are down at once, with rival coordinators and with outages that are not ours.

use std::collections::BTreeSet;

use promises::{Event, History};

use crate::{failures::groups::*, support::*};

fn most_slots_at_once(history: &History) -> usize {
    let (mut held, mut most) = (BTreeSet::new(), 0);
    for entry in &history.entries {
        match &entry.event {
            Event::Applied { object, .. } if object["metadata"]["labels"]["bootc.dev/node-uid"].is_string() => {
                held.insert(object["metadata"]["uid"].as_str())
            }
            Event::Deleted { object, .. } => held.remove(&object["metadata"]["uid"].as_str()),
            _ => continue,
        };
        most = most.max(held.len());
    }
    most
}

#[test]
fn two_coordinators_one_of_them_stale_never_exceed_the_cap() {
    scenario(Options::with_nodes(20), async |s| {
        let wait_count = async |count| {
            let reached = |pool: &Object| pool["status"]["updatedCount"].as_u64() >= Some(count);
            s.wait(Kind::Pool, POOL, &format!("{count} updated nodes"), reached).await
        };
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({"rollout": {"maxUnavailable": 2, "paused": true}})).await?;
        wait_progress(s, POOL, &["20 staged"]).await?;

        // The rival's cache stops at the moment when it is about to hand out both slots.
        s.coordinator().stop().await?;
        let proxy = s.new_api_proxy()?;
        let tries = |refused| {
            let is_grant = |it: &&ApiRequest| it.method == "POST" && it.path.contains("/leases");
            proxy.requests().iter().filter(is_grant).any(|it| it.refused == refused)
        };
        let rival = s.coordinator().spawn_rival(&["--leader-elect=false"], Some(&proxy))?;
        until("the rival to watch the slots", async || {
            Ok(proxy.requests().iter().any(|it| it.path.contains("/leases") && it.path.contains("watch=true")))
        })
        .await?;
        proxy.fail_matching(StatusCode::INTERNAL_SERVER_ERROR, "/leases");
        s.edit_pool(json!({"rollout": {"paused": false}})).await?;
        until("the rival to try a grant", async || Ok(tries(true))).await?;
        proxy.stall_watches();
        s.coordinator().start().await?;
        until("both slots to be granted", async || Ok(s.list(Kind::Slot).await?.len() == 2)).await?;
        proxy.fail_matching(StatusCode::INTERNAL_SERVER_ERROR, "no request has this");
        wait_count(4).await?;

        proxy.heal();
        wait_count(8).await?;
        rival.check()?;
        assert_eq!(most_slots_at_once(&s.history().await?), 2);
        Ok(())
    });
}

#[test]
fn other_outages_use_up_the_budget_and_a_node_counts_once() {
    scenario(groups(&[("n", 5)]), async |s| {
        s.machine("n-5")?.power_off().await?;
        s.block_drain("n-1").await?;
        wait_not_ready(s, "n-5").await?;
        let v2 = s.push("v2").await?;
        roll_out(s, "n", &v2, json!({"rollout": {"maxUnavailable": 2}})).await?;
        s.wait_node("n-1", "Draining", "PDBBlocked").await?;
        wait_progress(s, "n", &["3 staged", "n-5 (NotReady)"]).await?;
        assert_eq!(s.list(Kind::Slot).await?.len(), 1);

        // Updating a node that is cordoned anyway takes no other down.
        set_cordon(s, "n-4", true).await?;
        s.unblock_drain("n-1").await?;
        wait_progress(s, "n", &["2/5 updated", "n-4 (cordoned)", "n-5 (NotReady)"]).await?;
        let history = s.history().await?;
        assert!(grants(&history, "n-2").is_empty() && grants(&history, "n-3").is_empty());

        s.annotate(Kind::Node, "n-3", "bootc.dev/skip", Some("true")).await?;
        set_faults(s, "n-2", |faults| faults.hold_boot = true)?;
        set_cordon(s, "n-4", false).await?;
        wait_not_ready(s, "n-2").await?;
        s.annotate(Kind::Node, "n-3", "bootc.dev/skip", None).await?;
        s.machine("n-5")?.power_on().await?;
        wait_updated(s, "n-3", &v2).await?;

        release_boot(s, "n-2").await?;
        s.wait_rolled_out("n", &v2).await.map(drop)
    });
}

#[test]
fn an_administrators_cordon_stays_throughout() {
    scenario(groups(&[("n", 2)]), async |s| {
        s.block_drain("n-1").await?;
        set_cordon(s, "n-1", true).await?;
        let v2 = s.push("v2").await?;
        roll_out(s, "n", &v2, json!({"rollout": {"maxUnavailable": 2}})).await?;
        s.wait_node("n-1", "Draining", "PDBBlocked").await?;
        s.machine("n-1")?.stop_agent().await?;
        s.machine("n-1")?.start_agent().await?;
        s.unblock_drain("n-1").await?;
        s.wait_rolled_out("n", &v2).await?;

        s.delete(Kind::Pool, "n").await?;
        s.wait_gone(Kind::Pool, "n").await?;
        assert_eq!(s.get(Kind::Node, "n-1").await?.traces(), ["a cordon"]);
        assert!(uncordoned_at(&s.history().await?, "n-1").is_err());
        Ok(())
    });
}
