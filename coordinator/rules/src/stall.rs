//! A rollout that nothing holds back, and that still cannot go on without a person.

use std::time::Duration;

use bootc_model::{
    cause::{Cause, Reason},
    operation::{Operation, Stage},
    text::some_of,
};

use crate::{
    context::Context,
    fleet::Fleet,
    member::{Member, waits_after_commit},
    memory::Fact,
    report::{Turn, Wait},
    rollout::RolloutState,
};

type Turns<'a> = &'a [(&'a Member<'a>, Turn)];

pub fn of(cx: Context, fleet: Fleet, rollout: &RolloutState, turns: Turns) -> Option<Cause> {
    let in_the_way = || nodes_in_the_way(fleet, turns, cx.timers.agent_gone_after);
    let (patience, cause) = none_left_can_go(fleet, rollout, turns).or_else(in_the_way)?;
    cx.has_lasted(Fact::Blocked { pool: fleet.pool.id.uid.clone() }, patience).then_some(cause)
}

/// Each node that is left has failed, or is deferred for a pod that will not go or come by itself.
/// Any other fault may pass, so it is given time.
fn none_left_can_go(fleet: Fleet, rollout: &RolloutState, turns: Turns) -> Option<(Duration, Cause)> {
    let (mut reason, mut stuck, mut patience) = (None, Vec::new(), Duration::ZERO);
    for (member, turn) in turns {
        match turn {
            Turn::Wait(Wait::Deferred(Reason::UnmanagedPod | Reason::DrainImpossible) | Wait::WorkloadDegraded) => {
                reason.get_or_insert(turn.reason(&member.node));
            }
            Turn::Wait(Wait::Failed) => {}
            Turn::Wait(Wait::UpToDate | Wait::Skipped | Wait::Contested) => continue,
            Turn::Wait(Wait::Deferred(_) | Wait::NotStaged | Wait::AgentTooOld)
                if turn.reason(&member.node).is_fault() =>
            {
                reason.get_or_insert(turn.reason(&member.node));
                patience = fleet.entry.policy.usual_reboot_timeout();
            }
            _ if member.is_released() => continue,
            _ => return None,
        }
        stuck.push((*member, turn));
    }

    let nodes = some_of(stuck.iter().map(|(member, turn)| match turn {
        Turn::Wait(Wait::WorkloadDegraded) => rollout.sheltering(&member.node.id.name),
        Turn::Wait(Wait::AgentTooOld) => format!("{} (upgrade its agent)", member.node.id.name),
        _ => member.explained(),
    }));
    let cause =
        reason.unwrap_or(Reason::NodeDegraded).at_length(format!("Every node that is left needs a person: {nodes}"));
    (!stuck.is_empty()).then_some((patience, cause))
}

/// No node moves, because of those named. Also says how long that may last before anyone need look.
fn nodes_in_the_way(fleet: Fleet, turns: Turns, gone_after: Duration) -> Option<(Duration, Cause)> {
    let reboot = fleet.entry.policy.usual_reboot_timeout();
    let any = |such: fn(&Member, &Turn) -> bool| turns.iter().any(|(member, turn)| such(member, turn));
    if any(|member, turn| member.ready && matches!(turn, Turn::Grant(_))) {
        return None;
    }
    // An offer to a node that is down is no progress.
    let is_offered_in_vain = |member: &Member| !member.ready && member.slot.is_some_and(|slot| slot.renewed.is_none());
    let busy = fleet.members.iter().filter(|it| it.is_busy() && !it.is_released() && !is_offered_in_vain(it));
    let held_up: Vec<_> = busy.map(|member| held_up(fleet, member)).collect::<Option<_>>()?;
    if let Some((at_once, cause)) = held_up.into_iter().max_by_key(|(at_once, it)| (*at_once, it.reason.to_string())) {
        let at_once = at_once && !any(|_, turn| *turn == Turn::Wait(Wait::NotStaged));
        return Some((if at_once { Duration::ZERO } else { reboot }, cause));
    }

    let could_go = |member: &Member, turn: &Turn| match turn {
        Turn::Wait(Wait::UpToDate | Wait::Skipped | Wait::Contested | Wait::Failed | Wait::ControlPlane) => false,
        Turn::Wait(Wait::Held(_) | Wait::OutsideWindow) => true,
        _ => member.ready,
    };
    let reason = if any(|_, turn| *turn == Turn::Wait(Wait::BudgetUsed)) {
        Reason::BudgetUsed
    } else if !any(could_go) && any(|member, _| !member.runs_target && !member.skip) {
        Reason::NodesDown
    } else {
        return None;
    };
    let down = fleet.members.iter().filter(|member| member.is_other_outage() || is_offered_in_vain(member));
    let down = Vec::from_iter(down.map(|member| &member.node.id.name));
    let message = format!(
        "The rollout waits for these nodes: {}. Bring them back, or `kubectl bootc skip` them.",
        some_of(&down)
    );
    (!down.is_empty()).then(|| (gone_after.min(reboot), reason.at_length(message)))
}

/// Why a node in an operation does not move, and whether that is sure enough to be said at once.
fn held_up(fleet: Fleet, member: &Member) -> Option<(bool, Cause)> {
    let (name, unattended) = (&member.node.id.name, !(member.ready && member.has_agent));
    let overdue = fleet.holders.iter().any(|holder| holder.overdue && holder.slot.node_uid == member.node.id.uid);
    let has_no_fix = |it: &Operation| fleet.entry.goal(member.who()).is_none_or(|goal| goal.image == it.image);
    let advice = format!("Repair it, delete its Node, or run `kubectl bootc release {name}`.");
    let (at_once, reason, message) = if member.timed_out_on.is_some() && unattended {
        (true, Reason::RebootTimedOut, format!("{name} is not back from its reboot. {advice}"))
    } else if member.operation().is_some_and(|it| matches!(it.stage, Stage::Broken { .. }) && has_no_fix(it)) {
        (true, Reason::NodeDegraded, format!("A node is broken: {}", member.explained()))
    } else if overdue {
        (false, Reason::SlotOverdue, format!("{name} holds a slot, and has gone silent. {advice}"))
    } else {
        let reason = member.reason.clone().filter(|_| waits_after_commit(&member.node))?;
        (false, reason, format!("A pod keeps a node from its reboot: {}", member.explained()))
    };
    Some((at_once, reason.at_length(message)))
}
