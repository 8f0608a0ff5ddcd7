//! The fleet's rules, as one pure function from the world to the writes that it calls for.
//!
//! For each pool: `entry` settles its target, `holders` looks after its slots,
//! `ledger` counts its failures, `recovery` follows the workloads that were moved, `holds` and `canary` say whether it may go on,
//! `queue` picks who goes next, and `status` tells. They see a node as a `member`.

mod canary;
mod entry;
mod good_images;
mod health;
mod holders;
mod holds;
mod ledger;
mod member;
mod memory;
mod profile;
mod queue;
mod recovery;
mod roster;
mod stall;
mod stand_in;
mod status;
#[cfg(test)]
mod tests;
mod view;

use std::collections::{BTreeMap, HashMap};

use bootc_shared::{
    api::Id,
    image::Target,
    names::POOL_FINALIZER,
    node::{Node, Ours},
    pool::PoolStatus,
    report::Reason,
    slot::{Offer, Slot},
    stored::{Stored, Unreadable},
    targets::{Entry, Hold, Targets, Who},
    time::Clock,
    workload::Baseline,
};
pub use health::QUERY;
pub use holders::Freed;
use jiff::Timestamp;
use k8s_openapi::ByteString;
pub use memory::{Memory, Trial, Work};
pub use queue::{Verdict, Wait};
pub use roster::Roster;
pub use view::PoolView;

use self::{
    canary::canary_hold,
    entry::Draft,
    good_images::Proof,
    holds::{Held, Rollout, retreat},
    ledger::Ledger,
    member::{Member, is_busy},
    memory::Fact,
    profile::Aim,
    queue::Queue,
    status::Outlook,
};
use crate::{flags::Timers, pool::Pool, prometheus::Query, world::World};

/// More grants wait for the next turn, and so for newer reads.
const GRANTS_PER_TURN: usize = 25;

#[derive(Clone, Debug)]
pub enum Step {
    ListSlots,
    CopyCredentials(BTreeMap<String, ByteString>),
    Publish(Targets),
    SetFinalizers(Id, Vec<String>),
    SetStatus(Id, Box<PoolStatus>),
    Grant(Offer),
    /// Reads the holder's Node afresh, because two watches give no order between them.
    ReadHolder(Box<Slot>),
    /// Fails unless the Node is still this version, for a write to another object that rests on it.
    ConfirmNode(Id),
    Excuse(Id, Option<String>),
    /// For the slot or pool with the UID `scope`. `locate` asks where their pods are.
    ReadWorkloads {
        scope: String,
        baselines: Vec<Baseline>,
        locate: bool,
    },
    /// Looks for a Ready pod on the `updated` nodes, and failing that for any pod on them or the `others`.
    LookForWork {
        pool: String,
        trial: Trial,
        updated: Vec<String>,
        others: Vec<String>,
    },
    Free {
        slot: Box<Slot>,
        why: Freed,
    },
    /// Releases the node's claim, then makes our part of the Node `ours`.
    StandIn {
        node: Box<Node>,
        ours: Box<Ours>,
        why: &'static str,
    },
}

#[derive(Default)]
pub struct Plan {
    /// The steps that all others rely on.
    pub first: Vec<Step>,
    /// Independent chains of steps, each under a key that is the same from turn to turn.
    pub chains: Vec<(String, Vec<Step>)>,
    /// The health queries to put, by pool UID.
    pub asks: BTreeMap<String, Query>,
    pub memory: Memory,
    pub wake: Option<Timestamp>,
    /// Why nothing may be done.
    pub blocked: Option<String>,
}

/// One run through the rules.
struct Pass<'a> {
    world: &'a World,
    roster: &'a Roster,
    timers: &'a Timers,
    clock: Clock,
    before: &'a Memory,
    memory: Memory,
    /// By the holder's UID.
    slots: HashMap<&'a str, &'a Slot>,
    /// The UIDs of the control-plane nodes that are not Ready or are updating, grants of this pass included.
    control_planes_down: Vec<String>,
    asks: BTreeMap<String, Query>,
    /// By pool UID: what its health query objects to.
    unhealthy: BTreeMap<String, String>,
    /// Only for those who ask, since they take time in a large pool.
    views: Option<&'a mut Vec<PoolView>>,
}

pub fn plan(world: &World, roster: &mut Roster, memory: &Memory, timers: &Timers, now: Timestamp) -> Plan {
    run(world, roster, memory, timers, now, None)
}

/// What the same plan rests on, for each pool.
pub fn explain(world: &World, memory: &Memory, timers: &Timers, now: Timestamp) -> Vec<PoolView> {
    let mut views = Vec::new();
    run(world, &mut Roster::default(), memory, timers, now, Some(&mut views));
    views
}

