//! Updates of an admitted node.

use anyhow::{Result, ensure};
use serde_json::json;

use super::{BOOT_ID, FULL_REBOOT, REBOOT, Run, SOFT_REBOOT};
use crate::cluster::Seen;
use crate::images::{DRIVER, Os};

const SOFT_REBOOTS: &str = "systemctl show --value --property=SoftRebootsCount";

impl Run<'_> {
    pub(super) async fn update(&mut self) -> Result<()> {
        self.surprise_reboot().await?;

        println!("\nWith the registry down, the node is drained, rebooted and verified");
        self.cluster.banish_agent(false).await?;
        self.cluster.node_once("the agent to miss its image", |node| node.phase == "Staging").await?;
        self.cluster.deploy_workload().await?;
        let pod = self.cluster.workload_runs().await?;
        self.staged_while_paused("v3").await?;
        self.record("staged-again").await?;
        self.held(&format!("v3 is staged and locked again, and the pod {pod} runs"));

        self.set_registry_up(false);
        self.roll_out("v3", json!({"health": {"units": [DRIVER]}})).await?;
        let node = self.cluster.node_once("the reboot", |node| node.phase == "Rebooting").await?;
        let left = self.cluster.workload().await?;
        ensure!(node.cordoned && left.is_empty(), "the node reboots with the pods {left:?}: {node:?}");
        self.held("it was cordoned, and the pod evicted, before it rebooted");
        self.guest.booted().await?;
        let boot_id = self.verified("v3").await?.boot_id;
        ensure!(boot_id != node.boot_id, "the boot ID did not change");
        let pod = self.cluster.workload_runs().await?;
        self.held(&format!("it was verified on v3, with its health check, and uncordoned; the pod {pod} runs"));
        self.ran(&FULL_REBOOT);
        self.record("updated").await?;
        self.set_registry_up(true);
        self.cluster.remove_workload().await
    }

    /// Leaves the agent away, so that it is the host alone that does not update.
    async fn surprise_reboot(&mut self) -> Result<()> {
        println!("\nSomeone reboots a node that has an image staged");
        self.push(Os::new("v3").in_index()).await?;
        self.roll_out("v3", json!({"rollout": {"paused": true}})).await?;
        self.staged_while_paused("v3").await?;
        self.record("staged").await?;
        self.banish_agent().await?;
        self.own_updates_are_held().await?;
        self.expect_locked("v3").await?;
        self.held("v3 is staged and locked, and the host's own update service runs nothing");

        let before = self.guest.run(BOOT_ID).await?;
        self.guest.run(&format!("systemd-run --quiet --on-active=1 --timer-property=AccuracySec=1 {REBOOT}")).await?;
        self.guest.booted().await?;
        ensure!(self.guest.run(BOOT_ID).await? != before, "the boot ID did not change");
        self.own_updates_are_held().await?;
        self.expect_deployments(self.good, self.previous).await?;
        self.held("the guest came back on v2 with nothing staged, and that service still runs nothing");
        self.ran(&[REBOOT]);
        self.record("surprise-reboot").await
    }

    async fn staged_while_paused(&mut self, name: &str) -> Result<()> {
        let waiting = |node: &Seen| node.phase == "Staged" && node.reason == "Paused";
        self.cluster.node_once("the image to be staged", waiting).await?;
        self.agent_staged(name);
        self.expect_locked(name).await
    }

    pub(super) async fn soft_reboot(&mut self) -> Result<()> {
        println!("\nAn image with the same kernel is entered by a soft reboot");
        self.push(Os::new("v4")).await?;
        let before = self.freeze_ready().await?;
        self.roll_out("v4", json!({"disruption": {"rebootPolicy": "AllowSoftReboot"}})).await?;
        self.guest.booted().await?;
        self.guest.expect(BOOT_ID, &before.boot_id).await?;
        self.guest.expect(SOFT_REBOOTS, "1").await?;
        self.held("the guest soft-rebooted: the same boot ID, and SoftRebootsCount=1");
        let waiting = self.distrusts_stale_ready(&before, "v4").await?;
        ensure!(waiting.cordoned, "the node was uncordoned on a stale Ready");
        let node = self.verified("v4").await?;
        ensure!(node.heartbeat > before.heartbeat, "the node was verified with no new heartbeat");
        self.held("once the kubelet posted a new heartbeat, the node was verified on v4 and uncordoned");
        self.agent_staged("v4");
        self.ran(&SOFT_REBOOT);
        self.record("soft-rebooted").await
    }
}
