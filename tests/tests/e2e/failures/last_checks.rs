//! Between the last eviction and the reboot: volumes, a pod that comes late, and a cordon that is lifted.

use jiff::Timestamp;

use crate::{failures::groups::*, support::*};

#[test]
fn the_reboot_waits_for_an_evicted_pods_volume_until_the_drain_times_out() {
    scenario(groups(&[("slow", 1), ("stuck", 1)]), async |s| {
        run_daemon_pod(s, "slow-1").await?;
        s.run_pod("db", "slow-1", json!({})).await?;
        set_volumes(s, "slow-1", &["db"], &["db"]).await?;
        set_volumes(s, "stuck-1", &["db"], &[]).await?;
        let v2 = s.push("v2").await?;
        roll_out(s, "slow", &v2, json!({})).await?;
        assert!(s.wait_node("slow-1", "Draining", "WaitingForVolumes").await?.ours("message").ends_with(": db."));
        set_volumes(s, "slow-1", &[DAEMON_VOLUME, "db"], &[DAEMON_VOLUME]).await?;

        roll_out(s, "stuck", &v2, json!({"rollout": {"drainTimeoutSeconds": 3}})).await?;
        wait_said(s, "stuck-1", "DrainTimedOut", &["still attached"]).await?;
        assert_eq!(s.get(Kind::Node, "slow-1").await?.ours("reason"), "WaitingForVolumes");

        set_volumes(s, "slow-1", &[DAEMON_VOLUME], &[DAEMON_VOLUME]).await?;
        s.wait_rolled_out("slow", &v2).await?;
        let history = s.history().await?;
        assert_eq!(history.reboots("stuck-1"), 0);
        uncordoned_at(&history, "stuck-1").map(drop)
    });
}

#[test]
fn a_late_pod_is_evicted_and_an_uncordoned_node_stands_down() {
    scenario(groups(&[("pod", 1), ("open", 1)]), async |s| {
        let v2 = s.push("v2").await?;
        // A volume holds each node after its drain.
        for (pool, node) in [("pod", "pod-1"), ("open", "open-1")] {
            set_volumes(s, node, &["db"], &[]).await?;
            roll_out(s, pool, &v2, json!({})).await?;
            s.wait_node(node, "Draining", "WaitingForVolumes").await?;
        }
        bind_lingering_pod(s, "late", "pod-1").await?;
        set_cordon(s, "open-1", false).await?;
        set_volumes(s, "pod-1", &[], &[]).await?;
        set_volumes(s, "open-1", &[], &[]).await?;

        s.wait_rolled_out("open", &v2).await?;
        wait_said(s, "open-1", "Uncordoned", &[]).await?;
        s.wait(Kind::Pod, "late", "its eviction", |pod| pod["metadata"]["deletionTimestamp"].is_string()).await?;
        let history = s.history().await?;
        assert!(grants(&history, "open-1").len() >= 2);
        assert_eq!([history.reboots("open-1"), history.reboots("pod-1")], [1, 0]);

        let_pod_end(s, "late").await?;
        s.wait_rolled_out("pod", &v2).await.map(drop)
    });
}

#[test]
fn after_the_commit_the_node_is_cordoned_and_drained_again_before_it_reboots() {
    scenario(groups(&[("n", 1)]), async |s| {
        set_faults(s, "n-1", |faults| faults.ignore_reboot = true)?;
        let v2 = s.push("v2").await?;
        roll_out(s, "n", &v2, json!({})).await?;
        until("a reboot to be tried", async || Ok(!commands(&s.history().await?, "n-1", "reboot").is_empty())).await?;

        s.run_pod("job", "n-1", json!({"annotations": {"karpenter.sh/do-not-disrupt": "true"}})).await?;
        s.wait_node("n-1", "Rebooting", "BlockingPod").await?;
        bind_lingering_pod(s, "late", "n-1").await?;
        s.delete(Kind::Pod, "job").await?;
        s.wait_node("n-1", "Rebooting", "Evicting").await?;
        set_faults(s, "n-1", |faults| faults.ignore_reboot = false)?;
        set_cordon(s, "n-1", false).await?;
        s.wait(Kind::Node, "n-1", "a new cordon", Object::is_cordoned).await?;
        // A new process has no backoff to wait out, and is ready once it has nothing more to do.
        let machine = s.machine("n-1")?;
        machine.stop_agent().await?;
        machine.start_agent().await?;
        wait_probe(&machine.agent().context("no agent")?, true).await?;

        let emptied = Timestamp::now();
        let_pod_end(s, "late").await?;
        s.wait_rolled_out("n", &v2).await?;
        let history = s.history().await?;
        assert!(commands(&history, "n-1", "reboot").pop() > Some(emptied));
        assert_eq!(history.reboots("n-1"), 1);
        assert!(history.evictions("n-1").all(|(_, pod)| pod == "default/late"));
        assert!(!s.get(Kind::Node, "n-1").await?.is_cordoned());
        Ok(())
    });
}
