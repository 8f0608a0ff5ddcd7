//! What is told of a change: Events, and what the metrics count. Nothing is decided on them.

use std::time::Duration;

use bootc_model::{
    cause::{Cause, Reason},
    node::Node,
    object::Id,
    pool::{DegradedWorkload, PoolStatus, RolloutId},
    text::one_line,
    workload::Baseline,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Transition {
    Event(Event),
    Took { pool: String, step: &'static str, time: Duration },
    Failed { pool: String },
    Lost { pool: String, reason: Reason, evicted: u32 },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub on_pool: bool,
    pub subject: Id,
    /// What sets this occurrence apart from others of the same reason.
    pub occasion: String,
    pub reason: String,
    pub warns: bool,
    pub message: String,
}

impl Event {
    pub(crate) fn on_node(node: &Node, rollout: RolloutId, reason: String, warns: bool, message: &str) -> Self {
        let occasion = format!("{rollout:?}{:?}{:?}", node.ours.report.desired_image, node.retry);
        Self { on_pool: false, subject: node.id.clone(), occasion, reason, warns, message: one_line(message, 1024) }
    }
}

/// What a change of a pool's status means. They are told once it is stored, so that a new leader repeats none.
pub fn of_pool(pool: &Id, before: &PoolStatus, after: &PoolStatus) -> Vec<Transition> {
    let digest = after.target_digest.as_deref().unwrap_or_default();
    let event = |reason: &str, warns, message: String| {
        let occasion = format!("{:?}{digest}{:?}", after.rollout_id, after.observed_retry);
        Transition::Event(Event {
            on_pool: true,
            subject: pool.clone(),
            occasion,
            reason: reason.to_owned(),
            warns,
            message: one_line(&message, 1024),
        })
    };
    let moved = before.target_digest != after.target_digest;
    let mut transitions = Vec::new();

    if moved && before.target_digest.is_some() && after.next_tag_resolution_time.is_some() {
        transitions.push(event("ImageUpdateAvailable", false, format!("The tag now points at {digest}.")));
    }
    if moved && after.update_available {
        transitions.push(event("RolloutStarted", false, format!("The pool is rolling out {digest}.")));
    }
    if after.deployed_digest != before.deployed_digest && !after.update_available {
        transitions.push(event("RolloutCompleted", false, format!("Every node runs {digest}.")));
    }
    let is_new = |fault: &Cause| before.cause("Degraded").is_none_or(|old| old.reason != fault.reason);
    if let Some(fault) = after.cause("Degraded").filter(|fault| is_new(fault) && fault.reason != Reason::ImageRefused) {
        transitions.push(event(&fault.reason.to_string(), true, fault.message));
    }
    let verdict = |status: &PoolStatus| status.refused.as_ref().map(|it| format!("{}{:?}", it.digest, it.check));
    if let Some((refusal, verdict)) =
        after.refused.as_ref().zip(verdict(after)).filter(|_| verdict(after) != verdict(before))
    {
        transitions.push(apart(event("ImageRefused", true, refusal.message.clone()), &verdict));
    }
    for DegradedWorkload { baseline: Baseline { workload, .. }, .. } in &after.degraded_workloads {
        if before.degraded_workloads.iter().all(|old| old.baseline.workload != *workload) {
            let message = format!("{workload} has not recovered from a drain within rollout.recoveryTimeout.");
            transitions.push(apart(event("WorkloadDegraded", true, message), &workload.uid));
        }
    }
    let failed =
        after.failures.iter().filter(|failure| moved || before.failures.iter().all(|old| old.uid != failure.uid));
    transitions.extend(failed.map(|_| Transition::Failed { pool: pool.name.clone() }));
    transitions
}

/// For what can happen several times in one rollout.
fn apart(mut told: Transition, by: &str) -> Transition {
    if let Transition::Event(event) = &mut told {
        event.occasion.push_str(by);
    }
    told
}
