//! What a rollout would meet on the nodes that it drains.

use std::collections::BTreeSet;

use bootc_model::{budget::Budget, guard, pod::Pod, policy::Policy, pool::DrainMode, time::Clock};
use jiff::Timestamp;
use serde::Serialize;

use crate::output::{Page, Tone};

pub struct Workloads {
    pub pods: Vec<Pod>,
    pub budgets: Vec<Budget>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    blocking_budgets: Vec<BlockingBudget>,
    deferring_pods: Vec<DeferringPod>,
    empty_dir_pods: Vec<String>,
}

#[derive(Serialize)]
struct BlockingBudget {
    budget: String,
    pod: String,
    node: String,
}

#[derive(Serialize)]
struct DeferringPod {
    pod: String,
    node: String,
    reason: String,
    message: String,
}

impl Workloads {
    pub fn on(&self, nodes: &BTreeSet<&String>, policy: &Policy, now: Timestamp) -> Findings {
        let mut found = Findings::default();
        for pod in self.pods.iter().filter(|pod| nodes.contains(&pod.node)) {
            let cause = guard::blocking(pod, policy, &Clock::at(now))
                .or_else(|| guard::unmanaged(pod, policy))
                .or_else(|| guard::under_several_budgets(pod, &self.budgets, policy));
            found.deferring_pods.extend(cause.map(|cause| DeferringPod {
                pod: pod.to_string(),
                node: pod.node.clone(),
                reason: cause.reason.to_string(),
                message: cause.message,
            }));
            if policy.drain_mode == DrainMode::Evict && pod.needs_eviction() {
                found.empty_dir_pods.extend(pod.has_empty_dir.then(|| pod.to_string()));
                let refusing = self.budgets.iter().filter(|budget| budget.refuses(pod));
                found.blocking_budgets.extend(refusing.map(|budget| BlockingBudget {
                    budget: format!("{}/{}", budget.namespace, budget.id.name),
                    pod: pod.to_string(),
                    node: pod.node.clone(),
                }));
            }
        }
        found
    }
}

impl Findings {
    pub fn render(&self, page: &mut Page) {
        for DeferringPod { node, message, .. } in &self.deferring_pods {
            page.say(0, Tone::Bad, &format!("{node} would be deferred. {message}"));
        }
        for BlockingBudget { budget, pod, node } in &self.blocking_budgets {
            let text = format!("The disruption budget {budget} would now block the drain of {node}, for pod {pod}.");
            page.say(0, Tone::Bad, &text);
        }
        page.names(Tone::Warning, "These pods would lose what is in their emptyDir", &self.empty_dir_pods);
    }
}
