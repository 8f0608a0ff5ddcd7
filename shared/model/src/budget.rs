//! Our view of a PodDisruptionBudget.

use serde::Deserialize;

use crate::{
    labels::Selector,
    object::{Id, Raw, View},
    pod::Pod,
    subject::Subject,
};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Raw<RawSpec, RawStatus>")]
pub struct Budget {
    pub id: Id,
    pub namespace: String,
    /// `None` selects no pod.
    pub selector: Option<Selector>,
    /// Whether the API server would evict a Ready pod now.
    pub allows_now: bool,
    /// Whether it would evict a pod that is not Ready, whatever `allows_now` says.
    pub frees_unready: bool,
    /// Whether it wants some pod to stay up, whatever happens to the others.
    pub needs_survivor: bool,
    /// Whether all the pods that it expects are Ready, so that waiting cannot make it allow more.
    pub is_whole: bool,
}

impl Budget {
    /// Whether the API server consults it to evict `pod`.
    pub fn applies_to(&self, pod: &Pod) -> bool {
        let selects = self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels));
        selects && self.namespace == pod.namespace && pod.needs_eviction() && !pod.pending
    }

    /// Whether evicting `pod` would use some of it up.
    pub fn counts(&self, pod: &Pod) -> bool {
        self.applies_to(pod) && (pod.ready || !self.frees_unready)
    }

    pub fn subject(&self) -> Option<Subject> {
        Subject::budget(&self.namespace, &self.id.name)
    }

    pub fn refuses(&self, pod: &Pod) -> bool {
        self.counts(pod) && !self.allows_now
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawSpec {
    selector: Option<Selector>,
    unhealthy_pod_eviction_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawStatus {
    observed_generation: i64,
    disruptions_allowed: i32,
    current_healthy: i32,
    desired_healthy: i32,
    expected_pods: i32,
}

impl From<Raw<RawSpec, RawStatus>> for Budget {
    fn from(Raw { metadata, spec, status }: Raw<RawSpec, RawStatus>) -> Self {
        let is_current = status.observed_generation >= metadata.generation;
        let needs_survivor = status.desired_healthy > 0;
        Self {
            id: metadata.id(),
            namespace: metadata.namespace,
            selector: spec.selector,
            allows_now: is_current && status.disruptions_allowed > 0,
            frees_unready: spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
                || (needs_survivor && status.current_healthy >= status.desired_healthy),
            needs_survivor,
            is_whole: is_current && status.current_healthy >= status.expected_pods,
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_budget_refuses_what_the_api_server_would() {
        let pods = [Pod { ready: true, ..Pod::default() }, Pod::default(), Pod { pending: true, ..Pod::default() }];
        for (policy, observed, healthy, desired, allowed, refuses) in [
            ("IfHealthyBudget", 2, 2, 1, 1, [false, false, false]),
            ("IfHealthyBudget", 1, 2, 1, 1, [true, false, false]),
            ("IfHealthyBudget", 2, 1, 1, 0, [true, false, false]),
            ("IfHealthyBudget", 2, 1, 2, 0, [true, true, false]),
            ("IfHealthyBudget", 2, 0, 0, 0, [true, true, false]),
            ("AlwaysAllow", 2, 1, 2, 0, [true, false, false]),
        ] {
            let spec = json!({"selector": {}, "unhealthyPodEvictionPolicy": policy});
            let status = json!({
                "observedGeneration": observed, "currentHealthy": healthy, "desiredHealthy": desired,
                "disruptionsAllowed": allowed,
            });
            let budget: Budget =
                serde_json::from_value(json!({"metadata": {"generation": 2}, "spec": spec, "status": status})).unwrap();
            assert_eq!(pods.each_ref().map(|pod| budget.refuses(pod)), refuses, "{policy} {status}");
        }
    }
}
