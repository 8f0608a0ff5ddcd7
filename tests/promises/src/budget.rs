//! Bounds on a pool's cap and on its unavailable nodes, over all that a leader may have read.

use crate::Actor;
use crate::objects::{Lane, Machine, Pool};
use crate::timeline::Timeline;
use crate::track::{Moment, Track};

/// One pool at one moment.
pub struct Budget<'a> {
    timeline: &'a Timeline,
    pool: &'a Track<Pool>,
    uid: &'a str,
    now: Moment,
}

impl<'a> Budget<'a> {
    pub fn new(timeline: &'a Timeline, uid: &'a str, now: Moment) -> Option<Self> {
        let pool = timeline.pools.get(uid)?;
        Some(Self { timeline, pool, uid, now })
    }

    /// The highest cap that the leader may act on; `None` if the pool had no valid one.
    pub fn highest_cap(&self, lane: Lane) -> Option<usize> {
        let counted = |track: &&Track<Machine>| {
            // A gate that was added later does not undo an admission.
            let mut states = track.until(self.now).iter().filter_map(|v| v.state.as_ref());
            track.possibly(self.now, |node| self.may_be_member(node))
                && (lane == Lane::Join || states.any(|node| !node.gated()))
        };
        let nodes = self.timeline.nodes.values().filter(counted).count();
        let versions = self.pool.recent(self.now).into_iter().flatten();
        versions.filter_map(|pool| pool.cap(lane, nodes)).max()
    }

    /// The lowest `maxUnavailable` that the leader may act on.
    pub fn lowest_cap(&self) -> usize {
        let tracks = self.timeline.nodes.values();
        let nodes = tracks.filter(|t| t.surely(self.now, |node| self.surely_counts(node))).count();
        let versions = self.pool.recent(self.now).into_iter();
        let caps = versions.map(|pool| pool?.cap(Lane::Update, nodes));
        caps.min().flatten().unwrap_or(0)
    }

    /// The nodes that every reading of the cluster counts as unavailable.
    pub fn surely_unavailable(&self) -> Vec<&'a str> {
        let outages = self.pool.surely(self.now, Pool::counts_other_outages);
        let unavailable = |name: &str, track: &Track<Machine>| {
            let down = |node: &Machine| node.in_flight() || (outages && is_out(node));
            track.surely(self.now, |node| self.surely_counts(node))
                && (self.surely_holds(name)
                    || (track.surely(self.now, down)
                        && !self.timeline.possibly_signalled(name, self.now)
                        && !self.possibly_holds(name, Lane::Join)))
        };
        let nodes = self.timeline.nodes.iter();
        nodes.filter(|(name, track)| unavailable(name, track)).map(|(name, _)| &**name).collect()
    }

    /// How much of the budget some reading of the cluster may count as used.
    pub fn possibly_used(&self) -> usize {
        let slots = self.timeline.slots.values();
        let held = slots.filter(|t| t.possibly(self.now, |slot| slot.pool_uid == self.uid)).count();
        let down = self.timeline.nodes.iter().filter(|(name, track)| {
            track.possibly(self.now, |node| self.may_be_member(node) && may_be_down(node))
                && !self.possibly_holds(name, Lane::Update)
        });
        held + down.count()
    }

    fn may_be_member(&self, node: &Machine) -> bool {
        self.pool.possibly(self.now, |pool| pool.selects(node) || node.pool() == Some(&pool.meta.name))
    }

    fn surely_counts(&self, node: &Machine) -> bool {
        let member = |pool: &Pool| pool.selects(node) && node.pool() == Some(&pool.meta.name);
        let disputed = self
            .timeline
            .pools
            .iter()
            .any(|(uid, other)| uid != self.uid && other.possibly(self.now, |other| other.selects(node)));
        // The pool may be younger than the tolerance, but no leader acts on a pool it has not seen.
        let mut versions = self.pool.recent(self.now).into_iter().flatten();
        versions.all(member) && !disputed && !node.gated() && !node.skipped()
    }

    fn surely_holds(&self, node: &str) -> bool {
        self.timeline.slots.values().any(|track| {
            track.at(self.now).is_some_and(|slot| {
                // The holder's writes come after the grant, so they make no doubt of it.
                let granted = track.until(self.now).iter().rev().take_while(|v| v.state.is_some());
                let by_leader = granted.last().is_some_and(|v| v.by == Actor::Coordinator);
                slot.holder == node
                    && slot.pool_uid == self.uid
                    && slot.lane == Lane::Update
                    && slot.outcome().is_none()
                    && self.timeline.holder(slot, self.now).is_some()
                    && (by_leader || track.surely(self.now, |slot| slot.holder == node))
            })
        })
    }

    fn possibly_holds(&self, node: &str, lane: Lane) -> bool {
        let mut slots = self.timeline.slots.values();
        slots.any(|track| track.possibly(self.now, |slot| slot.holder == node && slot.lane == lane))
    }
}

fn is_out(node: &Machine) -> bool {
    !node.ready || node.cordoned
}

/// Whether the node may count as unavailable without holding a slot.
pub fn may_be_down(node: &Machine) -> bool {
    node.in_flight() || is_out(node)
}
