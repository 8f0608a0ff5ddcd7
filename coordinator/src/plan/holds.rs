//! What holds a whole rollout back. Each rule is one function, and [`Pass::holds`] lists them.

use std::collections::BTreeSet;

use bootc_shared::{
    image::Target,
    report::Reason,
    targets::{Entry, Hold, Targets},
    text::some_of,
    time::after,
};

use super::{Pass, ledger::Ledger};
use crate::{
    pool::{Pool, Settings},
    world::World,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Held {
    pub hold: Hold,
    pub reason: Reason,
    pub message: String,
}

/// What the rules look at.
pub struct Rollout<'a> {
    pub pool: &'a Pool,
    pub settings: &'a Settings,
    pub entry: &'a Entry,
    pub target: &'a Target,
    pub ledger: &'a Ledger,
    pub targets: &'a Targets,
}

impl Pass<'_> {
    pub(super) fn holds(&mut self, rollout: &Rollout) -> Vec<Held> {
        [self.too_young(rollout), unapproved(rollout), other_pools(rollout, self.world)].into_iter().flatten().collect()
    }

    fn too_young(&mut self, Rollout { settings, entry, target, ledger, .. }: &Rollout) -> Option<Held> {
        if settings.min_age.is_zero() || settings.image.digest.is_some() || entry.is_expedited(target) {
            return None;
        }
        let old_enough = after(ledger.target_since?, settings.min_age);
        let message = format!("The image reaches image.minAge at {old_enough:.0}");
        (!self.clock.reached(old_enough)).then_some(Held {
            hold: Hold::TooYoung,
            reason: Reason::ImageTooYoung,
            message,
        })
    }
}

fn unapproved(Rollout { pool, settings, target, .. }: &Rollout) -> Option<Held> {
    (settings.needs_approval && pool.approved.as_ref() != Some(target.digest())).then(|| Held {
        hold: Hold::Unapproved,
        reason: Reason::WaitingForApproval,
        message: format!("To go on, annotate the pool with bootc.dev/approved={}", target.digest()),
    })
}

fn other_pools(Rollout { settings, entry, target, targets, .. }: &Rollout, world: &World) -> Option<Held> {
    let is_done = |other: &Pool| {
        let (status, theirs) = (&other.status, targets.pool(&other.id.uid));
        let digest = theirs.and_then(|theirs| theirs.target.as_ref()).map(Target::digest);
        // Two pools on one tag see it move at different times.
        let behind = theirs.is_some_and(|theirs| theirs.source == entry.source) && digest != Some(target.digest());
        status.observed_generation == other.generation
            && status.conditions.iter().any(|condition| condition.kind == "UpToDate" && condition.status == "True")
            && status.deployed_digest == digest.map(ToString::to_string)
            && status.canary.as_ref().is_none_or(|canary| canary.passed || canary.nodes.is_empty())
            && status.halt_reason.is_none()
            && !behind
    };
    let awaited = some_of(settings.after.iter().filter(|name| !named(world, name).is_some_and(is_done)));
    (!awaited.is_empty()).then(|| Held {
        hold: Hold::OtherPools,
        reason: Reason::WaitingForPools,
        message: format!("These pools must be up to date first: {awaited}"),
    })
}

pub fn named<'a>(world: &'a World, name: &str) -> Option<&'a Pool> {
    world.pools.iter().find(|pool| pool.id.name == name && !pool.deleting)
}

/// A chain of `rollout.after` that leads from the pool back to itself.
pub fn cycle<'a>(pool: &'a Pool, world: &'a World) -> Option<Vec<&'a str>> {
    let mut seen = BTreeSet::new();
    let mut paths = vec![vec![pool.id.name.as_str()]];
    while let Some(path) = paths.pop() {
        let settings = named(world, path.last()?).and_then(|pool| pool.settings.as_ref().ok());
        for next in settings.iter().flat_map(|settings| &settings.after) {
            let longer = [&path[..], &[next.as_str()]].concat();
            if *next == pool.id.name {
                return Some(longer);
            }
            paths.extend(seen.insert(next).then_some(longer));
        }
    }
    None
}
