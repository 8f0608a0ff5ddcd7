//! A pull that has ended: whether it staged the image, and what follows if it did not.

use bootc_shared::{
    image::Target,
    report::{Cause, Reason},
    targets::Entry,
    time::{after, doubled},
};

use super::Pass;
use crate::host::{HostAction, Progress, Staging, Unit};

/// After so many failures in a row, a rollback deployment that has the image serves instead. They take a few minutes,
/// so that a registry's hiccup does not bring an old `/etc` back.
const PULLS_BEFORE_ROLLBACK: u32 = 6;

/// How bootc and containers/image word a refusal. The bare words turn up in URLs, names and TLS errors.
const REFUSALS: [&str; 8] = [
    "Source image rejected",
    "is rejected by policy",
    "A signature was required",
    "None of the signatures were accepted",
    "Signature for identity",
    "cryptographic signature verification",
    "Invalid GPG signature",
    "containers-policy.json specifies a default of",
];

impl Pass<'_> {
    /// bootc can fail after it has deployed, and succeed without deploying, so both must agree.
    pub(super) fn judge_pull(&mut self, pool: &Entry, goal: &Target, ours: &Staging) {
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
        let pull = &self.seen.host.pull;
        let refused = matches!(pull, Unit::Failed { log } if REFUSALS.iter().any(|words| log.contains(words)));
        let architecture = self.booted().ok().and_then(|booted| booted.architecture.as_ref());
        let failure = match (pull, self.our_staged(), architecture) {
            (Unit::Failed { log }, _, _) if refused => {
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
                let staged =
                    Staging { progress: Progress::Staged, attempts: 0, failure: None, refused: false, ..ours.clone() };
                return self.act_on_host(HostAction::Remember(Some(staged)));
            }
        };
        let attempts = ours.attempts.saturating_add(1);
        let wait =
            |attempts| after(self.clock.now, self.memory.jittered(doubled(self.timers.staging_backoff, attempts)));
        let refused = refused || ours.refused;
        let was_good = pool.last_good.iter().chain(&pool.previous_good).any(|good| goal.includes(good.digest()));
        let progress =
            if attempts >= PULLS_BEFORE_ROLLBACK && was_good && !refused && self.on_disk(pool, goal).is_some() {
                Progress::OnDisk { retry: Some(wait(u32::MAX)) }
            } else {
                Progress::Failed { until: wait(attempts) }
            };
        self.act_on_host(HostAction::Remember(Some(Staging {
            progress,
            attempts,
            failure: Some(failure),
            refused,
            ..ours.clone()
        })));
    }
}

pub(super) fn missing_platform(image: &impl std::fmt::Display, architecture: &str) -> Cause {
    Reason::PlatformMissing.because(format!("{image} has no image for this host's platform, linux/{architecture}."))
}
