//! Joining a pool, and leaving it.

use bootc_model::{
    cause::{Cause, Reason},
    entry::{Entry, retry_of},
    image::Digest,
    names::GATE_TAINT,
    report::{Phase, Report},
    stored::Stored,
    text::some_of,
};

use super::{admission, credentials, own_updates, staging};
use crate::{
    context::Context,
    decision::Effect,
    draft::{Draft, Stay},
};

pub fn join(cx: Context, pool: &Entry) -> Draft {
    let mut ours = cx.draft();
    ours.record.pool_uid = Some(pool.uid.clone());
    (ours.report.pool, ours.report.managed) = (Some(pool.name.clone()), true);
    if let Some(rivals) = &cx.seen.rivals {
        ours.record.rivals = rivals.clone();
    }
    let retry = retry_of(&cx.seen.node, Some(pool));
    let is_in_play = |digest: &Digest| {
        pool.unsupported.is_some() || pool.target.iter().chain(&pool.last_good).any(|image| image.digest() == digest)
    };
    ours.record.failures.retain(|failure| is_in_play(&failure.digest) && !retry.asked_since(&failure.retry));
    if let Some(ending) = &mut ours.record.ended {
        ending.backoff.take_if(|backoff| retry.asked_since(&backoff.retry));
    }
    admission::admit(cx.with(&ours), pool)
}

/// Missing targets mean wait; they never mean that the node has left its pool.
pub fn await_targets(cx: Context) -> Draft {
    let ours = Draft { keeps_record: cx.seen.node.ours.record.present().is_some(), ..cx.draft() };
    if !(ours.keeps_record || is_held_at_gate(cx)) {
        return ours;
    }
    let problem = match &cx.seen.targets {
        Stored::Unreadable(problem) => problem.to_string(),
        Stored::Absent | Stored::Present(_) => "is missing".to_owned(),
    };
    ours.say_still(Reason::TargetsUnreadable.because(format!(
        "The ConfigMap bootc-targets {problem}. Check that a coordinator of the same release is running."
    )))
}

pub fn await_first_target(cx: Context, pool: &Entry, leftover: Option<Effect>) -> Stay {
    let cause = Reason::NoTarget.because(format!("The pool {} has no image yet; its conditions say why.", pool.name));
    let ours = admission::admit(cx, pool);
    let Stay { ours, effect } = if ours.record.pool_uid.as_ref() == Some(&pool.uid) {
        ours.say_still(cause).then(leftover)
    } else {
        leave(cx.with(&ours), cause, leftover)
    };
    admission::report_timeout(cx.with(&ours), pool).then(effect)
}

/// Cleans the host first and the Node last: the annotations tell the coordinator whom it waits for.
pub fn leave(cx: Context, cause: Cause, leftover: Option<Effect>) -> Stay {
    let unstaging = staging::unstaged(cx.seen).break_value();
    let cleaned = unstaging.is_none();
    let effect = leftover
        .or_else(|| credentials::sync(cx.seen, None).ok().flatten())
        .or(unstaging.flatten())
        // A contested node, or one whose pool has no image yet, is about to be in a pool again.
        .or_else(|| own_updates::resume(cx.seen).filter(|_| cleaned && cause.reason == Reason::NoPool));

    let mut ours = cx.draft();
    if ours.record.pool_uid.is_some() && (!cleaned || effect.is_some() || !cx.seen.open_slots().is_empty()) {
        let obstacle = cx.seen.host.facts.as_ref().err().map_or("", |cause| &cause.message);
        let leaving = format!("The node is leaving its pool, and cleaning its host. {obstacle}");
        return ours.say_still(Reason::LeavingPool.because(leaving)).then(effect);
    }
    ours.record.pool_uid = None;
    ours.report = Report { pool: None, managed: false, desired_image: None, phase: None, ..ours.report };
    // A contested node keeps its failures, or a conflict would be a retry.
    ours.keeps_record = cause.reason == Reason::NodeConflict;
    if ours.keeps_record || is_held_at_gate(cx) { ours.say(Phase::Unmanaged, cause) } else { ours }.then(effect)
}

pub fn no_pool() -> Cause {
    Reason::NoPool.because(format!(
        "No BootcNodePool selects this node, so its taint {GATE_TAINT} stays. Label the node for a pool, or remove \
         the taint."
    ))
}

pub fn conflict(pools: &[&Entry]) -> Cause {
    Reason::NodeConflict.because(format!(
        "The pools {} all select this node, so it is left alone. Change their selectors or its labels.",
        some_of(pools.iter().map(|pool| &pool.name))
    ))
}

fn is_held_at_gate(cx: Context) -> bool {
    cx.is_gated() && cx.ours.tainted
}
