//! One pool's round, as a line of functions from values to values.

use bootc_model::{
    entry::Entry,
    names::POOL_FINALIZER,
    node::Node,
    pool::{Pool, Query},
    slot::Offer,
    targets::Targets,
};

use crate::{
    canary,
    context::Context,
    draft::{PoolDraft, Trouble},
    failures,
    findings::{self, Findings},
    fleet::Fleet,
    good_images,
    holders::{Holder, holder, take_back},
    holds,
    member::{Member, members},
    memory::{Poll, WereWhole, WorkloadPolls},
    profile::Profile,
    queue::{self, Queue},
    recovery::{self, Recovery},
    report::{PoolReport, Turn},
    rollout::RolloutState,
    status,
    step::{Step, Trial, Work},
    way_back,
};

/// More grants wait for the next round, and so for newer reads.
const GRANTS_PER_ROUND: usize = 25;

/// What comes of a pool's round.
#[derive(Default)]
pub struct Served {
    pub entry: Option<Entry>,
    /// Each relies on those before it.
    pub steps: Vec<Step>,
    pub ask: Option<Query>,
    /// A pool has none while it is new, or is being deleted.
    pub report: Option<PoolReport>,
    /// As in `Queue`, if this round may have changed them.
    pub control_planes_down: Option<Vec<String>>,
    /// These three are for the next round's memory.
    pub workloads: WorkloadPolls,
    pub were_whole: Option<WereWhole>,
    pub work: Option<(Trial, Poll<Work>)>,
}

/// `targets` has every pool's entry as it was drafted.
pub fn serve(
    cx: Context,
    draft: &PoolDraft,
    profiles: &[Profile],
    targets: &Targets,
    control_planes_down: &[String],
) -> Served {
    let (pool, entry) = (draft.pool, draft.entry.as_ref());
    let only = |steps| Served { entry: entry.cloned(), steps, ..Served::default() };
    if !pool.deleting && !pool.finalizers.iter().any(|finalizer| finalizer == POOL_FINALIZER) {
        let finalizers = [&pool.finalizers[..], &[POOL_FINALIZER.to_owned()]].concat();
        return only(vec![Step::SetFinalizers(pool.id.clone(), finalizers)]);
    }
    let slots = cx.world.slots.iter().filter(|slot| slot.pool_uid == pool.id.uid);
    let holders = Vec::from_iter(slots.map(|slot| holder(cx, slot, entry)));
    if pool.deleting {
        return only(dissolve(cx, pool, holders));
    }
    let entry = good_images::restored(entry.cloned().unwrap_or_default(), &pool.status);
    let members = members(cx, profiles, &entry);
    let fleet = Fleet { pool, settings: draft.settings(), entry: &entry, members: &members, holders: &holders };
    let served = roll_out(cx, draft, fleet, targets, control_planes_down);
    let Some(trouble @ Trouble::Status(_)) = &draft.trouble else { return served };
    // Only the report stands. No finished slot is freed, since the failure that it may show could not be counted.
    let status = status::write(cx, pool, status::while_unreadable(pool, &trouble.cause(), cx.clock.now));
    let steps = holders.iter().filter_map(|holder| take_back(cx, holder.slot, None)).chain(status).collect();
    Served { report: served.report, ..only(steps) }
}

