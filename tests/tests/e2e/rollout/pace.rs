//! Who goes when, and what the pool says meanwhile.

use std::collections::BTreeSet;

use promises::{Event, History};

use crate::{rollout::evidence::*, support::*};

const NODES: [&str; 3] = ["node-1", "node-2", "node-3"];

/// The most slots that existed at once.
pub fn most_slots(history: &History) -> usize {
    let is_slot = |lease: &Value| lease["metadata"]["labels"]["bootc.dev/pool-uid"].is_string();
    let mut held = BTreeSet::new();
    let counts = history.entries.iter().map(|entry| {
        match &entry.event {
            Event::Applied { object, .. } if is_slot(object) => held.insert(object["metadata"]["uid"].as_str()),
            Event::Deleted { object, .. } => held.remove(&object["metadata"]["uid"].as_str()),
            _ => false,
        };
        held.len()
    });
    counts.max().unwrap_or(0)
}

/// The pool's row in `kubectl get`, by column.
async fn row(s: &Scenario) -> Result<Value> {
    let table = output_of(s.kubectl().args(["get", "bnp", POOL])).await?;
    let (header, row) = table.split_once('\n').context("no row")?;
    let cell = |title: &str| {
        let start = header.find(&format!(" {title} "))? + 1;
        row.get(start..)?.split(' ').next()
    };
    Ok(json!(["NODES", "UPDATED", "UPDATING", "DEGRADED"].map(cell)))
}

#[test]
fn three_nodes_go_one_at_a_time_and_the_pool_counts_them() {
    scenario(Options::with_nodes(3), async |s| {
        let (v1, v2) = (s.push("v1").await?, s.push("v2").await?);
        s.create_pool(&v1.reference(), no_slots()).await?;
        s.wait_rolled_out(POOL, &v1).await?;

        s.edit_pool(json!({"image": {"ref": v2.reference()}})).await?;
        let progress = "0/3 updated; 0 pending, 0 staging, 3 staged, 0 rebooting, 0 degraded";
        let pool = wait_says(s, POOL, "UpToDate", "RolloutInProgress", progress).await?;
        assert_eq!(pool.condition("UpToDate")["status"], "False");
        assert_eq!(pool.condition("Reconciling")["status"], "True");
        assert_eq!(pool["status"]["targetDigest"], v2.digest);
        assert_eq!(pool["status"]["deployedDigest"], v1.digest);
        assert_eq!(pool["status"]["updateAvailable"], true);
        assert_eq!(row(s).await?, json!(["3", "", "3", ""]));
        let history = s.history().await?;
        NODES.iter().try_for_each(|node| ensure_undisturbed(&history, node))?;

        // The longest waiting goes first, and names break a tie.
        let mut queue = NODES;
        queue.sort_by_key(|node| {
            let mut reports = history.node(node).map(|(_, node, _)| Object(node.clone()));
            reports.find(|node| node.ours("phase") == "Staging").map(|node| node.ours("since").to_owned())
        });
        s.block_drain(queue[1]).await?;
        s.edit_pool(json!({"rollout": null})).await?;
        s.wait_node(queue[1], "Draining", "PDBBlocked").await?;
        let progress = "1/3 updated; 0 pending, 0 staging, 1 staged, 1 rebooting, 0 degraded";
        let pool = wait_says(s, POOL, "UpToDate", "RolloutInProgress", progress).await?;
        assert_eq!(pool["status"]["deployedDigest"], v1.digest);
        assert_eq!(row(s).await?, json!(["3", "1", "2", ""]));
        assert_eq!((s.booted(queue[0])?, s.booted(queue[2])?), ("v2".into(), "v1".into()));

        s.unblock_drain(queue[1]).await?;
        let pool = s.wait_rolled_out(POOL, &v2).await?;
        assert_eq!(pool.condition("UpToDate")["reason"], "AllUpdated");
        assert_eq!(pool.condition("Degraded")["reason"], "Healthy");
        assert_eq!(pool.condition("Ready")["status"], "True");
        assert_eq!(pool["status"]["updateAvailable"], Value::Null);
        assert_eq!(row(s).await?, json!(["3", "3", "", ""]));
        let history = s.history().await?;
        assert_eq!(most_slots(&history), 1);
        assert_eq!(NODES.map(|node| history.reboots(node)), [1; 3]);
        Ok(())
    });
}

