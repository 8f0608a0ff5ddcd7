//! The settings of a drain, a cluster of one node, and a spec that turns invalid in mid-update.

use jiff::SignedDuration;
use promises::Actor;

use crate::{failures::groups::*, policy::turns::*, support::*};

#[test]
fn a_drain_follows_its_settings_and_an_invalid_edit_strands_no_node() {
    let pools = [("balanced", 1), ("patient", 1), ("forced", 1), ("failed", 1), ("draining", 1), ("booting", 2)];
    scenario(busy_groups(&pools), async |s| {
        let v2 = s.push("v2").await?;
        futures::try_join!(
            load_balancers_get_their_delay(s, &v2),
            a_node_waits_for_a_budget_without_a_slot(s, &v2),
            a_timeout_forces_the_reboot_or_fails_the_node(s, &v2),
            an_invalid_edit_ends_a_drain_and_lets_a_reboot_finish(s, &v2),
        )
        .map(drop)
    });
}

async fn load_balancers_get_their_delay(s: &Scenario, image: &Image) -> Result<()> {
    let delay = SignedDuration::from_secs(6);
    s.run_pod("web", "balanced-1", json!({})).await?;
    roll_out(s, "balanced", image, json!({"drain": {"loadBalancerDelay": format!("{delay:#}")}})).await?;
    s.wait_rolled_out("balanced", image).await?;
    assert!(!is_out_of_load_balancers(&s.get(Kind::Node, "balanced-1").await?));

    let history = s.history().await?;
    let writes = history.node("balanced-1").filter(|(.., by)| *by == Actor::Agent);
    let writes: Vec<_> = writes.map(|(at, node, _)| (at, Object(node.clone()))).collect();
    let left = writes.iter().position(|(_, node)| is_out_of_load_balancers(node)).context("it never left")?;
    assert_eq!(writes[left].1.ours("reason"), "WaitingForLoadBalancers");
    // The agent reads its clock between this write and the one before.
    assert!(history.evictions("balanced-1").next().context("no eviction")?.0 >= writes[left - 1].0 + delay);
    Ok(())
}

async fn a_node_waits_for_a_budget_without_a_slot(s: &Scenario, image: &Image) -> Result<()> {
    s.block_drain("patient-1").await?;
    let sibling = json!({"name": "sibling", "labels": {"app": "pinned-patient-1"}});
    let unscheduled = json!({"schedulerName": "none", "containers": [{"name": "app", "image": "app"}]});
    s.create(Kind::Pod, json!({"metadata": sibling, "spec": unscheduled})).await?;
    s.wait(Kind::Budget, "pinned-patient-1", "a missing pod", |budget| budget["status"]["expectedPods"] == 2).await?;
    roll_out(s, "patient", image, json!({"drain": {"waitForBudgets": true}})).await?;
    assert_says(&wait_held(s, "patient-1", image, "WaitingForBudget").await?, "default/pinned-patient-1");
    wait_progress(s, "patient", &["patient-1 (WaitingForBudget)"]).await?;
    ensure_no_grant(s, "patient-1").await?;

    s.patch(Kind::Budget, "pinned-patient-1", json!({"spec": {"minAvailable": 0}})).await?;
    s.wait_rolled_out("patient", image).await.map(drop)
}

async fn a_timeout_forces_the_reboot_or_fails_the_node(s: &Scenario, image: &Image) -> Result<()> {
    for (pool, choice) in [("forced", "Force"), ("failed", "Fail")] {
        s.block_drain(&format!("{pool}-1")).await?;
        roll_out(s, pool, image, json!({"rollout": {"drainTimeoutSeconds": 5}, "drain": {"onTimeout": choice}}))
            .await?;
    }
    assert_eq!(failures(&s.wait_rolled_out("forced", image).await?), []);
    assert!(s.get(Kind::Pod, "pinned-forced-1").await?["metadata"]["deletionTimestamp"].is_null());

    assert!(!s.wait_node("failed-1", "Failed", "DrainTimedOut").await?.is_cordoned());
    s.wait_condition("failed", "Degraded", "RolloutHalted").await?;
    assert_eq!(failures(&s.get(Kind::Pool, "failed").await?), [("failed-1", "DrainTimedOut")]);
    let history = s.history().await?;
    assert_eq!([history.reboots("forced-1"), history.reboots("failed-1")], [1, 0]);
    Ok(())
}

