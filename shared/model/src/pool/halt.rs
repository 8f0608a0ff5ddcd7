//! Why a rollout is halted.

use serde::{Deserialize, Serialize};

/// `status.haltReason` stores it in words that complete "because", so those words are part of the format.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(from = "String", into = "String")]
pub enum Halt {
    /// Unlike the others, it lasts only as long as the annotation.
    #[strum(to_string = "its digest is in the annotation bootc.dev/rejected")]
    Rejected,
    #[strum(to_string = "its canary failed")]
    CanaryFailed,
    #[strum(to_string = "every slot is held by a failed node")]
    SlotsHeld,
    #[strum(to_string = "every node left has failed")]
    AllFailed,
    /// Failures, in words that give their number or their workload.
    #[strum(default)]
    Failures(String),
}

impl From<String> for Halt {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<Halt> for String {
    fn from(halt: Halt) -> Self {
        halt.to_string()
    }
}
