//! Why an operation that has not committed must end.

use bootc_model::{
    cause::{Cause, Reason},
    entry::Entry,
    operation::{Operation, Stage},
    owned::Field,
    slot::Lane,
};

use super::{admission, blockers, protection};
use crate::{context::Context, host::Deployment};

pub fn reason(cx: Context, operation: &Operation) -> Option<Cause> {
    if let Some(cause) = blockers::autoscaler(cx, operation.evicted) {
        return Some(cause);
    }
    if cx.seen.slot_of(operation).is_none() {
        return Some(Reason::SlotLost.because("The node's slot was taken away."));
    }
    if cx.seen.membership().is_none() {
        return Some(
            Reason::TargetsUnreadable.because("The targets cannot be read, so the pool may have been paused."),
        );
    }
    let Some(pool) = cx.pool() else {
        return Some(Reason::LeavingPool.because(format!("The node has left pool {}.", operation.pool)));
    };
    blockers::unsupported(pool)
        .or_else(|| cx.seen.booted().map_or_else(Some, |booted| unwanted(cx, operation, pool, booted)))
        .or_else(|| cx.seen.next_deployment(operation).is_none().then(|| staged_image_lost(operation)))
        .or_else(|| blockers::before_commit(cx, pool, operation.evicted))
        .or_else(|| interference(cx, operation))
}

fn unwanted(cx: Context, operation: &Operation, pool: &Entry, booted: &Deployment) -> Option<Cause> {
    if cx.seen.node.skip {
        return Some(Reason::Skipped.because("The node was marked bootc.dev/skip."));
    }
    let is_goal = pool.goal(cx.who()).is_some_and(|goal| goal.image == operation.image && !booted.runs(goal));
    let may_be_admitted = cx.is_gated() && operation.mends.is_none() && admission::runs_accepted_image(cx, pool);
    (!is_goal || may_be_admitted || operation.lane != Lane::of(cx.is_gated()))
        .then(|| Reason::TargetChanged.because(format!("The node no longer needs this update to {}.", operation.image)))
}

fn interference(cx: Context, operation: &Operation) -> Option<Cause> {
    let in_drain = operation.stage == Stage::Draining;
    if in_drain && operation.lane == Lane::Update && !cx.ours.fields.is_on(Field::Cordon) {
        return Some(Reason::Uncordoned.because("Someone uncordoned the node during its drain."));
    }
    let claim_exposed = in_drain && cx.seen.claim().is_some_and(|claim| !claim.fields.are_on(Field::KARPENTER));
    (claim_exposed || !cx.ours.fields.are_on(protection::fields(cx))).then(|| {
        Reason::ProtectionRemoved.because("The node's protection from its autoscaler was removed during its drain.")
    })
}

pub fn staged_image_lost(operation: &Operation) -> Cause {
    Reason::StagedImageLost.because(format!("{} is no longer staged on the host.", operation.image))
}
