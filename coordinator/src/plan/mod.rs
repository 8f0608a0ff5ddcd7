//! The fleet's rules, as one pure function from the world to the writes that it calls for.
//!
//! For each pool: `entry` settles its target, `holders` looks after its slots,
//! `ledger` counts its failures, `queue` picks who goes next, and `status` tells.

mod entry;
mod holders;
mod ledger;
mod member;
mod memory;
mod queue;
mod stand_in;
mod status;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};

use bootc_shared::{
    api::Id,
    names::POOL_FINALIZER,
    node::Node,
    pool::PoolStatus,
    slot::{Offer, Slot},
    stored::{Stored, Unreadable},
    targets::{Entry, Hold, Targets},
    time::Clock,
};
use jiff::Timestamp;
use k8s_openapi::ByteString;
pub use memory::Memory;
use serde_json::Value;

use self::{entry::Draft, holders::Freed, member::Member};
use crate::{flags::Timers, pool::Pool, world::World};

/// More grants wait for the next turn, and so for newer reads.
const GRANTS_PER_TURN: usize = 25;

pub enum Step {
    ListSlots,
    CopyCredentials(BTreeMap<String, ByteString>),
    Publish(Targets),
    SetFinalizers(Id, Vec<String>),
    SetStatus(Id, Box<PoolStatus>),
    Grant(Offer),
    /// Reads the holder's Node afresh, because two watches give no order between them.
    ReadHolder(Box<Slot>),
    Excuse(Id, Option<String>),
    Free {
        slot: Box<Slot>,
        why: Freed,
    },
    /// Releases the node's claim, then patches the Node.
    StandIn {
        node: Box<Node>,
        patch: Option<Value>,
        why: &'static str,
    },
}

#[derive(Default)]
pub struct Plan {
    /// The steps that all others rely on.
    pub first: Vec<Step>,
    /// Independent chains of steps, each under a key that is the same from turn to turn.
    pub chains: Vec<(String, Vec<Step>)>,
    pub memory: Memory,
    pub wake: Option<Timestamp>,
    /// Why nothing may be done.
    pub blocked: Option<String>,
}

/// One run through the rules.
struct Pass<'a> {
    world: &'a World,
    timers: &'a Timers,
    clock: Clock,
    before: &'a Memory,
    memory: Memory,
    /// By the holder's UID.
    slots: HashMap<&'a str, &'a Slot>,
    /// The names of the nodes that have a Ready agent pod.
    agents: HashSet<&'a str>,
}

pub fn plan(world: &World, memory: &Memory, timers: &Timers, now: Timestamp) -> Plan {
    let unchanged = || Plan { memory: memory.clone(), ..Plan::default() };
    let published = world.targets.only().map(|map| &map.targets);
    if let Some(Stored::Unreadable(problem @ Unreadable::Newer(_))) = published {
        return Plan {
            blocked: Some(format!("the ConfigMap bootc-targets {problem}; upgrade this coordinator")),
            ..unchanged()
        };
    }
    if world.slots_in_doubt {
        return Plan { first: vec![Step::ListSlots], ..unchanged() };
    }
    let published = published.and_then(Stored::present);
    let mut pass = Pass {
        world,
        timers,
        clock: Clock::at(now),
        before: memory,
        memory: memory.carried_over(world),
        slots: world.slots.iter().map(|slot| (slot.node_uid.as_str(), slot)).collect(),
        agents: world.agents.iter().filter(|pod| pod.ready).map(|pod| pod.node.as_str()).collect(),
    };

    // What we remember outlives damage to the ConfigMap, and edits by hand.
    let previous = memory.targets.as_ref().or(published);
    let mut pools: Vec<_> = world.pools.iter().collect();
    pools.sort_by_key(|pool| &pool.id.name);
    let drafts =
        pools.iter().map(|pool| entry::draft(pool, previous.and_then(|targets| targets.pool(&pool.id.uid)), world));
    let mut drafts: Vec<_> = drafts.collect();
    entry::keep_within_limit(&mut drafts, previous);
    let entries = |drafts: &[Draft]| Targets { pools: drafts.iter().filter_map(|draft| draft.entry.clone()).collect() };

    let selecting = entries(&drafts);
    let mut chains: Vec<_> =
        drafts.iter_mut().map(|draft| (draft.pool.id.uid.clone(), pass.serve(draft, &selecting))).collect();
    let orphans = world.slots.iter().filter(|slot| world.pools.get(&slot.pool_uid).is_none());
    chains.extend(orphans.map(|slot| (slot.id.uid.clone(), pass.holder(slot, None).step.into_iter().collect())));
    let targets = entries(&drafts);
    chains.extend(
        world.nodes.iter().filter_map(|node| Some((node.id.uid.clone(), vec![pass.stand_in(node, &targets)?]))),
    );

    let mut first = Vec::new();
    let copies: BTreeMap<_, _> =
        drafts.iter().filter_map(|draft| Some((draft.pool.id.uid.clone(), draft.credentials.clone()?))).collect();
    if world.copies.only().map(|secret| &secret.data) != Some(&copies).filter(|copies| !copies.is_empty()) {
        first.push(Step::CopyCredentials(copies));
    }
    // Before the status: a leader that finds the status ahead of the targets would forget a halt.
    if published != Some(&targets) {
        first.push(Step::Publish(targets.clone()));
    }
    pass.memory.targets = Some(targets);
    Plan { first, chains, memory: pass.memory, wake: pass.clock.wake, blocked: None }
}

