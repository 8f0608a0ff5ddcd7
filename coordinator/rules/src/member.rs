//! One of a pool's nodes in this round: its profile, and what depends on the slots or the time.

use bootc_model::{
    cause::Reason,
    entry::{Entry, Who, retry_of},
    image::Digest,
    node::Node,
    operation::{Operation, Stage},
    report::Phase,
    slot::Slot,
    text::one_line,
};

use super::{memory::Fact, profile::Profile, roster::position};
use crate::context::Context;

#[derive(Clone, Debug)]
pub struct Member<'a> {
    profile: &'a Profile,
    /// Its slot, of any pool.
    pub slot: Option<&'a Slot>,
    /// It declined a slot a moment ago.
    pub backing_off: bool,
    /// The digest into which it has been rebooting for longer than the timeout.
    pub timed_out_on: Option<&'a Digest>,
}

impl std::ops::Deref for Member<'_> {
    type Target = Profile;

    fn deref(&self) -> &Profile {
        self.profile
    }
}

impl Member<'_> {
    pub fn operation(&self) -> Option<&Operation> {
        if self.has_operation { self.node.operation() } else { None }
    }

    pub fn who(&self) -> Who<'_> {
        Who { uid: &self.node.id.uid, gated: self.gated }
    }

    pub fn is_busy(&self) -> bool {
        is_busy(self.slot, self.has_operation, self.phase)
    }

    /// A person has taken it out of the rollout, whatever state it is in.
    pub fn is_released(&self) -> bool {
        self.skip && self.slot.is_none() && self.is_busy()
    }

    pub fn is_down(&self) -> bool {
        !self.ready || self.cordoned
    }

    /// Down for a reason that is not ours.
    pub fn is_other_outage(&self) -> bool {
        self.is_down() && !self.is_busy() && !self.gated && !self.skip && !self.signalled
    }

    /// It has been verified on the target, and is well.
    pub fn vouches_for_target(&self) -> bool {
        self.runs_target && self.ready && !self.has_operation && !self.contested
    }

    /// It had been verified, and has stopped being well. One that an autoscaler is taking says nothing about the image.
    pub fn has_turned_unhealthy(&self) -> bool {
        let unhealthy = !self.ready || self.reason == Some(Reason::HealthCheckFailed);
        self.runs_target && !self.has_operation && unhealthy && !self.signalled && !self.skip
    }

    /// Its name, with what it says.
    pub fn explained(&self) -> String {
        let report = &self.node.ours.report;
        let why = match (&report.reason, &report.message) {
            _ if self.timed_out_on.is_some() && report.phase != Some(Phase::Failed) => {
                format!("{}: not back within rebootTimeoutSeconds", Reason::RebootTimedOut)
            }
            (Some(reason), Some(message)) => format!("{reason}: {}", one_line(message, 700)),
            _ => "its agent has not reported".to_owned(),
        };
        format!("{} ({why})", self.node.id.name)
    }

    /// Rebooted, and neither back in time nor healthy.
    pub fn is_stuck(&self) -> bool {
        self.timed_out_on.is_some()
            || self
                .operation()
                .is_some_and(|operation| matches!(operation.stage, Stage::Broken { .. } | Stage::RollingBack { .. }))
    }
}

/// In an update, with or without its Lease.
pub fn is_busy(slot: Option<&Slot>, has_operation: bool, phase: Option<Phase>) -> bool {
    slot.is_some() || has_operation || phase.is_some_and(Phase::is_disruptive)
}

/// A pod has come since the commit, so the image has not been tried yet.
pub fn waits_after_commit(node: &Node) -> bool {
    let report = &node.ours.report;
    node.ready && report.phase == Some(Phase::Rebooting) && report.reason.as_ref().is_some_and(Reason::is_about_pods)
}

/// In the order of their names.
pub fn members<'a>(cx: Context<'a>, profiles: &'a [Profile], entry: &Entry) -> Vec<Member<'a>> {
    let mut members: Vec<_> =
        profiles.iter().map(|profile| Member { profile, slot: None, backing_off: false, timed_out_on: None }).collect();
    let index = |uid: &str| position(profiles, cx.world.nodes.get(uid)?).ok();
    for (index, slot) in cx.slots.iter().filter_map(|(uid, slot)| Some((index(uid)?, *slot))) {
        members[index].slot = Some(slot);
    }
    for (index, until) in cx.memory.declines.iter().filter_map(|(uid, (_, until))| Some((index(uid)?, *until))) {
        members[index].backing_off = !cx.clock.reached(until);
    }
    for member in members.iter_mut().filter(|member| member.is_busy()) {
        member.timed_out_on = reboot_timed_out(cx, &member.profile.node, Some(entry));
    }
    members
}

/// The timeout runs from the fence. The Node's record stands in for a Lease that was deleted.
pub fn reboot_timed_out<'a>(cx: Context<'a>, node: &'a Node, entry: Option<&Entry>) -> Option<&'a Digest> {
    let fenced = cx.slot_of(node).filter(|slot| slot.fenced && slot.outcome.is_none());
    if waits_after_commit(node) && fenced.is_some_and(|slot| !cx.is_silent(slot)) {
        return None;
    }
    let (image, policy) = match node.operation() {
        Some(operation) => match operation.stage {
            Stage::Committed { .. } | Stage::RollingBack { .. } | Stage::Broken { .. } => {
                (&operation.image, &operation.policy)
            }
            Stage::Draining if fenced.is_some() => (&operation.image, &operation.policy),
            Stage::Protecting | Stage::Draining | Stage::Restoring { .. } => return None,
        },
        None if node.record().is_some() => return None,
        None => (fenced?.image.as_ref()?, &entry?.policy),
    };
    let policy = entry.map_or(policy, |entry| &entry.policy);
    let (retry, outage) = (retry_of(node, entry), fenced.and_then(|slot| cx.long_outage(slot, policy)));
    let fact = Fact::Rebooting { node: node.id.uid.clone(), into: image.digest.clone(), retry, outage };
    cx.has_lasted(fact, policy.reboot_timeout()?).then_some(&image.digest)
}
