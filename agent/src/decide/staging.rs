//! Getting one image staged and locked on the host, and nothing else left there.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use bootc_shared::{
    image::{PinnedImage, Target},
    report::{Cause, Phase, Reason},
    stored::{Stored, Unreadable},
    targets::Entry,
    time::{after, doubled},
};
use jiff::Timestamp;

use super::Pass;
use crate::host::{Deployment, HostAction, Progress, Staging, Unit};

impl<'a> Pass<'a> {
    /// The staged deployment, if it is the one that we asked for.
    pub(super) fn our_staged(&self) -> Option<&'a Deployment> {
        let ours = self.seen.host.staging.present()?;
        self.staged().filter(|staged| staged.is(&ours.image))
    }

    /// Whatever else a node at rest waits for, a stray reboot must not apply our image.
    pub(super) fn keep_locked(&mut self) {
        if self.our_staged().is_some_and(lacks_lock) {
            self.act_on_host(HostAction::Lock);
        }
    }

    /// Keeps the pool's credentials on the host, or takes ours off it. The error says why a pull must wait.
    pub(super) fn tend_credentials(&mut self, pool: Option<&Entry>) -> Result<(), Cause> {
        let host = &self.seen.host;
        if self.booted().is_err_and(|cause| cause.reason != Reason::HostBusy) && host.auth.runtime.is_none() {
            return Ok(());
        }
        let source = pool.and_then(|pool| pool.pull_secret.as_ref());
        let ours = source.map(|source| {
            let missing = format!("The coordinator has not yet copied the Secret {source} to bootc-pull-secrets.");
            self.seen.credentials.as_ref().ok_or_else(|| Reason::WaitingForCredentials.because(missing))
        });
        let wanted = host.auth.wanted(ours.transpose()?);
        let wanted = wanted.map_err(|problem| {
            Reason::StagingFailed.because(format!("Cannot put the pull secret on the host: {problem}."))
        })?;
        if wanted != host.auth.runtime {
            // New credentials deserve a try at once.
            let now = Progress::Failed { until: Timestamp::UNIX_EPOCH };
            if let Some(ours) = host
                .staging
                .present()
                .filter(|ours| matches!(ours.progress, Progress::Failed { .. }) && ours.progress != now)
            {
                self.remember(ours, now);
            }
            self.act_on_host(HostAction::WriteAuth(wanted));
        }
        Ok(())
    }

    /// Takes a step towards having nothing of ours staged. True once that is so.
    pub(super) fn unstage(&mut self) -> bool {
        let host = &self.seen.host;
        if host.pull != Unit::Absent {
            self.act_on_host(HostAction::ClearPull);
            return false;
        }
        let unsure = host.facts.as_ref().is_err_and(|cause| cause.reason != Reason::NotBootcHost);
        match (&host.staging, self.our_staged()) {
            (Stored::Absent, _) => return true,
            (Stored::Unreadable(Unreadable::Newer(_)), _) => {}
            (Stored::Present(_), _) if unsure => {}
            (Stored::Present(ours), Some(staged)) if !staged.composefs => {
                self.act_on_host(HostAction::Discard(ours.image.clone()))
            }
            _ => self.act_on_host(HostAction::Remember(None)),
        }
        false
    }

    /// Takes a step towards `goal` staged and locked. The error says where that stands.
    pub(super) fn stage(&mut self, pool: &Entry, goal: &Target, credentials: Result<(), Cause>) -> Result<(), Cause> {
        let host = &self.seen.host;
        let step = if host.staging.present().is_some_and(|ours| ours.deployed) {
            "2 of 2: pulling the images bound to"
        } else {
            "1 of 2: pulling and deploying"
        };
        let pulling = Reason::Pulling.because(format!("Step {step} {}.", goal.image));
        if let Stored::Unreadable(problem @ Unreadable::Newer(_)) = &host.staging {
            return Err(Reason::RecordUnreadable
                .because(format!("The host's /run/bootc-rollout/staging.json {problem}. Upgrade the agent.")));
        }
        let is_goal = |ours: &&Staging| {
            ours.image == goal.image
                || (pool.goal(self.is_gated()) == pool.last_good.as_ref() && goal.includes(&ours.image.digest))
        };
        let Some(ours) = host.staging.present().filter(is_goal) else {
            if self.unstage() {
                self.may_pull(pool, goal, credentials)?;
                let (image, progress) = (self.source(pool, goal), Progress::Pulling);
                let ours = Staging {
                    image,
                    progress,
                    attempts: 0,
                    failure: None,
                    reboot_flag_before: host.reboot_flag,
                    deployed: false,
                };
                self.act_on_host(HostAction::Remember(Some(ours)));
            }
            return Err(pulling);
        };

        // A failure stays on show through the next try, so that the report does not flap.
        let standing = ours.failure.clone().unwrap_or(pulling);
        match (&ours.progress, &host.pull, self.our_staged()) {
            (_, Unit::Running, _) if host.reboot_flag && !ours.reboot_flag_before && !ours.deployed => {
                self.remember(&Staging { deployed: true, ..ours.clone() }, Progress::Pulling);
            }
            // The unit removes the flag when it ends, but pulling bound images can take minutes before that.
            (_, Unit::Running, _) if host.reboot_flag && !ours.reboot_flag_before => {
                self.act_on_host(HostAction::ClearRebootFlag)
            }
            (_, Unit::Running, _) => {}
            (Progress::Pulling, Unit::Succeeded | Unit::Failed { .. }, _) => self.judge_pull(pool, ours),
            (_, Unit::Succeeded | Unit::Failed { .. }, _) => self.act_on_host(HostAction::ClearPull),
            (Progress::Staged, Unit::Absent, Some(staged))
                if pool.policy.require_signature && !staged.enforces_signatures =>
            {
                self.act_on_host(HostAction::Discard(ours.image.clone()));
            }
            (Progress::Staged, Unit::Absent, Some(staged)) => {
                if !lacks_lock(staged) {
                    return Ok(());
                }
                self.keep_locked();
            }
            // A second switch to what is staged would report success and repair nothing.
            (Progress::Pulling | Progress::Failed { .. }, Unit::Absent, Some(_)) => {
                self.act_on_host(HostAction::Discard(ours.image.clone()))
            }
            (Progress::Pulling, Unit::Absent, None) => {
                // A switch without the flag would turn the host's signature check off.
                let enforce_signatures =
                    pool.policy.require_signature || self.booted().is_ok_and(|booted| booted.enforces_signatures);
                self.act_on_host(HostAction::Pull {
                    image: ours.image.clone(),
                    enforce_signatures,
                    keep_reboot_flag: ours.reboot_flag_before,
                });
            }
            (Progress::Failed { until }, Unit::Absent, None) if !self.clock.reached(*until) => {}
            (Progress::Staged | Progress::Failed { .. }, Unit::Absent, None) => {
                credentials?;
                self.remember(
                    &Staging { reboot_flag_before: host.reboot_flag, deployed: false, ..ours.clone() },
                    Progress::Pulling,
                );
            }
        }
        Err(standing)
    }

    /// The reference to pull. On the way back it is the manifest that is still on
    /// disk, which unlike an index needs no registry.
    fn source(&self, pool: &Entry, goal: &Target) -> PinnedImage {
        let previous = self.facts().and_then(|facts| facts.status.rollback.as_ref());
        let on_disk = previous.filter(|previous| pool.retreat.is_some() && goal.includes(&previous.digest));
        // A good image that was inferred from the nodes has no index, only each architecture's manifest.
        let architecture =
            self.booted().ok().and_then(|booted| booted.architecture.as_ref()).filter(|_| goal.is_inferred());
        let ours = goal
            .platforms
            .iter()
            .find(|platform| Some(&platform.architecture) == architecture)
            .map(|platform| &platform.digest);
        goal.image.with_digest(on_disk.map(|previous| &previous.digest).or(ours).unwrap_or(goal.digest()).clone())
    }

    fn may_pull(&mut self, pool: &Entry, goal: &Target, credentials: Result<(), Cause>) -> Result<(), Cause> {
        if let Some(architecture) = self.booted()?.architecture.as_ref().filter(|architecture| goal.lacks(architecture))
        {
            return Err(missing_platform(&goal.image, architecture));
        }
        if self.booted()?.uses_remote && !pool.policy.require_signature {
            return Err(Reason::StagingFailed.because(
                "The host checks signatures through an ostree remote, which an update would switch off. Set \
                 image.requireSignature to use its container policy instead.",
            ));
        }
        credentials?;
        // A joining node has pods waiting for it, a broken one holds a slot, and the way back needs no download.
        if self.is_gated() || self.record.update.is_some() || pool.is_expedited(goal) || pool.retreat.is_some() {
            return Ok(());
        }
        let before = &self.seen.node.ours.report;
        let continues = before.phase == Some(Phase::Staging) && before.desired_image == self.ours.report.desired_image;
        let began = before.since.filter(|_| continues).unwrap_or(bootc_shared::time::whole_seconds(self.clock.now));
        // A hash and not a draw, so that a restart does not move the point.
        let mut hasher = DefaultHasher::new();
        (&self.seen.node.id.uid, goal.digest()).hash(&mut hasher);
        let point = hasher.finish().checked_rem(u64::from(pool.policy.staging_spread_seconds) * 1000).unwrap_or(0);
        let start = after(began, Duration::from_millis(point));
        if point == 0 || self.clock.reached(start) {
            return Ok(());
        }
        Err(Reason::WaitingForSpread
            .because(format!("The pull starts at {start:.0}, this node's point in rollout.stagingSpread.")))
    }

    /// bootc can fail after it has deployed, and succeed without deploying, so both must agree.
    fn judge_pull(&mut self, pool: &Entry, ours: &Staging) {
        let failed = |why: &str| {
            let source = pool
                .pull_secret
                .as_ref()
                .map_or("the host's own credentials".to_owned(), |secret| format!("the Secret {secret}"));
            Reason::StagingFailed.because(format!(
                "Cannot stage {} from {} with {source}, and will try again: {why}",
                ours.image.digest,
                ours.image.registry()
            ))
        };
        let architecture = self.booted().ok().and_then(|booted| booted.architecture.as_ref());
        let failure = match (&self.seen.host.pull, self.our_staged(), architecture) {
            (Unit::Failed { log }, _, _)
                if ["signature", "policy"].iter().any(|word| log.to_ascii_lowercase().contains(word)) =>
            {
                failed(&format!("the host's signature policy refused it: {log}"))
            }
            (Unit::Failed { log }, _, _) => failed(log),
            (_, None, _) => failed("bootc reported success, but the image is not staged."),
            (_, Some(staged), _) if pool.policy.require_signature && !staged.enforces_signatures => {
                failed("it was staged without the signature check.")
            }
            (_, Some(staged), Some(architecture))
                if staged.architecture.as_ref().is_some_and(|staged| staged != architecture) =>
            {
                missing_platform(&ours.image, architecture)
            }
            (_, Some(_), _) => {
                let staged = Staging { progress: Progress::Staged, attempts: 0, failure: None, ..ours.clone() };
                return self.act_on_host(HostAction::Remember(Some(staged)));
            }
        };
        let attempts = ours.attempts.saturating_add(1);
        let until = after(self.clock.now, self.memory.jittered(doubled(self.timers.staging_backoff, attempts)));
        let ours = Staging { progress: Progress::Failed { until }, attempts, failure: Some(failure), ..ours.clone() };
        self.act_on_host(HostAction::Remember(Some(ours)));
    }

    fn remember(&mut self, ours: &Staging, progress: Progress) {
        self.act_on_host(HostAction::Remember(Some(Staging { progress, ..ours.clone() })));
    }
}

fn lacks_lock(staged: &Deployment) -> bool {
    staged.locked == Some(false) && !staged.composefs
}

fn missing_platform(image: &impl std::fmt::Display, architecture: &str) -> Cause {
    Reason::PlatformMissing.because(format!("{image} has no image for this host's platform, linux/{architecture}."))
}
