//! What is done in every state, around the state's own step.

use bootc_model::{
    cause::Reason,
    operation::Stage,
    slot::{Outcome, SlotChange},
    stored::Stored,
};

use crate::{
    context::Context,
    decision::{Effect, Purpose},
    draft::{Draft, Stay},
    goals::own_updates,
    host::{Deployment, HostAction},
};

/// Brings the operation up to date: its evictions, the pool's edited timeouts, and a clock that was set.
pub fn refresh(cx: Context) -> Draft {
    let under_way = cx.ours.operation().is_some_and(|it| !matches!(it.stage, Stage::Restoring { .. }));
    let ours = cx.draft().amend(|operation| {
        operation.evicted = operation.evicted.max(cx.memory.evictions.total);
        if let Some(pool) = cx.supported_pool() {
            operation.policy.take_timeouts(&pool.policy);
        }
        operation.restart_waits(cx.memory.clock_set_at, cx.clock.now);
    });
    ours.in_order_to(if under_way { Purpose::Progress } else { Purpose::Report })
}

/// Adds the effects that no state asks for. After a failure on the host, it holds the next back for a while.
pub fn complete(cx: Context, Stay { ours, effect }: Stay) -> Stay {
    if matches!(cx.seen.node.ours.record, Stored::Unreadable(_)) {
        return ours.then(effect);
    }
    let cx = cx.with(&ours);
    let effect = decline_other_slot(cx)
        .or(effect)
        .or_else(|| renew_slot(cx))
        .or_else(|| keep_locked(cx))
        // Last, so that a host on which it fails still locks its image and answers its slots.
        .or_else(|| cx.pool().and_then(|_| own_updates::suspend(cx.seen)));

    let Some(retry) = cx.memory.host_retry.as_ref().filter(|_| matches!(effect, Some(Effect::Host(_)))) else {
        return ours.then(effect);
    };
    let effect = if cx.clock.reached(retry.until) { effect } else { renew_slot(cx) };
    let failed = Reason::HostCommandFailed
        .because(format!("A step on the host failed, and will be tried again: {}", retry.error));
    if ours.report.phase.is_some() { ours.say_still(failed) } else { ours }.then(effect)
}

fn decline_other_slot(cx: Context) -> Option<Effect> {
    let operation = cx.ours.operation()?;
    let other = cx.seen.open_slots().into_iter().find(|slot| !operation.id.is_of(slot))?;
    Some(Effect::on_slot(other, SlotChange::Finish(Outcome::Declined)))
}

fn renew_slot(cx: Context) -> Option<Effect> {
    let slot = cx.seen.slot_of(cx.ours.operation()?)?;
    // A renewal in the future means that our clock was set back.
    let due = slot.renewed.is_none_or(|at| at > cx.clock.now || cx.clock.elapsed(at, slot.duration / 3));
    due.then(|| Effect::on_slot(slot, SlotChange::Renew))
}

/// Whatever else a node at rest waits for, a stray reboot must not apply our image.
fn keep_locked(cx: Context) -> Option<Effect> {
    let exposed = cx.ours.operation().is_none() && cx.seen.our_staged().is_some_and(Deployment::lacks_lock);
    exposed.then_some(Effect::Host(HostAction::Lock))
}
