//! Follows the Nodes to the end of each act, while the plugin shows them.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::Node;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use testbed::{GATE_TAINT, Testbed};
use tokio::process::Child;

use crate::plugin::Plugin;
use crate::screen::Screen;

/// Generous, for a small and busy machine. Only a failing demo waits this long.
const PATIENCE: Duration = Duration::from_secs(240);
/// Long enough for the live view to draw how an act ended.
const LINGER: Duration = Duration::from_millis(1500);
const PROTECTIONS: [&str; 2] = ["karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled"];

/// What the demo judges a Node by.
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
}

/// Changes queue up between two calls, so none is lost.
pub struct Live {
    plugin: Plugin,
    changes: BoxStream<'static, watcher::Result<Node>>,
    rows: BTreeMap<String, Row>,
}

impl Live {
    pub fn new(testbed: &Testbed, screen: Screen) -> Result<Self> {
        let changes = watcher(Api::all(testbed.client()), watcher::Config::default()).default_backoff();
        let plugin = Plugin::new(testbed, screen)?;
        Ok(Self { plugin, changes: changes.applied_objects().boxed(), rows: BTreeMap::new() })
    }

    /// Follows the Nodes in silence until `count` of them serve on `version`, then lists them.
    pub async fn list_once_serving(&mut self, count: usize, version: &str) -> Result<()> {
        let serving = |live: &Self| live.count(|row| row.serves(version)) >= count;
        self.follow(&format!("{count} nodes to serve on {version}"), serving).await?;
        self.plugin.wait().await?;
        self.plugin.status().await
    }

    /// Shows the rollout until `count` Nodes serve on `version`.
    pub async fn show_until_serving(&mut self, count: usize, version: &str) -> Result<()> {
        let watch = self.plugin.watch()?;
        self.show(watch.is_some(), count, &format!("to serve on {version}"), |row| row.serves(version)).await?;
        self.plugin.wait().await?;
        self.last_frame(watch).await
    }

    /// Shows the rollout until `count` Nodes are `done`; `what` says that in words.
    pub async fn show_until(&mut self, count: usize, what: &str, done: impl Fn(&Row) -> bool) -> Result<()> {
        let watch = self.plugin.watch()?;
        self.show(watch.is_some(), count, what, done).await?;
        self.last_frame(watch).await
    }

    /// Without the live view, one status at the first reboot stands for all that happens on the way.
    async fn show(&mut self, watched: bool, count: usize, what: &str, done: impl Fn(&Row) -> bool) -> Result<()> {
        let what = format!("{count} nodes {what}");
        let finished = |live: &Self| live.count(&done) >= count;
        let rebooting = |live: &Self| live.count(|row| row.phase == "Rebooting") > 0;
        if !watched && !rebooting(self) {
            self.follow(&what, |live| finished(live) || rebooting(live)).await?;
            if !finished(self) {
                self.plugin.status().await?;
            }
        }
        self.follow(&what, finished).await
    }

    async fn last_frame(&self, watch: Option<Child>) -> Result<()> {
        let Some(mut watch) = watch else { return self.plugin.status().await };
        tokio::time::sleep(LINGER).await;
        ensure!(watch.try_wait()?.is_none(), "kubectl bootc status --watch ended by itself");
        Ok(watch.kill().await?)
    }

    async fn follow(&mut self, what: &str, done: impl Fn(&Self) -> bool) -> Result<()> {
        let follow = async {
            while !done(self) {
                // After an error the watcher starts again by itself.
                let Ok(node) = self.changes.next().await.context("the watch on Nodes ended")? else { continue };
                self.rows.insert(node.name_any(), Row::of(&json!(node)));
            }
            Ok(())
        };
        tokio::time::timeout(PATIENCE, follow).await.ok().with_context(|| format!("waited in vain for {what}"))?
    }

    fn count(&self, holds: impl Fn(&Row) -> bool) -> usize {
        self.rows.values().filter(|row| holds(row)).count()
    }
}
