//! A node that fails its health checks returns to its previous deployment.

use crate::{failures::groups::*, going_back::way_back::*, support::*};

/// Kills the agent, and returns once its successor has asked for the reboot too.
async fn crash_agent(s: &Scenario, node: &str) -> Result<()> {
    let machine = s.machine(node)?;
    machine.agent().context("no agent runs")?.kill();
    machine.stop_agent().await?;
    let requests = async || anyhow::Ok(commands(&s.history().await?, node, "reboot").len());
    let before = requests().await?;
    machine.start_agent().await?;
    until("another request to reboot", async || Ok(requests().await? > before)).await
}

#[test]
fn an_unhealthy_node_goes_back_in_its_slot_with_one_toggle_however_its_agent_crashes() {
    scenario(groups(&[("back", 1), ("kept", 1)]), async |s| {
        let v2 = s.push("v2").await?;
        let mut policy = json!({"health": {"units": ["kubelet.service", "storage.service"]}, "rollout": {"rebootTimeoutSeconds": 8}});
        set_faults(s, "back-1", |faults| faults.hold_boot = true)?;
        roll_out(s, "back", &v2, policy.clone()).await?;
        policy["rollback"] = json!({"node": false});
        roll_out(s, "kept", &v2, policy).await?;
        wait_off(s, "back-1").await?;
        set_faults(s, "back-1", |faults| faults.ignore_reboot = true)?;
        release_boot(s, "back-1").await?;

        until("the toggle", async || Ok(s.host_status("back-1")?["rollbackQueued"] == true)).await?;
        for _ in 0..2 {
            crash_agent(s, "back-1").await?;
            assert_eq!(s.host_status("back-1")?["rollbackQueued"], true);
        }
        set_faults(s, "back-1", |faults| faults.ignore_reboot = false)?;
        let node = wait_back_in_service(s, "back-1", "VerificationTimedOut").await?;
        for words in ["was rolled back", "not active: storage.service."] {
            assert!(node.ours("message").contains(words), "{node:?}");
        }
        assert_eq!(failures(&wait_halted(s, "back", "").await?).len(), 1);

        // It remembers the failure, and does not stage the image again.
        let machine = s.machine("back-1")?;
        machine.stop_agent().await?;
        machine.start_agent().await?;
        wait_probe(&machine.agent().context("no agent runs")?, true).await?;
        wait_back_in_service(s, "back-1", "VerificationTimedOut").await?;
        assert!(s.host_status("back-1")?["staged"].is_null());

        assert!(s.wait_node("kept-1", "Failed", "VerificationTimedOut").await?.is_cordoned());
        assert_eq!((s.booted("kept-1")?.as_str(), held_slot(s, "kept-1").await?.ours("outcome")), ("v2", ""));

        let history = s.history().await?;
        assert_eq!([toggles(&history, "back-1"), toggles(&history, "kept-1")], [1, 0]);
        assert_eq!([history.reboots("back-1"), grants(&history, "back-1").len()], [2, 1]);
        assert!(Some(&uncordoned_at(&history, "back-1")?) > commands(&history, "back-1", "reboot").last());
        Ok(())
    });
}
