//! Delaying one of Karpenter's writes on its way to the API server, to settle a race.

use std::sync::Mutex;

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch;

use crate::sync::lock;
use crate::wait;

/// The writes that can be held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    /// `Registered=True`, after the Node got its owner, labels and taints.
    Registered,
    /// The taint `karpenter.sh/disrupted`: the first write of a disruption, and of the drain after a deletion.
    Taint,
    /// `DisruptionReason=True`, after that taint. Like it, it holds up every other voluntary disruption.
    Reason,
    /// The claim's deletion, for any cause.
    Deletion,
}

/// A request that the provider announces.
#[derive(Deserialize)]
pub(super) struct Request {
    method: String,
    path: String,
    body: String,
}

impl Request {
    /// What it is, and the name of its Node or claim.
    pub(super) fn write(&self) -> Option<(Write, String)> {
        let patch: Value = serde_json::from_str(&self.body).unwrap_or_default();
        let has = |list: &Value, key: &str, name: &str| list.as_array().into_iter().flatten().any(|it| it[key] == name);
        let (write, name) = match self.path.split('/').collect::<Vec<_>>()[..] {
            [.., "nodeclaims", name] if self.method == "DELETE" => (Write::Deletion, name),
            [.., "nodeclaims", name, "status"] if patch["status"]["nodeName"].is_string() => (Write::Registered, name),
            [.., "nodeclaims", name, "status"] if has(&patch["status"]["conditions"], "type", "DisruptionReason") => {
                (Write::Reason, name)
            }
            [.., "nodes", name] if has(&patch["spec"]["taints"], "key", "karpenter.sh/disrupted") => {
                (Write::Taint, name)
            }
            _ => return None,
        };
        Some((write, name.to_owned()))
    }
}

/// Keeps one write about one node back, until it is released or dropped.
#[must_use = "dropping a hold releases it"]
pub struct Hold {
    what: String,
    /// The sender sees this receiver go.
    reached: watch::Receiver<bool>,
}

impl Hold {
    /// Waits until Karpenter has tried to make the write.
    pub async fn reached(&self) -> Result<()> {
        wait::until(&self.what, || Ok(*self.reached.borrow())).await
    }

    pub fn release(self) {}
}

#[derive(Default)]
pub(super) struct Holds(Mutex<Vec<(Write, String, watch::Sender<bool>)>>);

impl Holds {
    pub(super) fn place(&self, write: Write, node: &str) -> Hold {
        let (sender, reached) = watch::channel(false);
        lock(&self.0).push((write, node.to_owned(), sender));
        Hold { what: format!("Karpenter's write {write:?} for {node}"), reached }
    }

    /// Returns once nothing holds this write.
    pub(super) async fn pass(&self, write: Write, node: &str) {
        while let Some(hold) = self.holding(write, node) {
            hold.send_replace(true);
            hold.closed().await;
        }
    }

    fn holding(&self, write: Write, node: &str) -> Option<watch::Sender<bool>> {
        let mut placed = lock(&self.0);
        placed.retain(|(.., hold)| !hold.is_closed());
        placed.iter().find(|(what, whom, _)| *what == write && whom == node).map(|(.., hold)| hold.clone())
    }
}
