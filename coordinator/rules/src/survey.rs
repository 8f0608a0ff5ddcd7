//! The planner, run from outside on what the API shows: how `kubectl bootc` explains a rollout.

use bootc_model::{
    cause::Reason,
    image::{PullSecret, Resolved},
};
use jiff::Timestamp;

use crate::{
    memory::Memory,
    plan,
    report::PoolReport,
    roster::Roster,
    timers::Timers,
    world::{Lookup, QueryResult, World},
};

/// Gives `world` the answers of registries, Secrets and Prometheus, read back from what the coordinator has published,
/// and says what the planner makes of it.
pub fn survey(world: &mut World, now: Timestamp) -> Vec<PoolReport> {
    (world.lookups, world.secrets, world.health) = Default::default();
    for pool in world.pools.clone().iter() {
        let (uid, Ok(settings)) = (&pool.id.uid, &pool.settings) else { continue };
        let said = |kind, reason: Reason| {
            pool.status.condition(kind).filter(|it| it.reason == reason.to_string()).map(|it| it.message.clone())
        };
        let published =
            world.entry(uid).filter(|entry| entry.source == settings.source).and_then(|entry| entry.target.clone());
        // With no answer, a refusal stands.
        let published = published.filter(|_| pool.status.refused.is_none());
        let resolved = published.map(|target| Resolved { platforms: target.platforms, ..target.image.digest.into() });
        let error = said("Degraded", Reason::TagResolutionError);
        if resolved.is_some() || error.is_some() || pool.status.refused.is_some() {
            world.lookups.insert(uid.clone(), Lookup { resolved, error, ..Lookup::default() });
        }
        let secret = said("Degraded", Reason::SecretError).map_or(Ok(PullSecret::default()), Err);
        world.secrets.extend(settings.pull_secret.clone().map(|name| (name, secret)));
        let problem = said("Reconciling", Reason::HealthCheckFailed);
        world
            .health
            .extend(settings.prometheus.clone().map(|query| (uid.clone(), QueryResult { query, asked: now, problem })));
    }
    reports(world, now)
}

pub fn reports(world: &World, now: Timestamp) -> Vec<PoolReport> {
    // Without memory no timer has run, so their lengths do not matter.
    plan(world, &mut Roster::default(), &Memory::default(), &Timers::default(), now).reports
}
