//! A node between updates: its pool, its phase, and its answer to a slot.

use bootc_shared::{
    image::Target,
    names::GATE_TAINT,
    owned::Field,
    record::{Arrival, Ending, Failure},
    report::{Cause, Phase, Reason, Report},
    slot::{Lane, Outcome, Slot, SlotChange},
    stored::Stored,
    targets::{Entry, Membership},
    text::some_of,
    time::whole_seconds,
};

use super::{Action, Pass};
use crate::host::{Deployment, Unit};

impl<'a> Pass<'a> {
    pub(super) fn rest(&mut self) {
        let ended = self.record.ended.as_ref().map(|ending| (ending.slot_uid.clone(), ending.outcome));
        // Targets that cannot be read do not end a soak.
        let soaking = matches!(ended, Some((_, Outcome::Updated))) && (self.is_canary() || self.membership().is_none());
        self.record.owned.undo(if soaking { Field::DRAIN } else { Field::ALL }, &mut self.ours.fields);
        let mut offers = self.open_slots();
        if let Some((uid, outcome)) = ended
            && let Some(index) = offers.iter().position(|slot| slot.id.uid == uid)
        {
            self.act_on_slot(offers.remove(index), SlotChange::Finish(outcome));
        }
        if let Some(patch) = self.seen.ownership.claim().and_then(|claim| claim.release()) {
            self.act(Action::PatchClaim(patch));
        }

        self.tend_watchdog(None);

        match self.membership() {
            None => self.wait_for_targets(),
            Some(Membership::Member(pool)) => return self.follow(pool, offers.first().copied()),
            Some(Membership::Pending(pool)) => self.wait_for_first_target(pool),
            Some(Membership::None) => self.leave(Reason::NoPool.because(format!(
                "No BootcNodePool selects this node, so its taint {GATE_TAINT} stays. Label the node for a pool, or \
                 remove the taint."
            ))),
            Some(Membership::Conflict(pools)) => {
                let pools = some_of(pools.iter().map(|pool| &pool.name));
                self.leave(Reason::NodeConflict.because(format!(
                    "The pools {pools} all select this node, so it is left alone. Change their selectors or its \
                     labels."
                )));
            }
        }
        if let Some(offer) = offers.first() {
            self.decline(offer);
        }
    }

    /// Missing targets mean wait; they never mean that the node has left its pool.
    fn wait_for_targets(&mut self) {
        self.keeps_record = self.seen.node.ours.record.present().is_some();
        if self.keeps_record || self.is_held_at_gate() {
            let problem = match &self.seen.targets {
                Stored::Unreadable(problem) => problem.to_string(),
                Stored::Absent | Stored::Present(_) => "is missing".to_owned(),
            };
            self.say_still(Reason::TargetsUnreadable.because(format!(
                "The ConfigMap bootc-targets {problem}. Check that a coordinator of the same release is running."
            )));
        }
    }

    fn wait_for_first_target(&mut self, pool: &Entry) {
        let cause =
            Reason::NoTarget.because(format!("The pool {} has no image yet; its conditions say why.", pool.name));
        self.try_to_admit(pool);
        if self.record.pool_uid.as_ref() == Some(&pool.uid) {
            self.say_still(cause);
        } else {
            self.leave(cause);
        }
        self.report_join_timeout(pool);
    }

    /// Cleans the host first and the Node last: the annotations tell the coordinator whom it waits for.
    fn leave(&mut self, cause: Cause) {
        self.tend_credentials(None).ok();
        let cleaned = self.unstage();
        // A contested node, or one whose pool has no image yet, is about to be in a pool again.
        if cleaned && cause.reason == Reason::NoPool {
            self.resume_own_updates();
        }
        if self.record.pool_uid.is_some() && (!cleaned || self.action.is_some() || !self.open_slots().is_empty()) {
            let obstacle = self.seen.host.facts.as_ref().err().map_or("", |cause| &cause.message);
            return self.say_still(
                Reason::LeavingPool.because(format!("The node is leaving its pool, and cleaning its host. {obstacle}")),
            );
        }
        self.record.pool_uid = None;
        self.ours.report =
            Report { pool: None, managed: false, desired_image: None, phase: None, ..self.ours.report.clone() };
        // A contested node keeps its failures, or a conflict would be a retry.
        self.keeps_record = cause.reason == Reason::NodeConflict;
        if self.keeps_record || self.is_held_at_gate() {
            self.say(Phase::Unmanaged, cause);
        }
    }

