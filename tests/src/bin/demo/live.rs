//! The live view: one line for each change to a Node that a person would care about.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::Node;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use testbed::GATE_TAINT;

use crate::screen::{Screen, Tone};

/// Generous, for a small and busy machine. Only a failing demo waits this long.
const PATIENCE: Duration = Duration::from_secs(240);
const PROTECTIONS: [&str; 2] = ["karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled"];

/// What is shown of a Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    pub version: String,
    pub phase: String,
    pub reason: String,
    pub gated: bool,
    pub protected: bool,
    pub cordoned: bool,
    /// Its kubelet has stopped reporting, so its annotations are stale.
    pub silent: bool,
}

impl Row {
    pub fn of(node: &Value) -> Self {
        let annotations = &node["metadata"]["annotations"];
        let ours = |key| annotations[format!("bootc.dev/{key}")].as_str().unwrap_or("-").to_owned();
        let mut taints = node["spec"]["taints"].as_array().into_iter().flatten();
        let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
        Self {
            version: ours("booted-version"),
            phase: ours("phase"),
            reason: ours("reason"),
            gated: taints.any(|taint| taint["key"] == GATE_TAINT),
            protected: PROTECTIONS.iter().any(|key| annotations[key] == "true"),
            cordoned: node["spec"]["unschedulable"] == true,
            silent: conditions.any(|it| it["type"] == "Ready" && it["status"] == "Unknown"),
        }
    }

    /// Whether the node takes work on this image, with nothing of an update left on it.
    pub fn takes_work_on(&self, version: &str) -> bool {
        self.version == version && !(self.gated || self.protected || self.cordoned || self.silent)
    }

    /// Whether it does so on its pool's image.
    pub fn serves(&self, version: &str) -> bool {
        self.phase == "UpToDate" && self.takes_work_on(version)
    }

    fn marks(&self) -> String {
        let marks = [(self.gated, "gated"), (self.protected, "protected"), (self.cordoned, "cordoned")];
        marks.iter().filter_map(|(set, mark)| set.then_some(*mark)).collect::<Vec<_>>().join(" ")
    }

    fn tone(&self) -> Tone {
        match self.phase.as_str() {
            "UpToDate" => Tone::Good,
            "Draining" | "Rebooting" | "Verifying" => Tone::Busy,
            "Failed" => Tone::Bad,
            _ => Tone::Plain,
        }
    }
}

/// Changes queue up between two calls, so none is lost and none interrupts the narration.
pub struct Live {
    screen: Screen,
    changes: BoxStream<'static, watcher::Result<Node>>,
    rows: BTreeMap<String, Row>,
}

impl Live {
    pub fn new(client: Client, screen: Screen) -> Self {
        let changes = watcher(Api::all(client), watcher::Config::default()).default_backoff().applied_objects();
        Self { screen, changes: changes.boxed(), rows: BTreeMap::new() }
    }

    /// Follows the Nodes in silence until `count` of them serve on `version`, then lists them.
    pub async fn list_once_serving(&mut self, count: usize, version: &str) -> Result<()> {
        self.follow(count, &format!("to serve on {version}"), |row| row.serves(version), |_, _| {}).await?;
        self.print_header();
        self.rows.keys().for_each(|name| self.print(name));
        Ok(())
    }

    /// Prints each change until `count` Nodes serve on `version`.
    pub async fn show_until_serving(&mut self, count: usize, version: &str) -> Result<()> {
        self.show_until(count, &format!("to serve on {version}"), |row| row.serves(version)).await
    }

    /// Prints each change until `count` Nodes are `done`; `what` says that in words.
    pub async fn show_until(&mut self, count: usize, what: &str, done: impl Fn(&Row) -> bool) -> Result<()> {
        self.print_header();
        self.follow(count, what, done, Self::print).await
    }

    async fn follow(
        &mut self,
        count: usize,
        what: &str,
        done: impl Fn(&Row) -> bool,
        changed: impl Fn(&Self, &str),
    ) -> Result<()> {
        let follow = async {
            while self.rows.values().filter(|row| done(row)).count() < count {
                // After an error the watcher starts again by itself.
                let Ok(node) = self.changes.next().await.context("the watch on Nodes ended")? else { continue };
                let (name, row) = (node.name_any(), Row::of(&json!(node)));
                if self.rows.insert(name.clone(), row.clone()) != Some(row) {
                    changed(self, &name);
                }
            }
            Ok(())
        };
        let outcome = tokio::time::timeout(PATIENCE, follow).await.ok();
        outcome.with_context(|| format!("waited in vain for {count} nodes {what}"))?
    }

    fn print_header(&self) {
        self.screen.line("\nTIME DOWN NODE        OS PHASE     REASON                 MARKS");
    }

    fn print(&self, name: &str) {
        let Some(row @ Row { version, phase, reason, .. }) = self.rows.get(name) else { return };
        let reason = if row.silent { "(the node is NotReady)" } else { reason };
        let down = self.rows.values().filter(|row| row.cordoned).count();
        let (seconds, marks) = (self.screen.seconds(), row.marks());
        let phase = self.screen.paint(row.tone(), &format!("{phase:<9}"));
        self.screen.line(&format!("{seconds:>3}s {down:>4} {name:<11} {version:<2} {phase} {reason:<22.22} {marks}"));
    }
}
