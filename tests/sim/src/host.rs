//! A bootc host: its deployments, our unit and files, and what a boot does to them.

use bootc_agent::internal::{
    Arming, AuthFiles, Deployment, Facts, HostAction, HostView, Staging, Status, System, Unit, UpdateTimer, Watchdog,
};
use bootc_shared::{record::BootIdentity, report::Reason, stored::Stored};
use jiff::Timestamp;

use crate::image::Image;

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Power {
    On,
    Stopping,
    Booting,
    Off,
}

#[derive(Clone, Debug, Hash)]
pub struct Host {
    pub power: Power,
    pub booted: Installed,
    pub staged: Option<Installed>,
    pub locked: bool,
    pub rollback: Option<Installed>,
    pub rollback_queued: bool,
    pub pull: Unit,
    pub staging: Stored<Staging>,
    pub auth: AuthFiles,
    pub watchdog: Watchdog,
    pub update_timer: UpdateTimer,
    /// Its clock, less the true time, in seconds.
    pub skew: i64,
    pulling: Option<Installed>,
    soft_prepared: bool,
    boots: u32,
    soft_reboots: u32,
    started: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Installed {
    pub image: Image,
    pub signed: bool,
}

impl Host {
    pub fn new(now: Timestamp) -> Self {
        Self {
            power: Power::On,
            booted: Installed { image: Image::A, signed: false },
            staged: None,
            locked: false,
            rollback: None,
            rollback_queued: false,
            pull: Unit::Absent,
            staging: Stored::Absent,
            auth: AuthFiles::default(),
            watchdog: Watchdog::default(),
            update_timer: UpdateTimer::Free,
            skew: 0,
            pulling: None,
            soft_prepared: false,
            boots: 0,
            soft_reboots: 0,
            started: now,
        }
    }

    pub fn is_up(&self) -> bool {
        matches!(self.power, Power::On | Power::Stopping) && self.booted.image != Image::NoBoot
    }

    pub fn boot_id(&self) -> String {
        format!("boot-{}", self.boots)
    }

    pub fn view(&self, hung: bool) -> HostView {
        let deployment = |installed: Installed, locked| Deployment {
            reference: installed.image.pinned().to_string(),
            follows: None,
            digest: installed.image.digest().clone(),
            version: None,
            architecture: Some("amd64".into()),
            locked: Some(locked),
            soft_reboot_capable: true,
            enforces_signatures: installed.signed,
            uses_remote: false,
            composefs: false,
        };
        let facts = || Facts {
            status: Status {
                booted: Some(deployment(self.booted, false)),
                staged: self.staged.map(|staged| deployment(staged, self.locked)),
                rollback: self.rollback.map(|rollback| deployment(rollback, false)),
                rollback_queued: self.rollback_queued,
                ..Status::default()
            },
            system: System {
                boot: BootIdentity { id: self.boot_id(), soft_reboots: Some(self.soft_reboots) },
                started: Some(self.started),
                stopping: self.power == Power::Stopping,
            },
        };
        let busy = hung || self.pull == Unit::Running;
        HostView {
            facts: if busy { Err(Reason::HostBusy.because("bootc does not answer.")) } else { Ok(facts()) },
            pull: self.pull.clone(),
            staging: self.staging.clone(),
            auth: self.auth.clone(),
            reboot_flag: false,
            watchdog: self.watchdog.clone(),
            update_timer: self.update_timer,
            unpin: None,
        }
    }

