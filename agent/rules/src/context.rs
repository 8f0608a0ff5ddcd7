//! What every rule may look at. No rule can change it.

use bootc_model::{
    cause::Cause,
    entry::{Entry, Who, retry_of},
    operation::Operation,
    record::{Failure, Gate, Retry},
    signal::{Signal, signal},
    slot::Lane,
    targets::Membership,
    time::Clock,
};

use crate::{draft::Draft, gate, memory::Memory, seen::Seen, timers::Timers};

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub seen: &'a Seen,
    pub memory: &'a Memory,
    pub timers: &'a Timers,
    pub clock: &'a Clock,
    pub ours: &'a Draft,
}

impl<'a> Context<'a> {
    /// The same, as it is once the Node says `ours`.
    pub fn with(self, ours: &'a Draft) -> Self {
        Self { ours, ..self }
    }

    pub fn draft(self) -> Draft {
        self.ours.clone()
    }

    /// The pool on record, if the node is still its member.
    pub fn pool(self) -> Option<&'a Entry> {
        match self.seen.membership()? {
            Membership::Member(pool) if Some(&pool.uid) == self.ours.record.pool_uid.as_ref() => Some(pool),
            _ => None,
        }
    }

    /// The same, unless we must not act on it.
    pub fn supported_pool(self) -> Option<&'a Entry> {
        self.pool().filter(|pool| pool.unsupported.is_none())
    }

    /// Targets that cannot be read never mean this.
    pub fn has_left_pool(self) -> bool {
        self.seen.membership().is_some() && self.pool().is_none()
    }

    pub fn is_gated(self) -> bool {
        match self.ours.record.gate {
            Some(Gate::Closed { .. }) => true,
            Some(Gate::Admitted { .. }) => false,
            None => self.ours.tainted || self.seen.node.is_unregistered() || gate::claim_brings_taint(self.seen),
        }
    }

    /// A gated node is not capacity, and cordoning it would make Karpenter launch another.
    pub fn is_serving(self, operation: &Operation) -> bool {
        operation.lane == Lane::Update || !self.is_gated()
    }

    pub fn who(self) -> Who<'a> {
        Who { uid: &self.seen.node.id.uid, gated: self.is_gated() }
    }

    pub fn signal(self) -> Option<Signal> {
        signal(&self.seen.node, self.seen.claim(), self.clock.now)
    }

    pub fn retry(self) -> Retry {
        retry_of(&self.seen.node, self.pool())
    }

    /// An excuse covers all that goes wrong in the operation that it was given for.
    pub fn retry_during(self, operation: &Operation) -> Retry {
        Retry { excused: operation.excused, ..self.retry() }
    }

    /// Our part of the Node, with a failure of the operation's image on record.
    pub fn blame(self, operation: &Operation, cause: &Cause) -> Draft {
        let (digest, retry) = (operation.image.digest.clone(), self.retry_during(operation));
        self.draft().blame(Failure { digest, cause: cause.clone(), retry })
    }
}
