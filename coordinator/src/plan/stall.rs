//! A rollout that nothing holds back, and that still cannot go on without a person.

use std::time::Duration;

use bootc_shared::{
    record::{Stage, Update},
    report::Reason,
    targets::Entry,
    text::some_of,
};

use super::{
    Pass,
    member::{Member, waits_after_commit},
    memory::Fact,
    queue::{Verdict, Wait, is_other_outage},
    status::{Outlook, explained, sheltering},
};

const NODE_DEGRADED: &str = "NodeDegraded";

/// The reason and message of `Stalled`.
pub type Stall = (String, String);

impl Pass<'_> {
    pub(super) fn stall(&mut self, entry: &Entry, outlook: &Outlook) -> Option<Stall> {
        let overdue = outlook.recovery.waiting.as_ref().filter(|_| outlook.recovery.overdue);
        let overdue = overdue.map(|cause| (cause.reason.to_string(), cause.message.clone()));
        overdue.or_else(|| {
            let in_the_way = || nodes_in_the_way(entry, outlook, self.timers.agent_gone_after);
            let (patience, stall) = none_left_can_go(entry, outlook).or_else(in_the_way)?;
            self.has_lasted(Fact::Blocked { pool: entry.uid.clone() }, patience).then_some(stall)
        })
    }
}

/// Each node that is left has failed, or is deferred for a pod that will not go or come by itself.
/// Any other fault may pass, so it is given time.
fn none_left_can_go(entry: &Entry, &Outlook { verdicts, ledger, .. }: &Outlook) -> Option<(Duration, Stall)> {
    let (mut reason, mut stuck, mut patience) = (None, Vec::new(), Duration::ZERO);
    for (member, verdict) in verdicts {
        match verdict {
            Verdict::Wait(Wait::Deferred(why @ (Reason::UnmanagedPod | Reason::DrainImpossible))) => {
                reason.get_or_insert(why.to_string());
            }
            Verdict::Wait(Wait::WorkloadDegraded) => _ = reason.get_or_insert(Reason::WorkloadDegraded.to_string()),
            Verdict::Wait(Wait::Failed) => {}
            Verdict::Wait(Wait::UpToDate | Wait::Skipped | Wait::Contested) => continue,
            Verdict::Wait(Wait::Deferred(_) | Wait::NotStaged)
                if let Some(why) = member.reason.as_ref().filter(|it| it.is_fault()) =>
            {
                reason.get_or_insert(why.to_string());
                patience = entry.policy.usual_reboot_timeout();
            }
            _ if member.is_released() => continue,
            _ => return None,
        }
        stuck.push((*member, verdict));
    }
    (!stuck.is_empty()).then(|| {
        let nodes = some_of(stuck.iter().map(|(member, verdict)| match verdict {
            Verdict::Wait(Wait::WorkloadDegraded) => sheltering(member, ledger),
            _ => explained(member),
        }));
        (
            patience,
            (reason.unwrap_or(NODE_DEGRADED.to_owned()), format!("Every node that is left needs a person: {nodes}")),
        )
    })
}

/// No node moves, because of those named. Also says how long that may last before anyone need look.
fn nodes_in_the_way(entry: &Entry, outlook: &Outlook, gone_after: Duration) -> Option<(Duration, Stall)> {
    let (&Outlook { members, holders, verdicts, .. }, reboot) = (outlook, entry.policy.usual_reboot_timeout());
    let any = |such: fn(&Member, &Verdict) -> bool| verdicts.iter().any(|(member, verdict)| such(member, verdict));
    if any(|member, verdict| member.ready && matches!(verdict, Verdict::Grant(_))) {
        return None;
    }
    let held_up = |member: &Member| {
        let (name, unattended) = (&member.node.id.name, !(member.ready && member.has_agent));
        let overdue = holders.iter().any(|holder| holder.overdue && holder.slot.node_uid == member.node.id.uid);
        let has_no_fix = |update: &Update| entry.goal(member.who()).is_none_or(|goal| goal.image == update.image);
        let advice = format!("Repair it, delete its Node, or run `kubectl bootc release {name}`.");
        if member.timed_out_on.is_some() && unattended {
            Some((true, (Reason::RebootTimedOut.to_string(), format!("{name} is not back from its reboot. {advice}"))))
        } else if member.update().is_some_and(|it| matches!(it.stage, Stage::Broken { .. }) && has_no_fix(it)) {
            Some((true, (NODE_DEGRADED.to_owned(), format!("A node is broken: {}", explained(member)))))
        } else if overdue {
            Some((false, ("SlotOverdue".to_owned(), format!("{name} holds a slot, and has gone silent. {advice}"))))
        } else {
            let reason = member.reason.as_ref().filter(|_| waits_after_commit(&member.node))?;
            Some((false, (reason.to_string(), format!("A pod keeps a node from its reboot: {}", explained(member)))))
        }
    };
    // An offer to a node that is down is no progress.
    let is_offered_in_vain = |member: &Member| !member.ready && member.slot.is_some_and(|slot| slot.renewed.is_none());
    let busy = members.iter().filter(|it| it.is_busy() && !it.is_released() && !is_offered_in_vain(it));
    if let Some((at_once, stall)) = busy.map(held_up).collect::<Option<Vec<_>>>()?.into_iter().max() {
        let at_once = at_once && !any(|_, verdict| *verdict == Verdict::Wait(Wait::NotStaged));
        return Some((if at_once { Duration::ZERO } else { reboot }, stall));
    }

    let down = members.iter().filter(|member| is_other_outage(member) || is_offered_in_vain(member));
    let down = some_of(down.map(|member| &member.node.id.name));
    let could_go = |member: &Member, verdict: &Verdict| match verdict {
        Verdict::Wait(Wait::UpToDate | Wait::Skipped | Wait::Contested | Wait::Failed | Wait::ControlPlane) => false,
        Verdict::Wait(Wait::Held(_) | Wait::OutsideWindow) => true,
        _ => member.ready,
    };
    let reason = if any(|_, verdict| *verdict == Verdict::Wait(Wait::BudgetUsed)) {
        Reason::BudgetUsed.to_string()
    } else if !any(could_go) && any(|member, _| !member.runs_target && !member.skip) {
        "NodesDown".to_owned()
    } else {
        return None;
    };
    let message = format!("The rollout waits for these nodes: {down}. Bring them back, or `kubectl bootc skip` them.");
    (!down.is_empty()).then_some((gone_after.min(reboot), (reason, message)))
}
