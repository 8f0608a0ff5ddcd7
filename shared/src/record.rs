//! What an agent must remember across restarts and reboots, kept on its Node.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    image::{Digest, PinnedImage},
    owned::Owned,
    report::Cause,
    slot::{Lane, Outcome},
    targets::Policy,
};

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// A Node that is re-created from a copy inherits nothing but `owned`.
    pub node_uid: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool_uid: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate: Option<Gate>,
    #[serde(default, skip_serializing_if = "Owned::is_empty")]
    pub owned: Owned,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub update: Option<Box<Update>>,
    /// How the latest update ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<Ending>,
    /// The images that this node does not try again unasked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<Failure>,
    /// The node's place in the queue, which outlasts a change of target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_since: Option<Timestamp>,
    /// Set while the node runs its target, to notice a rollback by hand.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arrived: Option<Arrival>,
}

impl Record {
    pub fn failure_on(&self, digest: &Digest) -> Option<&Failure> {
        self.failures.iter().find(|failure| failure.digest == *digest)
    }
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Gate {
    /// The node joined with the taint, and has not been admitted.
    Closed { since: Timestamp },
    /// The node was admitted, and a taint that appears now is not ours to lift.
    /// Unless `registered`, Karpenter may still claim the node and bring the taint.
    Admitted { registered: bool },
}

/// An update in progress, with all that it needs to finish without its pool.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Update {
    pub slot_uid: String,
    pub lane: Lane,
    pub pool: String,
    pub image: PinnedImage,
    /// The manifest to boot. For an index it is not the image's digest.
    pub to: Digest,
    /// The manifest that was booted.
    pub from: Digest,
    /// Nothing is staged: `to` is the host's rollback deployment.
    #[serde(default, skip_serializing_if = "crate::stored::is_default")]
    pub by_rollback: bool,
    pub policy: Policy,
    /// When the node was protected.
    pub started: Timestamp,
    #[serde(default)]
    pub evicted: u32,
    /// When the node was cordoned and left its load balancers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cordoned: Option<Timestamp>,
    /// The drain timed out, and the pool says to reboot over the remaining pods.
    #[serde(default, skip_serializing_if = "crate::stored::is_default")]
    pub forced: bool,
    /// It is the one more try that an outage has earned the node.
    #[serde(default, skip_serializing_if = "crate::stored::is_default")]
    pub excused: bool,
    /// Those that must be Ready again after the reboot.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub daemon_pods: Vec<DaemonPod>,
    /// The update that left the node broken. If this one stands down, the node is in that one again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mends: Option<Box<Update>>,
    pub stage: Stage,
}

/// A DaemonSet's pod that was Ready before an update.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct DaemonPod {
    /// The DaemonSet's UID.
    pub owner: String,
    pub revision: String,
    /// While the pod shows this container, its status is from before the reboot.
    pub container: String,
    /// Since when the node could have had a pod of that DaemonSet, and has had none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missing: Option<Timestamp>,
}

impl Update {
    /// Starts again each wait that was timed by another clock: one from before the clock was set, or from the future.
    pub fn restart_waits(&mut self, clock_set_at: Option<Timestamp>, now: Timestamp) {
        let stage = match &mut self.stage {
            Stage::Committed { at, .. } | Stage::RollingBack { at, .. } | Stage::Broken { since: at, .. } => Some(at),
            Stage::Protecting | Stage::Draining | Stage::Restoring { .. } => None,
        };
        for time in [Some(&mut self.started), self.cordoned.as_mut(), stage].into_iter().flatten() {
            if *time > now || clock_set_at.is_some_and(|set| *time < set && set <= now) {
                *time = now;
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Stage {
    Protecting,
    Draining,
    /// From here the update only goes forward. The reboot timeout runs from `at`.
    Committed {
        boot: BootIdentity,
        at: Timestamp,
    },
    /// Verification failed on `boot`, and the node is going back to the image that it left.
    RollingBack {
        boot: BootIdentity,
        at: Timestamp,
    },
    /// Verification failed at `since`; the node keeps its cordon and its slot.
    Broken {
        boot: BootIdentity,
        since: Timestamp,
    },
    Restoring {
        outcome: Outcome,
        cause: Cause,
    },
}

/// Tells one run of the host's userspace from the next. A soft reboot keeps the boot ID.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BootIdentity {
    pub id: String,
    /// `None` where systemd does not count them; such a host always reboots fully.
    pub soft_reboots: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ending {
    pub slot_uid: String,
    pub outcome: Outcome,
    /// The pods that we had evicted when an autoscaler took the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evicted: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backoff: Option<DrainBackoff>,
}

/// A node whose drain did not work out stays out of the queue for a while.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DrainBackoff {
    pub cause: Cause,
    pub attempts: u32,
    pub until: Timestamp,
    pub retry: Retry,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Failure {
    pub digest: Digest,
    pub cause: Cause,
    pub retry: Retry,
}

/// The values of `bootc.dev/retry` at some moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Retry {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The coordinator has put the node's failure down to an outage, which asks for one more try.
    #[serde(default, skip_serializing_if = "crate::stored::is_default")]
    pub excused: bool,
}

impl Retry {
    /// Whether someone has asked for a retry since `earlier`.
    pub fn asked_since(&self, earlier: &Self) -> bool {
        is_new_retry(&self.pool, &earlier.pool)
            || is_new_retry(&self.node, &earlier.node)
            || (self.excused && !earlier.excused)
    }
}

/// Removing the annotation, as GitOps may, asks for nothing.
pub fn is_new_retry(value: &Option<String>, earlier: &Option<String>) -> bool {
    value.is_some() && value != earlier
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Arrival {
    pub target: Digest,
    /// The host's rollback deployment at the time.
    pub previous: Digest,
}
