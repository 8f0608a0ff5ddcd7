//! What the test does to the node, and what it must see.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use testbed::{ImageFault, ImageSpec};

use crate::cluster::{Cluster, Seen};
use crate::guest::Guest;

const STAGE_UNIT: &str = "bootc-rollout-stage.service";
/// The guest's `bootc switch` does not get on while this file exists.
const SLOW_PULL: &str = "/run/test-node-slow-pull";
const BOOT_ID: &str = "cat /proc/sys/kernel/random/boot_id";
const SOFT_REBOOTS: &str = "systemctl show --value --property=SoftRebootsCount";
const DEPLOYMENTS: &str =
    "bootc status --json | jq -c '.status | [(.booted, .rollback, .staged | .image.version), .rollbackQueued]'";
const WATCHDOG_UNITS: &str = "/etc/systemd/system/bootc-rollout-watchdog.*";

/// What the simulated host assumes of systemd: commands, in order, and what they print.
const ASSUMED: [(&str, &str); 7] = [
    ("systemctl stop probe 2>/dev/null; echo $?", "5"),
    ("systemctl reset-failed probe 2>/dev/null; echo $?", "1"),
    ("systemd-run -q -u probe -p Type=oneshot true; systemctl show -P LoadState probe", "not-found"),
    ("systemd-run -q -u probe -p Type=oneshot --no-block sleep 600; systemctl show -P ActiveState probe", "activating"),
    ("systemctl stop probe; systemctl show -P Result probe", "signal"),
    ("systemd-run -q -u probe true 2>&1 | grep -o 'already loaded'", "already loaded"),
    ("systemctl reset-failed probe; systemctl show -P LoadState probe", "not-found"),
];

pub struct Run<'a> {
    cluster: Cluster<'a>,
    guest: Guest,
    started: Instant,
}

impl<'a> Run<'a> {
    pub fn new(cluster: Cluster<'a>, guest: Guest) -> Self {
        Self { cluster, guest, started: Instant::now() }
    }

    pub async fn all_steps(&mut self) -> Result<()> {
        self.join().await?;
        self.systemd_as_simulated().await?;
        self.failed_pull().await?;
        self.full_reboot().await?;
        self.soft_reboot().await?;
        self.watchdog().await
    }

    /// Saves the guest's journal and its pods' logs, if it still answers.
    pub async fn save_logs(&mut self, path: &Path) {
        let logs = self.guest.run("journalctl --no-pager --lines=3000; tail -n 200 /var/log/pods/*/*/*.log; true");
        if let Ok(Ok(logs)) = tokio::time::timeout(Duration::from_secs(60), logs).await {
            std::fs::write(path, logs).ok();
        }
    }

    fn held(&self, claim: &str) {
        println!("  {:>4} s  ok  {claim}", self.started.elapsed().as_secs());
    }

    async fn join(&mut self) -> Result<()> {
        println!("\nA gated node joins");
        self.guest.booted().await?;
        let versions = "echo Linux $(uname -r), $(systemctl --version | head -n 1 | cut -d ' ' -f 1,2), \
                        $(containerd --version | cut -d ' ' -f 1,3), $(kubelet --version)";
        let versions = self.guest.run(versions).await?;
        self.held(&format!("the guest runs {versions}"));
        self.cluster.agent_ready().await?;
        self.cluster.node_once("a Ready node with the gate's taint", |node| node.ready && node.gated).await?;
        self.held("the agent's pod is ready while the node is gated");
        Ok(())
    }

    async fn systemd_as_simulated(&mut self) -> Result<()> {
        for (command, expected) in ASSUMED {
            self.guest.expect(command, expected).await?;
        }
        self.held("systemd treats transient units as the simulated host does");
        Ok(())
    }

