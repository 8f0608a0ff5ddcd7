//! What a leader knows only by having watched. A new leader starts every wait again, which is always safe.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bootc_model::{
    image::Digest,
    record::Retry,
    slot::Outcome,
    targets::Targets,
    time::{after, doubled},
    workload::{Baseline, Standing},
};
use jiff::Timestamp;

use crate::{
    step::{Freed, Trial, Work},
    timers::Timers,
    world::World,
};

#[derive(Clone, Debug, Default, Hash)]
pub struct Memory {
    pub targets: Option<Targets>,
    /// By slot UID: the slot's version when its holder's Node was last read afresh.
    pub holder_read: BTreeMap<String, String>,
    /// By pool UID.
    pub status_written: BTreeMap<String, Timestamp>,
    /// By Node UID: how many slots it has declined in a row, and until when it gets no other.
    pub declines: BTreeMap<String, (u32, Timestamp)>,
    /// By slot UID: the longest outage of the API server since its fence.
    pub(crate) outages: BTreeMap<String, Duration>,
    pub(crate) workloads: WorkloadPolls,
    /// By pool UID, as is the next.
    pub(crate) were_whole: BTreeMap<String, WereWhole>,
    pub(crate) work: BTreeMap<String, (Trial, Poll<Work>)>,
    pub(crate) since: BTreeMap<Fact, Timestamp>,
}

/// By the UID of the slot or pool that waits for a workload, and that of its pods' controller.
pub type WorkloadPolls = BTreeMap<(String, String), Poll<Standing>>;
/// The UIDs and templates of the workloads that a drain for this digest has found whole.
pub type WereWhole = (Digest, BTreeSet<(String, Option<String>)>);

/// One read of something that is not watched.
#[derive(Clone, Debug, Hash)]
pub struct Poll<T> {
    pub at: Timestamp,
    pub found: Result<T, String>,
    /// How many polls in a row, up to this one, were good.
    pub streak: u8,
}

impl<T> Poll<T> {
    fn after(last: Option<&Self>, found: Result<T, String>, is_good: impl FnOnce(&T) -> bool, at: Timestamp) -> Self {
        let streak = last.map_or(0, |last| last.streak).saturating_add(1);
        Self { at, streak: if found.as_ref().is_ok_and(is_good) { streak } else { 0 }, found }
    }

    /// A pod that has no probe is Ready from its start until it crashes, so one good poll is not enough.
    pub fn is_steady(&self) -> bool {
        self.streak > 1
    }
}

/// Something whose age matters. The times in objects are by other clocks, so we measure it ourselves.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Fact {
    /// A slot's last renewal, or its offer.
    Renewed {
        slot: String,
        at: Option<Timestamp>,
    },
    /// A retry gives the node its whole reboot timeout again, and so does a long outage of the API server.
    Rebooting {
        node: String,
        into: Digest,
        retry: Retry,
        outage: Option<Duration>,
    },
    Fenced {
        slot: String,
    },
    /// Nodes that do not move keep the others from moving.
    Blocked {
        pool: String,
    },
    Unreadable {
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
    pub(crate) fn carried_over(&self, world: &World) -> Self {
        let mut memory = Self {
            holder_read: self.holder_read.clone(),
            status_written: self.status_written.clone(),
            declines: self.declines.clone(),
            outages: self.outages.clone(),
            ..Self::default()
        };
        memory.holder_read.retain(|uid, _| world.slots.get(uid).is_some());
        memory.outages.retain(|uid, _| world.slots.get(uid).is_some());
        memory.status_written.retain(|uid, _| world.pools.get(uid).is_some());
        memory.declines.retain(|uid, _| world.nodes.get(uid).is_some());
        memory
    }

    /// `world` is the first that has been seen since the outage, or is from its midst.
    pub fn note_outage(&mut self, world: &World, length: Duration) {
        for slot in world.slots.iter().filter(|slot| slot.fenced) {
            let longest = self.outages.entry(slot.id.uid.clone()).or_default();
            *longest = length.max(*longest);
        }
    }

    pub fn note_workload(&mut self, scope: &str, baseline: &Baseline, found: Result<Standing, String>, now: Timestamp) {
        let key = (scope.to_owned(), baseline.controller.clone());
        let poll = Poll::after(self.workloads.get(&key), found, |found| baseline.is_met_by(found), now);
        self.workloads.insert(key, poll);
    }

    pub fn note_work(&mut self, pool_uid: String, trial: Trial, found: Result<Work, String>, now: Timestamp) {
        let last = self.work.get(&pool_uid).filter(|(last, _)| *last == trial).map(|(_, poll)| poll);
        let poll = Poll::after(last, found, |found| *found == Work::Ready, now);
        self.work.insert(pool_uid, (trial, poll));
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
