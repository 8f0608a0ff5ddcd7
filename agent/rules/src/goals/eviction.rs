//! Emptying the node.

use std::{
    ops::ControlFlow::{self, Continue},
    time::Duration,
};

use bootc_model::{
    cause::{Cause, Reason},
    guard::guard,
    operation::Operation,
    pod::Pod,
    pool::DrainMode,
    text::some_of,
    volume::Attachment,
};

use super::{protection, workloads};
use crate::{
    context::Context,
    decision::Effect,
    draft::{Pending, pending, unless},
    evictions::Evictions,
    seen::Seen,
};

/// Other pods are waiting for a gated node, so its own get only this long to leave.
const GATED_DRAIN: Duration = Duration::from_secs(30);
/// The kubelet takes a moment to report a pod that it killed at the end of its grace period.
const PAST_GRACE: Duration = Duration::from_secs(5);

/// Met when the node may reboot, as far as its pods go.
pub fn drained(cx: Context, operation: &Operation) -> ControlFlow<Pending> {
    let evicts = operation.policy.drain_mode == DrainMode::Evict;
    if operation.forced {
        return Continue(());
    }
    if !cx.is_serving(operation) {
        // Whatever remains on a gated node is rebooted over.
        let has_time =
            || !has_timed_out(cx, operation) && operation.cordoned.is_some_and(|at| !cx.clock.elapsed(at, GATED_DRAIN));
        return if evicts && has_time() { emptied(cx, operation, false) } else { Continue(()) };
    }
    left_load_balancers(cx, operation)?;
    if !evicts {
        return workloads::noted(cx, operation, protection::cause());
    }
    jobs_ended(cx, operation)?;
    workloads::noted(cx, operation, evicting())?;
    emptied(cx, operation, true)
}

pub fn has_timed_out(cx: Context, operation: &Operation) -> bool {
    operation.policy.drain_timeout().is_some_and(|limit| cx.clock.elapsed(operation.started, limit))
}

fn left_load_balancers(cx: Context, operation: &Operation) -> ControlFlow<Pending> {
    let delay = Duration::from_secs(operation.policy.load_balancer_delay_seconds.into());
    let waits = operation.cordoned.is_some_and(|cordoned| !cx.clock.elapsed(cordoned, delay));
    let message = "The node has left its load balancers, and waits out drain.loadBalancerDelay.";
    unless(waits.then(|| Reason::WaitingForLoadBalancers.because(message)))
}

fn jobs_ended(cx: Context, operation: &Operation) -> ControlFlow<Pending> {
    unless(cx.seen.pods().iter().find_map(|pod| {
        let guard = guard(pod, cx.seen.pods(), &cx.seen.jobs, &operation.policy)?;
        let message = format!("Before any eviction, the node waits for the end of pod {pod}, which {guard}.");
        Some(Reason::WaitingForJobs.because(message).about(pod.subject()))
    }))
}

fn emptied(cx: Context, operation: &Operation, cordoned: bool) -> ControlFlow<Pending> {
    let Some(pods) = &cx.seen.pods else {
        return pending(Reason::Evicting.because("The node's pods have not been read yet."), None);
    };
    let leaving =
        pods.iter().filter(|pod| pod.must_leave() && guard(pod, pods, &cx.seen.jobs, &operation.policy).is_none());
    let leaving = Vec::from_iter(leaving.filter(|pod| !goes_down_with_node(cx, pod, cordoned)));
    if leaving.is_empty() {
        return unless(attached_volumes(cx.seen));
    }
    let (due, evictions) = (due(&leaving, &cx.memory.evictions), &cx.memory.evictions);
    let refusal = due.iter().find_map(|pod| evictions.refusals.get(&pod.id.uid));
    let paced = evictions.tried_at.filter(|_| refusal.is_some());
    let may_try =
        !due.is_empty() && paced.is_none_or(|tried| cx.clock.elapsed(tried, cx.timers.eviction_retry_interval));
    // Naming the pods as each one ends would cost a write for each.
    let cause = refusal.cloned().or_else(|| stuck_pod(cx, &leaving)).unwrap_or_else(evicting);
    pending(cause, may_try.then(|| Effect::Evict(due.into_iter().cloned().collect())))
}

fn goes_down_with_node(cx: Context, pod: &Pod, cordoned: bool) -> bool {
    !pod.terminating
        && cx.memory.evictions.keeps_coming_back(pod, cordoned)
        && !cx.seen.budgets.iter().any(|budget| budget.refuses(pod))
}

/// Those whose turn it is. Others may need a critical pod to shut down, and one that tolerates the cordon may come
/// straight back.
fn due<'a>(leaving: &[&'a Pod], evictions: &Evictions) -> Vec<&'a Pod> {
    let first = leaving.iter().map(|pod| pod.critical).min();
    let turn = || leaving.iter().copied().filter(|pod| Some(pod.critical) == first);
    // A refused pod's budget may be waiting for the others to leave.
    let last = turn().all(|pod| pod.tolerates_cordon || evictions.refusals.contains_key(&pod.id.uid));
    turn().filter(|pod| !pod.terminating && (last || !pod.tolerates_cordon)).collect()
}

fn stuck_pod(cx: Context, leaving: &[&Pod]) -> Option<Cause> {
    let pod = leaving.iter().find(|pod| pod.ends_by.is_some_and(|end| cx.clock.elapsed(end, PAST_GRACE)))?;
    let message = format!("The node waits for pod {pod}, which is past its grace period and has not ended.");
    Some(Reason::Evicting.because(message).about(pod.subject()))
}

/// The Node does not say whose a volume is, so each is awaited unless a pod that stays accounts for it.
fn attached_volumes(seen: &Seen) -> Option<Cause> {
    let kept = &seen.kept_volumes;
    let is_kept = |name: &String| kept.iter().any(|it| matches!(it, Attachment::Named(named) if named == name));
    let others = Vec::from_iter(seen.node.volumes.iter().filter(|it| !(it.mounted && is_kept(&it.name))));
    let unnamed = kept.iter().filter(|it| **it == Attachment::Unnamed).count();
    (others.len() > unnamed || others.iter().any(|volume| !volume.mounted)).then(|| {
        let names = some_of(others.iter().map(|volume| &volume.name));
        Reason::WaitingForVolumes.because(format!("Volumes of evicted pods are still attached to the node: {names}."))
    })
}

fn evicting() -> Cause {
    Reason::Evicting.because("The node's pods are being evicted.")
}
