//! What every rule may look at. No rule can change what another one sees.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use bootc_model::{node::Node, policy::Policy, slot::Slot, time::Clock};
use jiff::Timestamp;

use crate::{
    memory::{Fact, Memory, Poll},
    timers::Timers,
    world::World,
};

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub world: &'a World,
    pub memory: &'a Memory,
    pub timers: &'a Timers,
    pub clock: &'a Clock,
    /// By the holder's UID.
    pub slots: &'a HashMap<&'a str, &'a Slot>,
    /// The facts that were asked about, for the next round's memory. Like the clock's deadlines, no rule reads them.
    pub timed: &'a RefCell<BTreeMap<Fact, Timestamp>>,
}

impl<'a> Context<'a> {
    /// Whether `fact`, which holds, has for `span`. One that a round does not ask about starts again.
    pub fn has_lasted(self, fact: Fact, span: Duration) -> bool {
        let since = self.since(&fact);
        self.keep_timing(fact);
        self.clock.elapsed(since, span)
    }

    pub fn since(self, fact: &Fact) -> Timestamp {
        self.memory.since.get(fact).copied().unwrap_or(self.clock.now)
    }

    pub fn keep_timing(self, fact: Fact) {
        let since = self.since(&fact);
        self.timed.borrow_mut().insert(fact, since);
    }

    pub fn slot_of(self, node: &Node) -> Option<&'a Slot> {
        self.slots.get(node.id.uid.as_str()).copied()
    }

    /// Whether a holder has missed its renewal, or an offer has lapsed.
    pub fn is_silent(self, slot: &Slot) -> bool {
        let patience = if slot.renewed.is_some() { slot.duration } else { self.timers.offer_timeout };
        self.has_lasted(Fact::Renewed { slot: slot.id.uid.clone(), at: slot.renewed }, patience)
    }

    pub fn is_due<T>(self, poll: Option<&Poll<T>>) -> bool {
        poll.is_none_or(|poll| self.clock.elapsed(poll.at, self.timers.recovery_interval))
    }

    /// An outage of the API server that took at least half of the time that the holder had to be verified.
    pub fn long_outage(self, slot: &Slot, policy: &Policy) -> Option<Duration> {
        self.memory.outages.get(&slot.id.uid).copied().filter(|length| *length >= policy.usual_reboot_timeout() / 2)
    }
}
