//! Rolling back: the node has failed on its new image, and returns to the one that it left.

use bootc_model::{
    cause::{Cause, Reason},
    operation::{BootIdentity, Operation},
    report::Phase,
};
use jiff::Timestamp;

use crate::{
    context::Context,
    draft::Step,
    goals::{shutdown, verification, watchdog},
    host::HostAction,
};

pub enum Exit {
    Back(Cause),
    NoWayBack,
}

pub fn step(cx: Context, operation: &Operation, failed_boot: &BootIdentity, since: Timestamp) -> Step<Exit> {
    let Some(facts) = cx.seen.facts() else { return cx.draft().wait() };
    let failure = cx.ours.record.failure_on(&operation.image.digest).map(|failure| failure.cause.clone());
    let cause = failure.unwrap_or_else(|| Reason::VerificationTimedOut.because("The node failed verification."));
    let going_back =
        Reason::RollingBack.because(format!("The node is going back to its previous image. {}", cause.message));
    let rebooted = facts.system.boot != *failed_boot;
    let is_back = rebooted && facts.status.booted.as_ref().is_some_and(|booted| booted.digest == operation.from);

    if is_back && verification::is_ready_since_boot(cx, facts, failed_boot) {
        let cause = cause.reworded(|why| format!("The node was rolled back to its previous image. {why}"));
        return cx.blame(operation, &cause).exit(Exit::Back(cause));
    }
    if is_back && !verification::has_timed_out(cx, operation, since) {
        return cx.draft().say(Phase::Verifying, going_back).wait();
    }
    // One try only: a second could not end differently, and might loop.
    if rebooted || !facts.status.leads_back(&operation.to, &operation.from) {
        return cx.draft().say(Phase::Failed, cause).exit(Exit::NoWayBack);
    }
    let ours = shutdown::is_safe(cx, operation, going_back)?;
    // The command is a toggle, so the host's word decides whether it has been run, never our memory.
    let action = if facts.status.rollback_queued {
        // The watchdog is disarmed by now, so nothing else would get past an inhibitor that the bad image holds.
        HostAction::Reboot { past_inhibitors: true }
    } else {
        HostAction::RollBack { failed: operation.to.clone(), previous: operation.from.clone() }
    };
    ours.run(watchdog::remove(cx.seen).or(action.into()))
}