fn roll_out(cx: Context, draft: &PoolDraft, fleet: Fleet, targets: &Targets, control_planes_down: &[String]) -> Served {
    // What is known against the target.
    let entry = failures::excuse_outages(cx, fleet);
    let fleet = fleet.with(&entry);
    let rollout = RolloutState::of(fleet.pool, fleet.target(), cx.clock.now);
    let rollout = failures::count(cx, fleet, rollout);
    let (rollout, recovery) = recovery::follow(cx, fleet, rollout);

    // Whether it may go on.
    let held = holds::of(cx, fleet, &rollout, targets);
    let cleared = fleet.settings.is_some() && held.is_empty() && !draft.is_in_doubt();
    let (rollout, soak) = canary::follow(cx, fleet, rollout, cleared);
    let held = Vec::from_iter(held.into_iter().chain(canary::hold(fleet, &rollout)));

    // What the agents are told.
    let entry = holds::publish(&entry, &rollout, &held);
    let (entry, proof) = good_images::follow(cx, fleet.with(&entry), &rollout, cleared);
    let entry = way_back::publish(fleet.with(&entry), &rollout);
    let fleet = fleet.with(&entry);

    // Who goes next, and what people are told.
    let queue = queue::of(cx, fleet, &rollout, control_planes_down);
    let found = Findings { rollout, recovery: &recovery, held: &held, soak: &soak, proof: &proof, queue: &queue };
    let report = findings::report(cx, draft, fleet, found);

    // A failure is in the status before the slot that shows it is freed.
    let published = draft.entry.as_ref().map(|_| entry.clone());
    let steps = status::write(cx, fleet.pool, report.status(fleet.pool, cx.clock.now))
        .into_iter()
        .chain(fleet.holders.iter().filter_map(|holder| take_back(cx, holder.slot, published.as_ref())))
        .chain(fleet.holders.iter().filter_map(|holder| unless_kept(holder, &recovery)))
        .chain(grants(fleet, &queue, &recovery))
        .chain(recovery.reads.iter().cloned())
        .chain(proof.read)
        .collect();
    Served {
        entry: published,
        steps,
        ask: queue.check.ask.or(soak.ask),
        report: Some(report),
        control_planes_down: Some(queue.control_planes_down),
        workloads: recovery.polls,
        were_whole: recovery.were_whole,
        work: proof.poll,
    }
}

fn unless_kept(holder: &Holder, recovery: &Recovery) -> Option<Step> {
    holder
        .step
        .clone()
        .filter(|step| !(matches!(step, Step::Free { .. }) && recovery.kept.contains(&holder.slot.id.uid)))
}

fn grants(fleet: Fleet, queue: &Queue, recovery: &Recovery) -> Vec<Step> {
    let offer = |(member, turn): &(&Member, Turn)| {
        let Turn::Grant(name) = turn else { return None };
        let goal = fleet
            .entry
            .goal(member.who())
            .filter(|goal| !recovery.unread || Some(&goal.image) != fleet.target().map(|it| &it.image))?;
        Some(Step::Grant(Offer {
            name: name.clone(),
            pool: fleet.entry.name.clone(),
            pool_uid: fleet.entry.uid.clone(),
            node: member.node.id.name.clone(),
            node_uid: member.node.id.uid.clone(),
            claimed: member.node.claim.is_some(),
            image: goal.image.clone(),
        }))
    };
    queue.turns.iter().filter_map(offer).take(GRANTS_PER_ROUND).collect()
}

/// A deleted pool has left the targets. It goes once its nodes are clean and its slots are gone.
fn dissolve(cx: Context, pool: &Pool, holders: Vec<Holder>) -> Vec<Step> {
    let names_pool = |node: &&Node| match node.record() {
        Some(record) => record.pool_uid.as_ref() == Some(&pool.id.uid),
        None => node.ours.report.pool.as_ref() == Some(&pool.id.name),
    };
    let mut awaited: Vec<_> = cx.world.nodes.iter().filter(names_pool).map(|node| node.id.name.as_str()).collect();
    awaited.extend(holders.iter().map(|holder| holder.slot.node.as_str()));
    awaited.sort_unstable();
    awaited.dedup();
    if awaited.is_empty() {
        let others: Vec<_> = pool.finalizers.iter().filter(|finalizer| *finalizer != POOL_FINALIZER).cloned().collect();
        return Vec::from_iter((others != pool.finalizers).then(|| Step::SetFinalizers(pool.id.clone(), others)));
    }
    let status = status::while_deleting(pool, &awaited, cx.clock.now);
    let slots = holders.into_iter().filter_map(|holder| holder.step.or_else(|| take_back(cx, holder.slot, None)));
    let mut steps: Vec<_> = slots.collect();
    steps.extend(status::write(cx, pool, status));
    steps
}
