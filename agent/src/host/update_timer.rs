//! Keeping bootc's own update timer from acting. It would unlock what we staged, and reboot without a drain.
//!
//! The timer goes on ticking, and a drop-in has its service skipped. One that was stopped and later started again
//! would be overdue, and leaving a pool would set it off.

use bootc_agent_rules::host::{Unit, UpdateTimer};
use bootc_model::names::IN_POOL_FILE;

use super::{Host, handle::PERSISTENT_DIRECTORY};

const TIMER: &str = "bootc-fetch-apply-updates.timer";
const SERVICE: &str = "bootc-fetch-apply-updates.service";
const DROP_IN: (&str, &str) = ("bootc-rollout.conf", include_str!("../../../deploy/update-timer/bootc-rollout.conf"));

impl Host {
    pub(super) async fn update_timer(&self) -> anyhow::Result<UpdateTimer> {
        let has_drop_in = ["etc", "run"].into_iter().any(|base| self.exists(&drop_in(base)));
        Ok(match (self.exists(IN_POOL_FILE), has_drop_in) {
            (false, false) => UpdateTimer::Free,
            (true, true) if !self.is_running(SERVICE).await? && !self.needs_reload().await? => UpdateTimer::Held,
            _ => UpdateTimer::PartlyHeld,
        })
    }

    /// A host without the timer gets the drop-in too, since its next image may bring one.
    pub(super) async fn hold_update_timer(&self) -> anyhow::Result<()> {
        self.write_public(&drop_in(if self.loses_etc()? { "run" } else { "etc" }), DROP_IN.1)?;
        self.write(IN_POOL_FILE, Some(""))?;
        if self.needs_reload().await? {
            self.run("systemctl", &["daemon-reload"]).await?;
        }
        if self.is_running(SERVICE).await? {
            self.clear_unit(SERVICE).await?;
        }
        Ok(())
    }

    /// Without that file the drop-in does nothing, so systemd need not read its units again.
    pub(super) fn release_update_timer(&self) -> anyhow::Result<()> {
        self.write(IN_POOL_FILE, None)?;
        self.prune(PERSISTENT_DIRECTORY);
        for base in ["etc", "run"].into_iter().filter(|base| self.exists(&drop_in(base))) {
            self.write(&drop_in(base), None)?;
            self.prune(&directory(base));
        }
        Ok(())
    }

    async fn is_running(&self, name: &str) -> anyhow::Result<bool> {
        let shown = self.show(&["--property=ActiveState", "--", name]).await?;
        Ok(shown.get("ActiveState").is_some_and(|state| state == "activating"))
    }

    /// A reload can cost containers their devices, so it is only for a timer that is ticking.
    async fn needs_reload(&self) -> anyhow::Result<bool> {
        let shown = self.show(&["--property=LoadState,DropInPaths", "--", SERVICE]).await?;
        let property = |key: &str| shown.get(key).map_or("", String::as_str);
        let unheeded = property("LoadState") == "loaded" && !property("DropInPaths").contains(DROP_IN.0);
        Ok(unheeded && self.unit(TIMER).await? == Unit::Succeeded)
    }
}

fn directory(base: &str) -> String {
    format!("{base}/systemd/system/{SERVICE}.d")
}

fn drop_in(base: &str) -> String {
    format!("{}/{}", directory(base), DROP_IN.0)
}