    fn is_held_at_gate(&self) -> bool {
        self.is_gated() && self.ours.tainted
    }

    fn follow(&mut self, pool: &'a Entry, offer: Option<&Slot>) {
        self.record.pool_uid = Some(pool.uid.clone());
        (self.ours.report.pool, self.ours.report.managed) = (Some(pool.name.clone()), true);
        self.forget_old_failures(pool);
        self.try_to_admit(pool);
        let gated = self.is_gated();
        let Some(goal) = pool.goal(self.who()) else { return };
        self.ours.report.desired_image = Some(goal.image.to_string());

        let ready = self.approach(pool, goal);
        let fits = |slot: &&Slot| {
            slot.pool_uid == pool.uid && slot.lane == Lane::of(gated) && slot.image.as_ref() == Some(&goal.image)
        };
        match (offer, ready) {
            (Some(slot), true) if fits(&slot) && slot.renewed.is_none() => self.act_on_slot(slot, SlotChange::Renew),
            (Some(slot), true) if fits(&slot) && !slot.fenced => {
                return self.begin_update(pool, slot, &goal.image, None);
            }
            // The coordinator's clock is ahead of ours; the window opens here before the offer lapses.
            (Some(slot), false) if slot.renewed.is_none() && self.ours.report.reason == Some(Reason::OutsideWindow) => {
            }
            (Some(slot), _) => self.decline(slot),
            (None, _) => {}
        }
        self.report_join_timeout(pool);
        if self.ours.tainted && !gated {
            self.add_note(&format!("Someone has put the taint {GATE_TAINT} back, so it is theirs to remove."));
        }
        self.note_what_could_surprise();
    }

    /// Moves the host towards `goal`, and says how far it is. True if only a slot is missing.
    fn approach(&mut self, pool: &Entry, goal: &Target) -> bool {
        let credentials = self.tend_credentials(Some(pool));
        let booted = self.booted();
        if let Ok(booted) = booted {
            if booted.runs(goal) || (self.is_gated() && self.runs_accepted_image(pool)) {
                self.be_current(pool, goal, booted);
                return false;
            }
            self.notice_rollback(goal, booted);
        }

        let pulling = self.seen.host.pull == Unit::Running;
        let (phase, cause) = if self.seen.node.skip {
            (
                Phase::Unmanaged,
                Reason::Skipped
                    .because("The node is kept out of rollouts. Remove its annotation bootc.dev/skip to let it in."),
            )
        } else if let Some(failure) = self.record.failure_on(goal.digest()) {
            (Phase::Failed, failure.cause.clone())
        } else if let Some(cause) = booted.err().filter(|_| !pulling) {
            // These may pass, so what is staged stays staged.
            match cause.reason {
                Reason::HostBusy => self.say_still(cause),
                _ => self.say(Phase::Unmanaged, cause),
            }
            return false;
        } else {
            self.record.waiting_since.get_or_insert(whole_seconds(self.clock.now));
            return match self.stage(pool, goal, credentials) {
                Ok(()) => self.queue(pool, goal),
                Err(cause) => {
                    self.say(Phase::Staging, cause);
                    false
                }
            };
        };
        self.unstage();
        self.say(phase, cause);
        false
    }

    fn queue(&mut self, pool: &Entry, goal: &Target) -> bool {
        let blocker = self.blocker_before_start(pool);
        let ready = blocker.is_none();
        let waiting = || {
            Reason::WaitingForSlot.because(format!("{} is staged, and the node is waiting for its turn.", goal.image))
        };
        self.say(Phase::Staged, blocker.unwrap_or_else(waiting));
        if self.relies_on_rollback() {
            self.add_note(
                "It cannot be staged anew, so the host will boot its previous deployment, with that one's /etc, \
                 and only the watchdog that it has.",
            );
        }
        self.note_ignored_annotations();
        if let Some(obstacle) = self.watchdog_obstacle(&pool.policy) {
            self.add_note(obstacle);
        }
        ready
    }

