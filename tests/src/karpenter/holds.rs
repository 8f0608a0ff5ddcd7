//! The points between two of the stand-in's writes at which a test can stop it.

use std::sync::Mutex;

use anyhow::Result;
use tokio::sync::watch;

use crate::sync::lock;
use crate::wait;

/// Each is named for what has just happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Point {
    /// The claim is `Launched`; next the machine starts.
    Launched,
    /// The Node has its owner, labels and taints; next `Registered=True`.
    NodeRegistered,
    /// The Node has the `initialized` label; next `Initialized=True`.
    NodeInitialized,
    /// An empty node is chosen; next the delay and the second look.
    ConsolidationChosen,
    /// The second look agreed; next the taint.
    ConsolidationValidated,
    /// A drifted node is chosen; next the taint, with no second look.
    DriftChosen,
    /// An unhealthy node is chosen, from v1.15; next the taint or the reboot.
    RepairChosen,
    /// The Node has the `disrupted` taint; next `DisruptionReason=True`.
    DisruptionTainted,
    /// The claim has its `DisruptionReason`; next the replacement, if one is needed.
    DisruptionAnnounced,
    /// The replacement is initialized, or none is needed; next the claim is deleted.
    Replaced,
    /// The claim is `Rebooting`; next the `rebooting` taint.
    RebootAnnounced,
    /// The Node has the `rebooting` taint; next the drain.
    RebootTainted,
    /// The node is drained; next the host restarts.
    RebootDrained,
    /// The host is restarting; next, on a new boot ID, the taint goes.
    RebootIssued,
    /// The taint is gone; next, once Ready, `Rebooting=False`.
    RebootUntainted,
    /// Node and claim both have a deletion timestamp; next the `disrupted` taint.
    BothDeleted,
    /// The dying Node has the `disrupted` taint; next the drain.
    TerminationTainted,
    /// The dying node is drained; next `InstanceTerminating=True`, and the machine dies.
    TerminationDrained,
    /// The machine is gone; next the Node's finalizer.
    MachineDestroyed,
    /// The Node's finalizer is off; next the claim's.
    NodeReleased,
}

/// Stops the stand-in's work on a node at one point, until it is released or dropped.
#[must_use = "dropping a hold releases it"]
pub struct Hold {
    point: Point,
    /// The first node that arrived. The sender sees this receiver go.
    arrival: watch::Receiver<Option<String>>,
}

impl Hold {
    /// Waits until some node is held here, and returns its name.
    pub async fn reached(&self) -> Result<String> {
        let what = format!("Karpenter to reach {:?}", self.point);
        wait::value(&what, || std::future::ready(Ok(self.arrival.borrow().clone()))).await
    }

    pub fn release(self) {}
}

struct Placed {
    point: Point,
    node: Option<String>,
    arrival: watch::Sender<Option<String>>,
}

#[derive(Default)]
pub(super) struct Holds(Mutex<Vec<Placed>>);

impl Holds {
    pub(super) fn place(&self, point: Point, node: Option<&str>) -> Hold {
        let (sender, arrival) = watch::channel(None);
        lock(&self.0).push(Placed { point, node: node.map(str::to_owned), arrival: sender });
        Hold { point, arrival }
    }

    /// Returns once nothing holds `node` at `point`.
    pub(super) async fn pass(&self, point: Point, node: &str) {
        tracing::info!(node, ?point, "Karpenter");
        while let Some(arrival) = self.holding(point, node) {
            arrival.send_modify(|first| {
                first.get_or_insert_with(|| node.to_owned());
            });
            arrival.closed().await;
        }
    }

    fn holding(&self, point: Point, node: &str) -> Option<watch::Sender<Option<String>>> {
        let mut placed = lock(&self.0);
        placed.retain(|hold| !hold.arrival.is_closed());
        let applies = |hold: &&Placed| hold.point == point && hold.node.as_deref().is_none_or(|n| n == node);
        placed.iter().find(applies).map(|hold| hold.arrival.clone())
    }
}
