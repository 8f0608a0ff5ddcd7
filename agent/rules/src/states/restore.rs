//! Restoring: the operation has its outcome. The drain is undone, and then the protection.

use bootc_model::{
    cause::{Cause, Reason},
    operation::{BootIdentity, Operation},
    owned::Field,
    record::{DrainBackoff, Ending},
    report::Phase,
    slot::{Lane, Outcome},
    time::{after, doubled, whole_seconds},
};

use crate::{
    context::Context,
    draft::{Draft, Step},
    goals::{health, protection, watchdog},
    host::Facts,
};

pub enum Exit {
    Restored,
    StillBroken(Box<Operation>),
    /// The watchdog can fire just as the node is verified.
    WatchdogFired(BootIdentity),
    WatchdogRebooted,
}

pub fn step(cx: Context, operation: &Operation, outcome: Outcome, cause: &Cause) -> Step<Exit> {
    // Only a person gives a broken node back.
    if let Some(broken) =
        operation.mends.clone().filter(|_| outcome == Outcome::Declined && cause.reason != Reason::Uncordoned)
    {
        let ours = cx.draft().say(Phase::Failed, cause.clone()).void_answers(&operation.policy.before_drain);
        return ours.exit(Exit::StillBroken(broken));
    }
    let phase = match cx.ours.report.phase {
        Some(Phase::Rebooting) if outcome != Outcome::Declined => Phase::Verifying,
        phase => phase.unwrap_or(Phase::Draining),
    };
    let ours = cx.draft().say(phase, cause.clone());
    // This is the confirmation: the watchdog must not outlast the cordon.
    if let Some(effect) = watchdog::remove(cx.seen) {
        return ours.run(effect);
    }
    let cordoned = ours.record.owned.any_of(Field::DRAIN);
    let was_watched =
        outcome == Outcome::Updated && operation.policy.watchdog && (cordoned || operation.lane == Lane::Join);
    if let Some(Facts { status, system }) = cx.seen.facts().filter(|_| was_watched) {
        if status.booted.as_ref().is_none_or(|booted| booted.digest != operation.to) {
            return ours.exit(Exit::WatchdogRebooted);
        }
        if status.rollback_queued {
            let cause = Reason::RolledBack.because("The update was confirmed too late for the host's watchdog.");
            return cx.with(&ours).blame(operation, &cause).exit(Exit::WatchdogFired(system.boot.clone()));
        }
    }
    if cordoned {
        return ours.undo(Field::DRAIN).wait();
    }
    // A claim that cannot be read now is released once it can; that is no reason to keep the slot.
    if let Some(effect) = protection::release_claim(cx) {
        return ours.run(effect);
    }
    let ours = if outcome == Outcome::Updated && health::is_canary(cx) { ours } else { ours.undo(Field::ALL) };
    ended(cx.with(&ours), operation, outcome, cause).void_answers(&operation.policy.before_drain).exit(Exit::Restored)
}

/// Records the outcome, and the node's place in the queue.
fn ended(cx: Context, operation: &Operation, outcome: Outcome, cause: &Cause) -> Draft {
    let mut ours = cx.draft();
    let earlier = ours.record.ended.take().and_then(|ending| ending.backoff);
    let (backoff, waiting_since) = match (outcome, &cause.reason) {
        (Outcome::Declined, Reason::DrainTimedOut | Reason::Uncordoned | Reason::ProtectionRemoved) => {
            let attempts = earlier.map_or(1, |earlier| earlier.attempts.saturating_add(1));
            let until = after(cx.clock.now, doubled(cx.timers.drain_backoff, attempts));
            // To the back of the queue, so that the others get their turn.
            (
                Some(DrainBackoff { cause: cause.clone(), attempts, until, retry: cx.retry() }),
                Some(whole_seconds(until)),
            )
        }
        (Outcome::Declined, _) => (earlier, ours.record.waiting_since),
        (Outcome::Updated | Outcome::Failed, _) => (None, None),
    };
    let evicted = cx.signal().map(|_| operation.evicted);
    ours.record.ended = Some(Ending { operation: operation.id.clone(), outcome, evicted, backoff });
    ours.record.waiting_since = waiting_since;
    ours
}
