//! Broken: the node has failed and cannot go back. It keeps its cordon and its slot, and waits for its health, a
//! retry, a newer image or the end of its pool.

use std::ops::ControlFlow::{Break, Continue};

use bootc_model::{
    cause::Cause,
    entry::Entry,
    image::Target,
    operation::{BootIdentity, Operation},
    owned::Field,
    report::Phase,
    slot::{Lane, Outcome, Slot, SlotChange},
};
use jiff::Timestamp;

use crate::{
    context::Context,
    decision::Effect,
    draft::{Pending, Stay, Step, unless},
    goals::{blockers, credentials, offer, protection, staging, verification},
};

pub enum Exit {
    Concluded(Outcome, Cause),
    Retry,
    Released(Cause),
    Mend(Box<Operation>),
}

pub fn step(cx: Context, operation: &Operation, left: &BootIdentity, since: Timestamp) -> Step<Exit> {
    let (ours, goal) = match verification::conclude(cx, operation, left) {
        (ours, Continue((outcome, cause))) => return ours.exit(Exit::Concluded(outcome, cause)),
        (ours, Break(goal)) => (ours, goal),
    };
    let (digest, retry) = (&operation.image.digest, cx.retry_during(operation));
    let Some(failure) = cx.ours.record.failure_on(digest).filter(|failure| !retry.asked_since(&failure.retry)) else {
        return ours.acquit(digest).exit(Exit::Retry);
    };
    let slot = cx.seen.slot_of(operation);
    // Someone freed its slot and let it back in, so it queues for the next image like any other node.
    let wants_another =
        cx.supported_pool().and_then(|pool| pool.goal(cx.who())).is_some_and(|it| it.image != operation.image);
    if (slot.is_none() && !cx.seen.node.skip && wants_another) || cx.has_left_pool() {
        return ours.exit(Exit::Released(failure.cause.clone()));
    }
    let ours = ours
        .say(Phase::Failed, blockers::autoscaler(cx, operation.evicted).unwrap_or(failure.cause.clone()))
        .note([if slot.is_some() { "It keeps its cordon and its slot." } else { "It keeps its cordon." }]);

    let Stay { ours, effect } = match cx.supported_pool().zip(slot) {
        Some((pool, slot)) => match mend(cx.with(&ours), operation, pool, slot) {
            Break(stay) => stay,
            begun @ Continue(_) => return begun,
        },
        None => ours.then(None),
    };
    let effect = goal.effect.or(effect);
    if !cx.clock.elapsed(since, cx.timers.rescue_grace) {
        return ours.run(effect);
    }
    let ours = ours.note(["Its protection is lifted, so that an autoscaler can replace it."]);
    match protection::release_claim(cx) {
        Some(release) => ours.run(effect.unwrap_or(release)),
        None => ours.undo(Field::PROTECTION).run(effect),
    }
}

/// Takes a fixed image inside the slot that the node has: it may hold the only one.
fn mend(cx: Context, broken: &Operation, pool: &Entry, slot: &Slot) -> Step<Exit> {
    let is_untried = |goal: &&Target| {
        cx.ours.record.failure_on(goal.digest()).is_none() && !cx.seen.booted().is_ok_and(|it| it.runs(goal))
    };
    let may_use_slot = !cx.seen.node.skip && slot.lane == Lane::of(cx.is_gated());
    let Some(goal) = pool.goal(cx.who()).filter(is_untried).filter(|_| may_use_slot) else {
        return cx.draft().run(staging::unstaged(cx.seen).break_value().flatten());
    };
    let mut ours = cx.draft();
    ours.report.desired_image = Some(goal.image.to_string());
    let login = credentials::sync(cx.seen, Some(pool));
    let ready = || {
        staging::staged(cx, pool, goal, login.as_ref().err())?;
        unless(blockers::before_commit(cx, pool, broken.evicted).or_else(|| blockers::outside_window(cx, pool)))
    };
    let (ready, login) = (ready(), login.ok().flatten());
    if let Break(Pending { cause, effect }) = ready {
        return ours.note([cause.message]).run(login.or(effect));
    }
    if slot.image.as_ref() != Some(&goal.image) || slot.fenced {
        return ours.run(login.unwrap_or(Effect::on_slot(slot, SlotChange::Retarget(goal.image.clone()))));
    }
    match offer::operation(cx, pool, slot, &goal.image, Some(broken)) {
        Some(operation) => ours.exit(Exit::Mend(operation)),
        None => ours.wait(),
    }
}
