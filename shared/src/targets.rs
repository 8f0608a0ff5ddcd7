//! The targets: all that agents know about pools, in one ConfigMap that rarely changes.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    api::{Id, View},
    image::{Digest, Target},
    labels::{Labels, Selector},
    names,
    node::Node,
    pool::{DrainMode, OnDrainTimeout, UnmanagedPods, WantedCondition},
    record::Retry,
    report::Report,
    stored::{Stored, Unreadable, is_default},
    time::Clock,
    window::{Opening, Window, opening},
};

pub const DEFAULT_DRAIN_TIMEOUT_SECONDS: u32 = 1800;
pub const DEFAULT_REBOOT_TIMEOUT_SECONDS: u32 = 1200;

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct Targets {
    pub pools: Vec<Entry>,
}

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

/// Why no node may start on the target.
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

/// The parts of a pool's spec that agents act on.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Policy {
    pub drain_timeout_seconds: u32,
    pub reboot_timeout_seconds: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub allow_soft_reboot: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub staging_spread_seconds: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub blocking_pods: Option<Selector>,
    #[serde(skip_serializing_if = "is_default")]
    pub join_timeout_seconds: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub admit_on_timeout: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub require_signature: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub windows: Vec<Window>,
    #[serde(skip_serializing_if = "is_default")]
    pub drain_mode: DrainMode,
    #[serde(skip_serializing_if = "is_default")]
    pub on_drain_timeout: OnDrainTimeout,
    #[serde(skip_serializing_if = "is_default")]
    pub wait_for_budgets: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub unmanaged_pods: UnmanagedPods,
    /// A drain in which only refused pods remain ends before its timeout.
    #[serde(skip_serializing_if = "is_default")]
    pub yields_to_refusals: bool,
    /// The coordinator waits for the workloads that a drain has moved, so the drain notes them.
    #[serde(skip_serializing_if = "is_default")]
    pub awaits_recovery: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub load_balancer_delay_seconds: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub units: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub node_conditions: Vec<WantedCondition>,
    #[serde(skip_serializing_if = "is_default")]
    pub before_drain: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub after_boot: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub roll_back_node: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub watchdog: bool,
}

impl Policy {
    pub fn drain_timeout(&self) -> Option<Duration> {
        limit(self.drain_timeout_seconds)
    }

    /// For waits that must end, even if a reboot may take for ever.
    pub fn usual_reboot_timeout(&self) -> Duration {
        self.reboot_timeout().unwrap_or(Duration::from_secs(DEFAULT_REBOOT_TIMEOUT_SECONDS.into()))
    }

    /// The part of a policy that reaches an update in progress.
    pub fn take_timeouts(&mut self, edited: &Self) {
        (self.drain_timeout_seconds, self.reboot_timeout_seconds, self.yields_to_refusals) =
            (edited.drain_timeout_seconds, edited.reboot_timeout_seconds, edited.yields_to_refusals);
    }

    pub fn reboot_timeout(&self) -> Option<Duration> {
        limit(self.reboot_timeout_seconds)
    }
}

fn limit(seconds: u32) -> Option<Duration> {
    (seconds > 0).then(|| Duration::from_secs(seconds.into()))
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
    pub fn shut_until(&self, who: Who, clock: &mut Clock) -> Option<Option<jiff::Timestamp>> {
        if who.gated || self.goal(who).is_some_and(|goal| self.is_expedited(goal)) {
            return None;
        }
        let (change, shut) = match opening(&self.policy.windows, clock.now) {
            Opening::Open { until } => (Some(until), None),
            Opening::Shut { until } => (until, Some(until)),
        };
        change.filter(|change| *change != jiff::Timestamp::MAX).inspect(|change| _ = clock.reached(*change));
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

#[derive(Debug, PartialEq)]
pub enum Membership<'a> {
    None,
    /// Selected only by a pool that has never had a target. Such a pool adopts
    /// no node and contests none, so a mistake in it cannot stop another pool.
    Pending(&'a Entry),
    Member(&'a Entry),
    Conflict(Vec<&'a Entry>),
}

impl Targets {
    pub fn pool(&self, uid: &str) -> Option<&Entry> {
        self.pools.iter().find(|entry| entry.uid == uid)
    }

    pub fn membership(&self, labels: &Labels) -> Membership<'_> {
        let selecting = |resolved: bool| {
            self.pools.iter().filter(move |entry| entry.target.is_some() == resolved && entry.selector.matches(labels))
        };
        let mut pools = selecting(true);
        match (pools.next(), pools.next()) {
            (None, _) => selecting(false).next().map_or(Membership::None, Membership::Pending),
            (Some(pool), None) => Membership::Member(pool),
            (Some(_), Some(_)) => Membership::Conflict(selecting(true).collect()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Hash, Deserialize)]
#[serde(from = "RawConfigMap")]
pub struct TargetsConfigMap {
    pub id: Id,
    pub targets: Stored<Targets>,
}

#[derive(Deserialize)]
struct RawConfigMap {
    metadata: Id,
    #[serde(default)]
    data: BTreeMap<String, String>,
}

impl From<RawConfigMap> for TargetsConfigMap {
    fn from(raw: RawConfigMap) -> Self {
        let targets = match raw.data.get(names::TARGETS_KEY) {
            Some(text) => Stored::parse(Some(text)),
            None => Stored::Unreadable(Unreadable::Damaged(format!("it has no {}", names::TARGETS_KEY))),
        };
        Self { id: raw.metadata, targets }
    }
}

impl View for TargetsConfigMap {
    const GROUP: &'static str = "";
    const PLURAL: &'static str = "configmaps";

    fn id(&self) -> &Id {
        &self.id
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::PinnedImage;

    fn image(digit: &str) -> Target {
        format!("r.example/os@sha256:{}", digit.repeat(64)).parse::<PinnedImage>().unwrap().into()
    }

    #[test]
    fn a_held_rollout_sends_joining_nodes_to_the_last_good_image() {
        for (hold, last_good, goal, held, accepted) in [
            (None, Some("a"), "b", false, vec!["b"]),
            (Some(Hold::Paused), Some("a"), "a", false, vec!["b", "a"]),
            (Some(Hold::Paused), None, "b", true, vec!["b"]),
            (Some(Hold::Halted), Some("a"), "a", false, vec!["a"]),
            (Some(Hold::Halted), None, "b", true, vec![]),
        ] {
            let entry = Entry { target: Some(image("b")), last_good: last_good.map(image), hold, ..Entry::default() };
            assert_eq!((entry.goal(Who::JOINER), entry.hold_on(Who::JOINER).is_some()), (Some(&image(goal)), held));
            assert_eq!(
                entry.accepted().cloned().collect::<Vec<_>>(),
                accepted.into_iter().map(image).collect::<Vec<_>>()
            );
            assert_eq!((entry.goal(entry.any_mover()), entry.hold_on(entry.any_mover())), (Some(&image("b")), hold));
        }
    }

    #[test]
    fn only_pools_with_a_target_adopt_or_contest_a_node() {
        let (resolved, pending) = (Entry { target: Some(image("a")), ..Entry::default() }, Entry::default());
        for (pools, expected) in [
            (vec![], Membership::None),
            (vec![&pending], Membership::Pending(&pending)),
            (vec![&pending, &resolved], Membership::Member(&resolved)),
            (vec![&resolved, &resolved], Membership::Conflict(vec![&resolved, &resolved])),
        ] {
            let targets = Targets { pools: pools.into_iter().cloned().collect() };
            assert_eq!(targets.membership(&Labels::default()), expected);
        }
    }
}
