//! The timer with which a host rolls itself back when the agent never comes to confirm an update.

use anyhow::Context;
use bootc_shared::image::Digest;

use super::Host;

const STATE_DIRECTORY: &str = "var/lib/bootc-rollout";
const STATE: &str = "var/lib/bootc-rollout/armed";
const SCRIPT: (&str, &str) =
    ("var/lib/bootc-rollout/watchdog.sh", include_str!("../../../deploy/watchdog/watchdog.sh"));
const TIMER: &str = "bootc-rollout-watchdog.timer";
const SERVICE: &str = "bootc-rollout-watchdog.service";
const UNITS: [(&str, &str); 2] = [
    (TIMER, include_str!("../../../deploy/watchdog/bootc-rollout-watchdog.timer")),
    (SERVICE, include_str!("../../../deploy/watchdog/bootc-rollout-watchdog.service")),
];
const WANTS: &str = "etc/systemd/system/timers.target.wants";

/// The line that arms the script.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Arming(String);

impl Arming {
    /// The script empties its state when it fires.
    pub fn spent() -> Self {
        Self(String::new())
    }

    pub fn new(seconds: u32, armed_for: &Digest, return_to: &Digest) -> Self {
        Self(format!("1 {seconds} {armed_for} {return_to}\n"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Watchdog {
    pub armed: Option<Arming>,
    /// Whether any of its files is there. A rollback brings back the old `/etc`, with its units.
    pub present: bool,
    /// `/etc` does not survive a reboot, and the image does not ship the timer enabled.
    pub impossible: bool,
}

impl Host {
    pub(super) fn watchdog(&self) -> anyhow::Result<Watchdog> {
        let exists = |path: &str| self.flags.host_root.join(path).symlink_metadata().is_ok();
        let ours = [STATE_DIRECTORY.to_owned(), unit_path(TIMER), unit_path(SERVICE), format!("{WANTS}/{TIMER}")];
        let config = self.read("etc/ostree/prepare-root.conf")?.or(self.read("usr/lib/ostree/prepare-root.conf")?);
        Ok(Watchdog {
            armed: self.read(STATE)?.map(Arming),
            present: ours.iter().any(|path| exists(path)),
            impossible: config.is_some_and(|config| etc_is_transient(&config))
                && !["usr/lib", "usr/etc"]
                    .iter()
                    .any(|base| exists(&format!("{base}/systemd/system/timers.target.wants/{TIMER}"))),
        })
    }

    /// Only files are written: the next boot starts the timer. The state goes last, and arms it.
    pub(super) fn arm(&self, arming: &Arming) -> anyhow::Result<()> {
        self.write(SCRIPT.0, Some(SCRIPT.1))?;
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
        self.clear_unit(TIMER).await?;
        self.clear_unit(SERVICE).await?;
        for path in [format!("{WANTS}/{TIMER}"), unit_path(TIMER), unit_path(SERVICE), SCRIPT.0.to_owned()] {
            self.write(&path, None)?;
        }
        self.prune(STATE_DIRECTORY);
        Ok(())
    }
}

fn unit_path(name: &str) -> String {
    format!("etc/systemd/system/{name}")
}

/// A transient root makes `/etc` transient too, unless that is switched off.
fn etc_is_transient(config: &str) -> bool {
    let mut section = "";
    let (mut etc, mut root) = (None, None);
    for line in config.lines().map(str::trim) {
        match line.split_once('=').map(|(key, value)| (key.trim(), matches!(value.trim(), "true" | "yes" | "1"))) {
            Some(("transient", value)) if section == "[etc]" => etc = Some(value),
            Some(("transient", value)) if section == "[root]" => root = Some(value),
            None if line.starts_with('[') => section = line,
            _ => {}
        }
    }
    etc.or(root).unwrap_or(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn which_hosts_lose_their_etc() {
        for (config, transient) in [
            ("[composefs]\nenabled = yes\n", false),
            ("[etc]\n# a note\ntransient = true\n", true),
            ("[etc]\n#transient=true\n", false),
            ("[root]\ntransient=true\n", true),
            ("[root]\ntransient=true\n[etc]\ntransient=false", false),
        ] {
            assert_eq!(etc_is_transient(config), transient, "{config}");
        }
    }
}
