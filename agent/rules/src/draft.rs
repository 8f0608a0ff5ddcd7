//! Our part of the Node as it should be, and the ways in which a state's function can end.

use std::{
    collections::BTreeMap,
    ops::ControlFlow::{self, Break, Continue},
};

use bootc_model::{
    cause::Cause,
    image::Digest,
    node::Ours,
    operation::Operation,
    owned::{Field, Fields},
    record::{Failure, Gate, Record},
    report::{Phase, Report},
    stored::Stored,
    time::whole_seconds,
};
use jiff::Timestamp;

use crate::{
    decision::{Effect, Purpose},
    host::{Deployment, Facts},
    seen::Seen,
};

/// `Break` stays in the state, and `Continue` leaves it. A goal that is not met breaks, so goals chain with `?`.
pub type Step<Exit> = ControlFlow<Stay, (Draft, Exit)>;

pub struct Stay {
    pub ours: Draft,
    pub effect: Option<Effect>,
}

/// A goal that is not met: why, and what would bring it nearer.
pub struct Pending {
    pub cause: Cause,
    pub effect: Option<Effect>,
}

pub fn pending<T>(cause: Cause, effect: impl Into<Option<Effect>>) -> ControlFlow<Pending, T> {
    Break(Pending { cause, effect: effect.into() })
}

/// A goal that is met unless there is a `cause`, about which we can do nothing.
pub fn unless(cause: Option<Cause>) -> ControlFlow<Pending> {
    cause.map_or(Continue(()), |cause| pending(cause, None))
}

#[derive(Clone)]
pub struct Draft {
    pub report: Report,
    pub record: Record,
    /// A node in no pool has none.
    pub keeps_record: bool,
    pub fields: Fields,
    pub tainted: bool,
    pub hooks: BTreeMap<String, Digest>,
    pub purpose: Purpose,
}

impl Draft {
    /// What the Node has, with the host's images and the gate as they are now.
    pub fn of(seen: &Seen, gate: Option<Gate>) -> Self {
        let (node, Ours { mut report, record, fields, tainted, hooks }) = (&seen.node, seen.node.ours.clone());
        if let Some(Facts { status, .. }) = seen.facts() {
            report.booted_image = status.booted.as_ref().map(Deployment::pinned);
            report.staged_image = status.staged.as_ref().map(Deployment::pinned);
            report.rollback_image = status.rollback.as_ref().map(Deployment::pinned);
            report.booted_version = status.booted.as_ref().and_then(|booted| booted.version.clone());
        }
        let record = match record {
            Stored::Present(record) if record.node_uid == node.id.uid => record,
            Stored::Present(copy) => Record { node_uid: node.id.uid.clone(), owned: copy.owned, ..Record::default() },
            Stored::Absent | Stored::Unreadable(_) => Record { node_uid: node.id.uid.clone(), ..Record::default() },
        };
        let record = Record { gate, ..record };
        Self { report, record, keeps_record: true, fields, tainted, hooks, purpose: Purpose::Report }
    }

    pub fn into_ours(self, before: &Ours, now: Timestamp) -> Ours {
        let continues =
            before.report.phase == self.report.phase && before.report.desired_image == self.report.desired_image;
        let since = before.report.since.filter(|since| continues && *since <= now).or(Some(whole_seconds(now)));
        let report = if self.report.phase.is_some() { Report { since, ..self.report } } else { Report::default() };
        let record = match &before.record {
            unreadable @ Stored::Unreadable(_) => unreadable.clone(),
            Stored::Absent | Stored::Present(_) if self.keeps_record => Stored::Present(self.record),
            Stored::Absent | Stored::Present(_) => Stored::Absent,
        };
        Ours { report, record, fields: self.fields, tainted: self.tainted, hooks: self.hooks }
    }

    pub fn operation(&self) -> Option<&Operation> {
        self.record.operation.as_deref()
    }

    pub fn say(mut self, phase: Phase, Cause { reason, subject, message }: Cause) -> Self {
        self.report =
            Report { phase: Some(phase), reason: Some(reason), subject, message: Some(message), ..self.report };
        self
    }

    /// Gives a new cause for the phase that the node is in.
    pub fn say_still(self, cause: Cause) -> Self {
        let phase = self.report.phase.filter(|phase| self.operation().is_some() || !phase.is_disruptive());
        self.say(phase.unwrap_or(Phase::Unmanaged), cause)
    }

    pub fn note<T: AsRef<str>>(mut self, notes: impl IntoIterator<Item = T>) -> Self {
        if let Some(message) = &mut self.report.message {
            notes.into_iter().for_each(|note| message.extend([" ", note.as_ref()]));
        }
        self
    }

    pub fn in_order_to(self, purpose: Purpose) -> Self {
        Self { purpose: self.purpose.max(purpose), ..self }
    }

    pub fn switch_on(mut self, which: &[Field]) -> Self {
        self.record.owned.switch_on(which, &mut self.fields);
        self
    }

    pub fn undo(mut self, which: &[Field]) -> Self {
        self.record.owned.undo(which, &mut self.fields);
        self
    }

    /// Not for its stage, which only a transition changes.
    pub fn amend(mut self, change: impl FnOnce(&mut Operation)) -> Self {
        if let Some(operation) = &mut self.record.operation {
            change(operation);
        }
        self
    }

    pub fn blame(self, failure: Failure) -> Self {
        let mut ours = self.acquit(&failure.digest);
        ours.record.failures.push(failure);
        ours
    }

    pub fn acquit(mut self, digest: &Digest) -> Self {
        self.record.failures.retain(|failure| failure.digest != *digest);
        self
    }

    /// An answer is for one attempt, and the next must ask again.
    pub fn void_answers(mut self, hooks: &[String]) -> Self {
        self.hooks.retain(|hook, _| !hooks.contains(hook));
        self
    }

    pub fn then(self, effect: impl Into<Option<Effect>>) -> Stay {
        Stay { ours: self, effect: effect.into() }
    }

    pub fn run<T>(self, effect: impl Into<Option<Effect>>) -> ControlFlow<Stay, T> {
        Break(self.then(effect))
    }

    pub fn wait<T>(self) -> ControlFlow<Stay, T> {
        self.run(None)
    }

    pub fn pursue<T>(self, phase: Phase, goal: Pending) -> ControlFlow<Stay, T> {
        self.say(phase, goal.cause).run(goal.effect)
    }

    pub fn exit<Exit>(self, exit: Exit) -> Step<Exit> {
        Continue((self, exit))
    }
}
