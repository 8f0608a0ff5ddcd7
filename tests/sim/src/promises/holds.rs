//! What keeps a coordinator from granting slots for a pool's target, read from the spec itself.

use bootc_coordinator_rules::{Plan, Step, World};
use bootc_model::{
    image::Target,
    pool::Pool,
    slot::{Lane, Offer},
};
use jiff::Timestamp;

use super::{Promise::*, fleet::is_signalled};
use crate::{
    cluster::Cluster,
    setup::{pool_name, seconds},
};

impl Cluster {
    /// `now` is by the coordinator's clock.
    pub(super) fn judge_holds(&mut self, world: &World, plan: &Plan, pool: &Pool, offers: &[&Offer], now: Timestamp) {
        let (name, setup) = (&pool.id.name, self.setup.0.clone());
        let (setup, targets) = (&setup.pools[self.pool_index(name)], plan.memory.targets.as_ref());
        let target_of = |pool: &str| targets?.pool(pool)?.target.as_ref();
        let Some((entry, target)) = targets.and_then(|targets| targets.pool(name)).zip(target_of(name)) else { return };
        let proven = entry.last_good.as_ref().map(Target::digest) == Some(target.digest());
        let joins = |offer: &Offer| world.nodes.get(&offer.node_uid).is_some_and(|node| node.is_gated());
        // The cluster grows on a proven image, whatever holds its rollout.
        let offers: Vec<_> = offers.iter().filter(|it| it.image == target.image && !(proven && joins(it))).collect();
        if offers.is_empty() {
            return;
        }

        let mut steps = plan.chains.iter().flat_map(|(_, steps)| steps);
        let status = steps.find_map(|step| match step {
            Step::SetStatus(id, status) if id.name == *name => Some(&**status),
            _ => None,
        });
        let (status, spec, digest) = (status.unwrap_or(&pool.status), &setup.spec, Some(target.digest()));
        let is_deployed =
            |pool: &Pool| pool.status.deployed_digest == target_of(&pool.id.name).map(|it| it.digest().to_string());
        let (trusted, expedited) = (is_deployed(pool), pool.expedited.as_ref() == digest);
        let age = status.target_since.map(|since| now.duration_since(since).as_secs());
        let slots = || world.slots.iter().filter(|slot| slot.pool_uid == *name);
        let joining = offers.iter().filter(|offer| joins(offer)).count();
        let canaries = || {
            let tried = world.nodes.iter().filter(|node| node.labels.get(name).is_some()).filter(|node| {
                let listed = status.canary.as_ref().is_some_and(|canary| canary.nodes.contains(&node.id.uid));
                slots().any(|slot| slot.node_uid == node.id.uid && slot.image.as_ref() == Some(&target.image))
                    || (listed && !node.skip && !is_signalled(world, node))
            });
            (tried.count() + offers.len()) as u64
        };
        let mut verified = world.nodes.iter().filter(|node| node.ready && node.operation().is_none());
        let was_tried =
            verified.any(|it| it.labels.get(name).is_some() && it.ours.report.booted_digest().as_ref() == digest);
        let soaked = status.canary.as_ref().is_some_and(|canary| canary.passed);
        for (promise, allowed, hold) in [
            (P8, status.failures.len() < setup.max_failures().max(if trusted { 2 } else { 0 }), "maxFailures"),
            (
                P8,
                joining == 0 || was_tried || joining + slots().filter(|slot| slot.lane == Lane::Join).count() == 1,
                "the narrow join lane",
            ),
            (Policy, !pool.paused, "its pause"),
            (P13, !pool.rejected.contains(target.digest()), "the rejection"),
            (
                Policy,
                spec["rollout"]["approval"] != "Manual" || trusted || pool.approved.as_ref() == digest,
                "approval",
            ),
            (Policy, trusted || expedited || age >= seconds(&spec["image"]["minAge"]), "minAge"),
            (
                Policy,
                spec["rollout"]["after"].is_null() || world.pools.get(&pool_name(0)).is_some_and(is_deployed),
                "after",
            ),
            (
                Policy,
                soaked || spec["rollout"]["canary"]["nodes"].as_u64().is_none_or(|most| canaries() <= most),
                "its canary",
            ),
            (
                Policy,
                spec["health"]["prometheus"].is_null() || world.health.get(name).is_some_and(|it| it.problem.is_none()),
                "an alert",
            ),
        ] {
            self.require(promise, allowed, || format!("{name} grants a slot for its target in spite of {hold}"));
        }
    }
}
