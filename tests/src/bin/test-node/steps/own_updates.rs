//! The service with which a host updates and reboots itself. It must run nothing while the node is in a pool.

use anyhow::Result;
use testbed::FIRST_IMAGE;

use super::Run;
use crate::prepare::REGISTRY;

const SERVICE: &str = "bootc-fetch-apply-updates.service";
const UNPIN: &str = "/var/lib/bootc-rollout-host/unpin.sh";

impl Run<'_> {
    pub(super) async fn own_updates_are_held(&mut self) -> Result<()> {
        self.start_own_update(false).await
    }

    pub(super) async fn leave(&mut self) -> Result<()> {
        println!("\nThe node leaves its pool");
        self.cluster.delete_pool().await?;
        self.cluster.node_once("the agent's annotations to go", |node| node.phase.is_empty()).await?;
        self.guest.expect("find /etc/systemd /run/systemd/system -name '*bootc-rollout*'", "").await?;
        self.guest.expect("find /var/lib/bootc-rollout* -type f", UNPIN).await?;
        self.guest.run(&format!("grep -F {REGISTRY}/os:{FIRST_IMAGE} {UNPIN}")).await?;
        self.held("all that is left on the host is the script that would make it follow its first tag again");
        self.start_own_update(true).await?;
        self.expect_deployments(self.good, "dead").await?;
        self.held("the host's own update service runs again, and finds nothing, since the host follows a digest");
        self.ran(&["bootc upgrade --apply --quiet"]);
        self.record("left").await
    }

    pub(super) async fn unpin(&mut self) -> Result<()> {
        self.guest.run(&format!("sh {UNPIN}")).await?;
        let staged = "bootc status --json | jq --raw-output .status.staged.image.image.image";
        self.guest.expect(staged, &format!("{REGISTRY}/os:{FIRST_IMAGE}")).await?;
        self.held("unpin.sh stages the tag that the host was installed from");
        Ok(())
    }

    /// Starts the service as its timer would, and sees whether it ran its command.
    async fn start_own_update(&mut self, runs: bool) -> Result<()> {
        self.guest.until("systemctl is-active bootc-fetch-apply-updates.timer").await?;
        self.guest.run(&format!("systemctl start {SERVICE}")).await?;
        let has_run = format!("systemctl show --value --property=ExecMainPID {SERVICE} | grep -cvx 0 || true");
        self.guest.expect(&has_run, if runs { "1" } else { "0" }).await
    }
}