fn run(
    world: &World,
    roster: &mut Roster,
    memory: &Memory,
    timers: &Timers,
    now: Timestamp,
    views: Option<&mut Vec<PoolView>>,
) -> Plan {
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
    let previous = memory.targets.as_ref().or(published);
    let mut pools: Vec<_> = world.pools.iter().collect();
    pools.sort_by_key(|pool| &pool.id.name);
    let drafts =
        pools.iter().map(|pool| entry::draft(pool, previous.and_then(|targets| targets.pool(&pool.id.uid)), world));
    let mut drafts: Vec<_> = drafts.collect();
    entry::keep_within_limit(&mut drafts, previous);
    let entries = |drafts: &[Draft]| Targets { pools: drafts.iter().filter_map(|draft| draft.entry.clone()).collect() };

    roster.follow(world, drafts.iter().filter_map(Aim::of).collect());
    let slots: HashMap<_, _> = world.slots.iter().map(|slot| (slot.node_uid.as_str(), slot)).collect();
    let down = roster.control_planes.iter().filter_map(|uid| world.nodes.get(uid)).filter(|node| {
        !node.ready
            || is_busy(slots.get(node.id.uid.as_str()).copied(), node.update().is_some(), node.ours.report.phase)
    });
    let mut pass = Pass {
        control_planes_down: down.map(|node| node.id.uid.clone()).collect(),
        asks: BTreeMap::new(),
        unhealthy: BTreeMap::new(),
        views,
        world,
        roster,
        timers,
        clock: Clock::at(now),
        before: memory,
        memory: memory.carried_over(world),
        slots,
    };

    let selecting = entries(&drafts);
    let mut chains: Vec<_> =
        drafts.iter_mut().map(|draft| (draft.pool.id.uid.clone(), pass.serve(draft, &selecting))).collect();
    let orphans = world.slots.iter().filter(|slot| world.pools.get(&slot.pool_uid).is_none());
    chains.extend(orphans.map(|slot| (slot.id.uid.clone(), pass.holder(slot, None).step.into_iter().collect())));
    let targets = entries(&drafts);
    let unattended = roster.unattended.iter().filter_map(|uid| world.nodes.get(uid));
    chains.extend(unattended.filter_map(|node| Some((node.id.uid.clone(), pass.stand_in(node, &targets)?))));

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
    Plan { first, chains, asks: pass.asks, memory: pass.memory, wake: pass.clock.wake, blocked: None }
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
        let mut holders: Vec<_> = slots.map(|slot| self.holder(slot, draft.entry.as_ref())).collect();
        if pool.deleting {
            return self.dissolve(pool, holders);
        }

        let members = draft.entry.as_ref().map_or(Vec::new(), |entry| self.members(entry));
        let mut ledger = self.ledger(draft, &members, &holders);
        let recovery = self.follow_recovery(draft, &members, &mut holders, &mut ledger);
        let (held, proof) = self.hold(draft, &members, &mut ledger, selecting);
        let window = draft.entry.as_ref().and_then(|entry| entry.shut_until(entry.any_mover(), &mut self.clock));
        let verdicts = match draft.settings().zip(draft.entry.as_ref()) {
            Some((settings, entry)) => {
                let (slots, control_planes_down) =
                    (holders.iter().map(|holder| holder.slot).collect(), std::mem::take(&mut self.control_planes_down));
                let queue = Queue {
                    settings,
                    entry,
                    members: &members,
                    slots,
                    ledger: &ledger,
                    window_shut: window.is_some(),
                    control_planes_down,
                };
                self.pick(pool, queue)
            }
            None => members.iter().map(|member| (member, Verdict::Wait(Wait::Held(Hold::Invalid)))).collect(),
        };

        let unhealthy = self.unhealthy.get(&pool.id.uid).map(|problem| Reason::HealthCheckFailed.because(problem));
        let shut =
            window.flatten().map(|opens| Reason::OutsideWindow.because(format!("The next window opens at {opens}")));
        let held = held.into_iter().map(|held| held.reason.because(held.message));
        let obstacles: Vec<_> = unhealthy.into_iter().chain(held).chain(shut).chain(recovery.waiting.clone()).collect();
        let outlook = Outlook {
            members: &members,
            holders: &holders,
            verdicts: &verdicts,
            ledger: &ledger,
            recovery: &recovery,
            proof: &proof,
            obstacles: &obstacles,
            next_window: window.flatten(),
        };
        if let Some(views) = &mut self.views {
            let down = self.control_planes_down.iter().filter_map(|uid| self.world.nodes.get(uid));
            views.push(view::view(draft, &outlook, down.map(|node| node.id.name.clone()).collect()));
        }
        let status = self.status(draft, &outlook);
        let mut steps: Vec<_> = self.status_step(pool, status).into_iter().collect();
        steps.extend(holders.iter().filter_map(|holder| self.take_back(holder.slot, draft.entry.as_ref())));
        let target = draft.entry.as_ref().and_then(|entry| Some(&entry.target.as_ref()?.image));
        let grants = verdicts.iter().filter_map(|(member, verdict)| offer(draft.entry.as_ref()?, member, verdict));
        let grants: Vec<_> = grants
            .filter(|offer| !(recovery.unread && Some(&offer.image) == target))
            .take(GRANTS_PER_TURN)
            .map(Step::Grant)
            .collect();
        steps.extend(holders.into_iter().filter_map(|holder| holder.step).chain(grants));
        steps.extend(recovery.reads.into_iter().chain(proof.look));
        steps
    }

    /// Settles the entry's hold and good images. Returns the rules that hold the rollout.
    fn hold(
        &mut self,
        draft: &mut Draft,
        members: &[Member],
        ledger: &mut Ledger,
        targets: &Targets,
    ) -> (Vec<Held>, Proof) {
        let (pool, settings) = (draft.pool, draft.settings());
        let (mut held, mut cleared, mut proof) = (Vec::new(), false, Proof::default());
        let Some(entry) = &mut draft.entry else { return (held, proof) };
        if let Some((settings, target)) = settings.zip(entry.target.as_ref()) {
            let rollout = Rollout { pool, settings, entry, target, ledger, targets };
            held = self.holds(&rollout);
            cleared = held.is_empty();
            let running = ledger.halt.is_none() && entry.hold.is_none();
            let canary = self.follow_canary(&rollout, members, running, running && cleared);
            held.extend(canary_hold(&rollout, canary.as_ref().filter(|_| ledger.halt.is_none())));
            ledger.canary = canary;
        }
        entry.hold = ledger.halt.as_ref().map(|_| Hold::Halted).or(entry.hold).or(held.first().map(|held| held.hold));
        entry.on_trial = ledger.halt.is_none() && ledger.canary.as_ref().is_some_and(|canary| !canary.passed);
        let does_work = |digest: &_| self.does_work(&pool.id.uid, digest, members, &mut proof);
        good_images::follow(entry, members, ledger, &pool.rejected, cleared, does_work);

        let (retreat, nodes) = retreat(pool, settings, entry, members, ledger).unzip();
        (entry.retreat, entry.retreating) = (retreat, nodes.unwrap_or_default());
        (held, proof)
    }

    /// The queue's verdicts, with its grants held back until the health query has just said yes.
    fn pick<'q>(&mut self, pool: &Pool, mut queue: Queue<'q>) -> Vec<(&'q Member<'q>, Verdict)> {
        let mut verdicts = queue.verdicts();
        // An alert must stop neither the way back nor the cluster's growth on a proven image.
        let proven =
            queue.entry.last_good.as_ref().map(Target::digest) == queue.entry.goal(Who::JOINER).map(Target::digest);
        let is_checked = |member: &Member| queue.aims_at_target(member) && !(member.gated && proven);
        let mut checked = verdicts
            .iter_mut()
            .filter(|(member, verdict)| matches!(verdict, Verdict::Grant(_)) && is_checked(member))
            .peekable();
        let mut withheld = Vec::new();
        if checked.peek().is_some() {
            let wanting = Fact::WantsGrant { pool: pool.id.uid.clone() };
            let since = self.since(wanting.clone());
            match self.health(pool, since) {
                health::Verdict::Healthy => self.forget(&wanting),
                health::Verdict::Unknown | health::Verdict::Unhealthy(_) => {
                    for (member, verdict) in checked {
                        *verdict = Verdict::Wait(Wait::HealthCheck);
                        withheld.extend(member.ready.then_some(&member.node.id.uid));
                    }
                }
            }
        }
        self.control_planes_down = queue.control_planes_down;
        self.control_planes_down.retain(|uid| !withheld.contains(&uid));
        verdicts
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

fn offer(entry: &Entry, member: &Member, verdict: &Verdict) -> Option<Offer> {
    let Verdict::Grant(name) = verdict else { return None };
    Some(Offer {
        name: name.clone(),
        pool: entry.name.clone(),
        pool_uid: entry.uid.clone(),
        node: member.node.id.name.clone(),
        node_uid: member.node.id.uid.clone(),
        claimed: member.node.claim.is_some(),
        image: entry.goal(member.who())?.image.clone(),
    })
}
