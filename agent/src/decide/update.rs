//! One update, from the accepted slot to the reboot, and the way back from any point of it.

use std::time::Duration;

use bootc_shared::{
    image::PinnedImage,
    owned::Field,
    pool::{DrainMode, OnDrainTimeout},
    record::{DrainBackoff, Ending, Stage, Update},
    report::{Cause, Phase, Reason},
    slot::{Lane, Outcome, Slot, SlotChange},
    targets::Entry,
    time::{after, doubled, whole_seconds},
};

use super::{Action, Pass};
use crate::host::{Deployment, HostAction};

/// How long a host gets to go down before it is asked again.
const REBOOT_PATIENCE: Duration = Duration::from_secs(60);

impl<'a> Pass<'a> {
    /// Pins the update and protects the Node, in one write.
    pub(super) fn begin_update(&mut self, pool: &Entry, slot: &Slot, image: &PinnedImage, mends: Option<&Update>) {
        let by_rollback = self.relies_on_rollback();
        let next =
            if by_rollback { self.facts().and_then(|it| it.status.rollback.as_ref()) } else { self.our_staged() };
        let (Ok(booted), Some(next)) = (self.booted(), next) else { return };
        self.record.update = Some(Box::new(Update {
            slot_uid: slot.id.uid.clone(),
            lane: slot.lane,
            pool: pool.name.clone(),
            image: image.clone(),
            to: next.digest.clone(),
            from: booted.digest.clone(),
            by_rollback,
            policy: pool.policy.clone(),
            started: self.clock.now,
            evicted: 0,
            cordoned: None,
            forced: false,
            excused: self.retry().excused,
            daemon_pods: self.daemon_pods(mends.map_or(&[], |broken| &broken.daemon_pods)),
            mends: mends.map(|broken| Box::new(Update { mends: None, ..broken.clone() })),
            stage: Stage::Protecting,
        }));
        let protection = self.protection();
        self.record.owned.switch_on(protection, &mut self.ours.fields);
        self.say(Phase::Draining, protecting());
    }

    pub(super) fn continue_update(&mut self) {
        let Some(mut update) = self.record.update.clone() else { return };
        update.evicted = update.evicted.max(self.memory.evictions.total);
        if let Some(pool) = self.pool() {
            update.policy.take_timeouts(&pool.policy);
        }
        update.restart_waits(self.memory.clock_set_at, self.clock.now);
        for other in self.open_slots().into_iter().filter(|slot| slot.id.uid != update.slot_uid) {
            self.act_on_slot(other, SlotChange::Finish(Outcome::Declined));
        }
        match update.stage.clone() {
            Stage::Protecting | Stage::Draining => self.prepare(&mut update),
            Stage::Committed { boot, .. } if self.facts().is_some_and(|facts| facts.system.boot == boot) => {
                self.reboot(&mut update)
            }
            Stage::Committed { boot, at } => self.verify(&mut update, &boot, at),
            Stage::RollingBack { boot, at } => self.roll_back(&mut update, &boot, at),
            Stage::Broken { boot, since } => {
                if self.stay_broken(&mut update, &boot, since) {
                    return;
                }
            }
            Stage::Restoring { .. } => {}
        }
        // Only a person gives a broken node back.
        if let Stage::Restoring { outcome: Outcome::Declined, cause } = &update.stage
            && cause.reason != Reason::Uncordoned
            && let Some(broken) = update.mends.clone()
        {
            self.say(Phase::Failed, cause.clone());
            self.void_answers(&update.policy.before_drain);
            update = broken;
        }
        self.record.update = Some(update.clone());
        if let Stage::Restoring { outcome, cause } = &update.stage {
            self.restore(&update, *outcome, cause);
        }
        self.renew_slot();
    }

