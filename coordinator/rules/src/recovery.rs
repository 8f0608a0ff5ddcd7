//! The workloads that drains have moved: a slot waits for them, and one that stays degraded defers nodes or fails
//! the image.

use std::{collections::BTreeSet, time::Duration};

use bootc_model::{
    cause::{Cause, Reason},
    image::Target,
    pool::{DEFAULT_RECOVERY_TIMEOUT, DegradedWorkload, Halt},
    signal::signal,
    slot::{Outcome, Slot},
    text::some_of,
    workload::{Baseline, Standing},
};
use jiff::Timestamp;

use crate::{
    context::Context,
    failures,
    fleet::Fleet,
    holders::Holder,
    memory::{Fact, Poll, WereWhole, WorkloadPolls},
    rollout::RolloutState,
    step::Step,
    world::World,
};

#[derive(Default)]
pub struct Recovery {
    /// The UIDs of the slots that wait.
    pub kept: Vec<String>,
    /// The workloads that the rollout waits for, in words.
    awaited: BTreeSet<String>,
    /// Some are awaited past the timeout, since they cannot be read or listed.
    pub overdue: bool,
    /// The last poll of a degraded workload does not say whom it defers or blames.
    pub unread: bool,
    pub reads: Vec<Step>,
    /// These two are for the next round's memory.
    pub polls: WorkloadPolls,
    pub were_whole: Option<WereWhole>,
}

/// The workloads that one slot or pool waits for.
struct Watchlist<'a> {
    /// Those that are not known to have recovered, each with its last poll.
    open: Vec<(Baseline, Option<&'a Poll<Standing>>)>,
    polls: WorkloadPolls,
    read: Option<Step>,
}

impl Recovery {
    pub fn cause(&self) -> Option<Cause> {
        let message = || format!("The rollout waits for these workloads to recover: {}", some_of(&self.awaited));
        (!self.awaited.is_empty()).then(|| Reason::WaitingForRecovery.because(message()))
    }
}

pub fn follow(cx: Context, fleet: Fleet, rollout: RolloutState) -> (RolloutState, Recovery) {
    let timeout = fleet.pool.settings.as_ref().map_or(DEFAULT_RECOVERY_TIMEOUT, |settings| settings.recovery_timeout);
    let Some(target) = fleet.target() else { return (rollout, Recovery::default()) };
    if timeout.is_zero() {
        return (RolloutState { degraded: Vec::new(), ..rollout }, Recovery::default());
    }
    let (rollout, recovery) = keep_slots(cx, fleet, target, timeout, rollout);
    let degraded = watchlist(cx, &fleet.pool.id.uid, rollout.degraded.iter().map(|it| it.baseline.clone()), true);
    let errors = degraded
        .open
        .iter()
        .filter_map(|(baseline, poll)| Some((baseline, &poll.filter(|it| it.found.is_err())?.found)));
    let errors = Vec::from_iter(errors.map(|(baseline, found)| describe(baseline, found)));
    let too_long = !errors.is_empty() && cx.has_lasted(Fact::Unreadable { pool: fleet.pool.id.uid.clone() }, timeout);

    let rollout = RolloutState { degraded: deferring(fleet, &rollout.degraded, &degraded), ..rollout };
    let rollout = degraded
        .open
        .iter()
        .fold(rollout, |rollout, (baseline, poll)| blame(cx, fleet, rollout, baseline, lacking(*poll)));
    let recovery = Recovery {
        overdue: recovery.overdue || too_long,
        unread: degraded.open.iter().any(|(_, poll)| lacking(*poll).is_none()),
        awaited: recovery.awaited.into_iter().chain(errors).collect(),
        reads: recovery.reads.into_iter().chain(degraded.read).collect(),
        polls: recovery.polls.into_iter().chain(degraded.polls).collect(),
        ..recovery
    };
    (rollout, recovery)
}

/// A slot is kept until its workloads have recovered, or until the timeout lists them as degraded.
fn keep_slots(
    cx: Context,
    fleet: Fleet,
    target: &Target,
    timeout: Duration,
    mut rollout: RolloutState,
) -> (RolloutState, Recovery) {
    let is_for_target = |slot: &Slot| slot.image.as_ref() == Some(&target.image);
    let identity = |baseline: &Baseline| (baseline.workload.uid.clone(), baseline.template.clone());
    let earlier = cx.memory.were_whole.get(&fleet.pool.id.uid).filter(|(digest, _)| digest == target.digest());
    let noted = fleet.holders.iter().filter(|holder| is_for_target(holder.slot)).flat_map(|it| &it.slot.workloads);
    let noted = noted.filter(|baseline| baseline.whole).map(identity);
    let were_whole = BTreeSet::from_iter(earlier.into_iter().flat_map(|(_, whole)| whole.clone()).chain(noted));

    let mut recovery = Recovery::default();
    for &Holder { slot, .. } in
        fleet.holders.iter().filter(|it| it.registered_again || awaits_recovery(it.slot, cx.world))
    {
        let timed_out = cx.has_lasted(Fact::Finished { slot: slot.id.uid.clone() }, timeout);
        // If an earlier drain for this target is why it was not whole, its pods may be crashing already. What a drain
        // for another target has moved is not this image's doing.
        let whole = |baseline: &Baseline| is_for_target(slot) && were_whole.contains(&identity(baseline));
        let baselines = slot.workloads.iter().map(|it| Baseline { whole: whole(it), ..it.clone() });
        let locate = slot.workloads.iter().any(|it| it.whole != whole(it));
        let Watchlist { open, polls, read } = watchlist(cx, &slot.id.uid, baselines, locate);
        for (baseline, poll) in open {
            let found = poll.filter(|poll| poll.streak == 0).map(|poll| &poll.found);
            let is_listed = timed_out && matches!(found, Some(Ok(_))) && rollout.degrade(baseline.clone());
            if !is_listed {
                recovery.kept.push(slot.id.uid.clone());
                recovery.overdue |= timed_out && found.is_some();
                recovery.awaited.extend(found.map(|found| describe(&baseline, found)));
            }
        }
        recovery.polls.extend(polls);
        recovery.reads.extend(read);
    }
    let were_whole = (!were_whole.is_empty()).then(|| (target.digest().clone(), were_whole));
    (rollout, Recovery { were_whole, ..recovery })
}

