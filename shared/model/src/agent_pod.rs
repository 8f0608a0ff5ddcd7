//! Our view of an agent's pod.

use serde::Deserialize;

use crate::object::{Condition, Id, View, true_condition};

#[derive(Clone, Debug, Default, PartialEq, Hash, Deserialize)]
#[serde(from = "RawPod")]
pub struct AgentPod {
    pub id: Id,
    pub node: String,
    pub ready: bool,
}

#[derive(Deserialize)]
struct RawPod {
    metadata: Id,
    #[serde(default)]
    spec: RawSpec,
    #[serde(default)]
    status: RawStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawSpec {
    node_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawStatus {
    conditions: Vec<Condition>,
}

impl From<RawPod> for AgentPod {
    fn from(RawPod { metadata, spec, status }: RawPod) -> Self {
        Self { id: metadata, node: spec.node_name, ready: true_condition(&status.conditions, "Ready").is_some() }
    }
}

impl View for AgentPod {
    const GROUP: &'static str = "";
    const PLURAL: &'static str = "pods";

    fn id(&self) -> &Id {
        &self.id
    }
}
