//! How recent the reads must be that a step rests on.

use std::time::Duration;

use bootc_shared::{
    node::Ours,
    owned::Field,
    record::{Stage, Update},
    slot::SlotChange,
};

use crate::{
    decide::{Action, Plan, Snapshot},
    host::{HostAction, HostView, Progress},
};

/// How old a view of the host, or a read, may be for a step that does not need a new one.
pub const RECENT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Freshness {
    /// Read for an earlier step, with our writes since then put in.
    Carried,
    /// Read for this step, but for the pods, which are as their watch shows them.
    Read,
    /// With the pods from the API server's cache, in case their watch has gone silent.
    ReadWithCachedPods,
    /// With a [`RECENT`] consistent list from after the cordon, in which the watch has shown no change.
    ReadWithRecentPods,
    /// With a new consistent list. With an etcd before 3.5.13 that is a scan of every pod in the cluster.
    ReadWithPods,
}

/// Only bookkeeping, staging and giving a node back may rest on an earlier read.
pub fn needed(plan: &Plan, seen: &Snapshot) -> Freshness {
    let (was, will_be) = (&seen.node.ours, &plan.ours);
    let is_under_way =
        |ours: &Ours| ours.update().is_some_and(|update| !matches!(update.stage, Stage::Restoring { .. }));
    let preparing = was.update().filter(|update| matches!(update.stage, Stage::Protecting | Stage::Draining));
    if was != will_be {
        let moves_on = preparing
            .is_some_and(|old| will_be.update().is_none_or(|new| (&new.stage, new.forced) != (&old.stage, old.forced)));
        return if commits(plan, seen) {
            Freshness::ReadWithRecentPods
        } else if will_be.fields.is_on(Field::Cordon) && !was.fields.is_on(Field::Cordon) {
            // No list from before a cordon can be the last word, since the scheduler is still at work.
            Freshness::ReadWithCachedPods
        } else if moves_on {
            Freshness::ReadWithPods
        } else if is_under_way(was) || is_under_way(will_be) || was.tainted != will_be.tainted {
            Freshness::Read
        } else {
            Freshness::Carried
        };
    }
    match &plan.action {
        Some(Action::Evict(_) | Action::Slot(_, SlotChange::Fence) | Action::Host(HostAction::RollBack { .. })) => {
            Freshness::ReadWithPods
        }
        // The fence, the commit and the reboot usually follow each other at once.
        Some(Action::Host(HostAction::Reboot { .. })) => Freshness::ReadWithRecentPods,
        // So a watch that has gone silent holds a drain up only until the next renewal.
        Some(Action::Slot(_, SlotChange::Renew)) if is_under_way(was) => Freshness::ReadWithPods,
        None | Some(Action::Slot(_, SlotChange::Finish(_)) | Action::NoteWorkloads(..)) => Freshness::Carried,
        Some(Action::Host(
            HostAction::Remember(_)
            | HostAction::Pull { .. }
            | HostAction::ClearPull
            | HostAction::HoldUpdateTimer
            | HostAction::WriteUnpin(Some(_)),
        )) if !is_under_way(was) => Freshness::Carried,
        Some(_) => Freshness::Read,
    }
}

/// Accepting, fencing and committing rest on what is staged, which can be discarded without a trace.
pub fn needs_recent_host(plan: &Plan, seen: &Snapshot) -> bool {
    match &plan.action {
        Some(Action::Slot(slot, SlotChange::Renew)) if slot.renewed.is_none() => true,
        Some(Action::Slot(_, SlotChange::Fence) | Action::Host(HostAction::Reboot { .. })) => true,
        _ => commits(plan, seen),
    }
}

fn commits(plan: &Plan, seen: &Snapshot) -> bool {
    let is_committed =
        |ours: &Ours| ours.update().is_some_and(|update| matches!(update.stage, Stage::Committed { .. }));
    is_committed(&plan.ours) && !is_committed(&seen.node.ours)
}

/// Whether the rules will ask for the node's pods.
pub fn needs_pods(update: Option<&Update>, host: &HostView) -> bool {
    let may_drain = update.is_some_and(|update| match &update.stage {
        Stage::Committed { .. } if !update.daemon_pods.is_empty() => true,
        Stage::Committed { boot, .. } => host.facts.as_ref().is_ok_and(|facts| facts.system.boot == *boot),
        Stage::Restoring { .. } => false,
        Stage::Protecting | Stage::Draining | Stage::RollingBack { .. } | Stage::Broken { .. } => true,
    });
    may_drain
        || host
            .staging
            .present()
            .is_some_and(|staging| matches!(staging.progress, Progress::Staged | Progress::OnDisk { .. }))
}
