//! The values that the product sets on a Node or claim and must later put back.

use std::fmt;

use crate::Actor;
use crate::objects::Machine;
use crate::track::{Moment, Track};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    Cordon,
    Label(&'static str),
    /// An annotation that keeps an autoscaler away.
    Protection(&'static str),
}

pub const KARPENTER: [Mark; 2] =
    [Mark::Protection("karpenter.sh/do-not-disrupt"), Mark::Protection("karpenter.sh/do-not-repair")];
pub const CLUSTER_AUTOSCALER: Mark = Mark::Protection("cluster-autoscaler.kubernetes.io/scale-down-disabled");
pub const PROTECTIONS: [Mark; 3] = [KARPENTER[0], KARPENTER[1], CLUSTER_AUTOSCALER];
pub const ALL: [Mark; 5] = [
    Mark::Cordon,
    Mark::Label("node.kubernetes.io/exclude-from-external-load-balancers"),
    KARPENTER[0],
    KARPENTER[1],
    CLUSTER_AUTOSCALER,
];

impl Mark {
    pub fn key(self) -> &'static str {
        match self {
            Self::Cordon => "spec.unschedulable",
            Self::Label(key) | Self::Protection(key) => key,
        }
    }

    pub fn value(self, machine: &Machine) -> Option<&str> {
        match self {
            Self::Cordon => machine.cordoned.then_some("true"),
            Self::Label(key) => machine.meta.labels.get(key).map(String::as_str),
            Self::Protection(key) => machine.meta.annotations.get(key).map(String::as_str),
        }
    }

    /// The product only ever writes `true`.
    pub fn is_set(self, machine: &Machine) -> bool {
        self.value(machine) == Some("true")
    }

    /// When and by whom the present object was last given or relieved of this mark.
    pub fn last_flip(self, track: &Track<Machine>, now: Moment) -> Option<(Moment, Actor)> {
        let changes = track.changes().rev().skip_while(|change| change.when > now);
        changes
            .map_while(|change| Some((change.when, change.by, change.before?, change.after?)))
            .find(|(_, _, before, after)| self.is_set(before) != self.is_set(after))
            .map(|(when, by, ..)| (when, by))
    }

    /// Whether the mark is set, and by the product.
    pub fn is_ours(self, track: &Track<Machine>, now: Moment) -> bool {
        track.at(now).is_some_and(|machine| self.is_set(machine))
            && self.last_flip(track, now).is_some_and(|(_, by)| by.is_ours())
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.key())
    }
}

/// A mark of the product's that is still in place, if there is one.
pub fn standing(track: &Track<Machine>, now: Moment) -> Option<Mark> {
    ALL.into_iter().find(|mark| mark.is_ours(track, now))
}
