//! A pull: whether it may start, and what follows when it has ended.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    ops::ControlFlow::{self, Continue},
    time::Duration,
};

use bootc_model::{
    cause::{Cause, Reason},
    entry::Entry,
    image::Target,
    report::Phase,
    time::{after, doubled, whole_seconds},
};

use crate::{
    context::Context,
    draft::{Pending, unless},
    host::{Deployment, HostAction, Progress, Staging, Unit},
    seen::Seen,
};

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

/// `no_login` says why the pool's credentials are not on the host.
pub fn may_start(cx: Context, pool: &Entry, goal: &Target, no_login: Option<&Cause>) -> ControlFlow<Pending> {
    unless(cx.seen.booted().map_or_else(Some, |booted| unfit(booted, pool, goal)).or(no_login.cloned()))?;
    // A joining node has pods waiting for it, a broken one holds a slot, and the way back needs no download.
    if cx.is_gated() || cx.ours.operation().is_some() || pool.is_expedited(goal) || pool.sends_back(cx.who().uid) {
        return Continue(());
    }
    // The refused image may be the target itself, if it could be checked only late.
    let refused = || Reason::ImageRefused.because("The pool is held for a refused image, so nothing is pulled.");
    unless((pool.hold_reason == Some(Reason::ImageRefused)).then(refused))?;
    let said = &cx.seen.node.ours.report;
    let continues = said.phase == Some(Phase::Staging) && said.desired_image == Some(goal.image.to_string());
    let began = said.since.filter(|_| continues).unwrap_or(whole_seconds(cx.clock.now));
    // A hash and not a draw, so that a restart does not move the point.
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((&cx.seen.node.id.uid, goal.digest()));
    let point = hash.checked_rem(u64::from(pool.policy.staging_spread_seconds) * 1000).unwrap_or(0);
    let start = after(began, Duration::from_millis(point));
    let message = || format!("The pull starts at {start:.0}, this node's point in rollout.stagingSpread.");
    unless((point > 0 && !cx.clock.reached(start)).then(|| Reason::WaitingForSpread.because(message())))
}

fn unfit(booted: &Deployment, pool: &Entry, goal: &Target) -> Option<Cause> {
    if let Some(architecture) = booted.architecture.as_ref().filter(|architecture| goal.lacks(architecture)) {
        return Some(missing_platform(&goal.image, architecture));
    }
    (booted.uses_remote && !pool.policy.require_signature).then(|| {
        Reason::StagingFailed.because(
            "The host checks signatures through an ostree remote, which an update would switch off. Set \
             image.requireSignature to use its container policy instead.",
        )
    })
}

/// bootc can fail after it has deployed, and succeed without deploying, so both must agree.
pub fn judge(cx: Context, pool: &Entry, goal: &Target, ours: &Staging) -> HostAction {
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
    let pull = &cx.seen.host.pull;
    let refused = matches!(pull, Unit::Failed { log } if REFUSALS.iter().any(|words| log.contains(words)));
    let architecture = cx.seen.booted().ok().and_then(|booted| booted.architecture.as_ref());
    let failure = match (pull, cx.seen.our_staged(), architecture) {
        (Unit::Failed { log }, _, _) if refused => failed(&format!("the host's signature policy refused it: {log}")),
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
            return HostAction::Remember(Some(staged));
        }
    };
    let attempts = ours.attempts.saturating_add(1);
    let wait = |attempts| after(cx.clock.now, cx.memory.jittered(doubled(cx.timers.staging_backoff, attempts)));
    let refused = refused || ours.refused;
    let was_good = pool.last_good.iter().chain(&pool.previous_good).any(|good| goal.includes(good.digest()));
    let progress =
        if attempts >= PULLS_BEFORE_ROLLBACK && was_good && !refused && on_disk(cx.seen, pool, goal).is_some() {
            Progress::OnDisk { retry: Some(wait(u32::MAX)) }
        } else {
            Progress::Failed { until: wait(attempts) }
        };
    HostAction::Remember(Some(Staging { progress, attempts, failure: Some(failure), refused, ..ours.clone() }))
}

/// The rollback deployment, if it is `goal` and would not turn a signature check off.
pub fn on_disk<'a>(seen: &'a Seen, pool: &Entry, goal: &Target) -> Option<&'a Deployment> {
    let checked = pool.policy.require_signature || seen.booted().ok()?.enforces_signatures;
    seen.rollback().filter(|previous| previous.runs(goal) && (previous.enforces_signatures || !checked))
}

fn missing_platform(image: &impl std::fmt::Display, architecture: &str) -> Cause {
    Reason::PlatformMissing.because(format!("{image} has no image for this host's platform, linux/{architecture}."))
}