    async fn failed_pull(&mut self) -> Result<()> {
        println!("\nA pull stages an image and then fails, with the agent away");
        self.start_pull(ImageSpec::new("broken").fault(ImageFault::BoundImageFails)).await?;
        self.cluster.node_once("the booted version", |node| node.version == "v1").await?;
        self.guest.run("test ! -e /proc/$(pidof -s bootc-agent)/root/usr/local/bin/bootc").await?;
        self.held("the agent read v1 from a bootc that only the host's mount namespace has");
        self.finish_pull_alone("broken", "failed").await?;
        self.held("the unit outlived the pod; ExecStopPost locked the image and removed /run/reboot-required");

        self.cluster.banish_agent(false).await?;
        let quoted = |node: &Seen| node.reason == "StagingFailed" && node.message.contains("Pulling bound images");
        let node = self.cluster.node_once("the cause of the failure", quoted).await?;
        self.held(&format!("a new pod found the cause in the journal: {}", node.message));
        Ok(())
    }

    async fn full_reboot(&mut self) -> Result<()> {
        println!("\nAn image with another kernel is pulled with the agent away, and booted");
        self.start_pull(ImageSpec::new("v2").kernel("next")).await?;
        self.finish_pull_alone("v2", "active").await?;
        self.held("the unit outlived the pod; ExecStartPost locked the image and removed /run/reboot-required");

        let before = self.freeze_ready().await?;
        self.cluster.banish_agent(false).await?;
        self.guest.booted().await?;
        let boot_id = self.guest.run(BOOT_ID).await?;
        ensure!(boot_id != before.boot_id, "the boot ID did not change");
        self.held("the guest rebooted: it has a new boot ID");
        let waiting = self.distrusts_stale_ready(&before, "v2").await?;
        ensure!(waiting.gated, "the gate was lifted on a stale Ready");
        let node = self.verified("v2").await?;
        ensure!(node.boot_id == boot_id, "the node was verified on the status of another boot");
        self.held("once the kubelet posted the new boot ID, the node was verified on v2 and admitted");
        Ok(())
    }

    async fn soft_reboot(&mut self) -> Result<()> {
        println!("\nAn image with the same kernel is entered by a soft reboot");
        let before = self.freeze_ready().await?;
        let spec = json!({"disruption": {"rebootPolicy": "AllowSoftReboot"}});
        self.cluster.roll_out(ImageSpec::new("v3").kernel("next"), spec).await?;
        self.guest.booted().await?;
        self.guest.expect(BOOT_ID, &before.boot_id).await?;
        self.guest.expect(SOFT_REBOOTS, "1").await?;
        self.held("the guest soft-rebooted: the same boot ID, and SoftRebootsCount=1");
        let waiting = self.distrusts_stale_ready(&before, "v3").await?;
        ensure!(waiting.cordoned, "the node was uncordoned on a stale Ready");
        let node = self.verified("v3").await?;
        ensure!(node.heartbeat > before.heartbeat, "the node was verified with no new heartbeat");
        self.held("once the kubelet posted a new heartbeat, the node was verified on v3 and uncordoned");
        Ok(())
    }

