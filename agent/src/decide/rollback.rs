//! Taking one node back to the image that it left: by the agent, or by the host's watchdog.

use bootc_shared::{
    record::{BootIdentity, Stage, Update},
    report::{Phase, Reason},
    slot::Outcome,
    targets::Policy,
};
use jiff::Timestamp;

use super::{Pass, update::end};
use crate::host::{Arming, HostAction};

impl Pass<'_> {
    /// Whether `bootc rollback` would lead from the failed image to the one that we left.
    pub(super) fn can_roll_back(&self, update: &Update) -> bool {
        self.facts().is_some_and(|facts| facts.status.leads_back(&update.to, &update.from))
    }

    /// On the pool's way back, the image that we leave is the bad one, and nothing may return to it.
    pub(super) fn leaves_bad_image(&self, update: &Update) -> bool {
        let bad = self.pool().filter(|pool| pool.sends_back(self.who().uid)).and_then(|pool| pool.target.as_ref());
        bad.is_some_and(|bad| bad.includes(&update.from))
    }

    pub(super) fn roll_back(&mut self, update: &mut Update, failed_boot: &BootIdentity, began: Timestamp) {
        let failure = self.record.failure_on(&update.image.digest).map(|failure| failure.cause.clone());
        let cause = failure.unwrap_or_else(|| Reason::VerificationTimedOut.because("The node failed verification."));
        let going_back =
            Reason::RollingBack.because(format!("The node is going back to its previous image. {}", cause.message));
        let Some(facts) = self.facts() else { return };
        let rebooted = facts.system.boot != *failed_boot;
        let is_back = rebooted && facts.status.booted.as_ref().is_some_and(|booted| booted.digest == update.from);

        if is_back && self.is_ready_since_boot(facts, failed_boot) {
            let cause =
                cause.reason.because(format!("The node was rolled back to its previous image. {}", cause.message));
            self.blame_image(update, cause.clone());
            end(update, Outcome::Failed, cause);
        } else if is_back && !self.verification_timed_out(update, began) {
            self.say(Phase::Verifying, going_back);
        } else if rebooted || !self.can_roll_back(update) {
            // One try only: a second could not end differently, and might loop.
            update.stage = Stage::Broken { boot: failed_boot.clone(), since: self.clock.now };
            self.say(Phase::Failed, cause);
        } else if self.may_reboot_again(update, going_back) && self.tend_watchdog(None) {
            // The command is a toggle, so the host's word decides whether it has been run, never our memory.
            let toggle = HostAction::RollBack { failed: update.to.clone(), previous: update.from.clone() };
            // The watchdog is disarmed by now, so nothing else would get past an inhibitor that the bad image holds.
            let reboot = HostAction::Reboot { past_inhibitors: true };
            self.act_on_host(if facts.status.rollback_queued { reboot } else { toggle });
        }
    }

    /// The watchdog can fire just as the node is verified. Returns the stage that its act has really put the update in.
    pub(super) fn overtaken_by_watchdog(&mut self, update: &Update) -> Option<Stage> {
        let facts = self.facts().filter(|_| update.policy.watchdog)?;
        if facts.status.booted.as_ref().is_none_or(|booted| booted.digest != update.to) {
            // A boot that is not this one, so that verification starts again.
            return Some(Stage::Committed {
                boot: BootIdentity { id: String::new(), soft_reboots: None },
                at: self.clock.now,
            });
        }
        facts.status.rollback_queued.then(|| {
            self.blame_image(
                update,
                Reason::RolledBack.because("The update was confirmed too late for the host's watchdog."),
            );
            Stage::RollingBack { boot: facts.system.boot.clone(), at: self.clock.now }
        })
    }

    /// Passes the reboot timeout on to a watchdog that is still counting.
    pub(super) fn follow_edited_timeout(&mut self, update: &Update) {
        let counts = self.seen.host.watchdog.armed.as_ref().is_some_and(|armed| *armed != Arming::spent());
        if counts && self.can_roll_back(update) && self.facts().is_some_and(|facts| !facts.status.rollback_queued) {
            self.tend_watchdog(Some(update));
        }
    }

    /// Why the pool's watchdog cannot be armed on this host.
    pub(super) fn watchdog_obstacle(&self, policy: &Policy) -> Option<&'static str> {
        if !policy.watchdog {
            None
        } else if policy.reboot_timeout().is_none() {
            Some("The watchdog cannot be armed: rebootTimeoutSeconds is 0, so it would have no deadline.")
        } else {
            self.seen
                .host
                .watchdog
                .impossible
                .then_some("The watchdog cannot be armed: /etc is transient, and the image does not ship its units.")
        }
    }

    /// Arms the watchdog for `update` if its pool wants one, and otherwise removes it. True once that is so.
    pub(super) fn tend_watchdog(&mut self, update: Option<&Update>) -> bool {
        let update = update.filter(|update| update.policy.watchdog && self.watchdog_obstacle(&update.policy).is_none());
        let update = update.filter(|update| !self.leaves_bad_image(update));
        let wanted = update.map(|update| Arming::new(update.policy.reboot_timeout_seconds, &update.to, &update.from));
        let watchdog = &self.seen.host.watchdog;
        match wanted {
            Some(arming) if watchdog.armed.as_ref() != Some(&arming) => self.act_on_host(HostAction::Arm(arming)),
            None if watchdog.present => self.act_on_host(HostAction::Disarm),
            _ => return true,
        }
        false
    }
}
