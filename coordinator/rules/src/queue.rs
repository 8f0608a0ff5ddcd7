//! Who goes next: for every node of a pool, a slot or the reason for waiting.

use std::collections::BTreeSet;

use bootc_model::{
    cause::Reason,
    entry::{Entry, Hold},
    pool::Settings,
    report::Phase,
    slot::{Lane, Outcome, Slot},
};
use jiff::Timestamp;

use crate::{
    context::Context,
    fleet::Fleet,
    health::{self, Check},
    member::Member,
    memory::Fact,
    report::{Turn, Wait},
    rollout::RolloutState,
};

pub struct Queue<'a> {
    /// Those that are granted are in the order of their turns.
    pub turns: Vec<(&'a Member<'a>, Turn)>,
    /// The UIDs of the cluster's control-plane nodes that are not Ready or are updating, these grants included.
    pub control_planes_down: Vec<String>,
    /// While the windows are shut: when the next opens, if that is known.
    pub shut_until: Option<Option<Timestamp>>,
    pub check: Check,
}

pub fn of<'a>(cx: Context, fleet: Fleet<'a>, rollout: &RolloutState, control_planes_down: &[String]) -> Queue<'a> {
    let shut_until = fleet.entry.shut_until(fleet.entry.any_mover(), cx.clock);
    let sheltering = BTreeSet::from_iter(rollout.degraded.iter().flat_map(|it| &it.deferred_nodes));
    let (mut turns, mut line) = (Vec::with_capacity(fleet.members.len()), Vec::new());
    for member in fleet.members {
        let wait = fleet.settings.map_or(Some(Wait::Held(Hold::Invalid)), |_| {
            obstacle(fleet, rollout, member, shut_until.is_some(), &sheltering)
        });
        match wait {
            Some(wait) => turns.push((member, Turn::Wait(wait))),
            None => line.push(member),
        }
    }
    // Karpenter will replace a drifted node anyway. Members come in name order, which breaks ties.
    let begun = domains(fleet, |member| member.runs_target && !member.gated);
    line.sort_by_cached_key(|it| (!it.is_other_outage(), !begun.contains(&it.domain), it.drifted, it.waiting_since));
    turns.extend(
        fleet.settings.into_iter().flat_map(|settings| hand_out(fleet, settings, rollout, &line, control_planes_down)),
    );

    let (turns, check) = await_health(cx, fleet, turns);
    let granted = turns.iter().filter(|(member, turn)| member.control_plane && matches!(turn, Turn::Grant(_)));
    let granted = granted.map(|(member, _)| &member.node.id.uid).filter(|uid| !control_planes_down.contains(uid));
    let control_planes_down = control_planes_down.iter().chain(granted).cloned().collect();
    Queue { turns, control_planes_down, shut_until, check }
}

/// What keeps a node out of the line, most important first.
fn obstacle(
    fleet: Fleet,
    rollout: &RolloutState,
    member: &Member,
    window_shut: bool,
    sheltering: &BTreeSet<&String>,
) -> Option<Wait> {
    let is_bound_for_target = fleet.is_bound_for_target(member);
    Some(if member.slot.is_some_and(|slot| slot.awaits_recovery() && slot.outcome == Some(Outcome::Updated)) {
        Wait::Recovering
    } else if member.is_busy() {
        Wait::Updating
    } else if member.contested {
        Wait::Contested
    } else if member.runs_target && is_bound_for_target {
        Wait::UpToDate
    } else if member.skip {
        Wait::Skipped
    } else if is_bound_for_target && rollout.has_failed(&member.node.id.uid) {
        Wait::Failed
    } else if let Some(hold) = fleet.entry.hold_on(member.who()) {
        Wait::Held(hold)
    } else if member.signalled {
        Wait::Signalled
    } else if !has_staged_goal(fleet.entry, member) {
        Wait::NotStaged
        // A gated node's update needs none of the features.
    } else if member.lacks_features && !member.gated {
        Wait::AgentTooOld
    } else if window_shut && !member.gated {
        Wait::OutsideWindow
    // When a window opens, the turn goes to the longest waiting, not to the first to notice.
    } else if !matches!(member.reason, Some(Reason::WaitingForSlot | Reason::OutsideWindow)) {
        member.reason.clone().map_or(Wait::NotStaged, Wait::Deferred)
    } else if is_bound_for_target && !member.gated && sheltering.contains(&member.node.id.name) {
        Wait::WorkloadDegraded
    } else if member.backing_off {
        Wait::BackingOff
    } else {
        return None;
    })
}

fn has_staged_goal(entry: &Entry, member: &Member) -> bool {
    let goal = entry.goal(member.who()).map(|goal| &goal.image);
    let desires_goal = || {
        if goal == entry.target.as_ref().map(|target| &target.image) {
            member.desires_target
        } else {
            member.node.ours.report.desired_image == goal.map(ToString::to_string)
        }
    };
    member.adopted && member.phase == Some(Phase::Staged) && desires_goal()
}