    fn be_current(&mut self, pool: &Entry, goal: &Target, booted: &Deployment) {
        let discarding = !self.unstage() && self.staged().is_some();
        self.record.waiting_since = None;
        self.record.failures.retain(|failure| failure.digest != *goal.digest() || !booted.runs(goal));
        let previous =
            self.facts().and_then(|facts| facts.status.rollback.as_ref()).filter(|previous| !previous.runs(goal));
        self.record.arrived = previous
            .filter(|_| booted.runs(goal))
            .map(|previous| Arrival { target: goal.digest().clone(), previous: previous.digest.clone() });

        let on_target = pool.target.as_ref().is_some_and(|target| booted.runs(target));
        let failure = pool.target.as_ref().and_then(|target| self.record.failure_on(target.digest()));
        if let Some(failure) = failure.filter(|_| !on_target && !discarding && !self.is_gated()) {
            return self.say(Phase::Failed, failure.cause.clone());
        }
        let cause = if !self.is_gated() && !on_target {
            Reason::RunsLastGoodImage
                .because("The pool has gone back from its target, and the node runs the last good image.")
        } else if !self.is_gated() {
            self.canary_ailment(pool).unwrap_or_else(|| Reason::RunsTarget.because("The node runs its pool's image."))
        } else if !self.runs_accepted_image(pool) {
            Reason::RolloutHalted
                .because("The node stays gated: it runs a halted image, and the pool knows no good one.")
        } else {
            let waiting =
                Reason::WaitingForReady.because("The node runs an accepted image, and is admitted once it is Ready.");
            self.registration_blocker().unwrap_or(waiting)
        };
        // `UpToDate` promises that nothing of ours is staged.
        self.say(if discarding { Phase::Staging } else { Phase::UpToDate }, cause);
    }

    /// Someone who rolls a node back has judged the image, so we do not put it back on.
    fn notice_rollback(&mut self, goal: &Target, booted: &Deployment) {
        if self
            .record
            .arrived
            .take()
            .is_some_and(|arrival| arrival.target == *goal.digest() && arrival.previous == booted.digest)
        {
            let cause = Reason::RolledBack.because(format!(
                "The host was rolled back from {}. Set a new value of bootc.dev/retry on the node or its pool to try \
                 it again.",
                goal.image
            ));
            self.record.failures.push(Failure { digest: goal.digest().clone(), cause, retry: self.retry() });
        }
    }

    fn forget_old_failures(&mut self, pool: &Entry) {
        let retry = self.retry();
        let in_play = |failure: &Failure| {
            pool.target.iter().chain(&pool.last_good).any(|image| *image.digest() == failure.digest)
        };
        self.record.failures.retain(|failure| in_play(failure) && !retry.asked_since(&failure.retry));
        if let Some(ending) = &mut self.record.ended {
            ending.backoff.take_if(|backoff| retry.asked_since(&backoff.retry));
        }
    }

    fn decline(&mut self, slot: &Slot) {
        if slot.renewed.is_none() {
            self.act_on_slot(slot, SlotChange::Finish(Outcome::Declined));
        } else if self.action.is_none() {
            // The coordinator frees an accepted slot once the Node agrees, so the Node speaks first.
            let backoff = self.record.ended.take().and_then(|ending| ending.backoff);
            self.record.ended =
                Some(Ending { slot_uid: slot.id.uid.clone(), outcome: Outcome::Declined, evicted: None, backoff });
            self.act_on_slot(slot, SlotChange::Finish(Outcome::Declined));
        }
    }

    /// The ways in which a reboot that we did not ask for could change the OS.
    fn note_what_could_surprise(&mut self) {
        let machine_config = self.seen.node.has_machine_config.then_some("the Machine Config Operator");
        for rival in self.seen.rivals.iter().copied().chain(machine_config) {
            self.add_note(&crate::rivals::note(rival));
        }
        let Some(facts) = self.facts() else { return };
        if facts.status.rollback_queued && self.ours.report.reason != Some(Reason::RollbackQueued) {
            self.add_note("A rollback is queued on the host, and the next reboot applies it.");
        }
        match (self.staged(), self.our_staged()) {
            (Some(_), None) => self.add_note("Someone else has staged an image on the host."),
            (_, Some(staged)) if staged.locked.is_none() || (staged.composefs && staged.locked == Some(false)) => {
                self.add_note("This host cannot confirm a lock on a staged image, so any reboot may apply it.");
            }
            _ => {}
        }
    }
}
