//! What a pool can need of its agents. One that lacks a feature would ignore the fields that ask for it.

use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, strum::EnumIter)]
#[serde(rename_all = "camelCase")]
pub enum Feature {
    /// A drain ends no pod that nothing would bring back.
    SparedPods,
    /// A drain notes the workloads that it moves.
    Recovery,
    #[serde(untagged)]
    #[strum(disabled)]
    Unknown(String),
}

impl Feature {
    /// Those of this release.
    pub fn known() -> Vec<Self> {
        Self::iter().collect()
    }
}
