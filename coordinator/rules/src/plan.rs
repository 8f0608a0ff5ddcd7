//! One round over all pools: the writes that the world calls for.

use std::{cell::RefCell, collections::BTreeMap};

use bootc_model::{
    pool::{Pool, Query},
    stored::{Stored, Unreadable},
    targets::Targets,
    time::Clock,
};
use jiff::Timestamp;

use crate::{
    context::Context,
    draft::{PoolDraft, draft, keep_within_limit},
    holders::holder,
    member::is_busy,
    memory::Memory,
    pipeline::serve,
    profile::Scope,
    report::PoolReport,
    roster::Roster,
    stand_in::stand_in,
    step::Step,
    timers::Timers,
    world::World,
};

#[derive(Default)]
pub struct Plan {
    /// The steps that all others rely on.
    pub first: Vec<Step>,
    /// Independent chains of steps, each under a key that is the same from round to round.
    pub chains: Vec<(String, Vec<Step>)>,
    /// The health queries to put, by pool UID.
    pub asks: BTreeMap<String, Query>,
    pub reports: Vec<PoolReport>,
    pub memory: Memory,
    pub wake: Option<Timestamp>,
    /// Why nothing may be done.
    pub blocked: Option<String>,
}

pub fn plan(world: &World, roster: &mut Roster, memory: &Memory, timers: &Timers, now: Timestamp) -> Plan {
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
    // What we remember outlives damage to the ConfigMap, and edits by hand.
    let drafts = drafts(world, memory.targets.as_ref().or(published));
    let drafted = Targets { pools: drafts.iter().filter_map(|draft| draft.entry.clone()).collect() };
    roster.follow(world, drafts.iter().filter_map(Scope::of).collect());

    let slots = world.slots.iter().map(|slot| (slot.node_uid.as_str(), slot)).collect();
    let (clock, timed) = (Clock::at(now), RefCell::default());
    let cx = Context { world, memory, timers, clock: &clock, slots: &slots, timed: &timed };
    let (mut plan, mut targets) = (Plan { memory: memory.carried_over(world), ..Plan::default() }, Targets::default());
    let mut control_planes_down = control_planes_down(cx, roster);
    for draft in &drafts {
        let uid = || draft.pool.id.uid.clone();
        let served = serve(cx, draft, roster.of(&uid()), &drafted, &control_planes_down);
        control_planes_down = served.control_planes_down.unwrap_or(control_planes_down);
        targets.pools.extend(served.entry);
        plan.chains.push((uid(), served.steps));
        plan.asks.extend(served.ask.map(|query| (uid(), query)));
        plan.reports.extend(served.report);
        plan.memory.workloads.extend(served.workloads);
        plan.memory.were_whole.extend(served.were_whole.map(|whole| (uid(), whole)));
        plan.memory.work.extend(served.work.map(|poll| (uid(), poll)));
    }
    let orphans = world.slots.iter().filter(|slot| world.pools.get(&slot.pool_uid).is_none());
    plan.chains.extend(orphans.map(|slot| (slot.id.uid.clone(), Vec::from_iter(holder(cx, slot, None).step))));
    let unattended = roster.unattended.iter().filter_map(|uid| world.nodes.get(uid));
    plan.chains.extend(unattended.filter_map(|node| Some((node.id.uid.clone(), stand_in(cx, node, &targets)?))));

    // Before the status: a leader that finds the status ahead of the targets would forget a halt.
    let publish = (published != Some(&targets)).then(|| Step::Publish(targets.clone()));
    let first = copy_credentials(world, &drafts).into_iter().chain(publish).collect();
    let memory = Memory { targets: Some(targets), since: timed.take(), ..plan.memory };
    Plan { first, memory, wake: clock.wake(), ..plan }
}

/// In the order of the pools' names.
fn drafts<'a>(world: &'a World, previous: Option<&Targets>) -> Vec<PoolDraft<'a>> {
    let mut pools = Vec::from_iter(world.pools.iter());
    pools.sort_by_key(|pool| &pool.id.name);
    let entry = |pool: &Pool| previous.and_then(|targets| targets.pool(&pool.id.uid));
    let mut drafts = Vec::from_iter(pools.into_iter().map(|pool| draft(pool, entry(pool), world)));
    keep_within_limit(&mut drafts, previous);
    drafts
}

fn control_planes_down(cx: Context, roster: &Roster) -> Vec<String> {
    let nodes = roster.control_planes.iter().filter_map(|uid| cx.world.nodes.get(uid));
    let down = nodes
        .filter(|node| !node.ready || is_busy(cx.slot_of(node), node.operation().is_some(), node.ours.report.phase));
    down.map(|node| node.id.uid.clone()).collect()
}

fn copy_credentials(world: &World, drafts: &[PoolDraft]) -> Option<Step> {
    let copies =
        BTreeMap::from_iter(drafts.iter().filter_map(|it| Some((it.pool.id.uid.clone(), it.credentials.clone()?))));
    let differs = world.copies.only().map(|secret| &secret.data) != Some(&copies).filter(|copies| !copies.is_empty());
    differs.then_some(Step::CopyCredentials(copies))
}
