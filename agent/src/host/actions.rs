//! Observing a bootc host, and carrying out actions on it.

use std::time::SystemTime;

use anyhow::{Context, ensure};
use bootc_agent_rules::host::{
    AUTH_FILE, AuthFiles, AuthText, Deployment, Facts, HostAction, HostView, STAGE_UNIT, STAGING_FILE, Unit, Unpin,
};
use bootc_model::{
    cause::Reason,
    image::{Digest, PinnedImage},
    names::UNPIN_SCRIPT,
    stored::{self, Stored},
    text::one_line,
};

use super::{
    command::CommandError,
    handle::{Host, PERSISTENT_DIRECTORY, STATE_DIRECTORY},
    machine::Machine,
};

/// bootc writes it when it stages, and kured reboots a node that has it.
const REBOOT_FLAG: &str = "run/reboot-required";
const LOCK: [&str; 3] = ["ostree", "admin", "lock-finalization"];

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
                    let why = one_line(&format!("{error:#}"), 1024);
                    tracing::warn!("rebooting fully, since a soft reboot cannot be prepared: {why}");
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

    async fn staged(&self) -> anyhow::Result<Option<Deployment>> {
        Ok(self.status().await.map_err(|cause| anyhow::anyhow!(cause.message))?.staged)
    }
}

impl Host {
    fn unpin_script(&self) -> anyhow::Result<Option<Unpin>> {
        Ok(self.read(UNPIN_SCRIPT)?.map(Unpin))
    }

    fn write_unpin_script(&self, script: Option<&Unpin>) -> anyhow::Result<()> {
        self.write(UNPIN_SCRIPT, script.map(|script| script.0.as_str()))?;
        self.prune(PERSISTENT_DIRECTORY);
        Ok(())
    }
}
