//! What a coordinator may do to the fleet.

use std::{collections::BTreeSet, time::Duration};

use bootc_coordinator_rules::{Plan, Step, World};
use bootc_model::{
    cause::Reason,
    node::{Node, Ours},
    owned::Field,
    pool::{Halt, Pool},
    report::Phase,
    slot::{Lane, Offer, Slot},
    time::after,
};
use jiff::Timestamp;

use super::Promise::*;
use crate::{
    cluster::Cluster,
    image::Image,
    machine::Machine,
    setup::{CONTROL_PLANE, ZONE},
};

pub(super) fn is_signalled(world: &World, node: &Node) -> bool {
    node.taints.iter().any(|taint| !taint.is_gate())
        || world.claim_of(node).is_some_and(|claim| claim.deleted_at.is_some())
}

fn is_updating(node: &Node) -> bool {
    matches!(node.ours.report.phase, Some(Phase::Draining | Phase::Rebooting | Phase::Verifying))
        || node.operation().is_some()
}

impl Cluster {
    /// A plan's grants are judged together, by the caches that they were planned on.
    pub fn witness_plan(&mut self, world: &World, plan: &Plan, now: Timestamp) {
        let mut offers = Vec::new();
        for step in plan.chains.iter().flat_map(|(_, steps)| steps) {
            match step {
                Step::Grant(offer) => offers.push(offer),
                Step::StandIn { node, ours, .. } => self.judge_stand_in(world, node, ours),
                _ => {}
            }
        }
        for pool in world.pools.iter() {
            let offers: Vec<_> = offers.iter().copied().filter(|offer| offer.pool_uid == pool.id.uid).collect();
            if !offers.is_empty() {
                self.judge_grants(world, pool, &offers);
                self.judge_holds(world, plan, pool, &offers, now);
            }
        }
        let granted = |node: &&Node| offers.iter().any(|offer| offer.node_uid == node.id.uid);
        if offers
            .iter()
            .filter_map(|offer| world.nodes.get(&offer.node_uid))
            .any(|it| it.labels.get(CONTROL_PLANE).is_some())
        {
            let holds = |node: &Node| world.slots.iter().any(|slot| slot.node_uid == node.id.uid);
            let control_planes = world.nodes.iter().filter(|node| node.labels.get(CONTROL_PLANE).is_some());
            let down = control_planes.filter(|node| granted(node) || !node.ready || holds(node) || is_updating(node));
            self.require(Policy, down.count() == 1, || {
                "a control-plane node gets a slot while another is down".to_owned()
            });
        }
    }

    fn judge_grants(&mut self, world: &World, pool: &Pool, offers: &[&Offer]) {
        let (name, index, setup) = (&pool.id.name, self.pool_index(&pool.id.name), self.setup.0.clone());
        let (setup, spec) = (&setup.pools[index], &setup.pools[index].spec);
        let members: Vec<_> = world.nodes.iter().filter(|node| node.labels.get(name).is_some()).collect();
        let admitted = members.iter().filter(|node| !node.is_gated()).count();
        let caps =
            [self.pools[index].caps[pool.generation as usize - 1].of(admitted), setup.join_cap.of(members.len())];
        let slots: Vec<_> = world.slots.iter().filter(|slot| slot.pool_uid == *name).collect();
        let granted: Vec<_> = offers.iter().filter_map(|offer| world.nodes.get(&offer.node_uid)).collect();

        for (number, lane) in [Lane::Update, Lane::Join].into_iter().enumerate() {
            let new = granted.iter().filter(|node| Lane::of(node.is_gated()) == lane).count();
            let (all, cap) = (new + slots.iter().filter(|slot| slot.lane == lane).count(), caps[number]);
            self.require(P2, new == 0 || all <= cap, || {
                format!("{name} would have {all} {lane:?} slots, and its cap is {cap}")
            });
            let highest = &mut self.pools[index].witness.highest[number];
            *highest = cap.max(*highest);
        }

        let holds =
            |node: &Node| world.slots.iter().any(|slot| slot.node_uid == node.id.uid && slot.lane == Lane::Update);
        let outages = spec["rollout"]["countOtherOutages"] != false;
        let unavailable = |node: &Node| {
            let out = is_updating(node) || (outages && (!node.ready || node.ours.fields.is_on(Field::Cordon)));
            !node.is_gated() && !node.skip && (holds(node) || (out && !is_signalled(world, node)))
        };
        let before = members.iter().filter(|node| unavailable(node)).count();
        let added = granted.iter().filter(|node| !node.is_gated() && !unavailable(node)).count();
        self.require(P2, added == 0 || before + added <= caps[0], || {
            format!("{name} has {before} nodes unavailable, and takes {added} more under a cap of {}", caps[0])
        });

        for node in &granted {
            let report = &node.ours.report;
            let waits = report.phase == Some(Phase::Staged)
                && matches!(report.reason, Some(Reason::WaitingForSlot | Reason::OutsideWindow));
            self.require(P9, waits && !node.skip, || format!("{} gets a slot while it is deferred", node.id.name));
            self.require(P4, !is_signalled(world, node), || {
                format!("{} gets a slot while an autoscaler takes it", node.id.name)
            });
        }
        if !spec["rollout"]["topologyKey"].is_null() && granted.iter().any(|node| !node.is_gated()) {
            let busy = members.iter().filter(|node| holds(node) && unavailable(node));
            let zones: BTreeSet<_> =
                busy.chain(&granted).filter(|node| !node.is_gated()).map(|node| node.labels.get(ZONE)).collect();
            self.require(Policy, zones.len() == 1, || format!("{name} updates the zones {zones:?} at once"));
        }
    }

