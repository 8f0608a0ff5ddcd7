//! `rollout.after`: pools that wait for other pools.

use std::collections::BTreeSet;

use bootc_model::{entry::Entry, image::Target, pool::Pool, targets::Targets};

use crate::world::World;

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

/// Whether `other` is up to date, for a pool with this `entry`.
pub fn is_done(other: &Pool, entry: &Entry, targets: &Targets) -> bool {
    let (status, Some(theirs)) = (&other.status, targets.pool(&other.id.uid)) else { return false };
    let Some(digest) = theirs.target.as_ref().map(Target::digest) else { return false };
    // Two pools on one tag see it move at different times.
    let behind = theirs.source == entry.source && Some(digest) != entry.target.as_ref().map(Target::digest);
    status.observed_generation == other.generation
        // Not `UpToDate`, which every node that joins that pool would switch off for a while.
        && status.deployed_digest == Some(digest.to_string())
        && theirs.last_good.as_ref().map(Target::digest) == Some(digest)
        // An empty pool has tried nothing, and its selector may be a mistake.
        && status.node_count > 0
        && status.canary.as_ref().is_none_or(|canary| canary.passed || canary.nodes.is_empty())
        && status.cause("Stalled").is_none()
        && !behind
}
