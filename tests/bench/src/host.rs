//! A host in memory, on which everything but a reboot is instant and works.

use std::{cell::RefCell, rc::Rc, time::SystemTime};

use anyhow::{Context, bail};
use bootc_agent::internal::{Deployment, Facts, HostAction, HostView, Machine, Status, System, Unit};
use bootc_shared::{image::PinnedImage, record::BootIdentity, stored::Stored};
use tokio::sync::Notify;

#[derive(Clone)]
pub struct Host {
    view: Rc<RefCell<HostView>>,
    pub going_down: Rc<Notify>,
}

impl Host {
    pub fn on(image: &PinnedImage) -> Self {
        let status = Status { booted: Some(deployment(image, false)), ..Status::default() };
        Self { view: Rc::new(RefCell::new(booted(status))), going_down: Rc::default() }
    }

    pub fn view(&self) -> HostView {
        self.view.borrow().clone()
    }

    pub fn boot_id(&self) -> String {
        self.view().facts.map(|facts| facts.system.boot.id).unwrap_or_default()
    }

    /// Only an unlocked deployment is applied.
    pub fn reboot(&self) {
        let mut status = self.view().facts.map(|facts| facts.status).unwrap_or_default();
        if let Some(staged) = status.staged.take().filter(|staged| staged.locked == Some(false)) {
            status.rollback = status.booted.replace(staged);
        }
        self.view.replace(HostView { watchdog: self.view().watchdog, ..booted(status) });
    }
}

fn booted(status: Status) -> HostView {
    let boot = BootIdentity { id: format!("{:036}", jiff::Timestamp::now().as_nanosecond()), soft_reboots: None };
    let system = System { boot, started: None, stopping: false };
    HostView { facts: Ok(Facts { status, system }), ..HostView::default() }
}

fn deployment(image: &PinnedImage, locked: bool) -> Deployment {
    Deployment {
        reference: image.to_string(),
        follows: None,
        digest: image.digest.clone(),
        version: Some("42.20270101.0".into()),
        architecture: Some("amd64".into()),
        locked: Some(locked),
        soft_reboot_capable: false,
        enforces_signatures: false,
        uses_remote: false,
        composefs: false,
    }
}

impl Machine for Host {
    async fn observe(&self) -> HostView {
        self.view()
    }

    fn changed_at(&self) -> Option<SystemTime> {
        None
    }

    fn has_reboot_flag(&self) -> bool {
        false
    }

    async fn active_units(&self, units: &[String]) -> Vec<String> {
        units.to_vec()
    }

    async fn finalize_log(&self, _: bool) -> String {
        String::new()
    }

    async fn perform(&self, action: &HostAction) -> anyhow::Result<()> {
        let view = &mut *self.view.borrow_mut();
        let Facts { status, system, .. } = view.facts.as_mut().ok().context("the host is off")?;
        match action {
            HostAction::Remember(staging) => view.staging = staging.clone().map_or(Stored::Absent, Stored::Present),
            HostAction::Pull { image, .. } => {
                (status.staged, view.pull) = (Some(deployment(image, true)), Unit::Succeeded)
            }
            HostAction::ClearPull => view.pull = Unit::Absent,
            HostAction::Unlock { .. } => status.staged.as_mut().context("nothing is staged")?.locked = Some(false),
            HostAction::Reboot { .. } => {
                system.stopping = true;
                self.going_down.notify_one();
            }
            HostAction::Arm(arming) => (view.watchdog.armed, view.watchdog.present) = (Some(arming.clone()), true),
            HostAction::Disarm => view.watchdog = Default::default(),
            other => bail!("a good update does not need {other}"),
        }
        Ok(())
    }
}
