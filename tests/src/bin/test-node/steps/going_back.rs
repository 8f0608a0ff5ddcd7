//! The three ways back from a bad image: the pool's, the agent's and the watchdog's.

use anyhow::{Result, ensure};
use serde_json::json;

use super::{BOOT_ID, REBOOT, Run, SOFT_REBOOT};
use crate::cluster::Seen;
use crate::images::{DRIVER, Fault, Os, digest};
use crate::recordings::Event;

const ROLL_BACK: [&str; 2] = ["bootc rollback", REBOOT];
const WATCHDOG_UNITS: &str = "/etc/systemd/system/bootc-rollout-watchdog.*";

impl Run<'_> {
    /// The image before is an index, which bootc cannot stage again without the registry.
    pub(super) async fn pool_goes_back(&mut self) -> Result<()> {
        println!("\nWith the registry down, the pool's image is rejected");
        let (rejected, earlier) = (digest(&self.references[self.good])?.to_owned(), self.previous);
        self.cluster.deployed(&rejected).await?;
        self.cluster.shorten_backoff().await?;
        self.set_registry_up(false);
        self.cluster.reject(&rejected).await?;
        self.guest.booted().await?;
        let node = self.verified(earlier).await?;
        ensure!(node.reason == "RunsLastGoodImage", "the node gives another reason: {node:?}");
        self.held(&format!("the node went back to {earlier}, from what it had on disk"));
        self.recordings.note(Event::Failed(format!("bootc switch {{{earlier}}}")));
        self.ran(&ROLL_BACK);
        self.record("gone-back").await?;
        self.set_registry_up(true);
        Ok(())
    }

    pub(super) async fn failed_health_check(&mut self) -> Result<()> {
        println!("\nAn image that fails the pool's health check is rolled back by the agent");
        let spec = json!({
            "disruption": {"rebootPolicy": "AllowSoftReboot"},
            "rollout": {"rebootTimeoutSeconds": 120},
            "health": {"units": [DRIVER]},
        });
        self.push(Os::new("sick").with(Fault::NoDriver)).await?;
        self.roll_out("sick", spec).await?;
        self.booted_into_bad("sick", "unhealthy").await?;
        let names_it = |node: &Seen| node.version == "sick" && node.cordoned && node.message.contains(DRIVER);
        let node = self.cluster.node_once("the failed check", names_it).await?;
        self.held(&format!("the node is on that image, cordoned, and says: {}", node.message));

        self.booted_back_from("sick", "rolled-back").await?;
        let node = self.given_back("VerificationTimedOut").await?;
        ensure!(node.message.contains(DRIVER), "the node does not name the check: {node:?}");
        self.guest.expect(&format!("systemctl is-active {DRIVER}"), "active").await
    }

    /// The way there is a soft reboot, the harder case for a timer.
    pub(super) async fn watchdog(&mut self) -> Result<()> {
        println!("\nAn image on which the kubelet does not start is rolled back by the host");
        let spec = json!({
            "disruption": {"rebootPolicy": "AllowSoftReboot"},
            "rollout": {"rebootTimeoutSeconds": 90},
            "rollback": {"watchdog": true},
        });
        self.push(Os::new("dead").with(Fault::NoKubelet)).await?;
        self.roll_out("dead", spec).await?;
        self.booted_into_bad("dead", "without-kubelet").await?;
        self.guest.until("systemctl is-active bootc-rollout-watchdog.service").await?;
        self.guest.run("! pidof kubelet bootc-agent").await?;
        self.held("the guest is on that image with no kubelet and no agent, and the watchdog runs");
        self.guest
            .run("systemd-run --quiet systemd-inhibit --what=shutdown --mode=block --who=probe sleep inf")
            .await?;
        self.guest.until("systemd-inhibit --list | grep -q probe").await?;
        self.guest.run(&format!("! {REBOOT}")).await?;
        self.held("an inhibitor is held, and systemd refuses a plain reboot");
        // The image leaves dracut's own files out.
        let remarks = self.guest.run(&format!("systemd-analyze verify {WATCHDOG_UNITS}")).await?;
        ensure!(remarks.lines().all(|line| line.starts_with("dracut-")), "systemd-analyze verify says: {remarks}");
        self.held("systemd-analyze verify has nothing to say about the watchdog's units");

        self.booted_back_from("dead", "rescued").await?;
        let boot_id = self.guest.run(BOOT_ID).await?;
        self.given_back("RolledBack").await?;

        // The bad deployment's /etc keeps its copy of the units, which is inert without the state in /var.
        self.guest.expect("find /etc/systemd -name 'bootc-rollout-watchdog*'", "").await?;
        self.guest.run("test ! -e /var/lib/bootc-rollout").await?;
        self.guest.expect("systemctl list-units --no-legend 'bootc-rollout*'", "").await?;
        self.guest
            .expect("journalctl --quiet --output=cat --unit=bootc-rollout-watchdog | grep -c returning", "1")
            .await?;
        self.expect_deployments(self.good, "dead").await?;
        self.guest.expect(BOOT_ID, &boot_id).await?;
        self.held("it fired once: no rollback is queued, and none of its units or files is left");
        Ok(())
    }

    async fn booted_into_bad(&mut self, bad: &str, recording: &'static str) -> Result<()> {
        self.guest.booted().await?;
        self.expect_deployments(bad, self.good).await?;
        self.agent_staged(bad);
        self.ran(&SOFT_REBOOT);
        self.record(recording).await
    }

    async fn booted_back_from(&mut self, bad: &str, recording: &'static str) -> Result<()> {
        self.guest.booted().await?;
        self.expect_deployments(self.good, bad).await?;
        self.held(&format!("the guest rebooted into {}", self.good));
        self.ran(&ROLL_BACK);
        self.record(recording).await
    }

    async fn given_back(&self, reason: &str) -> Result<Seen> {
        let reported = |node: &Seen| node.phase == "Failed" && node.version == self.good && !node.cordoned;
        let node = self.cluster.node_once("the report of the rollback", reported).await?;
        ensure!(node.reason == reason, "the node does not say {reason}: {node:?}");
        self.held(&format!("the node is uncordoned, and says: {}", node.message));
        Ok(node)
    }
}
