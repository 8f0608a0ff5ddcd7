//! What a pool asks of a node beyond Ready: active units, conditions, and answered hooks.

use std::time::Duration;

use bootc_model::{
    cause::{Cause, Reason},
    entry::{Entry, Hold},
    names::HOOK_PREFIX,
    operation::Operation,
    policy::Policy,
    slot::Outcome,
    subject::Subject,
    text::some_of,
};

use crate::{context::Context, seen::Seen};

/// Units send no event, so they are polled while they matter.
const UNIT_POLL: Duration = Duration::from_secs(2);

/// The first that does not pass. Unknown health is not good health.
pub fn failed_check(cx: Context, policy: &Policy) -> Option<String> {
    if !policy.units.is_empty() {
        cx.clock.wake_in(UNIT_POLL);
    }
    let inactive = some_of(policy.units.iter().filter(|unit| !cx.seen.active_units.contains(unit)));
    if !inactive.is_empty() {
        return Some(format!("These units are not active: {inactive}."));
    }
    policy.node_conditions.iter().find_map(|wanted| {
        let status = cx.seen.node.conditions.get(&wanted.kind).unwrap_or("missing");
        (status != wanted.status)
            .then(|| format!("The Node's condition {} is {status}, and must be {}.", wanted.kind, wanted.status))
    })
}

pub fn is_soaking(seen: &Seen, pool: &Entry) -> bool {
    let ended = seen.node.record().and_then(|record| record.ended.as_ref());
    pool.hold == Some(Hold::Canary) && ended.is_some_and(|ending| ending.outcome == Outcome::Updated)
}

/// A canary is watched through its soak. The step that ends its operation has just checked it.
pub fn of_canary(cx: Context, pool: &Entry) -> Option<Cause> {
    let is_watched = cx.seen.node.operation().is_none() && is_soaking(cx.seen, pool);
    is_watched.then(|| failed_check(cx, &pool.policy))?.map(|check| Reason::HealthCheckFailed.because(check))
}

/// Whether the node, if it has been updated, keeps its protection for a soak.
pub fn is_canary(cx: Context) -> bool {
    !cx.seen.node.skip && cx.pool().is_some_and(|pool| pool.is_tried_on(&cx.ours.report))
}

pub fn unanswered_hook(cx: Context, kind: &str, hooks: &[String], operation: &Operation) -> Option<Cause> {
    let digest = &operation.image.digest;
    let hook = hooks.iter().find(|hook| cx.ours.hooks.get(*hook) != Some(digest))?;
    let message = format!("The node waits for its {kind} hook: annotate it with {HOOK_PREFIX}{hook}={digest}");
    Some(Reason::WaitingForHook.because(message).about(Subject::hook(hook)))
}
