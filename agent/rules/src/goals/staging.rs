//! Getting one image staged and locked on the host, and nothing else left there.

use std::ops::ControlFlow::{self, Break, Continue};

use bootc_model::{
    cause::{Cause, Reason},
    entry::Entry,
    image::{PinnedImage, Target},
    stored::{Stored, Unreadable},
};

use super::{own_updates, pull};
use crate::{
    context::Context,
    decision::Effect,
    draft::{Pending, pending, unless},
    host::{HostAction, Progress, STAGING_FILE, Staging, Unit},
    seen::Seen,
};

/// Met when nothing of ours is staged. Until then there may be a step to take.
pub fn unstaged(seen: &Seen) -> ControlFlow<Option<Effect>> {
    let host = &seen.host;
    if host.pull != Unit::Absent {
        return Break(HostAction::ClearPull.into());
    }
    let unsure = host.facts.as_ref().is_err_and(|cause| cause.reason != Reason::NotBootcHost);
    match (&host.staging, seen.our_staged()) {
        (Stored::Absent, _) => Continue(()),
        (Stored::Unreadable(Unreadable::Newer(_)), _) => Break(None),
        (Stored::Present(_), _) if unsure => Break(None),
        (Stored::Present(ours), Some(staged)) if !staged.composefs => {
            Break(HostAction::Discard(ours.image.clone()).into())
        }
        _ => Break(HostAction::Remember(None).into()),
    }
}

/// Met when `goal` is staged and locked. `no_login` says why a pull must wait.
pub fn staged(cx: Context, pool: &Entry, goal: &Target, no_login: Option<&Cause>) -> ControlFlow<Pending> {
    let host = &cx.seen.host;
    unless(impossible(cx.seen, pool))?;
    let is_goal = |ours: &&Staging| {
        ours.image == goal.image
            || (pool.goal(cx.who()) == pool.last_good.as_ref() && goal.includes(&ours.image.digest))
    };
    if let Some(ours) = host.staging.present().filter(is_goal) {
        return follow_pull(cx, pool, goal, ours, no_login);
    }
    unstaged(cx.seen).map_break(|effect| Pending { cause: pulling(goal), effect })?;
    pull::may_start(cx, pool, goal, no_login)?;
    let ours = Staging {
        image: source(cx.seen, goal),
        progress: Progress::Pulling,
        attempts: 0,
        failure: None,
        reboot_flag_before: host.reboot_flag,
        refused: false,
    };
    pending(pulling(goal), HostAction::Remember(Some(ours)))
}

fn impossible(seen: &Seen, pool: &Entry) -> Option<Cause> {
    if let Stored::Unreadable(problem @ Unreadable::Newer(_)) = &seen.host.staging {
        return Some(
            Reason::RecordUnreadable.because(format!("The host's /{STAGING_FILE} {problem}. Upgrade the agent.")),
        );
    }
    (pool.policy.require_signature && seen.booted().is_ok_and(|it| it.composefs && !it.enforces_signatures)).then(
        || {
            Reason::StagingFailed.because(
                "The pool has image.requireSignature, and bootc's composefs backend does not tell whether it has \
             checked a signature. Move the node to a pool without that field.",
            )
        },
    )
}

fn follow_pull(
    cx: Context,
    pool: &Entry,
    goal: &Target,
    ours: &Staging,
    no_login: Option<&Cause>,
) -> ControlFlow<Pending> {
    let (seen, on_disk) = (cx.seen, pull::on_disk(cx.seen, pool, goal));
    // What composefs has staged cannot be discarded, so another switch has to vouch for it.
    let staged = seen.our_staged().filter(|staged| !staged.composefs || ours.progress == Progress::Staged);
    let discard = HostAction::Discard(ours.image.clone());
    let effect: Option<Effect> = match (&ours.progress, &seen.host.pull, staged) {
        (_, Unit::Running, _) => None,
        (Progress::Pulling, Unit::Succeeded | Unit::Failed { .. }, _) => pull::judge(cx, pool, goal, ours).into(),
        (_, Unit::Succeeded | Unit::Failed { .. }, _) => HostAction::ClearPull.into(),
        (Progress::Staged, Unit::Absent, Some(it)) if pool.policy.require_signature && !it.enforces_signatures => {
            discard.into()
        }
        (Progress::Staged, Unit::Absent, Some(it)) if it.lacks_lock() => HostAction::Lock.into(),
        (Progress::Staged, Unit::Absent, Some(_)) => return Continue(()),
        // A second switch to what is staged would report success and repair nothing.
        (Progress::Pulling | Progress::Failed { .. } | Progress::OnDisk { .. }, Unit::Absent, Some(_)) => {
            discard.into()
        }
        // composefs refuses to stage what it already has.
        (Progress::Pulling, Unit::Absent, None) if on_disk.is_some_and(|previous| previous.composefs) => {
            ours.at(Progress::OnDisk { retry: None }).into()
        }
        // Staging is better, since it keeps today's `/etc`, so a node that still waits tries it again.
        (Progress::OnDisk { retry }, Unit::Absent, None)
            if on_disk.is_some()
                && !(seen.open_slots().is_empty() && retry.is_some_and(|retry| cx.clock.reached(retry))) =>
        {
            return Continue(());
        }
        (Progress::Pulling, Unit::Absent, None) => {
            // A switch without the flag would turn the host's signature check off.
            let enforce_signatures =
                pool.policy.require_signature || seen.booted().is_ok_and(|booted| booted.enforces_signatures);
            let (image, keep_reboot_flag) = (ours.image.clone(), ours.reboot_flag_before);
            own_updates::suspend(seen).or(HostAction::Pull { image, enforce_signatures, keep_reboot_flag }.into())
        }
        (Progress::Failed { until }, Unit::Absent, None) if !cx.clock.reached(*until) => None,
        (Progress::Staged | Progress::Failed { .. } | Progress::OnDisk { .. }, Unit::Absent, None) => {
            unless(no_login.cloned())?;
            Staging { reboot_flag_before: seen.host.reboot_flag, ..ours.clone() }.at(Progress::Pulling).into()
        }
    };
    // A failure stays on show through the next try, so that the report does not flap.
    pending(ours.failure.clone().unwrap_or_else(|| pulling(goal)), effect)
}

pub fn relies_on_rollback(seen: &Seen) -> bool {
    seen.host.staging.present().is_some_and(|ours| matches!(ours.progress, Progress::OnDisk { .. }))
}

/// The reference to pull.
fn source(seen: &Seen, goal: &Target) -> PinnedImage {
    // A good image that was inferred from the nodes has no index, only each architecture's manifest.
    let architecture =
        seen.booted().ok().and_then(|booted| booted.architecture.as_ref()).filter(|_| goal.is_inferred());
    let ours = goal
        .platforms
        .iter()
        .find(|platform| Some(&platform.architecture) == architecture)
        .map(|platform| &platform.digest);
    goal.image.with_digest(ours.unwrap_or(goal.digest()).clone())
}

fn pulling(goal: &Target) -> Cause {
    Reason::Pulling.because(format!("The host is pulling and deploying {}.", goal.image))
}
