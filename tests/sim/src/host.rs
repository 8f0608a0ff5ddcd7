//! A machine's host, with its power, its clock, and its deployments known by their images.

use bootc_agent_rules::host::{Arming, Deployment, HostAction, HostView};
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
    pub model: hostmodel::Host,
    pub power: Power,
    /// Its clock, less the true time, in seconds.
    pub skew: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Installed {
    pub image: Image,
    pub signed: bool,
}

fn installed(deployment: &Option<Deployment>) -> Option<Installed> {
    deployment.as_ref().map(|it| Installed { image: Image::of(&it.digest), signed: it.enforces_signatures })
}

impl Host {
    pub fn new(now: Timestamp) -> Self {
        Self { model: hostmodel::Host::on(Image::A.pinned(), now), power: Power::On, skew: 0 }
    }

    pub fn booted(&self) -> Installed {
        installed(&self.model.facts().status.booted).expect("a host is always booted from an image")
    }

    pub fn staged(&self) -> Option<Installed> {
        installed(&self.model.facts().status.staged)
    }

    pub fn rollback(&self) -> Option<Installed> {
        installed(&self.model.facts().status.rollback)
    }

    pub fn locked(&self) -> bool {
        self.model.facts().status.staged.as_ref().is_some_and(|staged| staged.locked == Some(true))
    }

    pub fn is_up(&self) -> bool {
        matches!(self.power, Power::On | Power::Stopping) && self.booted().image != Image::NoBoot
    }

    pub fn boot_id(&self) -> String {
        self.model.facts().system.boot.id.clone()
    }

    pub fn started(&self) -> Option<Timestamp> {
        self.model.facts().system.started
    }

    pub fn view(&self, hung: bool) -> HostView {
        let mut view = self.model.observe(hung);
        view.facts.iter_mut().for_each(|facts| facts.system.stopping = self.power == Power::Stopping);
        view
    }

    pub fn perform(&mut self, action: &HostAction) -> Result<(), &'static str> {
        if matches!(action, HostAction::Reboot { .. }) {
            self.power = Power::Stopping;
        }
        self.model.perform(action)
    }

    /// Whether the watchdog is armed, with this timeout, to leave the image that is booted.
    pub fn is_watched(&self, seconds: u32) -> bool {
        let arming = |back: Installed| Arming::new(seconds, self.booted().image.digest(), back.image.digest());
        self.rollback().is_some_and(|back| self.model.state.watchdog.armed == Some(arming(back)))
    }

    /// Only a clean shutdown applies what is staged and unlocked.
    pub fn go_down(&mut self, clean: bool) {
        let applies = clean && !self.locked() && self.staged().is_some_and(|it| it.image != Image::FinalizeFails);
        self.model.go_down(applies, applies && self.model.soft_prepared);
        self.power = if clean { Power::Booting } else { Power::Off };
    }

    pub fn come_up(&mut self, now: Timestamp) {
        self.power = Power::On;
        self.model.come_up(now);
    }
}
