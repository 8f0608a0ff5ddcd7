//! A host in memory, on which everything but a reboot is instant and works.

use std::{cell::RefCell, rc::Rc, time::SystemTime};

use bootc_agent::Machine;
use bootc_agent_rules::host::{HostAction, HostView};
use bootc_model::image::PinnedImage;
use jiff::Timestamp;
use tokio::sync::Notify;

#[derive(Clone)]
pub struct Host {
    model: Rc<RefCell<hostmodel::Host>>,
    pub going_down: Rc<Notify>,
}

impl Host {
    pub fn on(image: &PinnedImage) -> Self {
        Self { model: Rc::new(RefCell::new(hostmodel::Host::on(image, Timestamp::now()))), going_down: Rc::default() }
    }

    pub fn view(&self) -> HostView {
        self.model.borrow().observe(false)
    }

    pub fn boot_id(&self) -> String {
        self.model.borrow().facts().system.boot.id.clone()
    }

    pub fn reboot(&self) {
        let model = &mut *self.model.borrow_mut();
        model.go_down(true, false);
        model.come_up(Timestamp::now());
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
        let model = &mut *self.model.borrow_mut();
        model.perform(action).map_err(anyhow::Error::msg)?;
        model.end_pull(None);
        if matches!(action, HostAction::Reboot { .. }) {
            self.going_down.notify_one();
        }
        Ok(())
    }
}