    pub fn witness_grant(&mut self, slot: &Slot) {
        let index = self.pool_index(&slot.pool_uid);
        let held = self.api.slots.values().filter(|it| it.pool_uid == slot.pool_uid && it.lane == slot.lane).count();
        let cap = self.pools[index].witness.highest[usize::from(slot.lane == Lane::Join)];
        self.require(P2, held <= cap, || {
            format!("{} has {held} slots, and no cap was ever above {cap}", slot.pool_uid)
        });

        let (limit, slots) = (self.setup().pools[index].max_failures(), &self.api.slots);
        let witness = &mut self.pools[index].witness;
        let lost = witness.victims.iter().filter(|uid| slots.values().all(|slot| slot.node_uid != **uid)).count();
        if lost >= limit && witness.target.map(Image::pinned) == slot.image.as_ref() {
            witness.excess.insert(slot.id.uid.clone());
        }
    }

    pub fn witness_free(&mut self, slot: &Slot) {
        let index = Machine::index(&slot.node);
        let node = self.node(index).clone();
        let pool_stands = self.api.pools.get(&slot.pool_uid).is_some_and(|pool| !pool.deleting);
        if slot.renewed.is_none() || node.id.uid != slot.node_uid || !pool_stands {
            return;
        }
        let restored = match node.operation() {
            Some(update) => !update.id.is_of(slot),
            None => node.record().is_none() || self.is_given_back(index, &node),
        };
        self.require(P3, restored && slot.outcome.is_some(), || {
            format!("{} is freed before {} is restored", slot.id.name, slot.node)
        });
        self.judge_recovery(slot);
    }

    /// A new digest starts every count afresh.
    pub fn witness_targets(&mut self) {
        for index in 0..self.pools.len() {
            self.judge_good_image(index);
            let entry = self.api.entry(&self.pools[index].name);
            let target = entry.and_then(|entry| Some(Image::of(entry.target.as_ref()?.digest())));
            if entry.is_some() && target != self.pools[index].witness.target {
                self.pools[index].witness.target = target;
                self.forget_failures(index);
            }
        }
    }

    pub fn witness_status(&mut self, before: &Pool) {
        let Some(pool) = self.api.pools.get(&before.id.name).cloned() else { return };
        let (old, new) = (&before.status, &pool.status);
        self.judge_halts(before, &pool);
        let index = self.pool_index(&pool.id.name);
        self.pools[index].witness.degraded |= !new.degraded_workloads.is_empty();
        let afresh = old.target_digest != new.target_digest || old.observed_retry != new.observed_retry;
        for failure in
            old.failures.iter().filter(|failure| !afresh && new.failures.iter().all(|it| it.uid != failure.uid))
        {
            // A retry on a Node outlasts it in a cache.
            let retried = self.node(Machine::index(&failure.name)).retry != failure.retry
                || !self.pools[self.pool_index(&pool.id.name)].witness.victims.contains(&failure.uid);
            let node = self.node(Machine::index(&failure.name));
            let seen = self.coordinators.iter().flatten().filter_map(|it| it.world.nodes.get(&failure.uid));
            let runs_target =
                |node: &Node| node.ours.report.booted_digest().map(|it| it.to_string()) == new.target_digest;
            let disproved = failure.reason.ends_with("TimedOut")
                && seen.chain([&**node]).any(|it| it.operation().is_none() && runs_target(it));
            let lapsed = new.deployed_digest == new.target_digest && node.id.uid != failure.uid && !failure.joining;
            self.require(P8, retried || disproved || lapsed, || {
                format!("{} forgets the failure of {}", pool.id.name, failure.uid)
            });
        }
    }

    fn judge_halts(&mut self, before: &Pool, pool: &Pool) {
        let (old, new, index) = (&before.status, &pool.status, self.pool_index(&pool.id.name));
        if old.target_digest == new.target_digest {
            return;
        }
        let left = &mut self.pools[index].witness.left_halted;
        let returns = new.target_digest.as_ref().is_some_and(|digest| left.remove(digest));
        let halted = old.halt_reason.as_ref().is_some_and(|why| *why != Halt::Rejected);
        left.extend(old.target_digest.clone().filter(|_| halted && old.observed_retry == new.observed_retry));
        self.require(P13, !returns || new.halt_reason.is_some(), || {
            format!("a halted digest is the target of {} again, and is not halted", pool.id.name)
        });
    }

    fn judge_stand_in(&mut self, world: &World, node: &Node, ours: &Ours) {
        let name = &node.id.name;
        let present = node.ready && world.agents.iter().any(|pod| pod.node == *name && pod.ready);
        self.require(P4, !present, || format!("the coordinator stands in for {name}, whose agent is there"));
        let pool_stands =
            node.operation().and_then(|update| world.pools.get(&update.pool)).is_some_and(|pool| !pool.deleting);
        let (timers, machine) = (&self.setup().coordinator, &self.machines[Machine::index(name)]);
        let grace = timers.agent_gone_after.max(if pool_stands { timers.rescue_grace } else { Duration::ZERO });
        let waited = machine.witness.first_absent.is_some_and(|since| after(since, grace) <= self.now);
        let replaced = self.api.nodes[name].id.uid != node.id.uid;
        self.require(P4, waited || replaced, || {
            format!("the coordinator stands in for {name} before the grace period is over")
        });
        let uncordons = node.ours.fields.is_on(Field::Cordon) && !ours.fields.is_on(Field::Cordon);
        self.require(P3, !(pool_stands && uncordons), || format!("the coordinator gives {name} back in mid-update"));
    }
}
