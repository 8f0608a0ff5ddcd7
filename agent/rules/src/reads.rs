//! What must be read for a decision, and how recently.

use bootc_model::{
    cause::Reason,
    entry::Entry,
    node::Node,
    operation::{Operation, Stage},
    report::Phase,
    slot::SlotChange,
    targets::Membership,
};

use crate::{
    decision::{Decision, Effect, Purpose},
    goals::health,
    host::{HostAction, HostView, Progress},
    seen::Seen,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Freshness {
    /// Read for an earlier step, with our writes since then put in.
    Carried,
    /// Read for this step, but for the pods, which are as their watch shows them.
    Read,
    /// With the pods from the API server's cache, in case their watch has gone silent.
    ReadWithCachedPods,
    /// With a recent consistent list from after the cordon, in which the watch has shown no change.
    ReadWithRecentPods,
    /// With a new consistent list. With an etcd before 3.5.13 that is a scan of every pod in the cluster.
    ReadWithPods,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reads {
    pub cluster: Freshness,
    /// It rests on what is staged, which can be discarded without a trace.
    pub recent_host: bool,
}

impl Decision {
    /// The loop carries a decision out only if it was made on such reads.
    pub fn reads(&self) -> Reads {
        use Freshness::*;
        let (cluster, recent_host) = match self {
            Self::Wait { .. } => (Carried, false),
            Self::WriteNode(change) => match change.purpose {
                Purpose::Report => (Carried, false),
                Purpose::Admit | Purpose::Progress => (Read, false),
                // No list from before a cordon can be the last word, since the scheduler is still at work.
                Purpose::Cordon => (ReadWithCachedPods, false),
                // The fence, the commit and the reboot usually follow each other at once.
                Purpose::Commit => (ReadWithRecentPods, true),
                Purpose::GiveUp => (ReadWithPods, false),
            },
            Self::Run(Effect::Evict(_)) => (ReadWithPods, false),
            Self::Run(Effect::NoteWorkloads(..)) => (Carried, false),
            Self::Run(Effect::PatchClaim(_) | Effect::ReadFinalizeLog { .. }) => (Read, false),
            Self::Run(Effect::Slot(slot, change)) => match change {
                SlotChange::Renew if slot.renewed.is_none() => (Read, true),
                // So a watch that has gone silent holds a drain up only until the next renewal.
                SlotChange::Renew => (ReadWithPods, false),
                SlotChange::Fence => (ReadWithPods, true),
                SlotChange::Finish(_) => (Carried, false),
                SlotChange::Retarget(_) | SlotChange::NoteWorkloads(_) | SlotChange::Excuse(_) => (Read, false),
            },
            Self::Run(Effect::Host(action)) => match action {
                HostAction::Reboot { .. } => (ReadWithRecentPods, true),
                HostAction::RollBack { .. } => (ReadWithPods, false),
                HostAction::Remember(_)
                | HostAction::Pull { .. }
                | HostAction::ClearPull
                | HostAction::HoldUpdateTimer
                | HostAction::WriteUnpin(Some(_)) => (Carried, false),
                HostAction::WriteAuth(_)
                | HostAction::Lock
                | HostAction::Discard(_)
                | HostAction::Unlock { .. }
                | HostAction::Arm(_)
                | HostAction::Disarm
                | HostAction::ReleaseUpdateTimer
                | HostAction::WriteUnpin(None) => (Read, false),
            },
        };
        Reads { cluster, recent_host }
    }
}

pub fn needs_pods(operation: Option<&Operation>, host: &HostView) -> bool {
    let may_drain = operation.is_some_and(|operation| match &operation.stage {
        Stage::Committed { .. } if !operation.daemon_pods.is_empty() => true,
        Stage::Committed { boot, .. } => host.facts.as_ref().is_ok_and(|facts| facts.system.boot == *boot),
        Stage::Restoring { .. } => false,
        Stage::Protecting | Stage::Draining | Stage::RollingBack { .. } | Stage::Broken { .. } => true,
    });
    let may_queue = host.staging.present().is_some_and(|staging| match staging.progress {
        Progress::Staged | Progress::OnDisk { .. } => true,
        Progress::Pulling | Progress::Failed { .. } => false,
    });
    may_drain || may_queue
}

/// Unless the pool asks, a node looks at its budgets as it joins the queue and before its cordon, not while it waits.
pub fn needs_budgets(node: &Node, pool: Option<&Entry>) -> bool {
    let report = &node.ours.report;
    pool.is_some_and(|pool| pool.alone || pool.policy.wait_for_budgets)
        || report.phase == Some(Phase::Staging)
        || report.reason == Some(Reason::DrainImpossible)
        || node.operation().is_some_and(|operation| operation.stage == Stage::Protecting)
}

/// The units whose state the next decision may need.
pub fn units_to_check(seen: &Seen) -> &[String] {
    match seen.node.operation() {
        Some(operation) => match operation.stage {
            Stage::Protecting | Stage::Draining => &[],
            Stage::Committed { .. } | Stage::RollingBack { .. } | Stage::Broken { .. } | Stage::Restoring { .. } => {
                &operation.policy.units
            }
        },
        None if let Some(Membership::Member(pool)) = seen.membership()
            && health::is_soaking(seen, pool) =>
        {
            &pool.policy.units
        }
        None => &[],
    }
}
