//! Moving a node at rest towards its goal, and saying how far it is.

use std::ops::ControlFlow::{self, Break, Continue};

use bootc_model::{
    cause::{Cause, Reason},
    entry::Entry,
    feature::Feature,
    image::Target,
    record::{Arrival, Failure},
    report::Phase,
    time::whole_seconds,
};

use super::{admission, blockers, health, staging, warnings};
use crate::{
    context::Context,
    draft::{Draft, Stay},
    host::{Deployment, Unit},
};

/// Met when only a slot is missing. `no_login` says why a pull must wait.
pub fn queued(cx: Context, pool: &Entry, goal: &Target, no_login: Option<&Cause>) -> ControlFlow<Stay, Draft> {
    let mut ours = cx.draft();
    ours.report.desired_image = Some(goal.image.to_string());
    let unstaging = || staging::unstaged(cx.seen).break_value().flatten();

    let booted = cx.seen.booted();
    if let Ok(booted) = booted {
        if booted.runs(goal) || (cx.is_gated() && admission::runs_accepted_image(cx, pool)) {
            return current(cx.with(&ours), pool, goal, booted).run(unstaging());
        }
        ours = notice_rollback(cx.with(&ours), goal, booted);
    }
    if cx.seen.node.skip {
        let skipped = "The node is kept out of rollouts. Remove its annotation bootc.dev/skip to let it in.";
        return ours.say(Phase::Unmanaged, Reason::Skipped.because(skipped)).run(unstaging());
    }
    if let Some(cause) = ours.record.failure_on(goal.digest()).map(|failure| failure.cause.clone()) {
        return ours.say(Phase::Failed, cause).run(unstaging());
    }
    // These may pass, so what is staged stays staged.
    if let Some(cause) = booted.err().filter(|_| cx.seen.host.pull != Unit::Running) {
        return if cause.reason == Reason::HostBusy {
            ours.say_still(cause)
        } else {
            ours.say(Phase::Unmanaged, cause)
        }
        .wait();
    }
    ours.record.waiting_since.get_or_insert(whole_seconds(cx.clock.now));
    ours.record.features = Feature::known();
    match staging::staged(cx, pool, goal, no_login) {
        Break(staging) => ours.pursue(Phase::Staging, staging),
        Continue(()) => unblocked(cx.with(&ours), pool, goal),
    }
}

fn unblocked(cx: Context, pool: &Entry, goal: &Target) -> ControlFlow<Stay, Draft> {
    let mut ours = cx.draft();
    if let Some(ending) = ours.record.ended.as_mut().filter(|_| cx.signal().is_none()) {
        ending.evicted = None;
    }
    let evicted = ours.record.ended.as_ref().and_then(|ending| ending.evicted).unwrap_or(0);
    let staged = |cause| ours.say(Phase::Staged, cause).note(warnings::while_staged(cx, &pool.policy));
    match blockers::before_start(cx, pool, evicted) {
        Some(blocker) => staged(blocker).wait(),
        None => Continue(staged(
            Reason::WaitingForSlot.because(format!("{} is staged, and the node is waiting for its turn.", goal.image)),
        )),
    }
}

/// The node runs its goal, or is gated and runs an image that is accepted.
fn current(cx: Context, pool: &Entry, goal: &Target, booted: &Deployment) -> Draft {
    let mut ours = if booted.runs(goal) { cx.draft().acquit(goal.digest()) } else { cx.draft() };
    let previous = cx.seen.rollback().filter(|previous| booted.runs(goal) && !previous.runs(goal));
    ours.record.arrived = previous.map(|it| Arrival { target: goal.digest().clone(), previous: it.digest.clone() });
    (ours.record.waiting_since, ours.record.features) = Default::default();

    // `UpToDate` promises that nothing of ours is staged.
    let discarding = staging::unstaged(cx.seen).is_break() && cx.seen.staged().is_some();
    let phase = if discarding { Phase::Staging } else { Phase::UpToDate };
    let on_target = pool.target.as_ref().is_some_and(|target| booted.runs(target));
    let failure = pool.target.as_ref().and_then(|target| ours.record.failure_on(target.digest()));
    let (phase, cause) = match failure {
        _ if cx.is_gated() => (phase, at_gate(cx, pool)),
        _ if on_target => (
            phase,
            health::of_canary(cx, pool)
                .unwrap_or_else(|| Reason::RunsTarget.because("The node runs its pool's image.")),
        ),
        Some(failure) if !discarding => (Phase::Failed, failure.cause.clone()),
        _ => (
            phase,
            Reason::RunsLastGoodImage
                .because("The pool has gone back from its target, and the node runs the last good image."),
        ),
    };
    ours.say(phase, cause)
}

fn at_gate(cx: Context, pool: &Entry) -> Cause {
    if !admission::runs_accepted_image(cx, pool) {
        return Reason::RolloutHalted
            .because("The node stays gated: it runs a halted image, and the pool knows no good one.");
    }
    let waiting = Reason::WaitingForReady.because("The node runs an accepted image, and is admitted once it is Ready.");
    blockers::registration(cx.seen).unwrap_or(waiting)
}

/// Someone who rolls a node back has judged the image, so we do not put it back on.
fn notice_rollback(cx: Context, goal: &Target, booted: &Deployment) -> Draft {
    let mut ours = cx.draft();
    if ours.record.arrived.take().is_none_or(|it| it.target != *goal.digest() || it.previous != booted.digest) {
        return ours;
    }
    let cause = Reason::RolledBack.because(format!(
        "The host was rolled back from {}. Set a new value of bootc.dev/retry on the node or its pool to try it again.",
        goal.image
    ));
    ours.blame(Failure { digest: goal.digest().clone(), cause, retry: cx.retry() })
}
