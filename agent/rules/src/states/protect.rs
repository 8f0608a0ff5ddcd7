//! Protecting: the node has its slot, and gets ready for its cordon.

use std::ops::ControlFlow::{self, Break};

use bootc_model::{cause::Cause, operation::Operation, pool::OnDrainTimeout, report::Phase};

use crate::{
    context::Context,
    decision::Purpose,
    draft::{Draft, Pending, Step, pending, unless},
    goals::{blockers, drain_timeout, health, protection, stand_down, watchdog},
};

pub enum Exit {
    Protected,
    StandDown(Cause),
    Fail(Cause),
}

pub fn step(cx: Context, operation: &Operation) -> Step<Exit> {
    let giving_up = |ours: Draft, exit| ours.in_order_to(Purpose::GiveUp).exit(exit);
    let objection = stand_down::reason(cx, operation)
        .or_else(|| blockers::outside_window(cx, cx.pool()?))
        .or_else(|| blockers::impossible_drain(cx, &operation.policy).filter(|_| operation.mends.is_none()));
    if let Some(cause) = objection {
        return giving_up(cx.draft(), Exit::StandDown(cause));
    }
    let Break(goal) = ready_for_cordon(cx, operation) else { return cx.draft().exit(Exit::Protected) };
    match drain_timeout::overrun(cx, operation, &goal) {
        None => cx.draft().pursue(Phase::Draining, goal),
        // Force overrules pods, never a hook that has not said yes.
        Some((OnDrainTimeout::Retry | OnDrainTimeout::Force, cause)) => giving_up(cx.draft(), Exit::StandDown(cause)),
        Some((OnDrainTimeout::Fail, cause)) => giving_up(cx.blame(operation, &cause), Exit::Fail(cause)),
    }
}

fn ready_for_cordon(cx: Context, operation: &Operation) -> ControlFlow<Pending> {
    // The watchdog is armed this early so that a host that refuses it has not been drained for nothing.
    if let Some(effect) = protection::protect_claim(cx).or_else(|| watchdog::arm(cx, operation)) {
        return pending(protection::cause(), effect);
    }
    let hooks = if cx.is_serving(operation) { &operation.policy.before_drain[..] } else { &[] };
    unless(health::unanswered_hook(cx, "beforeDrain", hooks, operation))
}