    /// As the agent's host module does it, with the checks that it makes first.
    pub fn perform(&mut self, action: &HostAction) -> Result<(), &'static str> {
        let staged = self.staged.map(|staged| staged.image);
        match action {
            HostAction::WriteAuth(text) => self.auth.runtime = text.clone(),
            HostAction::Remember(staging) => self.staging = staging.clone().map_or(Stored::Absent, Stored::Present),
            HostAction::Pull { .. } if self.pull != Unit::Absent => return Err("the unit exists"),
            HostAction::Pull { image, enforce_signatures, .. } => {
                self.pulling = Some(Installed { image: Image::of(&image.digest), signed: *enforce_signatures });
                self.pull = Unit::Running;
            }
            HostAction::ClearPull => {
                self.locked |= self.pull != Unit::Absent && staged.is_some();
                (self.pull, self.pulling) = (Unit::Absent, None);
            }
            HostAction::Lock if staged.is_none() => return Err("no staged deployment"),
            HostAction::Lock => self.locked = true,
            HostAction::Discard(image) if staged == Some(Image::of(&image.digest)) => self.discard(),
            HostAction::Discard(_) => {}
            HostAction::Unlock { staged: wanted, soft } if staged == Some(Image::of(wanted)) => {
                (self.pull, self.locked, self.soft_prepared) = (Unit::Absent, false, *soft);
            }
            HostAction::Unlock { .. } => return Err("it is no longer staged"),
            HostAction::Reboot { .. } => self.power = Power::Stopping,
            HostAction::RollBack { failed, previous } => {
                if (self.booted.image, self.rollback.map(|it| it.image))
                    != (Image::of(failed), Some(Image::of(previous)))
                {
                    return Err("that is no longer the rollback deployment");
                }
                self.queue_rollback();
            }
            HostAction::Arm(arming) => (self.watchdog.armed, self.watchdog.present) = (Some(arming.clone()), true),
            HostAction::Disarm => self.watchdog = Watchdog::default(),
            HostAction::HoldUpdateTimer => self.update_timer = UpdateTimer::Held,
            HostAction::ReleaseUpdateTimer => self.update_timer = UpdateTimer::Free,
            HostAction::WriteUnpin(_) => return Err("this host follows no tag"),
        }
        Ok(())
    }

    /// A pull that fails does so at an image bound to this one, and leaves its deployment behind.
    pub fn end_pull(&mut self, fails: bool) {
        let Some(pulled) = self.pulling.take() else { return };
        (self.staged, self.locked, self.rollback_queued) = (Some(pulled), true, false);
        self.pull = if fails { Unit::Failed { log: "no space left on device".into() } } else { Unit::Succeeded };
    }

    pub fn discard(&mut self) {
        (self.staged, self.locked, self.soft_prepared) = (None, false, false);
    }

    pub fn queue_rollback(&mut self) {
        self.discard();
        self.rollback_queued = true;
    }

    /// Whether the watchdog is armed, with this timeout, to leave the image that is booted.
    pub fn is_watched(&self, seconds: u32) -> bool {
        let arming = |back: Installed| Arming::new(seconds, self.booted.image.digest(), back.image.digest());
        self.rollback.is_some_and(|back| self.watchdog.armed == Some(arming(back)))
    }

    /// Only a clean shutdown applies what is staged and unlocked.
    pub fn go_down(&mut self, clean: bool) {
        let applied = self.staged.filter(|staged| clean && !self.locked && staged.image != Image::FinalizeFails);
        if let Some(next) = applied.or(self.rollback.filter(|_| self.rollback_queued)) {
            self.rollback = Some(std::mem::replace(&mut self.booted, next));
        }
        if self.soft_prepared && applied.is_some() {
            self.soft_reboots += 1;
        } else {
            (self.boots, self.soft_reboots) = (self.boots + 1, 0);
            (self.staging, self.auth.runtime) = Default::default();
        }
        self.discard();
        (self.pull, self.pulling, self.rollback_queued) = (Unit::Absent, None, false);
        self.power = if clean { Power::Booting } else { Power::Off };
    }

    /// `now` is by its own clock. No boot takes less than a second, even where virtual time stands still.
    pub fn come_up(&mut self, now: Timestamp) {
        (self.power, self.started) = (Power::On, now.max(self.started + jiff::SignedDuration::from_secs(1)));
    }

    pub fn started(&self) -> Timestamp {
        self.started
    }
}
