//! The node's rules, as one pure function from what we see to what we do next.
//!
//! A node is either at rest (`rest`) or inside an update (`update`).

mod blockers;
mod drain;
mod evictions;
mod gate;
mod health;
mod memory;
mod own_updates;
mod pull;
mod rest;
mod rollback;
mod staging;
#[cfg(test)]
mod tests;
mod update;
mod verify;
mod workloads;

use std::time::Duration;

use bootc_shared::{
    budget::Budget,
    claim::Ownership,
    job::Job,
    node::{Node, Ours},
    pod::Pod,
    record::{Gate, Record, Retry, Stage, Update},
    report::{Cause, Phase, Reason, Report},
    slot::{Outcome, Slot, SlotChange},
    stored::{Stored, Unreadable},
    targets::{Entry, Membership, Targets, Who, retry_of},
    time::{Clock, whole_seconds},
    volume::Attachment,
    workload::Workload,
};
pub use evictions::Evictions;
pub use health::units_to_check;
use jiff::Timestamp;
pub use memory::Memory;
use serde_json::Value;

use crate::{
    flags::Timers,
    host::{AuthText, Deployment, Facts, HostAction, HostView},
    rivals::Rivals,
};

/// How soon we read again what we could not read.
pub const REREAD: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub node: Node,
    pub ownership: Ownership,
    pub targets: Stored<Targets>,
    /// The Leases that name this Node's UID.
    pub slots: Vec<Slot>,
    pub credentials: Option<AuthText>,
    /// Read only while an image is staged or an update is in progress.
    pub pods: Option<Vec<Pod>>,
    /// These three are read only when `related` says that a decision may rest on them.
    pub budgets: Vec<Budget>,
    pub jobs: Vec<Job>,
    /// The volumes of the pods that stay.
    pub kept_volumes: Vec<Attachment>,
    /// Those of [`units_to_check`] that are active.
    pub active_units: Vec<String>,
    pub rivals: Rivals,
    pub host: HostView,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Action {
    Host(HostAction),
    Slot(Box<Slot>, SlotChange),
    PatchClaim(Value),
    /// Reads how these controllers stand, and adds that to the slot.
    NoteWorkloads(Box<Slot>, Vec<Workload>),
    Evict(Vec<Pod>),
    ReadFinalizeLog {
        soft: bool,
    },
}

/// `action` is taken only once the Node says `ours`, so every intent is on
/// record before its effect.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Plan {
    pub ours: Ours,
    pub action: Option<Action>,
    pub gate: Option<Gate>,
    pub wake: Option<Timestamp>,
}

impl Plan {
    /// Whether the node has been verified, and its watchdog has yet to hear of it.
    pub fn confirms_update(&self) -> bool {
        let is_verified = |update: &Update| matches!(update.stage, Stage::Restoring { outcome: Outcome::Updated, .. });
        self.action == Some(Action::Host(HostAction::Disarm)) && self.ours.update().is_some_and(is_verified)
    }
}

pub fn decide(seen: &Snapshot, memory: &Memory, timers: &Timers, now: Timestamp) -> Plan {
    let node = &seen.node;
    let stored = node.ours.record.present();
    let inherited = || Record {
        node_uid: node.id.uid.clone(),
        owned: stored.map(|record| record.owned.clone()).unwrap_or_default(),
        ..Record::default()
    };
    let mut pass = Pass {
        seen,
        memory,
        timers,
        clock: Clock::at(now),
        ours: node.ours.clone(),
        record: node.record().cloned().unwrap_or_else(inherited),
        keeps_record: true,
        action: None,
    };
    pass.describe_host();
    if let Stored::Unreadable(problem) = &node.ours.record {
        pass.wait_for_record(problem);
    } else {
        pass.follow_gate();
        pass.continue_update();
        if pass.record.update.is_none() {
            pass.rest();
            pass.keep_locked();
        }
        // Last, so that a host on which it fails still locks its image and answers its slots.
        if pass.pool().is_some() {
            pass.suspend_own_updates();
        }
    }
    pass.into_plan()
}

/// One run through the rules. They edit `ours` and `record`, which begin as the Node has them.
struct Pass<'a> {
    seen: &'a Snapshot,
    memory: &'a Memory,
    timers: &'a Timers,
    clock: Clock,
    ours: Ours,
    record: Record,
    keeps_record: bool,
    action: Option<Action>,
}

impl<'a> Pass<'a> {
    /// The first action asked for is the one taken; the rules run on to complete the report.
    fn act(&mut self, action: Action) {
        self.action.get_or_insert(action);
    }

    fn act_on_host(&mut self, action: HostAction) {
        self.act(Action::Host(action));
    }

    fn act_on_slot(&mut self, slot: &Slot, change: SlotChange) {
        self.act(Action::Slot(Box::new(slot.clone()), change));
    }

