//! An operation: one disruption of a node, from its slot to its end.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    cause::Cause,
    image::{Digest, PinnedImage},
    policy::Policy,
    slot::{Lane, Outcome, Slot},
    time::by_this_clock,
};

/// The UID of its slot. A digest is no identity: a node can be given the same one twice.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct OperationId(String);

impl OperationId {
    pub fn of(slot: &Slot) -> Self {
        Self(slot.id.uid.clone())
    }

    pub fn is_of(&self, slot: &Slot) -> bool {
        self.0 == slot.id.uid
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum OperationKind {
    #[default]
    Update,
    /// From a halted image to the last good one.
    WayBack,
}

/// It has all that it needs to finish without its pool.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Operation {
    #[serde(rename = "slotUid")]
    pub id: OperationId,
    #[serde(default, skip_serializing_if = "crate::stored::is_default")]
    pub kind: OperationKind,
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
    pub mends: Option<Box<Operation>>,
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

impl Operation {
    pub fn restart_reboot_timeout(&mut self, now: Timestamp) {
        if let Stage::Committed { at, .. } | Stage::RollingBack { at, .. } = &mut self.stage {
            *at = now;
        }
    }

    /// Starts again each wait that was timed by another clock: one from before the clock was set, or from the future.
    pub fn restart_waits(&mut self, clock_set_at: Option<Timestamp>, now: Timestamp) {
        let stage = match &mut self.stage {
            Stage::Committed { at, .. } | Stage::RollingBack { at, .. } | Stage::Broken { since: at, .. } => Some(at),
            Stage::Protecting | Stage::Draining | Stage::Restoring { .. } => None,
        };
        for time in [Some(&mut self.started), self.cordoned.as_mut(), stage].into_iter().flatten() {
            *time = by_this_clock(*time, clock_set_at, now);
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

/// Tells one run of the host's userspace from the next. A soft reboot keeps the boot ID. The default is no real boot.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BootIdentity {
    pub id: String,
    /// `None` where systemd does not count them; such a host always reboots fully.
    pub soft_reboots: Option<u32>,
}