#[test]
fn a_paused_pool_stages_but_does_not_reboot_until_it_is_resumed() {
    scenario(cluster_of(["by-spec", "by-annotation"].map(loner)), async |s| {
        let (v1, v2) = (s.push("v1").await?, s.push("v2").await?);
        create_pool_for(s, "by-spec", &v2.reference(), json!({"rollout": {"paused": true}})).await?;
        create_pool_for(s, "by-annotation", &v1.reference(), json!({})).await?;
        s.annotate(Kind::Pool, "by-annotation", "bootc.dev/paused", Some("true")).await?;
        edit(s, "by-annotation", json!({"image": {"ref": v2.reference()}})).await?;
        for name in ["by-spec", "by-annotation"] {
            assert_eq!(s.wait_node(name, "Staged", "Paused").await?.ours("staged-image"), v2.reference());
            let pool = wait_says(s, name, "UpToDate", "Paused", "0/1 updated; 0 pending, 0 staging, 1 staged").await?;
            assert_eq!(pool.condition("UpToDate")["status"], "False");
        }

        ensure_undisturbed(&s.history().await?, "by-spec")?;
        edit(s, "by-spec", json!({"rollout": {"paused": false}})).await?;
        s.wait_rolled_out("by-spec", &v2).await?;
        ensure_undisturbed(&s.history().await?, "by-annotation")?;

        // A pause also gives back a node that is draining.
        s.block_drain("by-annotation").await?;
        s.annotate(Kind::Pool, "by-annotation", "bootc.dev/paused", None).await?;
        s.wait_node("by-annotation", "Draining", "PDBBlocked").await?;
        s.annotate(Kind::Pool, "by-annotation", "bootc.dev/paused", Some("true")).await?;
        assert!(!s.wait_node("by-annotation", "Staged", "Paused").await?.is_cordoned());
        s.unblock_drain("by-annotation").await?;
        s.annotate(Kind::Pool, "by-annotation", "bootc.dev/paused", None).await?;
        s.wait_rolled_out("by-annotation", &v2).await.map(drop)
    });
}

#[test]
fn waiting_nodes_never_boot_a_target_that_was_abandoned() {
    scenario(Options::with_nodes(2), async |s| {
        let (v2, v3) = (s.push("v2").await?, s.push("v3").await?);
        // Already out of service, so it goes first.
        s.patch(Kind::Node, "node-2", json!({"spec": {"unschedulable": true}})).await?;
        set_faults(s, "node-2", |faults| faults.hold_boot = true)?;
        s.create_pool(&v2.reference(), json!({"rollout": {"maxUnavailable": 1}})).await?;
        let first = s.machine("node-2")?;
        until("node-2 to go down", async || Ok(first.host().power()? == simhost::Power::Off)).await?;
        wait_staged(s, "node-1", &v2).await?;

        s.edit_pool(json!({"image": {"ref": v3.reference()}, "rollout": {"countOtherOutages": false}})).await?;
        wait_staged(s, "node-1", &v3).await?;
        set_faults(s, "node-2", |faults| faults.hold_boot = false)?;
        first.power_on().await?;
        s.wait_rolled_out(POOL, &v3).await?;

        let history = s.history().await?;
        assert_eq!((history.reboots("node-1"), history.reboots("node-2")), (1, 2));
        assert_eq!(s.host_status("node-1")?["rollback"]["image"]["version"], "v1");
        let cordons = history.node("node-2").map(|(_, node, _)| node["spec"]["unschedulable"] == true);
        assert!(cordons.skip_while(|cordoned| !cordoned).all(|cordoned| cordoned), "someone's cordon was lifted");
        Ok(())
    });
}

#[test]
fn the_longest_names_give_valid_slots_that_do_not_collide() {
    // Between them, the two stems have a dot at every place where a name could be cut.
    let stems = ["n.".repeat(126), format!("n{}n", "n.".repeat(125))];
    let names: Vec<_> = stems.iter().flat_map(|stem| ["a", "b"].map(|last| format!("{stem}{last}"))).collect();
    assert!(names.iter().all(|name| name.len() == 253));
    let nodes = names.iter().enumerate().map(|(index, name)| node_in(&index.to_string(), name));
    scenario(cluster_of(nodes), async |s| {
        let v2 = s.push("v2").await?;
        for (index, name) in names.iter().enumerate() {
            set_faults(s, name, |faults| faults.hold_boot = true)?;
            s.create_named_pool(name, json!({"pool": index.to_string()}), &v2.reference(), json!({})).await?;
        }
        for name in &names {
            let machine = s.machine(name)?;
            until("a node to go down", async || Ok(machine.host().power()? == simhost::Power::Off)).await?;
        }
        let slots = s.list(Kind::Slot).await?;
        let holders: BTreeSet<_> = slots.iter().filter_map(|slot| slot["spec"]["holderIdentity"].as_str()).collect();
        assert_eq!(holders, names.iter().map(String::as_str).collect());

        for name in &names {
            set_faults(s, name, |faults| faults.hold_boot = false)?;
            s.machine(name)?.power_on().await?;
        }
        for name in &names {
            s.wait_rolled_out(name, &v2).await?;
            assert_eq!(s.get(Kind::Node, name).await?.ours("pool"), name);
        }
        Ok(())
    });
}