    pub(super) fn slot_of(&self, update: &Update) -> Option<&'a Slot> {
        self.open_slots().into_iter().find(|slot| slot.id.uid == update.slot_uid)
    }

    pub(super) fn renew_slot(&mut self) {
        let Some(slot) = self.record.update.as_ref().and_then(|update| self.slot_of(update)) else { return };
        // A renewal in the future means that our clock was set back.
        if slot.renewed.is_none_or(|at| at > self.clock.now || self.clock.elapsed(at, slot.duration / 3)) {
            self.act_on_slot(slot, SlotChange::Renew);
        }
    }

    /// Protect, cordon, drain, fence, commit. Every pass checks afresh that it may go on.
    fn prepare(&mut self, update: &mut Update) {
        if let Some(cause) = self.reason_to_stand_down(update) {
            return end(update, Outcome::Declined, cause);
        }
        if update.stage == Stage::Protecting {
            return self.approach_cordon(update);
        }
        if let Some(waiting) = self.continue_drain(update) {
            return self.wait_in_drain(update, waiting);
        }
        let (Some(slot), Some(facts)) = (self.slot_of(update), self.facts()) else { return };
        // A shutdown that is under way would not apply the image, which would then be blamed.
        if facts.system.stopping || !self.protection_has_settled(update) {
            self.say(Phase::Draining, protecting());
        } else if !slot.fenced {
            self.act_on_slot(slot, SlotChange::Fence);
        } else {
            self.void_answers(&update.policy.after_boot);
            self.settle_daemon_pods(update);
            update.stage = Stage::Committed { boot: facts.system.boot.clone(), at: self.clock.now };
            self.say(Phase::Rebooting, rebooting(update));
        }
    }

    fn approach_cordon(&mut self, update: &mut Update) {
        if let Some(shut) = self.pool().and_then(|pool| self.outside_window(pool)) {
            return end(update, Outcome::Declined, shut);
        }
        if let Some(impossible) = self.impossible_drain(&update.policy).filter(|_| update.mends.is_none()) {
            return end(update, Outcome::Declined, impossible);
        }
        // The watchdog is armed this early so that a host that refuses it has not been drained for nothing.
        if !self.protect_claim() || !self.tend_watchdog(Some(update)) {
            return self.wait_in_drain(update, protecting());
        }
        let hooks = if self.is_serving(update) { &update.policy.before_drain[..] } else { &[] };
        if let Some(waiting) = self.unanswered_hook("beforeDrain", hooks, &update.image.digest) {
            return self.wait_in_drain(update, waiting);
        }
        (update.stage, update.cordoned) = (Stage::Draining, Some(self.clock.now));
        self.cordon(update);
    }

    fn wait_in_drain(&mut self, update: &mut Update, waiting: Cause) {
        if let Some(cause) = self.refused_for_too_long(&update.policy, &waiting).filter(|_| self.is_serving(update)) {
            self.action = None;
            return end(update, Outcome::Declined, cause);
        }
        let untried = waiting.reason == Reason::WaitingForLoadBalancers
            || match self.action {
                Some(Action::Evict(_)) => self.memory.evictions.tried_at.is_none(),
                Some(Action::NoteWorkloads(..)) => self.memory.evictions.unreadable.is_none(),
                _ => false,
            };
        // Pods get their chance to leave before they are rebooted over.
        let lenient = untried && update.policy.on_drain_timeout == OnDrainTimeout::Force;
        if lenient || update.policy.drain_timeout().is_none_or(|limit| !self.clock.elapsed(update.started, limit)) {
            return self.say(Phase::Draining, waiting);
        }
        self.action = None;
        let cause = self.drain_timed_out(&waiting, update.policy.drain_timeout_seconds);
        match update.policy.on_drain_timeout {
            // Force overrules pods, never a hook that has not said yes.
            OnDrainTimeout::Force if update.stage == Stage::Draining => {
                update.forced = true;
                self.say(Phase::Draining, cause);
            }
            OnDrainTimeout::Retry | OnDrainTimeout::Force => end(update, Outcome::Declined, cause),
            OnDrainTimeout::Fail => {
                self.blame_image(update, cause.clone());
                end(update, Outcome::Failed, cause);
            }
        }
    }

    fn reason_to_stand_down(&mut self, update: &Update) -> Option<Cause> {
        if let Some(cause) = self.autoscaler_blocker(update.evicted) {
            return Some(cause);
        }
        if self.slot_of(update).is_none() {
            return Some(Reason::SlotLost.because("The node's slot was taken away."));
        }
        if self.membership().is_none() {
            return Some(
                Reason::TargetsUnreadable.because("The targets cannot be read, so the pool may have been paused."),
            );
        }
        let Some(pool) = self.pool() else {
            return Some(Reason::LeavingPool.because(format!("The node has left pool {}.", update.pool)));
        };
        let gated = self.is_gated();
        let booted = match self.booted() {
            Ok(booted) => booted,
            Err(cause) => return Some(cause),
        };
        let still_wanted = pool.goal(self.who()).is_some_and(|goal| goal.image == update.image && !booted.runs(goal))
            && !(gated && update.mends.is_none() && self.runs_accepted_image(pool));
        let in_drain = update.stage == Stage::Draining;
        let claim_protected = self.seen.ownership.claim().is_none_or(|claim| claim.fields.are_on(Field::KARPENTER));

        if self.seen.node.skip {
            Some(Reason::Skipped.because("The node was marked bootc.dev/skip."))
        } else if !still_wanted || update.lane != Lane::of(gated) {
            Some(Reason::TargetChanged.because(format!("The node no longer needs this update to {}.", update.image)))
        } else if self.next_deployment(update).is_none() {
            Some(staged_image_lost(update))
        } else if let Some(cause) = self.blocker(pool, update.evicted) {
            Some(cause)
        } else if in_drain && update.lane == Lane::Update && !self.ours.fields.is_on(Field::Cordon) {
            Some(Reason::Uncordoned.because("Someone uncordoned the node during its drain."))
        } else if !self.ours.fields.are_on(self.protection()) || (in_drain && !claim_protected) {
            Some(
                Reason::ProtectionRemoved
                    .because("The node's protection from its autoscaler was removed during its drain."),
            )
        } else {
            None
        }
    }

    /// After the commit, on the boot that we mean to leave: the same checks, but only forward.
    fn reboot(&mut self, update: &mut Update) {
        let Some(facts) = self.facts() else { return };
        if self.is_going_down() {
            return self.say(Phase::Rebooting, rebooting(update));
        }
        let Some(next) = self.next_deployment(update) else {
            return end(update, Outcome::Declined, staged_image_lost(update));
        };
        if self.tend_watchdog(Some(update)) && self.may_reboot_again(update, rebooting(update)) {
            // Without the counter, a soft reboot could not be told from none at all.
            let countable = facts.system.boot.soft_reboots.is_some() && facts.system.started.is_some();
            let soft = update.policy.allow_soft_reboot && next.soft_reboot_capable && countable;
            // Unlocking can be slow, so it is a step of its own, and the checks run once more after it.
            let unlocked = self.memory.unlocked && next.locked != Some(true);
            self.act_on_host(match (update.by_rollback, facts.status.rollback_queued, unlocked) {
                (true, false, _) => HostAction::RollBack { failed: update.from.clone(), previous: update.to.clone() },
                (false, _, false) => HostAction::Unlock { staged: update.to.clone(), soft },
                (true, true, _) | (false, _, true) => HostAction::Reboot { past_inhibitors: false },
            });
        }
    }

    /// The deployment that the update is to boot, if the host still has it.
    fn next_deployment(&self, update: &Update) -> Option<&'a Deployment> {
        let status = &self.facts()?.status;
        let next = if update.by_rollback { &status.rollback } else { &status.staged };
        next.as_ref().filter(|next| next.digest == update.to)
    }

    fn is_going_down(&mut self) -> bool {
        self.facts().is_some_and(|facts| facts.system.stopping)
            || self.memory.reboot_asked_at.is_some_and(|asked| !self.clock.elapsed(asked, REBOOT_PATIENCE))
    }

    /// The checks before the commit, repeated before each reboot after it. What they find undone is done again.
    pub(super) fn may_reboot_again(&mut self, update: &mut Update, why: Cause) -> bool {
        let waiting = self
            .autoscaler_blocker(update.evicted)
            .or_else(|| self.registration_blocker())
            .or_else(|| self.blocking_pod(&update.policy));
        self.say(Phase::Rebooting, waiting.clone().unwrap_or(why));
        if waiting.is_some() || self.is_going_down() {
            return false;
        }
        let protection = self.protection();
        if !self.ours.fields.are_on(protection) {
            update.started = self.clock.now;
            self.record.owned.switch_on(protection, &mut self.ours.fields);
            return false;
        }
        if !self.protect_claim() {
            return false;
        }
        if self.is_serving(update) {
            self.record.owned.switch_on(Field::DRAIN, &mut self.ours.fields);
        }
        match self.continue_drain(update) {
            Some(waiting) => {
                let mut limit = update.policy.drain_timeout().into_iter();
                update.forced = update.policy.on_drain_timeout == OnDrainTimeout::Force
                    && limit.any(|limit| self.clock.elapsed(update.started, limit));
                self.say(Phase::Rebooting, waiting);
                false
            }
            None => {
                // The time that pods took is not the image's.
                let was_held = self.seen.node.ours.report.reason.as_ref().is_some_and(Reason::is_about_pods);
                if let (true, Stage::Committed { at, .. } | Stage::RollingBack { at, .. }) =
                    (was_held, &mut update.stage)
                {
                    *at = self.clock.now;
                }
                self.protection_has_settled(update)
            }
        }
    }

    /// Undoes the drain, then the protection, and ends the update.
    fn restore(&mut self, update: &Update, outcome: Outcome, cause: &Cause) {
        let phase = match self.ours.report.phase {
            Some(Phase::Rebooting) if outcome != Outcome::Declined => Phase::Verifying,
            phase => phase.unwrap_or(Phase::Draining),
        };
        self.say(phase, cause.clone());
        // This is the confirmation: the watchdog must not outlast the cordon.
        if !self.tend_watchdog(None) {
            return;
        }
        let serves_again = !self.record.owned.any_of(Field::DRAIN) && update.lane == Lane::Update;
        if outcome == Outcome::Updated
            && !serves_again
            && let Some(stage) = self.overtaken_by_watchdog(update)
        {
            self.record.update = Some(Box::new(Update { stage, ..update.clone() }));
            return;
        }
        if self.record.owned.any_of(Field::DRAIN) {
            return self.record.owned.undo(Field::DRAIN, &mut self.ours.fields);
        }
        if let Some(patch) = self.seen.ownership.claim().and_then(|claim| claim.release()) {
            return self.act(Action::PatchClaim(patch));
        }
        // A claim that cannot be read now is released once it can; that is no reason to keep the slot.
        if outcome != Outcome::Updated || !self.is_canary() {
            self.record.owned.undo(Field::ALL, &mut self.ours.fields);
        }
        self.record.update = None;
        self.void_answers(&update.policy.before_drain);

        let earlier =
            self.record.ended.take().and_then(|ending| ending.backoff).filter(|_| outcome == Outcome::Declined);
        let backoff = if outcome == Outcome::Declined
            && matches!(cause.reason, Reason::DrainTimedOut | Reason::Uncordoned | Reason::ProtectionRemoved)
        {
            let attempts = earlier.map_or(1, |earlier| earlier.attempts.saturating_add(1));
            let until = after(self.clock.now, doubled(self.timers.drain_backoff, attempts));
            // To the back of the queue, so that the others get their turn.
            self.record.waiting_since = Some(whole_seconds(until));
            Some(DrainBackoff { cause: cause.clone(), attempts, until, retry: self.retry() })
        } else {
            earlier
        };
        if outcome != Outcome::Declined {
            self.record.waiting_since = None;
        }
        let evicted = self.signal().map(|_| update.evicted);
        self.record.ended = Some(Ending { slot_uid: update.slot_uid.clone(), outcome, evicted, backoff });
    }

    fn protection(&self) -> &'static [Field] {
        if self.seen.node.claim.is_some() { Field::KARPENTER } else { Field::CLUSTER_AUTOSCALER }
    }

    /// True once the claim, if there is one, is protected.
    fn protect_claim(&mut self) -> bool {
        let patch = self.seen.ownership.claim().and_then(|claim| claim.protect());
        patch.map(|patch| self.act(Action::PatchClaim(patch))).is_none()
    }

    /// Karpenter decides from a cache, so it may still act on a node that was protected a moment ago.
    fn protection_has_settled(&mut self, update: &Update) -> bool {
        self.seen.node.claim.is_none() || self.clock.elapsed(update.started, self.timers.protection_settle)
    }

    /// A gated node is not capacity, and cordoning it would make Karpenter launch another.
    fn is_serving(&self, update: &Update) -> bool {
        update.lane == Lane::Update || !self.is_gated()
    }

    fn cordon(&mut self, update: &Update) {
        if self.is_serving(update) {
            self.record.owned.switch_on(Field::DRAIN, &mut self.ours.fields);
            let waiting = self.continue_drain(update);
            self.say(Phase::Draining, waiting.unwrap_or_else(protecting));
        }
    }

    fn continue_drain(&mut self, update: &Update) -> Option<Cause> {
        let evicts = update.policy.drain_mode == DrainMode::Evict;
        if update.forced {
            return None;
        }
        if !self.is_serving(update) {
            return if evicts { self.drain_at_gate(update) } else { None };
        }
        let delay = Duration::from_secs(update.policy.load_balancer_delay_seconds.into());
        if update.cordoned.is_some_and(|cordoned| !delay.is_zero() && !self.clock.elapsed(cordoned, delay)) {
            return Some(
                Reason::WaitingForLoadBalancers
                    .because("The node has left its load balancers, and waits out drain.loadBalancerDelay."),
            );
        }
        if evicts { self.drain(update, true) } else { self.note_workloads(update, protecting()) }
    }
}

pub(super) fn end(update: &mut Update, outcome: Outcome, cause: Cause) {
    update.stage = Stage::Restoring { outcome, cause };
}

fn protecting() -> Cause {
    Reason::Protecting.because("The node has its slot, and is being protected from its autoscaler.")
}

fn rebooting(update: &Update) -> Cause {
    Reason::RebootRequested.because(format!("The node is rebooting into {}.", update.image))
}

fn staged_image_lost(update: &Update) -> Cause {
    Reason::StagedImageLost.because(format!("{} is no longer staged on the host.", update.image))
}