/// The workloads that are still degraded, each with the outdated nodes that hold its Ready pods.
fn deferring(fleet: Fleet, listed: &[DegradedWorkload], degraded: &Watchlist) -> Vec<DegradedWorkload> {
    let mut deferred = BTreeSet::new();
    let entry = |(baseline, poll): &(Baseline, _)| {
        let mut deferred_nodes: Vec<_> = match lacking(*poll) {
            Some(standing) => standing.ready_on.iter().cloned().collect(),
            None => {
                listed.iter().filter(|it| it.baseline == *baseline).flat_map(|it| it.deferred_nodes.clone()).collect()
            }
        };
        deferred_nodes
            .retain(|name| fleet.member(name).is_some_and(|it| !it.runs_target) && deferred.insert(name.clone()));
        DegradedWorkload { baseline: baseline.clone(), deferred_nodes }
    };
    degraded.open.iter().map(entry).collect()
}

/// Halts the rollout if a degraded workload's pods crash on the target, and nothing else explains that.
fn blame(
    cx: Context,
    fleet: Fleet,
    rollout: RolloutState,
    baseline: &Baseline,
    now: Option<&Standing>,
) -> RolloutState {
    // On an image that the whole pool has run, there is nothing to compare a crash with.
    let may_blame = baseline.whole && baseline.template.is_some() && !fleet.is_established(&rollout);
    let crashing_on =
        now.filter(|now| may_blame && now.template == baseline.template).into_iter().flat_map(|now| &now.crashing_on);
    // A crash on any other image clears this one.
    let culprits: Option<Vec<_>> =
        crashing_on.map(|name| fleet.member(name).filter(|member| member.runs_target)).collect();
    let Some(culprits) = culprits.filter(|culprits| !culprits.is_empty()) else { return rollout };
    let halt = rollout.halt.clone().filter(|halt| *halt != Halt::Rejected);
    let halt = halt.or(Some(Halt::Failures(format!("the pods of {} crash on it", baseline.workload))));
    let failures =
        culprits.into_iter().map(|member| failures::of_member(member, Reason::WorkloadsNotRecovered, cx.clock.now));
    failures.fold(RolloutState { halt, ..rollout }, RolloutState::with_failure)
}

/// `scope` is the UID of the slot or pool. `locate` asks where the pods are.
fn watchlist<'a>(
    cx: Context<'a>,
    scope: &str,
    baselines: impl Iterator<Item = Baseline>,
    locate: bool,
) -> Watchlist<'a> {
    let key = |baseline: &Baseline| (scope.to_owned(), baseline.controller.clone());
    let mut open =
        Vec::from_iter(baselines.map(|it| (cx.memory.workloads.get(&key(&it)), it)).map(|(poll, it)| (it, poll)));
    let polls = open.iter().filter_map(|(baseline, poll)| Some((key(baseline), (*poll)?.clone()))).collect();
    open.retain(|(_, poll)| !poll.is_some_and(Poll::is_steady));
    let baselines =
        Vec::from_iter(open.iter().filter(|(_, poll)| cx.is_due(*poll)).map(|(baseline, _)| baseline.clone()));
    let read = (!baselines.is_empty()).then(|| Step::ReadWorkloads { scope: scope.to_owned(), baselines, locate });
    Watchlist { open, polls, read }
}

/// How a workload stands, if its last poll has found that it lacks pods.
fn lacking(poll: Option<&Poll<Standing>>) -> Option<&Standing> {
    poll.filter(|poll| poll.streak == 0)?.found.as_ref().ok()
}

/// A drain that was given up has moved pods too. Once an autoscaler takes the node, the pace is no longer ours.
fn awaits_recovery(slot: &Slot, world: &World) -> bool {
    let is_taken = |node| signal(node, world.claim_of(node), Timestamp::MIN).is_some();
    let counts = |node| slot.outcome == Some(Outcome::Updated) || !is_taken(node);
    slot.awaits_recovery() && world.nodes.get(&slot.node_uid).is_some_and(counts)
}

fn describe(baseline: &Baseline, found: &Result<Standing, String>) -> String {
    match found {
        Ok(now) => format!("{} ({} of {} Ready)", baseline.workload, now.ready, baseline.needs(now)),
        Err(error) => format!("{} ({error})", baseline.workload),
    }
}
