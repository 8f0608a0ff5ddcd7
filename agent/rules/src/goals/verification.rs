//! Whether the node came back well from its reboot.

use std::{
    ops::ControlFlow::{self, Break, Continue},
    time::Duration,
};

use bootc_model::{
    cause::{Cause, Reason},
    operation::{BootIdentity, Operation},
    report::Phase,
    slot::Outcome,
};
use jiff::Timestamp;

use super::{daemon_pods, health};
use crate::{
    context::Context,
    decision::Effect,
    draft::{Draft, Pending, pending},
    host::{Arming, Facts},
};

const LEAST_TIME: Duration = Duration::from_secs(30);
const RETRY_HINT: &str = "Set a new value of bootc.dev/retry on the node or its pool to try again.";

/// Gives the outcome once the node is healthy, on whichever image, with what that adds to the record.
pub fn conclude(
    cx: Context,
    operation: &Operation,
    left: &BootIdentity,
) -> (Draft, ControlFlow<Pending, (Outcome, Cause)>) {
    let facts = match &cx.seen.host.facts {
        Ok(facts) if is_ready_since_boot(cx, facts, left) => facts,
        Ok(_) => {
            let cause = Reason::WaitingForReady.because("The kubelet has not reported Ready since the reboot.");
            return (cx.draft(), pending(cause, None));
        }
        Err(cause) => return (cx.draft(), pending(cause.clone(), None)),
    };
    if facts.status.booted.as_ref().is_none_or(|booted| booted.digest != operation.to) {
        return match wrong_image(cx, operation, facts, left) {
            Continue(cause) => (cx.blame(operation, &cause), Continue((Outcome::Failed, cause))),
            Break(goal) => (cx.draft(), Break(goal)),
        };
    }
    if let Some(check) = health::failed_check(cx, &operation.policy) {
        return (cx.draft(), pending(Reason::WaitingForHealth.because(check), None));
    }
    let (noted, missing) = daemon_pods::follow(cx, operation);
    let ours = cx.draft().amend(|it| it.daemon_pods = noted);
    if let Some(cause) =
        missing.or_else(|| health::unanswered_hook(cx, "afterBoot", &operation.policy.after_boot, operation))
    {
        return (ours, pending(cause, None));
    }
    let verified = Reason::RunsTarget.because("The node is verified, and is being restored.");
    (ours.acquit(&operation.image.digest), Continue((Outcome::Updated, verified)))
}

/// Met once we can say why the host does not run the new image.
fn wrong_image(cx: Context, operation: &Operation, facts: &Facts, left: &BootIdentity) -> ControlFlow<Pending, Cause> {
    if facts.status.leads_back(&operation.from, &operation.to) && cx.seen.host.watchdog.armed == Some(Arming::spent()) {
        return Continue(Reason::RolledBack.because(format!(
            "The update was not confirmed in time, so the host's watchdog rolled it back. {RETRY_HINT}"
        )));
    }
    if facts.status.booted.as_ref().is_none_or(|booted| booted.digest != operation.from) {
        let message = format!("The host came back on neither its old image nor {}. {RETRY_HINT}", operation.image);
        return Continue(Reason::BootedOtherImage.because(message));
    }
    let Some(log) = &cx.memory.finalize_log else {
        let read = Effect::ReadFinalizeLog { soft: facts.system.boot.id == left.id };
        return pending(Reason::BootedOldImage.because("The host came back on its old image."), read);
    };
    let log = if log.is_empty() { "no cause; the power may have been cut, or the journal is volatile" } else { log };
    Continue(
        Reason::BootedOldImage.because(format!(
            "The host came back on its old image. {RETRY_HINT} The previous boot's journal gives: {log}"
        )),
    )
}

/// A quick reboot never shows as NotReady, so Ready counts only if this boot posted it.
pub fn is_ready_since_boot(cx: Context, facts: &Facts, left: &BootIdentity) -> bool {
    let (node, system) = (&cx.seen.node, &facts.system);
    let posted_since =
        system.boot.id != left.id || system.started.is_some_and(|started| node.heartbeat >= Some(started));
    node.ready && node.boot_id == system.boot.id && posted_since
}

/// A host that took all of its time to boot still gets a moment to become healthy.
pub fn has_timed_out(cx: Context, operation: &Operation, began: Timestamp) -> bool {
    // With no limit at all, a pool could never be deleted.
    let Some(limit) = operation.policy.reboot_timeout().or(cx.has_left_pool().then_some(LEAST_TIME)) else {
        return false;
    };
    let said = &cx.seen.node.ours.report;
    let verifying_since = said.since.filter(|_| said.phase == Some(Phase::Verifying)).unwrap_or(cx.clock.now);
    cx.clock.elapsed(began, limit) && cx.clock.elapsed(verifying_since, LEAST_TIME.min(limit))
}
