//! The planner, run from outside on what the API shows: how `kubectl bootc` explains a rollout.

mod forecast;

use bootc_shared::targets::Entry;
use clap::Parser;
use jiff::Timestamp;

use crate::{
    flags::Flags,
    lookups::Lookup,
    plan::{Memory, PoolView, QUERY, explain},
    prometheus::Health,
    registry::{PullSecret, Resolved},
    world::World,
};

impl World {
    pub fn entry(&self, pool_uid: &str) -> Option<&Entry> {
        self.targets.only()?.targets.present()?.pool(pool_uid)
    }

    /// What the planner makes of this world. The answers of registries, Secrets and
    /// Prometheus are the coordinator's own, read back from what it has published.
    pub fn survey(&mut self, now: Timestamp) -> Vec<PoolView> {
        (self.lookups, self.secrets, self.health) = Default::default();
        for pool in self.pools.iter().cloned().collect::<Vec<_>>() {
            let Ok(settings) = &pool.settings else { continue };
            let said = |kind: &str, reason: &str| {
                pool.status
                    .conditions
                    .iter()
                    .find(|it| it.kind == kind && it.reason == reason)
                    .map(|it| it.message.clone())
            };
            let published = self
                .entry(&pool.id.uid)
                .filter(|entry| entry.source == settings.source)
                .and_then(|entry| entry.target.clone());
            let resolved =
                published.map(|target| Resolved { digest: target.image.digest, platforms: target.platforms });
            let error = said("Degraded", "TagResolutionError");
            if resolved.is_some() || error.is_some() {
                self.lookups.insert(pool.id.uid.clone(), Lookup { resolved, error, next: None });
            }
            if let Some(secret) = &settings.pull_secret {
                self.secrets
                    .insert(secret.clone(), said("Degraded", "SecretError").map_or(Ok(PullSecret::default()), Err));
            }
            if let Some(query) = settings.prometheus.clone() {
                let problem = said("Reconciling", "HealthCheckFailed")
                    .map(|message| message.trim_start_matches(QUERY).trim().to_owned());
                self.health.insert(pool.id.uid.clone(), Health { query, asked: now, problem });
            }
        }
        self.views(now)
    }

    fn views(&self, now: Timestamp) -> Vec<PoolView> {
        // Without memory no timer has run, so their lengths do not matter.
        explain(self, &Memory::default(), &Flags::parse_from(["bootc-coordinator"]).timers, now)
    }
}