/// Goes down the line, and gives out the free slots of each lane.
fn hand_out<'a>(
    fleet: Fleet,
    settings: &Settings,
    rollout: &RolloutState,
    line: &[&'a Member<'a>],
    control_planes_down: &[String],
) -> Vec<(&'a Member<'a>, Turn)> {
    let mut domains = domains(fleet, |member| member.is_busy() && counts(settings, member));
    let canary = rollout.trial().zip(settings.canary.as_ref());
    let mut canary_room = canary.map_or(usize::MAX, |(canary, wanted)| wanted.nodes.saturating_sub(canary.nodes.len()));
    let mut unavailable = unavailable(fleet, settings);
    let mut control_planes_down = Vec::from_iter(control_planes_down);
    let taken = BTreeSet::from_iter(fleet.holders.iter().map(|holder| &holder.slot.id.name));
    let mut turns = Vec::with_capacity(line.len());
    for lane in [Lane::Update, Lane::Join] {
        let cap = fleet.cap(lane, settings);
        // A holder counts even where its index is above a cap that has shrunk.
        let room = cap.saturating_sub(fleet.holders.iter().filter(|holder| holder.slot.lane == lane).count());
        let names = (0..cap).map(|index| lane.slot_name(&fleet.entry.name, index));
        let mut free = names.filter(|name| !taken.contains(name)).take(room).peekable();
        for &member in line.iter().filter(|member| Lane::of(member.gated) == lane) {
            let cost = usize::from(lane == Lane::Update && !counts(settings, member));
            let (uid, tries_target) = (&member.node.id.uid, fleet.is_bound_for_target(member));
            let wait = if tries_target && canary_room == 0 {
                Some(Wait::Canary)
            } else if member.control_plane && control_planes_down.iter().any(|down| *down != uid) {
                Some(Wait::ControlPlane)
            } else if lane == Lane::Update && domains.iter().any(|domain| *domain != member.domain) {
                Some(Wait::OtherDomain)
            } else {
                (cost > 0 && unavailable >= cap && free.peek().is_some()).then_some(Wait::BudgetUsed)
            };
            let turn = wait.map_or_else(|| free.next().map_or(Turn::Wait(Wait::NoFreeSlot), Turn::Grant), Turn::Wait);
            if matches!(turn, Turn::Grant(_)) {
                unavailable += cost;
                canary_room -= usize::from(tries_target);
                domains.extend((lane == Lane::Update).then_some(member.domain));
                control_planes_down.extend(member.control_plane.then_some(uid));
            }
            turns.push((member, turn));
        }
    }
    turns
}

/// Holds the grants back until the health query has just said yes.
fn await_health<'a>(
    cx: Context,
    fleet: Fleet,
    mut turns: Vec<(&'a Member<'a>, Turn)>,
) -> (Vec<(&'a Member<'a>, Turn)>, Check) {
    // An alert must stop neither the way back nor the cluster's growth on a proven image.
    let is_checked = |member: &Member, turn: &Turn| {
        matches!(turn, Turn::Grant(_))
            && fleet.is_bound_for_target(member)
            && !(member.gated && fleet.joins_on_good_image())
    };
    if !turns.iter().any(|(member, turn)| is_checked(member, turn)) {
        return (turns, Check::default());
    }
    let wanting = Fact::WantsGrant { pool: fleet.pool.id.uid.clone() };
    let check = health::check(cx, fleet, cx.since(&wanting));
    if !check.passed {
        cx.keep_timing(wanting);
        for (_, turn) in turns.iter_mut().filter(|(member, turn)| is_checked(member, turn)) {
            *turn = Turn::Wait(Wait::HealthCheck);
        }
    }
    (turns, check)
}

/// Collecting would first sort one entry for each node.
fn domains(fleet: Fleet, of: impl Fn(&&Member) -> bool) -> BTreeSet<u64> {
    let mut domains = BTreeSet::new();
    domains.extend(fleet.members.iter().filter(of).map(|member| member.domain));
    domains
}

/// Whether a node counts against `maxUnavailable`.
fn counts(settings: &Settings, member: &Member) -> bool {
    // One that has just been admitted may still hold its join slot, and is no outage for that.
    let only_joining =
        !member.has_operation && member.slot.is_some_and(|slot| slot.lane == Lane::Join) && !member.is_down();
    let ours = member.is_busy() && !only_joining && (member.slot.is_some() || !member.signalled);
    !member.gated && !member.skip && (ours || (settings.count_other_outages && member.is_other_outage()))
}

fn unavailable(fleet: Fleet, settings: &Settings) -> usize {
    let is_member = |slot: &Slot| fleet.member(&slot.node).is_some_and(|member| member.node.id.uid == slot.node_uid);
    let strangers = fleet.holders.iter().filter(|holder| holder.slot.lane == Lane::Update && !is_member(holder.slot));
    fleet.members.iter().filter(|member| counts(settings, member)).count() + strangers.count()
}
