//! The checks before the commit, repeated before each reboot after it. What they find undone is done again.

use std::{
    ops::ControlFlow::{self, Break, Continue},
    time::Duration,
};

use bootc_model::{
    cause::{Cause, Reason},
    operation::Operation,
    owned::Field,
    pool::OnDrainTimeout,
    report::Phase,
};

use super::{blockers, eviction, protection};
use crate::{
    context::Context,
    decision::Purpose,
    draft::{Draft, Stay},
};

/// How long a host gets to go down before it is asked again.
const PATIENCE: Duration = Duration::from_secs(60);

/// `why` is what the node says while nothing is in the way.
pub fn is_safe(cx: Context, operation: &Operation, why: Cause) -> ControlFlow<Stay, Draft> {
    let now = cx.clock.now;
    let blocker = blockers::autoscaler(cx, operation.evicted)
        .or_else(|| blockers::registration(cx.seen))
        .or_else(|| blockers::blocking_pod(cx, &operation.policy));
    if let Some(cause) = blocker {
        return cx.draft().say(Phase::Rebooting, cause).wait();
    }
    let ours = cx.draft().say(Phase::Rebooting, why);
    if is_under_way(cx) {
        return ours.wait();
    }
    if !ours.fields.are_on(protection::fields(cx)) {
        return ours.switch_on(protection::fields(cx)).amend(|it| it.started = now).wait();
    }
    if let Some(effect) = protection::protect_claim(cx) {
        return ours.run(effect);
    }
    let uncordoned = cx.is_serving(operation) && !ours.fields.are_on(Field::DRAIN);
    let ours = if uncordoned { ours.switch_on(Field::DRAIN).in_order_to(Purpose::Cordon) } else { ours };
    if let Break(goal) = eviction::drained(cx, operation) {
        let forced =
            operation.policy.on_drain_timeout == OnDrainTimeout::Force && eviction::has_timed_out(cx, operation);
        return ours.amend(|it| it.forced = forced).pursue(Phase::Rebooting, goal);
    }
    // The time that pods took is not the image's.
    let was_held = cx.seen.node.ours.report.reason.as_ref().is_some_and(Reason::is_about_pods);
    let ours = if was_held { ours.amend(|it| it.restart_reboot_timeout(now)) } else { ours };
    if protection::has_settled(cx, operation) { Continue(ours) } else { ours.wait() }
}

pub fn is_under_way(cx: Context) -> bool {
    cx.seen.facts().is_some_and(|facts| facts.system.stopping)
        || cx.memory.reboot_asked_at.is_some_and(|asked| !cx.clock.elapsed(asked, PATIENCE))
}

pub fn cause(operation: &Operation) -> Cause {
    Reason::RebootRequested.because(format!("The node is rebooting into {}.", operation.image))
}
