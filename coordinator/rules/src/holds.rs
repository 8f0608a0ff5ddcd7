//! What holds a whole rollout back, besides a pause, a halt or a mistake. Each rule is one function.

use bootc_model::{
    cause::{Cause, Reason},
    entry::{Entry, Hold},
    image::Target,
    pool::Settings,
    targets::Targets,
    text::some_of,
    time::after,
};

use crate::{
    after::{is_done, named},
    context::Context,
    fleet::Fleet,
    rollout::RolloutState,
};

pub struct Held {
    pub hold: Hold,
    pub cause: Cause,
}

/// Most important first. The canary comes after them all.
pub fn of(cx: Context, fleet: Fleet, rollout: &RolloutState, targets: &Targets) -> Vec<Held> {
    let Some((settings, target)) = fleet.settings.zip(fleet.target()) else { return Vec::new() };
    // Pointing the ref back at what the whole pool ran is the way out of a bad rollout, and needs no new trust.
    let untrusted = Some(target).filter(|_| !fleet.is_deployed());
    [
        untrusted.and_then(|target| too_young(cx, fleet, settings, target, rollout)),
        untrusted.and_then(|target| unapproved(fleet, settings, target)),
        other_pools(cx, fleet, settings, targets),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn too_young(cx: Context, fleet: Fleet, settings: &Settings, target: &Target, rollout: &RolloutState) -> Option<Held> {
    if settings.min_age.is_zero() || settings.image.digest.is_some() || fleet.entry.is_expedited(target) {
        return None;
    }
    let old_enough = after(rollout.target_since?, settings.min_age);
    let cause = Reason::ImageTooYoung.because(format!("The image reaches image.minAge at {old_enough:.0}"));
    (!cx.clock.reached(old_enough)).then_some(Held { hold: Hold::TooYoung, cause })
}

fn unapproved(fleet: Fleet, settings: &Settings, target: &Target) -> Option<Held> {
    (settings.needs_approval && fleet.pool.approved.as_ref() != Some(target.digest())).then(|| {
        let message = format!("To go on, annotate the pool with bootc.dev/approved={}", target.digest());
        Held { hold: Hold::Unapproved, cause: Reason::WaitingForApproval.because(message) }
    })
}

fn other_pools(cx: Context, fleet: Fleet, settings: &Settings, targets: &Targets) -> Option<Held> {
    let is_awaited = |name: &&String| !named(cx.world, name).is_some_and(|other| is_done(other, fleet.entry, targets));
    let awaited = some_of(settings.after.iter().filter(is_awaited));
    (!awaited.is_empty()).then(|| {
        let message = format!("These pools must be up to date first: {awaited}");
        Held { hold: Hold::OtherPools, cause: Reason::WaitingForPools.because(message) }
    })
}

/// The entry, with what agents must know of the first thing that holds it.
pub fn publish(entry: &Entry, rollout: &RolloutState, held: &[Held]) -> Entry {
    let (hold, hold_reason) = match (&rollout.halt, entry.hold, held.first()) {
        (Some(_), _, _) => (Some(Hold::Halted), None),
        (None, None, Some(Held { hold, cause })) => {
            (Some(*hold), (*hold == Hold::Invalid).then(|| cause.reason.clone()))
        }
        (None, hold, _) => (hold, entry.hold_reason.clone()),
    };
    Entry { hold, hold_reason, on_trial: rollout.halt.is_none() && rollout.trial().is_some(), ..entry.clone() }
}
