//! Our view of a PodDisruptionBudget.

use serde::Deserialize;

use crate::{
    api::{Id, View},
    labels::Selector,
    pod::Pod,
    raw::Raw,
};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Raw<RawSpec, RawStatus>")]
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

impl From<Raw<RawSpec, RawStatus>> for Budget {
    fn from(Raw { metadata, spec, status }: Raw<RawSpec, RawStatus>) -> Self {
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
