//! A bad image halts its rollout, and only a retry or a new digest resumes it.

use crate::{failures::groups::*, support::*};

async fn wait_halt(s: &Scenario, pool: &str, why: &str) -> Result<Object> {
    let message = s.wait_condition(pool, "Degraded", "RolloutHalted").await?;
    let pool = s.get(Kind::Pool, pool).await?;
    ensure!(message.contains(why) && pool.condition("Stalled")["status"] == "True", "{message}");
    Ok(pool)
}

#[test]
fn hosts_that_fall_back_halt_the_rollout_until_a_retry_or_a_new_digest() {
    scenario(groups(&[("n", 3)]), async |s| {
        let bad = s.registry().push(&ImageSpec::new("bad").fault(ImageFault::FinalizeFails)).await?;
        roll_out(s, "n", &bad, json!({})).await?;
        let halted = wait_halt(s, "n", "maxFailures (2)").await?;
        let [("n-1", "BootedOldImage"), (second, "BootedOldImage")] = failures(&halted)[..] else {
            panic!("{halted:?}")
        };
        let spared = if second == "n-2" { "n-3" } else { "n-2" };
        for name in ["n-1", second] {
            let node = s.wait_node(name, "Failed", "BootedOldImage").await?;
            assert!(!node.is_cordoned() && node.ours("message").contains("No space left on device"), "{node:?}");
        }
        until("the slots to be freed", async || Ok(s.list(Kind::Slot).await?.is_empty())).await?;

        s.coordinator().kill();
        s.machines().destroy("n-1").await?;
        s.delete(Kind::Node, "n-1").await?;
        s.machine(second)?.reboot().await?;
        s.coordinator().start().await?;
        let pool = s.wait(Kind::Pool, "n", "two nodes", |pool| pool["status"]["nodeCount"] == 2).await?;
        assert_eq!(failures(&pool), failures(&halted));
        assert_eq!(pool["status"]["haltReason"], halted["status"]["haltReason"]);
        s.wait_node(spared, "Staged", "RolloutHalted").await?;
        let history = s.history().await?;
        assert_eq!([history.reboots(second), history.reboots(spared)], [1, 0]);

        s.annotate(Kind::Pool, "n", "bootc.dev/retry", Some("1")).await?;
        s.wait_node(spared, "Failed", "BootedOldImage").await?;
        wait_halt(s, "n", "maxFailures (2)").await?;
        let history = s.history().await?;
        assert_eq!([history.reboots(second), history.reboots(spared)], [2, 1]);

        let v2 = s.push("v2").await?;
        edit(s, "n", json!({"image": {"ref": v2.reference()}})).await?;
        let pool = s.wait_rolled_out("n", &v2).await?;
        assert!(failures(&pool).is_empty() && pool["status"]["haltReason"].is_null(), "{pool:?}");
        Ok(())
    });
}

#[test]
fn a_node_rolled_back_by_hand_stays_back_until_it_is_told_to_retry() {
    scenario(groups(&[("n", 1)]), async |s| {
        let machine = s.machine("n-1")?;
        let v2 = s.push("v2").await?;
        roll_out(s, "n", &v2, json!({})).await?;
        s.wait_rolled_out("n", &v2).await?;

        assert!(machine.run(&["bootc", "rollback"]).await?.status.success());
        machine.reboot().await?;
        s.wait_node("n-1", "Failed", "RolledBack").await?;
        s.wait_condition("n", "Stalled", "NodeDegraded").await?;
        let pool = s.get(Kind::Pool, "n").await?;
        assert_eq!(failures(&pool), [("n-1", "RolledBack")]);
        assert!(pool["status"]["haltReason"].is_null() && pool["status"]["lastGoodImage"] == v2.reference());

        machine.stop_agent().await?;
        machine.start_agent().await?;
        wait_probe(&machine.agent().context("no agent")?, true).await?;
        assert_eq!(s.get(Kind::Node, "n-1").await?.ours("reason"), "RolledBack");
        assert!(s.host_status("n-1")?["staged"].is_null());

        s.annotate(Kind::Node, "n-1", "bootc.dev/retry", Some("1")).await?;
        wait_updated(s, "n-1", &v2).await?;
        s.wait_condition("n", "Degraded", "Healthy").await?;
        assert_eq!(s.history().await?.reboots("n-1"), 2);
        Ok(())
    });
}

#[test]
fn a_node_that_never_returns_has_failed_and_keeps_its_slot_until_it_is_deleted() {
    scenario(groups(&[("n", 2)]), async |s| {
        let bad = s.registry().push(&ImageSpec::new("bad").fault(ImageFault::NoBoot)).await?;
        roll_out(s, "n", &bad, json!({"rollout": {"rebootTimeoutSeconds": 3}})).await?;
        wait_off(s, "n-1").await?;
        let pool = wait_halt(s, "n", "every slot is held by a failed node").await?;
        assert_eq!(failures(&pool), [("n-1", "RebootTimedOut")]);

        // A new digest ends the halt, but the node is as unavailable as before.
        let v2 = s.push("v2").await?;
        edit(s, "n", json!({"image": {"ref": v2.reference()}})).await?;
        let queued =
            |node: &Object| node.ours("staged-image") == v2.reference() && node.ours("reason") == "WaitingForSlot";
        s.wait(Kind::Node, "n-2", "a place in the queue", queued).await?;
        wait_progress(s, "n", &["1 staged", "Slots overdue: n-1"]).await?;
        assert!(grants(&s.history().await?, "n-2").is_empty());
        assert!(s.wait_condition("n", "Stalled", "RebootTimedOut").await?.contains("release n-1"));

        edit(s, "n", json!({"rollout": {"paused": true}})).await?;
        s.wait_node("n-2", "Staged", "Paused").await?;
        s.delete(Kind::Node, "n-1").await?;
        until("the slot to be freed", async || Ok(s.list(Kind::Slot).await?.is_empty())).await?;
        edit(s, "n", json!({"rollout": {"paused": false, "rebootTimeoutSeconds": 600}})).await?;
        s.wait_rolled_out("n", &v2).await.map(drop)
    });
}
