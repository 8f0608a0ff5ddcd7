//! What holds a whole rollout back. Each rule is one function, and [`Pass::holds`] lists them.

use std::collections::BTreeSet;

use bootc_shared::{
    image::Target,
    report::Reason,
    targets::{Entry, Hold, Retreat, Targets},
    text::some_of,
    time::after,
};

use super::{
    Pass,
    ledger::{Ledger, is_for_crashes},
    member::Member,
};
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
        // Pointing the ref back at what the whole pool ran is the way out of a bad rollout, and needs no new trust.
        let trusted = is_deployed(rollout.pool, rollout.target);
        let distrust = if trusted { [None, None] } else { [self.too_young(rollout), unapproved(rollout)] };
        distrust.into_iter().chain([other_pools(rollout, self.world)]).flatten().collect()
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
        // Not `UpToDate`, which every node that joins that pool would switch off for a while.
        let deployed = digest.is_some_and(|digest| status.deployed_digest == Some(digest.to_string()));
        status.observed_generation == other.generation
            && deployed
            && theirs.is_some_and(|theirs| theirs.last_good.as_ref().map(Target::digest) == digest)
            // An empty pool has tried nothing, and its selector may be a mistake.
            && status.node_count > 0
            && status.canary.as_ref().is_none_or(|canary| canary.passed || canary.nodes.is_empty())
            && status.conditions.iter().all(|condition| condition.kind != "Stalled" || condition.status != "True")
            && !behind
    };
    let awaited = some_of(settings.after.iter().filter(|name| !named(world, name).is_some_and(is_done)));
    (!awaited.is_empty()).then(|| Held {
        hold: Hold::OtherPools,
        reason: Reason::WaitingForPools,
        message: format!("These pools must be up to date first: {awaited}"),
    })
}

fn is_deployed(pool: &Pool, target: &Target) -> bool {
    pool.status.deployed_digest == Some(target.digest().to_string())
}

pub fn is_established(pool: &Pool, target: &Target, ledger: &Ledger) -> bool {
    is_deployed(pool, target) && ledger.canary.as_ref().is_none_or(|canary| canary.passed)
}

/// Whether the nodes of a halted pool return to its last good image, and which, if not all.
pub fn retreat(
    pool: &Pool,
    settings: Option<&Settings>,
    entry: &Entry,
    members: &[Member],
    ledger: &Ledger,
) -> Option<(Retreat, Vec<String>)> {
    let target = entry.target.as_ref().filter(|_| ledger.halt.is_some())?;
    let rejected = pool.rejected.contains(target.digest());
    let Some(settings) = settings else {
        let nodes = if rejected { Some(Vec::new()) } else { entry.retreat.map(|_| entry.retreating.clone()) };
        return Some((Retreat::Paused, nodes?));
    };
    // One late failure must not reboot a whole pool that has long run the image.
    let nodes = if rejected || (settings.roll_back_pool && !is_established(pool, target, ledger)) {
        Vec::new()
    } else {
        // Their agents have verified them, so only we can send them back.
        let crashed = ledger.failures.iter().filter(|it| is_for_crashes(it));
        let crashed = Vec::from_iter(crashed.map(|failure| failure.uid.clone()));
        (settings.policy.roll_back_node && !crashed.is_empty()).then_some(crashed)?
    };
    let failed = |member: &&Member| {
        entry.last_good.as_ref().and_then(|good| member.node.record()?.failure_on(good.digest())).is_some()
    };
    let state = match members.iter().filter(failed).count() {
        failures if failures >= settings.max_failures => Retreat::Halted,
        _ if pool.paused => Retreat::Paused,
        _ => Retreat::Active,
    };
    Some((state, nodes))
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
