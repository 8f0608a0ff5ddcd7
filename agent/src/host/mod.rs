//! The host: what we see of it, and what we can do to it.

mod access;
mod auth;
mod bootc;
mod command;
mod etc;
mod files;
mod status;
mod systemd;
mod unpin;
mod update_timer;
mod watchdog;

use std::time::SystemTime;

use anyhow::{Context, ensure};
pub use auth::{AuthFiles, AuthText};
use bootc_shared::{
    image::{Digest, PinnedImage},
    names::UNPIN_SCRIPT,
    report::{Cause, Reason},
    stored::{self, Stored},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
pub use status::{Deployment, Status};
pub use systemd::{System, Unit};
pub use unpin::Unpin;
pub use update_timer::UpdateTimer;
pub use watchdog::{Arming, Watchdog};

use self::{command::CommandError, systemd::STAGE_UNIT};
use crate::flags::HostFlags;

const STATE_DIRECTORY: &str = "run/bootc-rollout";
/// For what outlasts an update. The watchdog has a directory of its own, which is there only while it is.
const PERSISTENT_DIRECTORY: &str = "var/lib/bootc-rollout-host";
const STAGING_FILE: &str = "run/bootc-rollout/staging.json";
const AUTH_FILE: &str = "run/ostree/auth.json";
/// bootc writes it when it stages, and kured reboots a node that has it.
const REBOOT_FLAG: &str = "run/reboot-required";
const LOCK: [&str; 3] = ["ostree", "admin", "lock-finalization"];

/// What the loop asks of a host. The benchmarks have thousands in memory.
#[expect(async_fn_in_trait, reason = "the loop runs on one thread")]
pub trait Machine {
    async fn observe(&self) -> HostView;
    /// When bootc last staged or rolled back. It does not mark a lock or a discard.
    fn changed_at(&self) -> Option<SystemTime>;
    fn has_reboot_flag(&self) -> bool;
    /// Those of `units` that are active. One whose state cannot be read is not.
    async fn active_units(&self, units: &[String]) -> Vec<String>;
    /// Why the last boot did not finalize its update, as far as the journal knows.
    async fn finalize_log(&self, soft: bool) -> String;
    async fn perform(&self, action: &HostAction) -> anyhow::Result<()>;
}

pub struct Host {
    flags: HostFlags,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct HostView {
    /// `HostBusy` while our pull runs, since bootc would not answer.
    pub facts: Result<Facts, Cause>,
    pub pull: Unit,
    pub staging: Stored<Staging>,
    pub auth: AuthFiles,
    /// Nothing marks its coming, so the loop fills it in afresh for every decision.
    pub reboot_flag: bool,
    pub watchdog: Watchdog,
    pub update_timer: UpdateTimer,
    pub unpin: Option<Unpin>,
}

impl Default for HostView {
    fn default() -> Self {
        Self {
            facts: Err(Reason::HostBusy.because("The host is pulling an image.")),
            pull: Unit::Absent,
            staging: Stored::Absent,
            auth: AuthFiles::default(),
            reboot_flag: false,
            watchdog: Watchdog::default(),
            update_timer: UpdateTimer::Unknown,
            unpin: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Facts {
    pub status: Status,
    pub system: System,
}

/// Which image we are staging, and so which deployment is ours. It is kept in
/// `/run`, which lasts exactly as long as a locked deployment does.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Staging {
    pub image: PinnedImage,
    pub progress: Progress,
    /// The pulls that have failed in a row, and why the last one did.
    pub attempts: u32,
    pub failure: Option<Cause>,
    /// Someone else had asked for a reboot before this pull, so that flag is not ours to remove.
    #[serde(default)]
    pub reboot_flag_before: bool,
    /// The host's signature policy has refused it since it was last staged.
    #[serde(default, skip_serializing_if = "bootc_shared::stored::is_default")]
    pub refused: bool,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Progress {
    Pulling,
    /// The unit succeeded and the status agreed.
    Staged,
    Failed {
        until: Timestamp,
    },
    /// It cannot be staged, but the rollback deployment has it. At `retry` it is pulled again.
    OnDisk {
        retry: Option<Timestamp>,
    },
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum HostAction {
    WriteAuth(Option<AuthText>),
    Remember(Option<Staging>),
    Pull { image: PinnedImage, enforce_signatures: bool, keep_reboot_flag: bool },
    ClearPull,
    Lock,
    Discard(PinnedImage),
    Unlock { staged: Digest, soft: bool },
    Reboot { past_inhibitors: bool },
    RollBack { failed: Digest, previous: Digest },
    Arm(Arming),
    Disarm,
    HoldUpdateTimer,
    ReleaseUpdateTimer,
    WriteUnpin(Option<Unpin>),
}

impl std::fmt::Display for HostAction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::WriteAuth(_) => write!(f, "updating /{AUTH_FILE}"),
            Self::Remember(_) => write!(f, "updating /{STAGING_FILE}"),
            Self::Pull { image, .. } => write!(f, "starting to pull {image}"),
            Self::ClearPull => write!(f, "clearing {STAGE_UNIT}"),
            Self::RollBack { .. } => write!(f, "queueing a rollback"),
            Self::Arm(_) => write!(f, "arming the watchdog"),
            Self::Disarm => write!(f, "removing the watchdog"),
            Self::Lock => write!(f, "locking the staged image"),
            Self::Discard(image) => write!(f, "discarding {image}"),
            Self::Unlock { soft: true, .. } => write!(f, "unlocking the staged image for a soft reboot"),
            Self::Unlock { soft: false, .. } => write!(f, "unlocking the staged image"),
            Self::Reboot { .. } => write!(f, "asking for a reboot"),
            Self::HoldUpdateTimer => write!(f, "holding bootc's update timer"),
            Self::ReleaseUpdateTimer => write!(f, "releasing bootc's update timer"),
            Self::WriteUnpin(_) => write!(f, "updating /{UNPIN_SCRIPT}"),
        }
    }
}

impl Machine for Host {
    async fn observe(&self) -> HostView {
        let mut view = HostView::default();
        if let Err(error) = self.fill(&mut view).await {
            let unreadable = Reason::HostUnreadable.because(format!("Cannot read the host: {error:#}"));
            // A host with no systemd is best described by its having no bootc.
            view.facts = Err(match error.downcast_ref() {
                Some(CommandError::NotFound(_)) => self.status().await.err().unwrap_or(unreadable),
                _ => unreadable,
            });
        }
        view
    }

    fn changed_at(&self) -> Option<SystemTime> {
        std::fs::metadata(self.flags.host_root.join("ostree/bootc")).and_then(|metadata| metadata.modified()).ok()
    }

    fn has_reboot_flag(&self) -> bool {
        self.exists(REBOOT_FLAG)
    }

    async fn active_units(&self, units: &[String]) -> Vec<String> {
        let mut active = Vec::new();
        for name in units {
            active.extend(matches!(self.unit(name).await, Ok(Unit::Succeeded)).then(|| name.clone()));
        }
        active
    }

    async fn finalize_log(&self, soft: bool) -> String {
        // A soft reboot goes on in the same journal.
        let log =
            self.journal(&[if soft { "--boot=0" } else { "--boot=-1" }, "--unit=ostree-finalize-staged.service"]).await;
        if log.is_empty() { self.journal(&["--boot=0", "--unit=ostree-boot-complete.service"]).await } else { log }
    }

    async fn perform(&self, action: &HostAction) -> anyhow::Result<()> {
        match action {
            HostAction::WriteAuth(text) => self.write(AUTH_FILE, text.as_ref().map(|text| text.0.as_str())),
            HostAction::Remember(staging) => {
                self.write(STAGING_FILE, staging.as_ref().map(stored::to_json).as_deref())?;
                self.prune(STATE_DIRECTORY);
                Ok(())
            }
            HostAction::Pull { image, enforce_signatures, keep_reboot_flag } => {
                self.pull(image, *enforce_signatures, *keep_reboot_flag).await
            }
            HostAction::ClearPull => self.clear_unit(STAGE_UNIT).await,
            HostAction::Lock => self.run_task(&LOCK).await,
            HostAction::Discard(image) => {
                // With nothing staged, index 0 is the deployment that boots next.
                if self.staged().await?.is_some_and(|staged| staged.is(image)) {
                    self.run_task(&["ostree", "admin", "undeploy", "0"]).await?;
                }
                Ok(())
            }
            HostAction::Unlock { staged, soft } => self.unlock(staged, *soft).await,
            HostAction::Reboot { past_inhibitors } => {
                // logind lets even root past an inhibitor only if polkit is there to agree.
                let without_logind = ["start", "reboot.target", "--job-mode=replace-irreversibly", "--no-block"];
                let arguments = if *past_inhibitors { &without_logind[..] } else { &["reboot"] };
                Ok(self.run("systemctl", arguments).await.map(drop)?)
            }
            HostAction::RollBack { failed, previous } => self.roll_back(failed, previous).await,
            HostAction::Arm(arming) => self.arm(arming),
            HostAction::Disarm => self.disarm().await,
            HostAction::HoldUpdateTimer => self.hold_update_timer().await,
            HostAction::ReleaseUpdateTimer => self.release_update_timer(),
            HostAction::WriteUnpin(script) => self.write_unpin_script(script.as_ref()),
        }
    }
}

impl Host {
    pub fn new(flags: HostFlags) -> Self {
        Self { flags }
    }

    async fn fill(&self, view: &mut HostView) -> anyhow::Result<()> {
        self.check_access()?;
        view.staging = Stored::parse(self.read(STAGING_FILE)?.as_deref());
        view.auth = AuthFiles {
            runtime: self.read(AUTH_FILE)?.map(AuthText),
            persistent: self.read("etc/ostree/auth.json")?.or(self.read("usr/lib/ostree/auth.json")?).map(AuthText),
        };
        view.watchdog = self.watchdog()?;
        view.unpin = self.unpin_script()?;
        (view.pull, view.update_timer) = tokio::try_join!(self.unit(STAGE_UNIT), self.update_timer())?;

        if view.pull != Unit::Running {
            let (status, system) = tokio::join!(self.status(), self.system());
            let system = system?;
            view.facts = status.map(|status| Facts { status, system });
        }
        Ok(())
    }

    /// `bootc switch` stages unlocked, even when it then fails. The unit locks what it leaves, however it ends and
    /// whether or not the agent is alive. The reboot flag is the last thing that a good switch writes, so after any
    /// other it is someone else's.
    async fn pull(&self, image: &PinnedImage, enforce_signatures: bool, keep_reboot_flag: bool) -> anyhow::Result<()> {
        let mut hooks =
            ["ExecStartPost", "ExecStopPost"].map(|hook| format!("--property={hook}=-{}", LOCK.join(" "))).to_vec();
        hooks.extend((!keep_reboot_flag).then(|| format!("--property=ExecStartPost=-rm -f /{REBOOT_FLAG}")));
        let mut options = vec!["--no-block", "--property=RemainAfterExit=yes"];
        options.extend(hooks.iter().map(String::as_str));
        let image = image.to_string();
        let mut command = vec!["bootc", "switch"];
        command.extend(enforce_signatures.then_some("--enforce-container-sigpolicy"));
        command.push(&image);
        self.start_unit(STAGE_UNIT, &options, &command, self.flags.staging_timeout.as_secs()).await
    }

    async fn unlock(&self, into: &Digest, soft: bool) -> anyhow::Result<()> {
        let staged = async || {
            let staged = self.staged().await?.filter(|staged| staged.digest == *into);
            staged.with_context(|| format!("{into} is no longer staged"))
        };
        staged().await?;
        // Stopping that unit locks the deployment, and the shutdown would stop it.
        self.clear_unit(STAGE_UNIT).await?;
        let unlock = ["bootc", "upgrade", "--from-downloaded"];
        let mut unlocked = false;
        if soft {
            match self.run_task(&[&unlock[..], &["--soft-reboot", "auto"]].concat()).await {
                Ok(()) => unlocked = true,
                Err(error) => {
                    tracing::warn!("rebooting fully, since a soft reboot cannot be prepared: {error:#}");
                    // This fails if nothing was prepared, which is as good.
                    self.run_task(&["ostree", "admin", "prepare-soft-reboot", "--reset"]).await.ok();
                }
            }
        }
        if !unlocked && let Err(error) = self.run_task(&unlock).await {
            // bootc can unlock only from 1.12.
            self.run_task(&[&LOCK[..], &["--unlock"]].concat()).await.context(error)?;
        }
        ensure!(staged().await?.locked != Some(true), "the staged image is still locked");
        Ok(())
    }

    async fn roll_back(&self, failed: &Digest, previous: &Digest) -> anyhow::Result<()> {
        let status = self.status().await.map_err(|cause| anyhow::anyhow!(cause.message))?;
        ensure!(status.leads_back(failed, previous), "{previous} is no longer the host's rollback deployment");
        if status.rollback_queued { Ok(()) } else { self.run_task(&["bootc", "rollback"]).await }
    }

    fn check_access(&self) -> anyhow::Result<()> {
        let obstacle = self.flags.host_mount_ns.starts_with("/proc/1").then(access::obstacle).flatten();
        obstacle.map_or(Ok(()), |obstacle| Err(anyhow::anyhow!(obstacle)))
    }

    async fn staged(&self) -> anyhow::Result<Option<Deployment>> {
        Ok(self.status().await.map_err(|cause| anyhow::anyhow!(cause.message))?.staged)
    }

    async fn run(&self, program: &str, arguments: &[&str]) -> Result<String, CommandError> {
        command::run(&self.flags.host_mount_ns, program, arguments, self.flags.host_command_timeout).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_1_staging_file_opens() {
        for progress in [r#""pulling""#, r#""staged""#, r#"{"failed":{"until":"2027-01-01T00:00:00Z"}}"#] {
            let image = format!("registry.example/os@sha256:{}", "b".repeat(64));
            let rest =
                r#""attempts":1,"failure":{"reason":"StagingFailed","message":"A sentence."},"rebootFlagBefore":true"#;
            let sample = format!(r#"{{"version":1,"image":"{image}","progress":{progress},{rest}}}"#);
            assert_eq!(Stored::<Staging>::parse(Some(&sample)).present().map(stored::to_json), Some(sample.clone()));
            let in_second_step = sample.replace(r#""attempts""#, r#""deployed":true,"attempts""#);
            assert_eq!(Stored::<Staging>::parse(Some(&in_second_step)), Stored::parse(Some(&sample)));
        }
    }
}
