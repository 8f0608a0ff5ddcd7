//! A canary that was verified, and then turns unhealthy during its soak.

use crate::{failures::groups::*, going_back::way_back::*, support::*};

/// A canary that passed on one digest says nothing about the next.
async fn roll_out_after_a_good_image(s: &Scenario, group: &str, image: &Image, policy: Value) -> Result<()> {
    let v1 = s.push(FIRST_IMAGE).await?;
    s.create_named_pool(group, json!({"group": group}), &v1.reference(), policy).await?;
    s.wait_rolled_out(group, &v1).await?;
    let second = format!("{group}-2");
    set_faults(s, &second, |faults| faults.hold_pulls = true)?;
    edit(s, group, json!({"image": {"ref": image.reference()}})).await?;
    wait_updated(s, &format!("{group}-1"), image).await?;
    set_faults(s, &second, |faults| faults.hold_pulls = false)
}

#[test]
fn a_canary_that_ails_in_its_soak_halts_the_rollout_before_a_second_node() {
    scenario(groups(&[("unit", 2), ("dead", 2)]), async |s| {
        let v2 = s.push("v2").await?;
        let rollout = json!({"maxUnavailable": 2, "canary": {"nodes": 1, "soak": "1h"}});
        let policy = json!({"rollout": rollout, "health": {"units": ["app.service"]}, "rollback": {"pool": true}});
        roll_out(s, "unit", &v2, policy).await?;
        roll_out_after_a_good_image(s, "dead", &v2, json!({"rollout": rollout})).await?;
        let start_app = async || {
            s.wait_node("unit-1", "Verifying", "WaitingForHealth").await?;
            let start = "systemd-run --unit=app --property=Type=oneshot --property=RemainAfterExit=yes bootc status";
            ensure!(s.machine("unit-1")?.run(&start.split(' ').collect::<Vec<_>>()).await?.status.success());
            Ok(())
        };
        start_app().await?;
        for pool in ["unit", "dead"] {
            wait_progress(s, pool, &["The canary soaks until"]).await?;
        }

        s.machine("dead-1")?.power_off().await?;
        assert!(s.machine("unit-1")?.run(&["systemctl", "stop", "app.service"]).await?.status.success());
        // The way back is an ordinary update, with the same checks.
        start_app().await?;
        wait_back_in_service(s, "unit-1", "RunsLastGoodImage").await?;
        for (pool, canary) in [("unit", "unit-1"), ("dead", "dead-1")] {
            let pool = wait_halted(s, pool, "its canary failed").await?;
            assert_eq!(failures(&pool), [(canary, "CanaryUnhealthy")]);
            assert_ne!(pool["status"]["lastGoodImage"], v2.reference());
        }

        // The halt outlasts the canary's recovery.
        s.machine("dead-1")?.power_on().await?;
        s.wait_node("dead-2", "Staged", "RolloutHalted").await?;
        s.wait_node("unit-2", "UpToDate", "RunsLastGoodImage").await?;
        wait_halted(s, "dead", "its canary failed").await?;
        let history = s.history().await?;
        assert!(!was_disturbed(&history, "unit-2") && !was_disturbed(&history, "dead-2"));

        let v3 = s.push("v3").await?;
        edit(s, "dead", json!({"image": {"ref": v3.reference()}, "rollout": {"canary": {"soak": "1s"}}})).await?;
        s.wait_rolled_out("dead", &v3).await.map(drop)
    });
}
