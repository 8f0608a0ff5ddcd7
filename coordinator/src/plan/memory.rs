//! What a leader knows only by having watched. A new leader starts every wait again, which is always safe.

use std::collections::BTreeMap;

use bootc_shared::{
    image::Digest,
    record::Retry,
    slot::Outcome,
    targets::Targets,
    time::{after, doubled},
};
use jiff::Timestamp;

use super::{Pass, holders::Freed};
use crate::{flags::Timers, world::World};

#[derive(Clone, Debug, Default, Hash)]
pub struct Memory {
    pub targets: Option<Targets>,
    /// By slot UID: the slot's version when its holder's Node was last read afresh.
    pub holder_read: BTreeMap<String, String>,
    /// By pool UID.
    pub status_written: BTreeMap<String, Timestamp>,
    /// By Node UID: how many slots it has declined in a row, and until when it gets no other.
    pub declines: BTreeMap<String, (u32, Timestamp)>,
    since: BTreeMap<Fact, Timestamp>,
}

/// Something whose age matters. The times in objects are by other clocks, so we measure it ourselves.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Fact {
    /// A slot's last renewal, or its offer.
    Renewed {
        slot: String,
        at: Option<Timestamp>,
    },
    /// A retry gives the node its whole reboot timeout again.
    Rebooting {
        node: String,
        into: Digest,
        retry: Retry,
    },
    Fenced {
        slot: String,
    },
    /// Nodes that do not move keep the others from moving.
    Blocked {
        pool: String,
    },
    Draining {
        node: String,
    },
    Finished {
        slot: String,
    },
    WantsGrant {
        pool: String,
    },
    /// An agent that moves its update on is there, whatever the kubelet says, so each such step starts this again.
    AgentAbsent {
        node: String,
        last_step: Option<(Timestamp, Option<Timestamp>)>,
    },
    Broken {
        node: String,
    },
}

impl Memory {
    pub(super) fn carried_over(&self, world: &World) -> Self {
        let mut memory = Self {
            holder_read: self.holder_read.clone(),
            status_written: self.status_written.clone(),
            declines: self.declines.clone(),
            ..Self::default()
        };
        memory.holder_read.retain(|uid, _| world.slots.get(uid).is_some());
        memory.status_written.retain(|uid, _| world.pools.get(uid).is_some());
        memory.declines.retain(|uid, _| world.nodes.get(uid).is_some());
        memory
    }

    pub fn note_freed(&mut self, node_uid: &str, why: &Freed, timers: &Timers, now: Timestamp) {
        match why {
            Freed::Finished(Outcome::Declined) | Freed::OfferLapsed => {
                let declines = self.declines.get(node_uid).map_or(1, |(declines, _)| declines.saturating_add(1));
                self.declines
                    .insert(node_uid.to_owned(), (declines, after(now, doubled(timers.decline_backoff, declines))));
            }
            Freed::Finished(Outcome::Updated | Outcome::Failed) => drop(self.declines.remove(node_uid)),
            Freed::OfferWithdrawn | Freed::NodeGone | Freed::PoolDeleted => {}
        }
    }
}

impl Pass<'_> {
    /// States that `fact` holds, and says whether it has for `span`. One that is not stated in a pass is forgotten.
    pub(super) fn has_lasted(&mut self, fact: Fact, span: std::time::Duration) -> bool {
        let since = self.since(fact);
        self.clock.elapsed(since, span)
    }

    /// States that `fact` holds, and says since when.
    pub(super) fn since(&mut self, fact: Fact) -> Timestamp {
        let since = self.before.since.get(&fact).copied().unwrap_or(self.clock.now);
        *self.memory.since.entry(fact).or_insert(since)
    }

    pub(super) fn forget(&mut self, fact: &Fact) {
        self.memory.since.remove(fact);
    }
}
