//! All that the planner has found about one pool. Its status, the metrics, Events and `kubectl bootc` render this.

use std::sync::Arc;

use bootc_model::{
    cause::{Cause, Reason},
    entry::Hold,
    image::{Change, PinnedImage, Target},
    node::Node,
    pool::{Refusal, Verified},
};
use jiff::Timestamp;

use crate::rollout::RolloutState;

#[derive(Clone, Debug)]
pub struct PoolReport {
    pub name: String,
    pub uid: String,
    pub rollout: RolloutState,
    pub target: Option<Target>,
    /// The image that the nodes of a halted pool return to.
    pub way_back: Option<Target>,
    pub last_good: Option<PinnedImage>,
    pub previous_good: Option<PinnedImage>,
    pub refusal: Option<Refusal>,
    pub verified: Option<Verified>,
    pub change: Option<Change>,
    pub cap: usize,
    pub nodes: Vec<NodeReport>,

    /// Every node that counts runs the target, and nothing is left to find out about it.
    pub deployed: bool,
    /// We have heard what this generation of the spec means.
    pub understood: bool,
    /// By a halt, or because the pool is unusable.
    pub stopped: bool,
    pub pace: Pace,
    /// Why the pool is `Degraded`.
    pub fault: Option<Cause>,
    /// Why it needs a person, though it is not stopped.
    pub stall: Option<Cause>,
    /// What holds the whole rollout, apart from a pause, a halt or a mistake.
    pub obstacles: Vec<Cause>,
    /// What slows it, each with its culprits.
    pub delays: Vec<Cause>,

    /// These three name nodes. The first has those that count as unavailable without a slot.
    pub outages: Vec<(String, Down)>,
    pub overdue: Vec<String>,
    pub control_planes_down: Vec<String>,
    pub next_window: Option<Timestamp>,
    pub next_lookup: Option<Timestamp>,
}

impl PoolReport {
    pub fn count(&self, progress: Progress) -> usize {
        self.nodes.iter().filter(|node| node.progress == progress).count()
    }
}

/// The reasons of `UpToDate`, which are bootc-operator's.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
pub enum Pace {
    AllUpdated,
    Paused,
    #[strum(serialize = "PDBBlocked")]
    PdbBlocked,
    RolloutInProgress,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum Down {
    #[strum(to_string = "updating without a slot")]
    Updating,
    #[strum(to_string = "cordoned")]
    Cordoned,
    NotReady,
}

#[derive(Clone, Debug)]
pub struct NodeReport {
    pub node: Arc<Node>,
    pub turn: Turn,
    pub progress: Progress,
    pub has_agent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress {
    Updated,
    Pending,
    Staging,
    Staged,
    Rebooting,
    Degraded,
    Skipped,
}

/// A slot for a node, or its reason for waiting.
#[derive(Clone, Debug, PartialEq)]
pub enum Turn {
    /// With the slot's name.
    Grant(String),
    Wait(Wait),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    Updating,
    /// It is updated, and keeps its slot for the workloads that it moved.
    Recovering,
    UpToDate,
    Skipped,
    Contested,
    Failed,
    Held(Hold),
    /// An autoscaler is taking the node.
    Signalled,
    NotStaged,
    /// Its agent would ignore some of what the pool asks.
    AgentTooOld,
    /// Its agent reports a blocker.
    Deferred(Reason),
    /// It holds a Ready pod of a workload that has not recovered from another node's drain.
    WorkloadDegraded,
    BackingOff,
    NoFreeSlot,
    /// There is a slot, but nodes that are down for other reasons use up the budget.
    BudgetUsed,
    OutsideWindow,
    /// The canary's places are taken.
    Canary,
    /// Nodes in another topology domain are updating.
    OtherDomain,
    /// Another control-plane node is down or updating.
    ControlPlane,
    /// The Prometheus query has results, or has not answered.
    HealthCheck,
}

impl Turn {
    /// The one word for what `node` waits for: the planner's where it has the say, and otherwise the agent's.
    pub fn reason(&self, node: &Node) -> Reason {
        match self {
            Self::Grant(_) => Reason::WaitingForSlot,
            Self::Wait(wait) => match wait {
                Wait::Recovering => Reason::WaitingForRecovery,
                Wait::WorkloadDegraded => Reason::WorkloadDegraded,
                Wait::AgentTooOld => Reason::AgentTooOld,
                Wait::NoFreeSlot => Reason::NoFreeSlot,
                Wait::BudgetUsed => Reason::BudgetUsed,
                Wait::OtherDomain => Reason::OtherDomain,
                Wait::ControlPlane => Reason::ControlPlaneBusy,
                Wait::BackingOff => Reason::BackingOff,
                Wait::Canary => Reason::WaitingForCanary,
                Wait::HealthCheck => Reason::HealthCheckFailed,
                Wait::OutsideWindow => Reason::OutsideWindow,
                Wait::Contested => Reason::NodeConflict,
                Wait::Skipped => Reason::Skipped,
                Wait::Signalled if node.ours.report.reason == Some(Reason::WaitingForSlot) => Reason::AutoscalerSignal,
                Wait::Updating
                | Wait::UpToDate
                | Wait::Failed
                | Wait::Held(_)
                | Wait::Signalled
                | Wait::NotStaged
                | Wait::Deferred(_) => node.ours.report.reason.clone().unwrap_or(Reason::NoReport),
            },
        }
    }
}
