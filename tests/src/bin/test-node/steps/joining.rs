//! A stale node joins behind the gate, and is updated before it is admitted.

use anyhow::{Result, ensure};
use serde_json::json;
use testbed::{FIRST_IMAGE, RegistryFault, RequestKind};

use super::{BOOT_ID, FULL_REBOOT, LOCK, Run};
use crate::cluster::Seen;
use crate::images::{Fault, Os, digest};
use crate::prepare::REGISTRY;
use crate::recordings::Event;

const STAGE_UNIT: &str = "bootc-rollout-stage.service";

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

impl Run<'_> {
    pub(super) async fn join(&mut self, kubeconfig: &str) -> Result<()> {
        println!("\nA gated node joins");
        self.guest.booted().await?;
        self.provision(kubeconfig).await?;
        self.record("installed").await?;
        self.cluster.agent_ready().await?;
        self.cluster.node_once("a Ready node with the gate's taint", |node| node.ready && node.gated).await?;
        self.held("the agent's pod is ready while the node is gated");
        for (command, expected) in ASSUMED {
            self.guest.expect(command, expected).await?;
        }
        self.held("systemd treats transient units as the simulated host does");
        self.failed_pull().await?;
        self.first_update().await
    }

    /// Writes what differs from run to run. On a real host, ostree must carry it into each new `/etc`.
    async fn provision(&mut self, kubeconfig: &str) -> Result<()> {
        self.guest.write("/etc/kubernetes/kubeconfig", kubeconfig).await?;
        // The kubelet needs this file, and bootc leaves an empty one out of an image.
        self.guest.run("touch /etc/resolv.conf && systemctl start --no-block kubelet").await?;
        let versions = "echo Linux $(uname -r), $(systemctl --version | head -n 1 | cut -d ' ' -f 1,2), \
                        $(containerd --version | cut -d ' ' -f 1,3), $(kubelet --version)";
        let versions = self.guest.run(versions).await?;
        self.held(&format!("the guest runs {versions}"));
        if self.images.are_real() {
            // The pool names the registry as the coordinator reaches it.
            let address = self.testbed.registry().address();
            let alias = format!("[[registry]]\nprefix = \"{address}\"\nlocation = \"{REGISTRY}\"\ninsecure = true\n");
            self.guest.write("/etc/containers/registries.conf.d/pool.conf", &alias).await?;
            let versions =
                r#"echo $(bootc --version) and ostree $(ostree --version | awk -F "'" '/Version/ {print $2}')"#;
            let versions = self.guest.run(versions).await?;
            self.guest.expect("findmnt --noheadings --output=SOURCE /", "composefs").await?;
            self.held(&format!("it has {versions}, and its root is a deployment"));
        }
        Ok(())
    }

    async fn failed_pull(&mut self) -> Result<()> {
        println!("\nA pull stages an image and then fails, with the agent away");
        self.start_pull(Os::new("broken").with(Fault::BoundImageFails)).await?;
        self.cluster.node_once("the booted version", |node| node.version == FIRST_IMAGE).await?;
        self.guest
            .run("root=/proc/$(pidof -s bootc-agent)/root; test -d $root/etc -a ! -e $root$(which bootc)")
            .await?;
        self.held("the agent read v1 from a bootc that only the host's mount namespace has");
        self.finish_pull_alone("broken", "failed").await?;
        self.held("the unit outlived the pod; ExecStopPost locked the image, and there is no /run/reboot-required");
        self.recordings.note(Event::Failed("bootc switch {broken}".to_owned()));
        self.ran(&[LOCK]);
        self.record("failed-pull").await?;

        self.cluster.banish_agent(false).await?;
        let quoted = |node: &Seen| node.reason == "StagingFailed" && node.message.contains("Pulling bound images");
        let node = self.cluster.node_once("the cause of the failure", quoted).await?;
        self.held(&format!("a new pod found the cause in the journal: {}", node.message));
        Ok(())
    }

    async fn first_update(&mut self) -> Result<()> {
        println!("\nAn image that needs a full reboot is pulled with the agent away, and booted");
        self.start_pull(Os::new("v2").in_index()).await?;
        self.finish_pull_alone("v2", "active").await?;
        self.held("the unit outlived the pod; ExecStartPost locked the image and removed /run/reboot-required");
        self.agent_staged("v2");
        self.record("staged-at-the-gate").await?;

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
        self.ran(&FULL_REBOOT);
        self.record("joined").await
    }

    /// Returns while the agent's unit is pulling `os`, and the registry keeps it waiting.
    async fn start_pull(&mut self, os: Os) -> Result<()> {
        self.push(os).await?;
        self.testbed.registry().fail_only(RequestKind::Blob, RegistryFault::Hang);
        self.roll_out(os.name, json!({})).await?;
        let digest = digest(&self.references[os.name])?;
        self.guest.until(&format!("systemctl show --property=ExecStart {STAGE_UNIT} | grep -q {digest}")).await
    }

    /// Removes the pod, and only then lets the pull end, which must leave the unit in `state`.
    async fn finish_pull_alone(&mut self, version: &str, state: &str) -> Result<()> {
        let unit_state = format!("systemctl show --value --property=ActiveState {STAGE_UNIT}");
        self.banish_agent().await?;
        self.guest.until("! pidof containerd-shim-runc-v2").await?;
        self.guest.expect(&unit_state, "activating").await?;
        self.testbed.registry().heal();
        self.guest.until(&format!("{unit_state} | grep -qv activating")).await?;
        self.guest.expect(&unit_state, state).await?;
        self.expect_locked(version).await
    }
}