impl<'a> Pass<'a> {
    /// Completes the pool's entry, and returns its steps. A failure is in the
    /// status before the slot that shows it is freed.
    fn serve(&mut self, draft: &mut Draft<'a>, selecting: &Targets) -> Vec<Step> {
        let pool = draft.pool;
        if !pool.deleting && !pool.finalizers.iter().any(|finalizer| finalizer == POOL_FINALIZER) {
            return vec![Step::SetFinalizers(
                pool.id.clone(),
                [&pool.finalizers[..], &[POOL_FINALIZER.to_owned()]].concat(),
            )];
        }
        let slots = self.world.slots.iter().filter(|slot| slot.pool_uid == pool.id.uid);
        let holders: Vec<_> = slots.map(|slot| self.holder(slot, draft.entry.as_ref())).collect();
        if pool.deleting {
            return self.dissolve(pool, holders);
        }

        let members = draft.entry.as_ref().map_or(Vec::new(), |entry| self.members(entry, selecting));
        let ledger = self.ledger(draft, &members, &holders);
        if let Some(entry) = &mut draft.entry {
            entry.hold = ledger.halt.as_ref().map(|_| Hold::Halted).or(entry.hold);
            ledger::follow_good_images(entry, &members, &ledger);
        }
        let queue = draft.queue(&members, &holders, &ledger);
        let verdicts = queue.as_ref().map_or(Vec::new(), queue::Queue::verdicts);

        let status = self.status(draft, &members, &holders, ledger.clone(), &verdicts);
        let mut steps: Vec<_> = self.status_step(pool, status).into_iter().collect();
        steps.extend(holders.iter().filter_map(|holder| self.take_back(holder.slot, draft.entry.as_ref())));
        let grants = verdicts.iter().filter_map(|(member, verdict)| offer(draft.entry.as_ref()?, member, verdict));
        let grants: Vec<_> = grants.take(GRANTS_PER_TURN).map(Step::Grant).collect();
        steps.extend(holders.into_iter().filter_map(|holder| holder.step).chain(grants));
        steps
    }

    /// A deleted pool has left the targets. It goes once its nodes are clean and its slots are gone.
    fn dissolve(&mut self, pool: &Pool, holders: Vec<holders::Holder<'a>>) -> Vec<Step> {
        let names_pool = |node: &&Node| match node.record() {
            Some(record) => record.pool_uid.as_ref() == Some(&pool.id.uid),
            None => node.ours.report.pool.as_ref() == Some(&pool.id.name),
        };
        let mut awaited: Vec<_> =
            self.world.nodes.iter().filter(names_pool).map(|node| node.id.name.as_str()).collect();
        awaited.extend(holders.iter().map(|holder| holder.slot.node.as_str()));
        awaited.sort_unstable();
        awaited.dedup();
        if awaited.is_empty() {
            let others: Vec<_> =
                pool.finalizers.iter().filter(|finalizer| *finalizer != POOL_FINALIZER).cloned().collect();
            return Vec::from_iter((others != pool.finalizers).then(|| Step::SetFinalizers(pool.id.clone(), others)));
        }
        let status = status::while_deleting(pool, &awaited, self.clock.now);
        let slots = holders.into_iter().filter_map(|holder| holder.step.or_else(|| self.take_back(holder.slot, None)));
        let mut steps: Vec<_> = slots.collect();
        steps.extend(self.status_step(pool, status));
        steps
    }
}

fn offer(entry: &Entry, member: &Member, verdict: &queue::Verdict) -> Option<Offer> {
    let queue::Verdict::Grant(name) = verdict else { return None };
    Some(Offer {
        name: name.clone(),
        pool: entry.name.clone(),
        pool_uid: entry.uid.clone(),
        node: member.node.id.name.clone(),
        node_uid: member.node.id.uid.clone(),
        image: entry.goal(member.gated)?.image.clone(),
    })
}