    fn say(&mut self, phase: Phase, cause: Cause) {
        let report = &mut self.ours.report;
        (report.phase, report.reason, report.message) = (Some(phase), Some(cause.reason), Some(cause.message));
    }

    /// Gives a new cause for the phase that the node is in.
    fn say_still(&mut self, cause: Cause) {
        let in_update = self.record.update.is_some();
        let phase = self.ours.report.phase.filter(|phase| in_update || !phase.is_disruptive());
        self.say(phase.unwrap_or(Phase::Unmanaged), cause);
    }

    fn add_note(&mut self, note: &str) {
        if let Some(message) = &mut self.ours.report.message {
            message.extend([" ", note]);
        }
    }

    fn membership(&self) -> Option<Membership<'a>> {
        Some(self.seen.targets.present()?.membership(&self.seen.node.labels))
    }

    /// The pool on record, if the node is still its member.
    fn pool(&self) -> Option<&'a Entry> {
        match self.membership()? {
            Membership::Member(pool) if Some(&pool.uid) == self.record.pool_uid.as_ref() => Some(pool),
            _ => None,
        }
    }

    fn facts(&self) -> Option<&'a Facts> {
        self.seen.host.facts.as_ref().ok()
    }

    /// The booted deployment of a host that we may update, or why there is none.
    fn booted(&self) -> Result<&'a Deployment, Cause> {
        self.seen.host.facts.as_ref().map_err(Cause::clone)?.status.updatable()
    }

    fn staged(&self) -> Option<&'a Deployment> {
        self.facts()?.status.staged.as_ref()
    }

    fn retry(&self) -> Retry {
        retry_of(&self.seen.node, self.pool())
    }

    fn who(&self) -> Who<'a> {
        Who { uid: &self.seen.node.id.uid, gated: self.is_gated() }
    }

    /// The slots that name this node and still wait for its answer, accepted ones first.
    fn open_slots(&self) -> Vec<&'a Slot> {
        let mut open: Vec<_> = self.seen.slots.iter().filter(|slot| slot.outcome.is_none() && !slot.newer).collect();
        open.sort_by_key(|slot| slot.renewed.is_none());
        open
    }

    fn describe_host(&mut self) {
        let Some(Facts { status, .. }) = self.facts() else { return };
        let report = &mut self.ours.report;
        report.booted_image = status.booted.as_ref().map(Deployment::pinned);
        report.staged_image = status.staged.as_ref().map(Deployment::pinned);
        report.rollback_image = status.rollback.as_ref().map(Deployment::pinned);
        report.booted_version = status.booted.as_ref().and_then(|booted| booted.version.clone());
    }

    /// Without the record we know neither what we changed nor whether we committed, so nothing is touched.
    fn wait_for_record(&mut self, problem: &Unreadable) {
        let remedy = match problem {
            Unreadable::Damaged(_) => {
                "Restore it. If you delete it instead, undo by hand any cordon, load balancer exclusion and \
                 autoscaler protection that an update left."
            }
            Unreadable::Newer(_) => "Upgrade the agent.",
        };
        let cause = Reason::RecordUnreadable.because(format!("The annotation bootc.dev/record {problem}. {remedy}"));
        // A node in mid-update keeps its phase, and so keeps counting as unavailable.
        self.say(self.ours.report.phase.filter(|phase| phase.is_disruptive()).unwrap_or(Phase::Unmanaged), cause);
        if self.membership() == Some(Membership::None) {
            (self.ours.report.pool, self.ours.report.managed) = (None, false);
        }
    }

    fn into_plan(mut self) -> Plan {
        if let (Some(Action::Host(_)), Some(setback)) = (&self.action, &self.memory.setback) {
            if self.ours.report.phase.is_some() {
                self.say_still(
                    Reason::HostCommandFailed
                        .because(format!("A step on the host failed, and will be tried again: {}", setback.error)),
                );
            }
            if !self.clock.reached(setback.until) {
                self.action = None;
                self.renew_slot();
            }
        }
        let (before, report) = (&self.seen.node.ours.report, &mut self.ours.report);
        if report.phase.is_none() {
            *report = Report::default();
        } else {
            let continues = before.phase == report.phase && before.desired_image == report.desired_image;
            report.since = before
                .since
                .filter(|since| continues && *since <= self.clock.now)
                .or(Some(whole_seconds(self.clock.now)));
        }
        let gate = self.record.gate.clone();
        if !matches!(self.ours.record, Stored::Unreadable(_)) {
            self.ours.record = if self.keeps_record { Stored::Present(self.record) } else { Stored::Absent };
        }
        Plan { ours: self.ours, action: self.action, gate, wake: self.clock.wake }
    }
}
