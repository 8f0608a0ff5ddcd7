//! Draining: the node is cordoned and protected, and its pods are leaving. It can still be given back.

use std::ops::ControlFlow::{Break, Continue};

use bootc_model::{
    cause::Cause,
    operation::{BootIdentity, Operation},
    pool::OnDrainTimeout,
    report::Phase,
    slot::SlotChange,
};

use crate::{
    context::Context,
    decision::{Effect, Purpose},
    draft::{Pending, Step},
    goals::{daemon_pods, drain_timeout, eviction, protection, shutdown, stand_down},
};

pub enum Exit {
    /// From here the operation only goes forward.
    Commit(BootIdentity),
    /// No further pod is evicted, and nothing is held against the image.
    StandDown(Cause),
    Fail(Cause),
}

pub fn step(cx: Context, operation: &Operation) -> Step<Exit> {
    // Every step asks this first. Among the reasons are a pause or any other hold of the pool, a lost slot, a new
    // target and an autoscaler's signal.
    if let Some(cause) = stand_down::reason(cx, operation) {
        return cx.draft().in_order_to(Purpose::GiveUp).exit(Exit::StandDown(cause));
    }
    match eviction::drained(cx, operation) {
        Break(goal) => await_pods(cx, operation, goal),
        Continue(()) => commit(cx, operation),
    }
}

fn await_pods(cx: Context, operation: &Operation, goal: Pending) -> Step<Exit> {
    let Some((policy, cause)) = drain_timeout::overrun(cx, operation, &goal) else {
        return cx.draft().pursue(Phase::Draining, goal);
    };
    let ours = cx.draft().in_order_to(Purpose::GiveUp);
    match policy {
        OnDrainTimeout::Retry => ours.exit(Exit::StandDown(cause)),
        OnDrainTimeout::Fail => cx.with(&ours).blame(operation, &cause).exit(Exit::Fail(cause)),
        OnDrainTimeout::Force => ours.amend(|it| it.forced = true).say(Phase::Draining, cause).wait(),
    }
}

fn commit(cx: Context, operation: &Operation) -> Step<Exit> {
    let Some((slot, facts)) = cx.seen.slot_of(operation).zip(cx.seen.facts()) else { return cx.draft().wait() };
    // A shutdown that is under way would not apply the image, which would then be blamed.
    if facts.system.stopping || !protection::has_settled(cx, operation) {
        return cx.draft().say(Phase::Draining, protection::cause()).wait();
    }
    if !slot.fenced {
        return cx.draft().run(Effect::on_slot(slot, SlotChange::Fence));
    }
    cx.draft()
        .void_answers(&operation.policy.after_boot)
        .amend(|it| it.daemon_pods = daemon_pods::at_commit(cx, operation))
        .say(Phase::Rebooting, shutdown::cause(operation))
        .exit(Exit::Commit(facts.system.boot.clone()))
}
