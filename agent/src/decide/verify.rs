//! After the reboot: whether the node came back well, and what happens if it did not.

use bootc_shared::{
    image::Target,
    owned::Field,
    record::{BootIdentity, Failure, Retry, Stage, Update},
    report::{Cause, Phase, Reason},
    slot::{Lane, Outcome, SlotChange},
};
use jiff::Timestamp;

use super::{Action, Pass, update::end};
use crate::host::{Arming, Facts};

const LEAST_TIME_TO_VERIFY: std::time::Duration = std::time::Duration::from_secs(30);
const RETRY_HINT: &str = "Set a new value of bootc.dev/retry on the node or its pool to try again.";

impl Pass<'_> {
    pub(super) fn verify(&mut self, update: &mut Update, left: &BootIdentity, committed: Timestamp) {
        let Some(waiting) = self.conclude(update, left) else { return };
        let doomed = self.signal().is_some_and(|signal| signal.clears_image);
        let waiting = self.autoscaler_blocker(update.evicted).unwrap_or(waiting);
        if doomed || !self.verification_timed_out(update, committed) {
            self.follow_edited_timeout(update);
            return self.say(Phase::Verifying, waiting);
        }
        let cause = Reason::VerificationTimedOut.because(format!(
            "The node was not healthy {} s after its reboot. {}",
            update.policy.reboot_timeout_seconds, waiting.message
        ));
        self.blame_image(update, cause.clone());
        let left_bad_image = self.leaves_bad_image(update);
        match self.facts().filter(|_| update.policy.roll_back_node && !left_bad_image && self.can_roll_back(update)) {
            Some(facts) => update.stage = Stage::RollingBack { boot: facts.system.boot.clone(), at: self.clock.now },
            None => {
                update.stage = Stage::Broken { boot: left.clone(), since: self.clock.now };
                self.say(Phase::Failed, cause);
            }
        }
    }

    /// A host that took all of its time to boot still gets a moment to become healthy.
    pub(super) fn verification_timed_out(&mut self, update: &Update, began: Timestamp) -> bool {
        // With no limit at all, a pool could never be deleted.
        let orphaned = (self.membership().is_some() && self.pool().is_none()).then_some(LEAST_TIME_TO_VERIFY);
        let Some(limit) = update.policy.reboot_timeout().or(orphaned) else { return false };
        let before = &self.seen.node.ours.report;
        let verifying_since = before.since.filter(|_| before.phase == Some(Phase::Verifying)).unwrap_or(self.clock.now);
        self.clock.elapsed(began, limit) && self.clock.elapsed(verifying_since, LEAST_TIME_TO_VERIFY.min(limit))
    }

    /// A broken node waits for its health, a retry, a newer image or the end of its pool.
    /// True if it has begun a new update.
    pub(super) fn stay_broken(&mut self, update: &mut Update, left: &BootIdentity, since: Timestamp) -> bool {
        if self.conclude(update, left).is_none() {
            return false;
        }
        let retry = self.retry_during(update);
        let failure = self.record.failure_on(&update.image.digest).filter(|failure| !retry.asked_since(&failure.retry));
        let Some(cause) = failure.map(|failure| failure.cause.clone()) else {
            self.record.failures.retain(|failure| failure.digest != update.image.digest);
            update.stage = Stage::Committed { boot: left.clone(), at: self.clock.now };
            return false;
        };
        // Someone freed its slot and let it back in, so it queues for the next image like any other node.
        let wants_another =
            self.pool().and_then(|pool| pool.goal(self.who())).is_some_and(|goal| goal.image != update.image);
        let released = self.slot_of(update).is_none() && !self.seen.node.skip && wants_another;
        if released || (self.membership().is_some() && self.pool().is_none()) {
            end(update, Outcome::Failed, cause);
            return false;
        }
        self.say(Phase::Failed, self.autoscaler_blocker(update.evicted).unwrap_or(cause));
        self.add_note(if self.slot_of(update).is_some() {
            "It keeps its cordon and its slot."
        } else {
            "It keeps its cordon."
        });
        if self.move_on(update) {
            return true;
        }
        if self.clock.elapsed(since, self.timers.rescue_grace) {
            match self.seen.ownership.claim().and_then(|claim| claim.release()) {
                Some(patch) => self.act(Action::PatchClaim(patch)),
                None => self.record.owned.undo(Field::PROTECTION, &mut self.ours.fields),
            }
            self.add_note("Its protection is lifted, so that an autoscaler can replace it.");
        }
        false
    }

    /// Takes a fixed image inside the slot that the node has: it may hold the only one.
    fn move_on(&mut self, update: &Update) -> bool {
        let (Some(pool), Some(slot)) = (self.pool(), self.slot_of(update)) else { return false };
        let gated = self.is_gated();
        let untried = |goal: &&Target| {
            self.record.failure_on(goal.digest()).is_none() && !self.booted().is_ok_and(|it| it.runs(goal))
        };
        let Some(goal) =
            pool.goal(self.who()).filter(untried).filter(|_| !self.seen.node.skip && slot.lane == Lane::of(gated))
        else {
            self.unstage();
            return false;
        };
        self.ours.report.desired_image = Some(goal.image.to_string());
        let credentials = self.tend_credentials(Some(pool));
        if let Some(waiting) = self
            .stage(pool, goal, credentials)
            .err()
            .or_else(|| self.blocker(pool, update.evicted))
            .or_else(|| self.outside_window(pool))
        {
            self.add_note(&waiting.message);
            return false;
        }
        if slot.image.as_ref() != Some(&goal.image) || slot.fenced {
            self.act_on_slot(slot, SlotChange::Retarget(goal.image.clone()));
            return false;
        }
        self.begin_update(pool, slot, &goal.image, Some(update));
        true
    }

    /// Ends the update if the node is healthy, on whichever image. Otherwise says what is missing.
    fn conclude(&mut self, update: &mut Update, left: &BootIdentity) -> Option<Cause> {
        let facts = match &self.seen.host.facts {
            Ok(facts) => facts,
            Err(cause) => return Some(cause.clone()),
        };
        if !self.is_ready_since_boot(facts, left) {
            return Some(Reason::WaitingForReady.because("The kubelet has not reported Ready since the reboot."));
        }
        let booted = facts.status.booted.as_ref();
        if booted.is_some_and(|booted| booted.digest == update.to) {
            let ailment = self.ailment(&update.policy).map(|ailment| Reason::WaitingForHealth.because(ailment));
            let ailment = ailment.or_else(|| self.missing_daemon_pod(update));
            if let Some(waiting) =
                ailment.or_else(|| self.unanswered_hook("afterBoot", &update.policy.after_boot, &update.image.digest))
            {
                return Some(waiting);
            }
            self.record.failures.retain(|failure| failure.digest != update.image.digest);
            end(update, Outcome::Updated, Reason::RunsTarget.because("The node is verified, and is being restored."));
            return None;
        }
        let cause = if facts.status.leads_back(&update.from, &update.to)
            && self.seen.host.watchdog.armed == Some(Arming::spent())
        {
            Reason::RolledBack.because(format!(
                "The update was not confirmed in time, so the host's watchdog rolled it back. {RETRY_HINT}"
            ))
        } else if booted.is_some_and(|booted| booted.digest == update.from) {
            let Some(log) = &self.memory.finalize_log else {
                self.act(Action::ReadFinalizeLog { soft: facts.system.boot.id == left.id });
                return Some(Reason::BootedOldImage.because("The host came back on its old image."));
            };
            let log =
                if log.is_empty() { "no cause; the power may have been cut, or the journal is volatile" } else { log };
            Reason::BootedOldImage.because(format!(
                "The host came back on its old image. {RETRY_HINT} The previous boot's journal gives: {log}"
            ))
        } else {
            Reason::BootedOtherImage
                .because(format!("The host came back on neither its old image nor {}. {RETRY_HINT}", update.image))
        };
        self.blame_image(update, cause.clone());
        end(update, Outcome::Failed, cause);
        None
    }

    /// A quick reboot never shows as NotReady, so Ready counts only if this boot posted it.
    pub(super) fn is_ready_since_boot(&self, facts: &Facts, left: &BootIdentity) -> bool {
        let (node, system) = (&self.seen.node, &facts.system);
        let posted_since =
            system.boot.id != left.id || system.started.is_some_and(|started| node.heartbeat >= Some(started));
        node.ready && node.boot_id == system.boot.id && posted_since
    }

    pub(super) fn blame_image(&mut self, update: &Update, cause: Cause) {
        self.record.failures.retain(|failure| failure.digest != update.image.digest);
        self.record.failures.push(Failure {
            digest: update.image.digest.clone(),
            cause,
            retry: self.retry_during(update),
        });
    }

    /// An excuse covers all that goes wrong in the update that it was given for.
    fn retry_during(&self, update: &Update) -> Retry {
        Retry { excused: update.excused, ..self.retry() }
    }
}
