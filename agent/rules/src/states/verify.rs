//! Verifying: the node is on a new boot, and has until its reboot timeout to be healthy.

use std::ops::ControlFlow::{Break, Continue};

use bootc_model::{
    cause::{Cause, Reason},
    operation::{BootIdentity, Operation},
    report::Phase,
    slot::Outcome,
};
use jiff::Timestamp;

use crate::{
    context::Context,
    draft::Step,
    goals::{blockers, verification, watchdog},
};

pub enum Exit {
    Concluded(Outcome, Cause),
    RollBack(BootIdentity),
    NoWayBack,
}

pub fn step(cx: Context, operation: &Operation, left: &BootIdentity, committed: Timestamp) -> Step<Exit> {
    let (ours, goal) = match verification::conclude(cx, operation, left) {
        (ours, Continue((outcome, cause))) => return ours.exit(Exit::Concluded(outcome, cause)),
        (ours, Break(goal)) => (ours, goal),
    };
    let doomed = cx.signal().is_some_and(|signal| signal.clears_image);
    let waiting = blockers::autoscaler(cx, operation.evicted).unwrap_or(goal.cause);
    if doomed || !verification::has_timed_out(cx, operation, committed) {
        let effect = goal.effect.or_else(|| watchdog::follow_edited_timeout(cx, operation));
        return ours.say(Phase::Verifying, waiting).run(effect);
    }
    let cause = Reason::VerificationTimedOut.because(format!(
        "The node was not healthy {} s after its reboot. {}",
        operation.policy.reboot_timeout_seconds, waiting.message
    ));
    let ours = cx.with(&ours).blame(operation, &cause);
    let may_go_back = operation.policy.roll_back_node && !watchdog::leaves_bad_image(cx, operation);
    match cx.seen.facts().filter(|facts| may_go_back && facts.status.leads_back(&operation.to, &operation.from)) {
        Some(facts) => ours.exit(Exit::RollBack(facts.system.boot.clone())),
        None => ours.say(Phase::Failed, cause).exit(Exit::NoWayBack),
    }
}
