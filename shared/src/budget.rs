//! Our view of a PodDisruptionBudget.

use crate::{
    api::{Id, Metadata, View},
    labels::Selector,
};
use serde::Deserialize;

use crate::pod::Pod;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "RawBudget")]
pub struct Budget {
    pub id: Id,
    pub namespace: String,
    /// `None` selects no pod.
    pub selector: Option<Selector>,
    pub allows_now: bool,
    /// Whether it wants some pod to stay up, whatever happens to the others.
    pub needs_survivor: bool,
}

impl Budget {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.namespace == pod.namespace && self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }
}

#[derive(Deserialize)]
struct RawBudget {
    metadata: Metadata,
    #[serde(default)]
    spec: RawSpec,
    #[serde(default)]
    status: RawStatus,
}

#[derive(Default, Deserialize)]
struct RawSpec {
    selector: Option<Selector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawStatus {
    disruptions_allowed: i32,
    desired_healthy: i32,
}

impl From<RawBudget> for Budget {
    fn from(RawBudget { metadata, spec, status }: RawBudget) -> Self {
        Self {
            id: metadata.id(),
            namespace: metadata.namespace,
            selector: spec.selector,
            allows_now: status.disruptions_allowed > 0,
            needs_survivor: status.desired_healthy > 0,
        }
    }
}

impl View for Budget {
    const GROUP: &'static str = "policy";
    const PLURAL: &'static str = "poddisruptionbudgets";

    fn id(&self) -> &Id {
        &self.id
    }
}
