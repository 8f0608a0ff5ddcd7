//! What the test does to the node, and what it must see. Each step leaves it Ready and uncordoned.

mod by_hand;
mod going_back;
mod joining;
mod own_updates;
mod updating;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde_json::{Value, json};
use testbed::{FIRST_IMAGE, RegistryFault, StatusCode, Testbed};

use crate::cluster::{Cluster, Seen};
use crate::guest::Guest;
use crate::images::{Images, Os};
use crate::recordings::{Event, Recordings};

const BOOT_ID: &str = "cat /proc/sys/kernel/random/boot_id";
const LOCK: &str = "ostree admin lock-finalization";
const CLEAR_FLAG: &str = "rm -f /run/reboot-required";
const REBOOT: &str = "systemctl reboot";
const FULL_REBOOT: [&str; 2] = ["bootc upgrade --from-downloaded", REBOOT];
const SOFT_REBOOT: [&str; 2] = ["bootc upgrade --from-downloaded --soft-reboot auto", REBOOT];

/// In the order in which they run.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Step {
    /// Nothing but the gated join, with which every run starts
    Join,
    /// A surprise reboot, and then a drain and an update with the registry down
    Update,
    /// A soft reboot
    Soft,
    /// The pool goes back with the registry down; runs `soft` first
    Back,
    /// A failed health check is rolled back
    Health,
    /// The watchdog, with the kubelet dead
    Watchdog,
    /// The node leaves its pool, and bootc is run by hand; runs `watchdog` first
    Leave,
}

impl Step {
    /// The steps to run for those that were `chosen`; with none chosen, all that the guest allows.
    pub fn plan(chosen: &[Self], real: bool) -> Result<Vec<Self>> {
        let possible = |step: &Self| real || matches!(step, Self::Join | Self::Soft | Self::Watchdog);
        ensure!(chosen.iter().all(possible), "without BOOTC, the steps are join, soft and watchdog");
        let needed = |step: &Self| match step {
            Self::Soft => chosen.contains(&Self::Back),
            Self::Watchdog => chosen.contains(&Self::Leave),
            _ => *step == Self::Join,
        };
        let wanted = |step: &Self| chosen.is_empty() || chosen.contains(step) || needed(step);
        Ok(Self::value_variants().iter().copied().filter(possible).filter(wanted).collect())
    }
}

pub struct Run<'a> {
    testbed: &'a Testbed,
    cluster: Cluster<'a>,
    images: Images<'a>,
    guest: Guest,
    started: Instant,
    /// Of the images pushed so far, by name.
    references: BTreeMap<&'static str, String>,
    /// The last image that the node was verified on, and the one before that.
    good: &'static str,
    previous: &'static str,
    pub recordings: Recordings,
}

impl<'a> Run<'a> {
    pub async fn new(testbed: &'a Testbed, images: Images<'a>, guest: Guest) -> Result<Self> {
        Ok(Self {
            testbed,
            cluster: Cluster::new(testbed).await?,
            images,
            guest,
            started: Instant::now(),
            references: BTreeMap::new(),
            good: FIRST_IMAGE,
            previous: FIRST_IMAGE,
            recordings: Recordings::default(),
        })
    }

    pub async fn steps(&mut self, kubeconfig: &str, steps: &[Step]) -> Result<()> {
        for step in steps {
            match step {
                Step::Join => self.join(kubeconfig).await?,
                Step::Update => self.update().await?,
                Step::Soft => self.soft_reboot().await?,
                Step::Back => self.pool_goes_back().await?,
                Step::Health => self.failed_health_check().await?,
                Step::Watchdog => self.watchdog().await?,
                Step::Leave => {
                    self.leave().await?;
                    self.by_hand().await?;
                    self.unpin().await?;
                }
            }
        }
        Ok(())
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

    async fn push(&mut self, os: Os) -> Result<()> {
        self.references.insert(os.name, self.images.push(os).await?);
        self.recordings.note(Event::Pushed(os));
        Ok(())
    }

    /// Makes a pushed image the pool's, with the rest of `spec`.
    async fn roll_out(&self, name: &str, spec: Value) -> Result<()> {
        self.cluster.roll_out(&self.references[name], spec).await
    }

    fn set_registry_up(&mut self, up: bool) {
        if up {
            self.testbed.registry().heal();
        } else {
            self.testbed.registry().fail(RegistryFault::Status(StatusCode::SERVICE_UNAVAILABLE));
        }
        self.recordings.note(Event::RegistryUp(up));
    }

    /// Notes for the next recording what the agent or the watchdog has run.
    fn ran(&mut self, commands: &[&str]) {
        for &command in commands {
            self.recordings.note(Event::Ran(command.to_owned()));
        }
    }

    fn agent_staged(&mut self, name: &str) {
        self.ran(&[&format!("bootc switch {{{name}}}"), LOCK, CLEAR_FLAG]);
    }

    async fn record(&mut self, name: &'static str) -> Result<()> {
        if self.images.are_real() {
            self.recordings.take(name, &mut self.guest).await?;
        }
        Ok(())
    }

    /// The host runs `booted`, with `rollback` behind it, and nothing is staged or queued.
    async fn expect_deployments(&mut self, booted: &str, rollback: &str) -> Result<()> {
        let versions =
            "bootc status --json | jq -c '.status | [(.booted, .rollback, .staged | .image.version), .rollbackQueued]'";
        self.guest.expect(versions, &json!([booted, rollback, null, false]).to_string()).await?;
        if self.images.are_real() {
            self.guest.expect("cat /usr/lib/test-node-version", booted).await?;
        }
        Ok(())
    }

    async fn expect_locked(&mut self, version: &str) -> Result<()> {
        let staged = "bootc status --json | jq -c '.status.staged | [.image.version, .downloadOnly]'";
        self.guest.expect(staged, &json!([version, true]).to_string()).await?;
        self.guest.run("test ! -e /run/reboot-required").await.map(drop)
    }

    /// Returns once the agent's pod has gone from the node.
    async fn banish_agent(&mut self) -> Result<()> {
        self.cluster.banish_agent(true).await?;
        self.guest.until("! pidof bootc-agent").await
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

    async fn verified(&mut self, version: &'static str) -> Result<Seen> {
        let done = |node: &Seen| node.phase == "UpToDate" && node.version == version && !node.gated && !node.cordoned;
        let node = self.cluster.node_once("the end of the update", done).await?;
        (self.previous, self.good) = (self.good, version);
        self.expect_deployments(self.good, self.previous).await?;
        Ok(node)
    }
}