async fn an_invalid_edit_ends_a_drain_and_lets_a_reboot_finish(s: &Scenario, image: &Image) -> Result<()> {
    let pools = ["draining", "booting"];
    s.block_drain("draining-1").await?;
    set_faults(s, "booting-1", |faults| faults.hold_boot = true)?;
    for pool in pools {
        roll_out(s, pool, image, json!({})).await?;
    }
    s.wait_node("draining-1", "Draining", "PDBBlocked").await?;
    wait_off(s, "booting-1").await?;
    for pool in pools {
        edit(s, pool, json!({"rollout": {"settle": "3 fortnights"}})).await?;
        s.wait_condition(pool, "Degraded", "InvalidSpec").await?;
    }

    release_boot(s, "booting-1").await?;
    assert!(!wait_updated(s, "booting-1", image).await?.is_cordoned());
    assert!(!wait_held(s, "draining-1", image, "PoolInvalid").await?.is_cordoned());
    wait_held(s, "booting-2", image, "PoolInvalid").await?;
    for node in ["draining-1", "booting-1"] {
        until("the slot to be freed", async || Ok(slot_of(s, node).await?.is_none())).await?;
    }
    ensure_no_grant(s, "booting-2").await?;

    s.unblock_drain("draining-1").await?;
    for pool in pools {
        edit(s, pool, json!({"rollout": {"settle": null}})).await?;
    }
    for pool in pools {
        s.wait_rolled_out(pool, image).await?;
    }
    Ok(())
}

#[test]
fn the_only_node_refuses_an_impossible_drain_and_otherwise_updates_like_any_other() {
    scenario(Options { coordinator_in_cluster: true, ..Options::with_nodes(1) }, async |s| {
        s.run_pod("dns", "node-1", json!({})).await?;
        let budget = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "dns"}}});
        s.create(Kind::Budget, json!({"metadata": {"name": "dns"}, "spec": budget})).await?;
        s.wait(Kind::Budget, "dns", "its pod", |budget| budget["status"]["currentHealthy"] == 1).await?;
        let (v2, v3) = (s.push("v2").await?, s.push("v3").await?);
        s.create_pool(&v2.reference(), json!({"rollout": {"maxUnavailable": "10%"}})).await?;
        assert_says(&wait_held(s, "node-1", &v2, "DrainImpossible").await?, "default/dns");
        assert!(s.wait_condition(POOL, "Degraded", "NodeDegraded").await?.contains("drain.mode"));
        ensure_no_grant(s, "node-1").await?;

        s.edit_pool(json!({"drain": {"mode": "Skip"}})).await?;
        s.wait_rolled_out(POOL, &v2).await?;
        assert!(!s.get(Kind::Node, "node-1").await?.is_cordoned());
        assert_eq!((s.booted("node-1")?.as_str(), s.history().await?.evictions("node-1").count()), ("v2", 0));

        // Now it evicts the coordinator too, and finishes without one.
        s.delete(Kind::Budget, "dns").await?;
        s.edit_pool(json!({"image": {"ref": v3.reference()}, "drain": null})).await?;
        s.wait_rolled_out(POOL, &v3).await?;
        let history = s.history().await?;
        assert!(history.evictions("node-1").any(|(_, pod)| pod.starts_with("bootc-system/bootc-coordinator")));
        assert_eq!(history.reboots("node-1"), 2);
        Ok(())
    });
}
