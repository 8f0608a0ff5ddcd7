//! One pool's entry in the targets, and what it means for a node.

use serde::{Deserialize, Serialize};

use crate::{
    cause::Reason,
    feature::Feature,
    image::{Digest, Target},
    labels::Selector,
    node::Node,
    policy::Policy,
    record::Retry,
    report::Report,
    stored::is_default,
    time::Clock,
    window::{Opening, opening},
};

/// One pool. A pool that is being deleted has none.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub name: String,
    pub uid: String,
    pub selector: Selector,
    /// `None` until the pool's image has been resolved once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<Target>,
    /// The `image.ref` that the target came from.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub source: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_good: Option<Target>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous_good: Option<Target>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
    /// A more exact reason for `Hold::Invalid`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold_reason: Option<Reason>,
    /// Set while nodes are to return from a halted target to the last good image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retreat: Option<Retreat>,
    /// The UIDs of the Nodes that return, if not all do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retreating: Vec<String>,
    /// The UIDs of the Nodes whose first failure on the target was put down to an outage of the API server.
    #[serde(default, skip_serializing_if = "is_default")]
    pub excused: Vec<String>,
    /// The target's canary has neither passed nor failed. `hold` says so only while nothing else holds the rollout.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_trial: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expedited: Option<Digest>,
    /// The cluster has one node, so evicted pods have nowhere to go.
    #[serde(default, skip_serializing_if = "is_default")]
    pub alone: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<String>,
    /// `namespace/name` of the Secret whose copy is in `bootc-pull-secrets`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_secret: Option<String>,
    pub policy: Policy,
    /// An agent that lacks one of these holds the pool, and the coordinator offers it no slot.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs: Vec<Feature>,
    /// What this release does not understand in the entry as it was stored.
    #[serde(skip)]
    pub unsupported: Option<String>,
}

/// What a node's goal depends on.
#[derive(Clone, Copy, Debug)]
pub struct Who<'a> {
    pub uid: &'a str,
    pub gated: bool,
}

impl Who<'_> {
    pub const JOINER: Self = Self { uid: "", gated: true };
}

/// Why no node may start on the target. The first release's agents can read no other value, in any pool, so a new
/// hold is `Invalid` with a `hold_reason`.
#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub enum Hold {
    Paused,
    Halted,
    /// The spec, its Secret or its new ref is unusable; the entry is the last one that was.
    Invalid,
    /// By `image.minAge`.
    TooYoung,
    Unapproved,
    /// By `rollout.after`.
    OtherPools,
    /// The target is unproven, but the canaries may start on it; the coordinator picks them.
    Canary,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub enum Retreat {
    Active,
    Paused,
    /// `maxFailures` nodes have failed on the way back too.
    Halted,
}

impl Entry {
    /// The image that a node should be on its way to. While the rollout is
    /// held, the cluster grows on the last good one; in a retreat, all of it returns there.
    pub fn goal(&self, who: Who) -> Option<&Target> {
        self.fallback(who).or(self.target.as_ref())
    }

    /// What keeps a node from starting on its goal.
    pub fn hold_on(&self, who: Who) -> Option<Hold> {
        match self.fallback(who) {
            Some(_) => match self.retreat.filter(|_| !who.gated)? {
                Retreat::Active => None,
                Retreat::Paused => Some(Hold::Paused),
                Retreat::Halted => Some(Hold::Halted),
            },
            None => self.hold.filter(|hold| *hold != Hold::Canary),
        }
    }

    /// Whether a node that has been updated is a canary, which stays protected: it comes back empty, and
    /// would be the first that its autoscaler removes.
    pub fn is_tried_on(&self, node: &Report) -> bool {
        let runs_target = || self.target.as_ref().zip(node.booted_digest()).is_some_and(|(it, on)| it.includes(&on));
        self.on_trial && runs_target()
    }

    pub fn is_expedited(&self, image: &Target) -> bool {
        self.expedited.as_ref() == Some(image.digest())
    }

    /// Whether the windows forbid a drain now, and if so until when. A joining node has no drain.
    pub fn shut_until(&self, who: Who, clock: &Clock) -> Option<Option<jiff::Timestamp>> {
        if who.gated || self.goal(who).is_some_and(|goal| self.is_expedited(goal)) {
            return None;
        }
        let (change, shut) = match opening(&self.policy.windows, clock.now) {
            Opening::Open { until } => (Some(until), None),
            Opening::Shut { until } => (until, Some(until)),
        };
        if let Some(change) = change.filter(|change| *change != jiff::Timestamp::MAX) {
            clock.reached(change);
        }
        shut
    }

    /// The images on which a joining node is admitted.
    pub fn accepted(&self) -> impl Iterator<Item = &Target> {
        let target = self.target.as_ref().filter(|_| self.hold != Some(Hold::Halted));
        // A target is good once two nodes run it, and a pause must still keep it off a node that has no need of it.
        let paused_on_good = self.hold == Some(Hold::Paused) && self.last_good == self.target;
        target
            .into_iter()
            .chain(self.fallback(Who::JOINER))
            .chain(self.previous_good.as_ref().filter(|_| paused_on_good))
    }

    pub fn sends_back(&self, uid: &str) -> bool {
        self.retreat.is_some() && (self.retreating.is_empty() || self.retreating.iter().any(|it| it == uid))
    }

    /// Whether the node, if it runs `booted`, is to leave a halted target.
    pub fn is_way_back_from(&self, uid: &str, booted: &Digest) -> bool {
        self.sends_back(uid) && self.target.as_ref().is_some_and(|bad| bad.includes(booted))
    }

    /// Stands for the admitted nodes that have somewhere to go.
    pub fn any_mover(&self) -> Who<'_> {
        Who { uid: self.retreating.first().map_or("", String::as_str), gated: false }
    }

    fn fallback(&self, who: Who) -> Option<&Target> {
        self.last_good.as_ref().filter(|_| self.hold.is_some() && (who.gated || self.sends_back(who.uid)))
    }
}

/// All that asks `node`, of the pool `entry`, to try again.
pub fn retry_of(node: &Node, entry: Option<&Entry>) -> Retry {
    Retry {
        pool: entry.and_then(|entry| entry.retry.clone()),
        node: node.retry.clone(),
        excused: entry.is_some_and(|entry| entry.excused.contains(&node.id.uid)),
    }
}
