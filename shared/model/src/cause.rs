//! Why something is as it is. Programs read the reason and the subject; the message is for people only.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::{subject::Subject, text::one_line};

/// Why a node is in its phase, or a pool in its condition. `docs/reference.md` explains each.
#[derive(
    Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display, strum::EnumString, strum::EnumIter,
)]
#[serde(from = "String", into = "String")]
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
    AgentTooOld,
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
    #[strum(serialize = "PDBBlocked")]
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
    KubeletSkew,

    InvalidSpec,
    SecretError,
    TagResolutionError,
    ImageRefused,
    ImageUnverified,
    StatusUnreadable,
    UnknownPool,
    NodeDegraded,
    NodesDeferred,
    NodesDown,
    SlotOverdue,

    /// A NodeClaim's `DisruptionReason`, which can be any string.
    #[strum(default)]
    Other(String),
}

impl Reason {
    pub fn because(self, message: impl AsRef<str>) -> Cause {
        Cause { reason: self, subject: None, message: one_line(message.as_ref(), 1024) }
    }

    /// For a pool's cause, which may quote those of several nodes.
    pub fn at_length(self, message: impl AsRef<str>) -> Cause {
        Cause { reason: self, subject: None, message: one_line(message.as_ref(), 8000) }
    }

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
                | AgentTooOld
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

impl From<String> for Reason {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<Reason> for String {
    fn from(reason: Reason) -> Self {
        reason.to_string()
    }
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Cause {
    /// In CamelCase.
    #[schemars(with = "String")]
    pub reason: Reason,
    /// What it is about, such as node/NAME.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "known_subject")]
    #[schemars(with = "Option<String>")]
    pub subject: Option<Subject>,
    /// A sentence for people.
    pub message: String,
}

impl Cause {
    pub fn about(self, subject: Option<Subject>) -> Self {
        Self { subject, ..self }
    }

    pub fn reworded(&self, words: impl FnOnce(&str) -> String) -> Self {
        self.reason.clone().because(words(&self.message)).about(self.subject.clone())
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.reason == other.reason && self.subject == other.subject
    }
}

/// A subject from a newer release must not make a whole document unreadable.
fn known_subject<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Subject>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.and_then(|text| Subject::parse(&text)))
}
