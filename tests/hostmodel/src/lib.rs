//! A bootc host in memory: what each of the agent's actions does to it, and what a boot does.

use bootc_agent_rules::host::{Deployment, Facts, HostAction, HostView, Status, System, Unit, UpdateTimer, Watchdog};
use bootc_model::{cause::Reason, image::PinnedImage, operation::BootIdentity, stored::Stored};
use jiff::{SignedDuration, Timestamp};

#[derive(Clone, Debug, Hash)]
pub struct Host {
    /// What is true of it. [`Self::observe`] gives what an agent would be told.
    pub state: HostView,
    pub soft_prepared: bool,
    pulling: Option<Deployment>,
    boots: u32,
}

pub fn deployment(image: &PinnedImage, locked: bool) -> Deployment {
    Deployment {
        reference: image.to_string(),
        follows: None,
        digest: image.digest.clone(),
        version: Some("42.20270101.0".into()),
        architecture: Some("amd64".into()),
        locked: Some(locked),
        soft_reboot_capable: true,
        enforces_signatures: false,
        uses_remote: false,
        composefs: false,
    }
}

fn boot(number: u32) -> BootIdentity {
    BootIdentity { id: format!("{number:036}"), soft_reboots: Some(0) }
}

impl Host {
    pub fn on(image: &PinnedImage, now: Timestamp) -> Self {
        let status = Status { booted: Some(deployment(image, false)), ..Status::default() };
        let facts = Ok(Facts { status, system: System { boot: boot(0), started: Some(now), stopping: false } });
        let state = HostView { facts, update_timer: UpdateTimer::Free, ..HostView::default() };
        Self { state, soft_prepared: false, pulling: None, boots: 0 }
    }

    pub fn facts(&self) -> &Facts {
        self.state.facts.as_ref().expect("this host has bootc")
    }

    pub fn facts_mut(&mut self) -> &mut Facts {
        self.state.facts.as_mut().expect("this host has bootc")
    }

    /// bootc does not answer while it pulls, or is `hung`.
    pub fn observe(&self, hung: bool) -> HostView {
        let mut view = self.state.clone();
        if hung || view.pull == Unit::Running {
            view.facts = Err(Reason::HostBusy.because("bootc does not answer."));
        }
        view
    }

    /// As the agent's host module does it, with the checks that it makes first.
    pub fn perform(&mut self, action: &HostAction) -> Result<(), &'static str> {
        let staged = self.state.facts.as_ref().ok().and_then(|facts| facts.status.staged.clone());
        match action {
            HostAction::WriteAuth(text) => self.state.auth.runtime = text.clone(),
            HostAction::Remember(staging) => {
                self.state.staging = staging.clone().map_or(Stored::Absent, Stored::Present)
            }
            HostAction::Pull { .. } if self.state.pull != Unit::Absent => return Err("the unit exists"),
            HostAction::Pull { image, enforce_signatures, .. } => {
                let composefs = self.facts().status.booted.as_ref().is_some_and(|booted| booted.composefs);
                let enforces_signatures = *enforce_signatures;
                self.pulling = Some(Deployment { enforces_signatures, composefs, ..deployment(image, true) });
                self.state.pull = Unit::Running;
            }
            HostAction::ClearPull => {
                if self.state.pull != Unit::Absent {
                    self.set_lock(true);
                }
                (self.state.pull, self.pulling) = (Unit::Absent, None);
            }
            HostAction::Lock if staged.is_none() => return Err("no staged deployment"),
            HostAction::Lock => self.set_lock(true),
            HostAction::Discard(image) if staged.as_ref().is_some_and(|it| it.is(image)) => self.discard(),
            HostAction::Discard(_) => {}
            HostAction::Unlock { staged: wanted, soft } if staged.is_some_and(|it| it.digest == *wanted) => {
                (self.state.pull, self.soft_prepared) = (Unit::Absent, *soft);
                self.set_lock(false);
            }
            HostAction::Unlock { .. } => return Err("it is no longer staged"),
            HostAction::Reboot { .. } => self.facts_mut().system.stopping = true,
            HostAction::RollBack { failed, previous } if self.facts().status.leads_back(failed, previous) => {
                self.queue_rollback()
            }
            HostAction::RollBack { .. } => return Err("that is no longer the rollback deployment"),
            HostAction::Arm(arming) => {
                (self.state.watchdog.armed, self.state.watchdog.present) = (Some(arming.clone()), true)
            }
            HostAction::Disarm => {
                self.state.watchdog = Watchdog { impossible: self.state.watchdog.impossible, ..Watchdog::default() }
            }
            HostAction::HoldUpdateTimer => self.state.update_timer = UpdateTimer::Held,
            HostAction::ReleaseUpdateTimer => self.state.update_timer = UpdateTimer::Free,
            HostAction::WriteUnpin(script) => self.state.unpin = script.clone(),
        }
        Ok(())
    }

    /// A pull that fails does so at an image bound to this one, and leaves its deployment behind.
    pub fn end_pull(&mut self, failure: Option<&str>) {
        let Some(pulled) = self.pulling.take() else { return };
        let status = &mut self.facts_mut().status;
        (status.staged, status.rollback_queued) = (Some(pulled), false);
        self.state.pull = failure.map_or(Unit::Succeeded, |log| Unit::Failed { log: log.to_owned() });
    }

    pub fn set_lock(&mut self, locked: bool) {
        let staged = self.state.facts.as_mut().ok().and_then(|facts| facts.status.staged.as_mut());
        staged.into_iter().for_each(|staged| staged.locked = Some(locked));
    }

    pub fn discard(&mut self) {
        (self.facts_mut().status.staged, self.soft_prepared) = (None, false);
    }

    pub fn queue_rollback(&mut self) {
        self.discard();
        self.facts_mut().status.rollback_queued = true;
    }

    /// A shutdown that `finalizes` applies what is staged and unlocked. A `soft` one keeps `/run`.
    pub fn go_down(&mut self, finalizes: bool, soft: bool) {
        self.boots += u32::from(!soft);
        let next_boot = boot(self.boots);
        let Facts { status, system } = self.facts_mut();
        if let Some(staged) = status.staged.take_if(|staged| finalizes && staged.locked == Some(false)) {
            status.rollback = status.booted.replace(staged);
        } else if status.rollback_queued && status.rollback.is_some() {
            std::mem::swap(&mut status.booted, &mut status.rollback);
        }
        (status.rollback_queued, system.stopping) = (false, false);
        if soft {
            system.boot.soft_reboots = system.boot.soft_reboots.map(|count| count + 1);
        } else {
            (status.staged, system.boot) = (None, next_boot);
            (self.state.staging, self.state.auth.runtime) = Default::default();
        }
        (self.state.pull, self.pulling, self.soft_prepared) = (Unit::Absent, None, false);
    }

    /// `now` is by its own clock. No boot takes less than a second, even where virtual time stands still.
    pub fn come_up(&mut self, now: Timestamp) {
        let started = &mut self.facts_mut().system.started;
        *started = Some(started.map_or(now, |before| now.max(before + SignedDuration::from_secs(1))));
    }
}
