//! Our view of a Job: whether it would run an evicted pod again.

use serde::{Deserialize, de::IgnoredAny};

use crate::object::{Id, Raw, View};

/// What a container exits with when SIGKILL or SIGTERM ends it.
const KILLED: [i32; 2] = [137, 143];

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Raw<RawSpec, RawStatus>")]
pub struct Job {
    pub id: Id,
    eviction: Cost,
    retries_left: u32,
    retries_per_index: Option<u32>,
}

/// What the Job's `podFailurePolicy` makes of an eviction.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Cost {
    Nothing,
    Retry,
    Failure,
}

impl Job {
    /// Whether it replaces a pod that is one of `evicted`, and whose index has failed so often before.
    pub fn replaces(&self, evicted: usize, index_failures: u32) -> bool {
        match self.eviction {
            Cost::Nothing => true,
            Cost::Retry => {
                evicted <= self.retries_left as usize && self.retries_per_index.is_none_or(|most| index_failures < most)
            }
            Cost::Failure => false,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawSpec {
    backoff_limit: u32,
    backoff_limit_per_index: Option<u32>,
    pod_failure_policy: RawPolicy,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawPolicy {
    rules: Vec<RawRule>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawRule {
    action: String,
    on_exit_codes: Option<RawExitCodes>,
    on_pod_conditions: Option<Vec<RawPattern>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawExitCodes {
    operator: String,
    values: Vec<i32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawPattern {
    #[serde(rename = "type")]
    kind: String,
    status: String,
}

impl RawRule {
    /// `None` if a later rule decides.
    fn cost(&self) -> Option<Cost> {
        let mut patterns = self.on_pod_conditions.iter().flatten();
        let surely = patterns.any(|pattern| pattern.kind == "DisruptionTarget" && pattern.status == "True");
        let matches = |codes: &RawExitCodes, code| codes.values.contains(code) == (codes.operator == "In");
        let perhaps = self.on_exit_codes.as_ref().is_some_and(|codes| KILLED.iter().any(|code| matches(codes, code)));
        match &*self.action {
            // A pod may end with any code, so only its condition earns it this.
            "Ignore" => surely.then_some(Cost::Nothing),
            "Count" => (surely || perhaps).then_some(Cost::Retry),
            _ => (surely || perhaps).then_some(Cost::Failure),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawStatus {
    failed: u32,
    uncounted_terminated_pods: RawUncounted,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawUncounted {
    failed: Vec<IgnoredAny>,
}

impl From<Raw<RawSpec, RawStatus>> for Job {
    fn from(Raw { metadata, spec, status }: Raw<RawSpec, RawStatus>) -> Self {
        let failed = status.failed.saturating_add(status.uncounted_terminated_pods.failed.len() as u32);
        Self {
            id: metadata.id(),
            eviction: spec.pod_failure_policy.rules.iter().find_map(RawRule::cost).unwrap_or(Cost::Retry),
            retries_left: spec.backoff_limit.saturating_sub(failed),
            retries_per_index: spec.backoff_limit_per_index,
        }
    }
}

impl View for Job {
    const GROUP: &'static str = "batch";
    const PLURAL: &'static str = "jobs";

    fn id(&self) -> &Id {
        &self.id
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn when_a_job_replaces_an_evicted_pod() {
        let on_eviction =
            |action| json!({"action": action, "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]});
        let fail_on =
            |operator, code| json!({"action": "FailJob", "onExitCodes": {"operator": operator, "values": [code]}});
        let ruled = |limit, rules| json!({"backoffLimit": limit, "podFailurePolicy": {"rules": rules}});
        for (spec, failed, evicted, replaces) in [
            (json!({"backoffLimit": 0}), 0, 1, false),
            (json!({"backoffLimit": 6}), 5, 1, true),
            (json!({"backoffLimit": 6}), 6, 1, false),
            (json!({"backoffLimit": 6}), 0, 7, false),
            (json!({"backoffLimit": i32::MAX, "backoffLimitPerIndex": 1}), 0, 1, false),
            (json!({"backoffLimit": i32::MAX, "backoffLimitPerIndex": 2}), 0, 1, true),
            (ruled(0, json!([fail_on("In", 42), on_eviction("Ignore")])), 0, 1, true),
            (ruled(6, json!([fail_on("NotIn", 42), on_eviction("Ignore")])), 0, 1, false),
            (ruled(6, json!([on_eviction("FailJob")])), 0, 1, false),
        ] {
            let job = json!({"metadata": {}, "spec": spec, "status": {"failed": failed}});
            assert_eq!(serde_json::from_value::<Job>(job).unwrap().replaces(evicted, 1), replaces, "{spec}");
        }
    }
}
