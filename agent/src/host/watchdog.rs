//! The timer with which a host rolls itself back when the agent never comes to confirm an update.

use anyhow::Context;
use bootc_agent_rules::host::{Arming, Watchdog};

use super::Host;

const STATE_DIRECTORY: &str = "var/lib/bootc-rollout";
const STATE: &str = "var/lib/bootc-rollout/armed";
const SCRIPT: (&str, &str) =
    ("var/lib/bootc-rollout/watchdog.sh", include_str!("../../../deploy/watchdog/watchdog.sh"));
const TIMER: &str = "bootc-rollout-watchdog.timer";
const SERVICE: &str = "bootc-rollout-watchdog.service";
/// What the script starts, and where it has bootc's status written.
const ROLLBACK_UNIT: &str = "bootc-rollout-watchdog-rollback.service";
const STATUS_FILE: &str = "run/bootc-rollout-watchdog.json";
const UNITS: [(&str, &str); 2] = [
    (TIMER, include_str!("../../../deploy/watchdog/bootc-rollout-watchdog.timer")),
    (SERVICE, include_str!("../../../deploy/watchdog/bootc-rollout-watchdog.service")),
];
const WANTS: &str = "etc/systemd/system/timers.target.wants";

impl Host {
    pub(super) fn watchdog(&self) -> anyhow::Result<Watchdog> {
        let ours = [STATE_DIRECTORY.to_owned(), unit_path(TIMER), unit_path(SERVICE), format!("{WANTS}/{TIMER}")];
        let is_baked = |base: &&str| self.exists(&format!("{base}/systemd/system/timers.target.wants/{TIMER}"));
        Ok(Watchdog {
            armed: self.read(STATE)?.map(Arming),
            present: ours.iter().any(|path| self.exists(path)),
            impossible: self.loses_etc()? && !["usr/lib", "usr/etc"].iter().any(is_baked),
        })
    }

    /// Only files are written: the next boot starts the timer. The state goes last, and arms it.
    pub(super) fn arm(&self, arming: &Arming) -> anyhow::Result<()> {
        self.write(SCRIPT.0, Some(SCRIPT.1))?;
        if self.loses_etc()? {
            // The image has the units.
            return self.write(STATE, Some(&arming.0));
        }
        for (name, text) in UNITS {
            self.write_public(&unit_path(name), text)?;
        }
        let link = format!("{WANTS}/{TIMER}");
        self.write(&link, None)?;
        std::fs::create_dir_all(self.flags.host_root.join(WANTS))
            .and_then(|()| std::os::unix::fs::symlink(format!("../{TIMER}"), self.flags.host_root.join(&link)))
            .with_context(|| format!("cannot link /{link} on the host"))?;
        self.write(STATE, Some(&arming.0))
    }

    /// The state goes first, and disarms it.
    pub(super) async fn disarm(&self) -> anyhow::Result<()> {
        self.write(STATE, None)?;
        for unit in [TIMER, SERVICE, ROLLBACK_UNIT] {
            self.clear_unit(unit).await?;
        }
        let paths = [&format!("{WANTS}/{TIMER}"), &unit_path(TIMER), &unit_path(SERVICE), STATUS_FILE, SCRIPT.0];
        // Even a removal of nothing fails where `/etc` is read-only.
        for path in paths.into_iter().filter(|path| self.exists(path)) {
            self.write(path, None)?;
        }
        self.prune(STATE_DIRECTORY);
        Ok(())
    }
}

fn unit_path(name: &str) -> String {
    format!("etc/systemd/system/{name}")
}
