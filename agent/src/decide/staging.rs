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
    time::after,
};
use jiff::Timestamp;

use super::{Pass, pull::missing_platform};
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
        let images = pool.into_iter().flat_map(|pool| pool.target.iter().chain(&pool.last_good));
        let wanted = host.auth.wanted(ours.transpose()?, &Vec::from_iter(images.map(|it| &it.image)));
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
        let pulling = Reason::Pulling.because(format!("The host is pulling and deploying {}.", goal.image));
        if let Stored::Unreadable(problem @ Unreadable::Newer(_)) = &host.staging {
            return Err(Reason::RecordUnreadable
                .because(format!("The host's /run/bootc-rollout/staging.json {problem}. Upgrade the agent.")));
        }
        if pool.policy.require_signature && self.booted().is_ok_and(|it| it.composefs && !it.enforces_signatures) {
            return Err(Reason::StagingFailed.because(
                "The pool has image.requireSignature, and bootc's composefs backend does not tell whether it has \
                 checked a signature. Move the node to a pool without that field.",
            ));
        }
        let is_goal = |ours: &&Staging| {
            ours.image == goal.image
                || (pool.goal(self.who()) == pool.last_good.as_ref() && goal.includes(&ours.image.digest))
        };
        let Some(ours) = host.staging.present().filter(is_goal) else {
            if self.unstage() {
                self.may_pull(pool, goal, credentials)?;
                let (image, progress) = (self.source(goal), Progress::Pulling);
                let ours = Staging {
                    image,
                    progress,
                    attempts: 0,
                    failure: None,
                    reboot_flag_before: host.reboot_flag,
                    refused: false,
                };
                self.act_on_host(HostAction::Remember(Some(ours)));
            }
            return Err(pulling);
        };

        // A failure stays on show through the next try, so that the report does not flap.
        let standing = ours.failure.clone().unwrap_or(pulling);
        let on_disk = self.on_disk(pool, goal);
        // What composefs has staged cannot be discarded, so another switch has to vouch for it.
        let staged = self.our_staged().filter(|staged| !staged.composefs || ours.progress == Progress::Staged);
        match (&ours.progress, &host.pull, staged) {
            (_, Unit::Running, _) => {}
            (Progress::Pulling, Unit::Succeeded | Unit::Failed { .. }, _) => self.judge_pull(pool, goal, ours),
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
            (Progress::Pulling | Progress::Failed { .. } | Progress::OnDisk { .. }, Unit::Absent, Some(_)) => {
                self.act_on_host(HostAction::Discard(ours.image.clone()))
            }
            // composefs refuses to stage what it already has.
            (Progress::Pulling, Unit::Absent, None) if on_disk.is_some_and(|previous| previous.composefs) => {
                self.remember(ours, Progress::OnDisk { retry: None })
            }
            // Staging is better, since it keeps today's `/etc`, so a node that still waits tries it again.
            (Progress::OnDisk { retry }, Unit::Absent, None)
                if on_disk.is_some()
                    && !(self.open_slots().is_empty() && retry.is_some_and(|retry| self.clock.reached(retry))) =>
            {
                return Ok(());
            }
            (Progress::Pulling, Unit::Absent, None) => {
                self.suspend_own_updates();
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
            (Progress::Staged | Progress::Failed { .. } | Progress::OnDisk { .. }, Unit::Absent, None) => {
                credentials?;
                self.remember(&Staging { reboot_flag_before: host.reboot_flag, ..ours.clone() }, Progress::Pulling);
            }
        }
        Err(standing)
    }

    /// The rollback deployment, if it is `goal` and would not turn a signature check off.
    pub(super) fn on_disk(&self, pool: &Entry, goal: &Target) -> Option<&'a Deployment> {
        let checked = pool.policy.require_signature || self.booted().ok()?.enforces_signatures;
        let previous = self.facts()?.status.rollback.as_ref();
        previous.filter(|previous| previous.runs(goal) && (previous.enforces_signatures || !checked))
    }

    pub(super) fn relies_on_rollback(&self) -> bool {
        self.seen.host.staging.present().is_some_and(|ours| matches!(ours.progress, Progress::OnDisk { .. }))
    }

    /// The reference to pull.
    fn source(&self, goal: &Target) -> PinnedImage {
        // A good image that was inferred from the nodes has no index, only each architecture's manifest.
        let architecture =
            self.booted().ok().and_then(|booted| booted.architecture.as_ref()).filter(|_| goal.is_inferred());
        let ours = goal
            .platforms
            .iter()
            .find(|platform| Some(&platform.architecture) == architecture)
            .map(|platform| &platform.digest);
        goal.image.with_digest(ours.unwrap_or(goal.digest()).clone())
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
        if self.is_gated() || self.record.update.is_some() || pool.is_expedited(goal) || pool.sends_back(self.who().uid)
        {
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

    fn remember(&mut self, ours: &Staging, progress: Progress) {
        self.act_on_host(HostAction::Remember(Some(Staging { progress, ..ours.clone() })));
    }
}

fn lacks_lock(staged: &Deployment) -> bool {
    staged.locked == Some(false) && !staged.composefs
}
