//! What an agent tells people about its node, in the Node's annotations.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::IntoDeserializer};
use serde_json::{Value, json};

use crate::{
    api::Metadata,
    image::{Digest, digest_in},
    names,
    text::one_line,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Phase {
    UpToDate,
    Staging,
    Staged,
    Draining,
    Rebooting,
    Verifying,
    Failed,
    Unmanaged,
}

impl Phase {
    /// Whether the node counts as unavailable, with or without its Lease.
    pub fn is_disruptive(self) -> bool {
        matches!(self, Self::Draining | Self::Rebooting | Self::Verifying)
    }
}

/// Why a node is in its phase. `docs/reference.md` explains each.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Reason {
    RunsTarget,
    RunsLastGoodImage,
    HealthCheckFailed,
    WaitingForRegistration,
    WaitingForReady,

    NoPool,
    NoTarget,
    NodeConflict,
    Skipped,
    NotBootcHost,
    LayeredPackages,
    BootcTooOld,
    HostUnreadable,
    HostBusy,
    HostCommandFailed,
    RecordUnreadable,
    TargetsUnreadable,
    LeavingPool,

    WaitingForSpread,
    WaitingForCredentials,
    Pulling,
    StagingFailed,
    PlatformMissing,

    WaitingForSlot,
    Paused,
    RolloutHalted,
    PoolInvalid,
    ImageTooYoung,
    WaitingForApproval,
    WaitingForPools,
    WaitingForCanary,
    NoFreeSlot,
    BudgetUsed,
    OtherDomain,
    ControlPlaneBusy,
    BackingOff,
    NoReport,
    WaitingForRecovery,
    WorkloadDegraded,
    OutsideWindow,
    WaitingForBudget,
    DrainImpossible,
    RollbackQueued,
    BlockingPod,
    UnmanagedPod,
    ExpiresSoon,
    JoinTimedOut,

    AutoscalerSignal,
    NodeClaimMissing,
    NodeClaimUnknown,
    Expired,
    Terminated,

    Protecting,
    Evicting,
    #[serde(rename = "PDBBlocked")]
    PdbBlocked,
    WaitingForJobs,
    WaitingForVolumes,
    WaitingForHook,
    WaitingForLoadBalancers,
    RebootRequested,
    WaitingForHealth,
    WaitingForPods,
    RollingBack,

    DrainTimedOut,
    Uncordoned,
    ProtectionRemoved,
    SlotLost,
    TargetChanged,
    StagedImageLost,

    BootedOldImage,
    BootedOtherImage,
    RolledBack,
    VerificationTimedOut,
    RebootTimedOut,
    CanaryUnhealthy,
    NodeLost,
    WorkloadsNotRecovered,

    /// A NodeClaim's `DisruptionReason`, which can be any string.
    #[serde(untagged)]
    Other(String),
}

impl Reason {
    /// Whether the node needs a person, and so counts as degraded in its pool.
    pub fn is_fault(&self) -> bool {
        use Reason::*;
        matches!(
            self,
            NodeConflict
                | NotBootcHost
                | LayeredPackages
                | BootcTooOld
                | HostUnreadable
                | HostCommandFailed
                | RecordUnreadable
                | StagingFailed
                | PlatformMissing
                | RollbackQueued
                | JoinTimedOut
                | NodeClaimUnknown
                | DrainTimedOut
                | DrainImpossible
                | HealthCheckFailed
        )
    }

    /// Whether the node waits for a pod, or its volume, to go.
    pub fn is_about_pods(&self) -> bool {
        use Reason::*;
        matches!(self, BlockingPod | UnmanagedPod | WaitingForJobs | Evicting | PdbBlocked | WaitingForVolumes)
    }
}

impl From<&str> for Reason {
    fn from(text: &str) -> Self {
        parse_variant(text).unwrap_or_else(|| Self::Other(text.to_owned()))
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(json!(self).as_str().unwrap_or_default())
    }
}

/// The enum variant that serializes as `text`.
pub fn parse_variant<'a, T: Deserialize<'a>>(text: &'a str) -> Option<T> {
    T::deserialize(IntoDeserializer::<serde::de::value::Error>::into_deserializer(text)).ok()
}

/// A reason, and a sentence that a person can act on.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Cause {
    pub reason: Reason,
    pub message: String,
}

impl Reason {
    pub fn because(self, message: impl AsRef<str>) -> Cause {
        Cause { reason: self, message: one_line(message.as_ref(), 1024) }
    }
}

/// The annotations as they stand; the default is a node that we say nothing about.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Report {
    pub pool: Option<String>,
    /// Whether the `bootc.dev/managed` label is there and is ours. Without `pool`, it is bootc-operator's.
    pub managed: bool,
    pub phase: Option<Phase>,
    pub reason: Option<Reason>,
    pub message: Option<String>,
    pub since: Option<Timestamp>,
    pub desired_image: Option<String>,
    pub booted_image: Option<String>,
    pub staged_image: Option<String>,
    pub rollback_image: Option<String>,
    pub booted_version: Option<String>,
}

impl Report {
    pub fn read(metadata: &Metadata) -> Self {
        let text = |key: &str| metadata.annotations.get(key).cloned();
        Self {
            pool: text(names::POOL),
            managed: metadata.labels.contains_key(names::MANAGED_LABEL)
                && metadata.annotations.contains_key(names::POOL),
            phase: text("bootc.dev/phase").and_then(|phase| parse_variant(&phase)),
            reason: text("bootc.dev/reason").map(|reason| reason.as_str().into()),
            message: text("bootc.dev/message"),
            since: text("bootc.dev/since").and_then(|since| since.parse().ok()),
            desired_image: text("bootc.dev/desired-image"),
            booted_image: text("bootc.dev/booted-image"),
            staged_image: text("bootc.dev/staged-image"),
            rollback_image: text("bootc.dev/rollback-image"),
            booted_version: text("bootc.dev/booted-version"),
        }
    }

    /// Adds to a merge patch the whole report, in place of `before`.
    pub fn write(&self, before: &Self, patch: &mut Value) {
        if self.managed != before.managed {
            patch["metadata"]["labels"][names::MANAGED_LABEL] = json!(self.managed.then_some(""));
        }
        for (key, value) in [
            (names::POOL, json!(self.pool)),
            ("bootc.dev/phase", json!(self.phase)),
            ("bootc.dev/reason", json!(self.reason)),
            ("bootc.dev/message", json!(self.message)),
            ("bootc.dev/since", json!(self.since)),
            ("bootc.dev/desired-image", json!(self.desired_image)),
            ("bootc.dev/booted-image", json!(self.booted_image)),
            ("bootc.dev/staged-image", json!(self.staged_image)),
            ("bootc.dev/rollback-image", json!(self.rollback_image)),
            ("bootc.dev/booted-version", json!(self.booted_version)),
        ] {
            patch["metadata"]["annotations"][key] = value;
        }
    }

    pub fn booted_digest(&self) -> Option<Digest> {
        digest_in(self.booted_image.as_ref()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_reads_back_as_written() {
        for (text, reason) in [
            ("WaitingForSlot", Reason::WaitingForSlot),
            ("PDBBlocked", Reason::PdbBlocked),
            ("Expired", Reason::Expired),
            ("GarbageCollected", Reason::Other("GarbageCollected".into())),
        ] {
            assert_eq!((Reason::from(text), reason.to_string()), (reason, text.to_owned()));
        }
    }
}
