//! When a drain has taken too long.

use bootc_model::{
    cause::{Cause, Reason},
    operation::Operation,
    pool::OnDrainTimeout,
    text::some_of,
    time::doubled,
};

use super::eviction;
use crate::{context::Context, decision::Effect, draft::Pending};

/// What follows if the time for `goal` is up, and why.
pub fn overrun(cx: Context, operation: &Operation, goal: &Pending) -> Option<(OnDrainTimeout, Cause)> {
    if let Some(cause) = refused_for_too_long(cx, operation, &goal.cause) {
        return Some((OnDrainTimeout::Retry, cause));
    }
    let (policy, evictions) = (&operation.policy, &cx.memory.evictions);
    let untried = match goal.effect {
        Some(Effect::Evict(_)) => evictions.tried_at.is_none(),
        Some(Effect::NoteWorkloads(..)) => evictions.unreadable.is_none(),
        _ => goal.cause.reason == Reason::WaitingForLoadBalancers,
    };
    // Pods get their chance to leave before they are rebooted over.
    if (untried && policy.on_drain_timeout == OnDrainTimeout::Force) || !eviction::has_timed_out(cx, operation) {
        return None;
    }
    let obstacle =
        if goal.cause.reason == Reason::Evicting && evictions.refusals.is_empty() && evictions.unreadable.is_none() {
            let remaining = cx.seen.pods().iter().filter(|pod| pod.must_leave());
            format!("These pods had not ended: {}.", some_of(remaining.map(ToString::to_string)))
        } else {
            goal.cause.message.clone()
        };
    let message = format!("The drain did not finish in {} s. {obstacle}", policy.drain_timeout_seconds);
    Some((policy.on_drain_timeout, Reason::DrainTimedOut.because(message).about(goal.cause.subject.clone())))
}

/// Some budgets open only once a drain is under way, so each try waits twice as long for that as the last.
fn refused_for_too_long(cx: Context, operation: &Operation, waiting: &Cause) -> Option<Cause> {
    let evictions = &cx.memory.evictions;
    let refused = evictions.refusals.values().any(|refusal| refusal.is_same_as(waiting));
    let since = evictions
        .refused_since
        .filter(|_| refused && operation.policy.yields_to_refusals && cx.is_serving(operation))?;
    let backoff = cx.ours.record.ended.as_ref().and_then(|ending| ending.backoff.as_ref());
    let patience = doubled(cx.timers.refusal_patience, backoff.map_or(1, |it| it.attempts.saturating_add(1)));
    let message = format!("Every eviction was refused for {} s. {}", patience.as_secs(), waiting.message);
    cx.clock.elapsed(since, patience).then(|| Reason::DrainTimedOut.because(message).about(waiting.subject.clone()))
}