    /// The way there is a soft reboot, the harder case for a timer.
    async fn watchdog(&mut self) -> Result<()> {
        println!("\nAn image on which the kubelet does not start is rolled back by the host");
        let spec = json!({
            "disruption": {"rebootPolicy": "AllowSoftReboot"},
            "rollout": {"rebootTimeoutSeconds": 60},
            "rollback": {"watchdog": true},
        });
        self.cluster.roll_out(ImageSpec::new("v4").kernel("next").fault(ImageFault::NotReady), spec).await?;
        self.guest.booted().await?;
        self.guest.expect(DEPLOYMENTS, r#"["v4","v3",null,false]"#).await?;
        self.guest.until("systemctl is-active bootc-rollout-watchdog.service").await?;
        self.guest.run("! pidof kubelet bootc-agent").await?;
        self.held("the guest is on v4 with no kubelet and no agent, and the watchdog runs");
        self.guest.expect(&format!("systemd-analyze verify {WATCHDOG_UNITS}"), "").await?;
        self.held("systemd-analyze verify has nothing to say about its units");

        self.guest.booted().await?;
        let boot_id = self.guest.run(BOOT_ID).await?;
        self.guest.expect(DEPLOYMENTS, r#"["v3","v4",null,false]"#).await?;
        self.held("the guest rebooted by itself, into v3");
        let given_back = |node: &Seen| node.phase == "Failed" && node.reason == "RolledBack" && !node.cordoned;
        let node = self.cluster.node_once("the report of the rollback", given_back).await?;
        self.held(&format!("the node is uncordoned, and says: {}", node.message));

        // The bad deployment's /etc keeps its copy of the units, which is inert without the state in /var.
        self.guest.expect("find /etc/systemd -name 'bootc-rollout*'", "").await?;
        self.guest.run("test ! -e /var/lib/bootc-rollout").await?;
        self.guest.expect("systemctl list-units --no-legend 'bootc-rollout*'", "").await?;
        self.guest
            .expect("journalctl --quiet --output=cat --unit=bootc-rollout-watchdog | grep -c returning", "1")
            .await?;
        self.guest.expect(DEPLOYMENTS, r#"["v3","v4",null,false]"#).await?;
        self.guest.expect(BOOT_ID, &boot_id).await?;
        self.held("it fired once: no rollback is queued, and none of our units or their files is left");
        Ok(())
    }

    /// Returns while the agent's unit is pulling `image`.
    async fn start_pull(&mut self, image: ImageSpec) -> Result<()> {
        self.guest.run(&format!("touch {SLOW_PULL}")).await?;
        let digest = self.cluster.roll_out(image, json!({})).await?.digest;
        self.guest.until(&format!("systemctl show --property=ExecStart {STAGE_UNIT} | grep -q {digest}")).await
    }

    /// Removes the pod, and only then lets the pull end, which must leave the unit in `state`.
    async fn finish_pull_alone(&mut self, version: &str, state: &str) -> Result<()> {
        let unit_is = |state| format!("systemctl is-active {STAGE_UNIT} | grep -qx {state}");
        self.cluster.banish_agent(true).await?;
        self.guest.until("! pidof bootc-agent busybox").await?;
        self.guest.run(&format!("{} && rm {SLOW_PULL}", unit_is("activating"))).await?;
        self.guest.until(&unit_is(state)).await?;
        let staged = "bootc status --json | jq -c '.status.staged | [.image.version, .downloadOnly]'";
        self.guest.expect(staged, &json!([version, true]).to_string()).await?;
        self.guest.run("test ! -e /run/reboot-required").await.map(drop)
    }

    /// Keeps the Node's status as it is now, Ready, through whatever follows.
    async fn freeze_ready(&self) -> Result<Seen> {
        self.cluster.node_once("Ready", |node| node.ready).await?;
        self.cluster.freeze_status(true).await?;
        self.cluster.node().await
    }

    /// Sees the agent back on `version` and waiting, then lets the kubelet post its status again.
    async fn distrusts_stale_ready(&self, before: &Seen, version: &str) -> Result<Seen> {
        let node = self.cluster.node_once("the agent's return", |node| node.version == version).await?;
        ensure!(node.ready && node.heartbeat == before.heartbeat, "the status did not stay frozen: {node:?}");
        ensure!(node.phase == "Verifying" && node.reason == "WaitingForReady", "a stale Ready was believed: {node:?}");
        self.held("with Ready kept from before it, the agent said Verifying, WaitingForReady");
        self.cluster.freeze_status(false).await?;
        Ok(node)
    }

    async fn verified(&self, version: &str) -> Result<Seen> {
        let done = |node: &Seen| node.phase == "UpToDate" && node.version == version && !node.gated && !node.cordoned;
        self.cluster.node_once("the end of the update", done).await
    }
}
