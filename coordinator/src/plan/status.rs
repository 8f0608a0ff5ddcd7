//! A pool's status: its counts, and conditions that name who or what it is waiting for.

use std::time::Duration;

use bootc_shared::{
    image::Target,
    pool::{PoolCondition, PoolStatus},
    report::{Cause, Phase, Reason},
    targets::Retreat,
    text::{one_line, some_of},
    time::whole_seconds,
};
use jiff::Timestamp;

use super::{
    Pass, Step,
    entry::{Draft, Trouble},
    good_images::Proof,
    holders::Holder,
    holds::named,
    ledger::{Ledger, REJECTED, is_for_crashes},
    member::Member,
    memory::Fact,
    queue::{Verdict, Wait, is_other_outage},
    recovery::Recovery,
};
use crate::{pool::Pool, world::World};

/// Counts and messages are written at most this often; anything else at once.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// How long every holder must have drained against a budget for `PDBBlocked`, as in bootc-operator.
const BLOCKED_AFTER: Duration = Duration::from_secs(300);

/// What the other rules found.
pub struct Outlook<'a> {
    pub members: &'a [Member<'a>],
    pub holders: &'a [Holder<'a>],
    pub verdicts: &'a [(&'a Member<'a>, Verdict)],
    pub ledger: &'a Ledger,
    pub recovery: &'a Recovery,
    pub proof: &'a Proof,
    pub obstacles: &'a [Cause],
    pub next_window: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Updated,
    Pending,
    Staging,
    Staged,
    Rebooting,
    Degraded,
    Skipped,
}

fn state(member: &Member, ledger: &Ledger) -> State {
    let failed = member.phase == Some(Phase::Failed)
        || member.is_stuck()
        || ledger.failures.iter().any(|it| it.uid == member.node.id.uid && (!member.runs_target || is_for_crashes(it)));
    if member.is_released() || (member.skip && !member.runs_target && !member.is_busy()) {
        State::Skipped
    } else if failed || member.contested || member.reason.as_ref().is_some_and(Reason::is_fault) {
        State::Degraded
    } else if member.runs_target {
        State::Updated
    } else {
        match member.phase {
            Some(Phase::Staging) => State::Staging,
            Some(Phase::Staged) => State::Staged,
            Some(Phase::Draining | Phase::Rebooting | Phase::Verifying) => State::Rebooting,
            Some(Phase::UpToDate | Phase::Failed | Phase::Unmanaged) | None => State::Pending,
        }
    }
}

impl Pass<'_> {
    pub(super) fn status(&mut self, draft: &Draft, outlook: &Outlook) -> PoolStatus {
        let Outlook { members, holders, ledger, recovery, proof, next_window, .. } = *outlook;
        let (pool, before, entry) = (draft.pool, &draft.pool.status, draft.entry.as_ref());
        let states: Vec<_> = members.iter().map(|member| state(member, ledger)).collect();
        let count = |wanted| states.iter().filter(|state| **state == wanted).count();
        let [updated, pending, staging, staged, rebooting, degraded, skipped] = [
            State::Updated,
            State::Pending,
            State::Staging,
            State::Staged,
            State::Rebooting,
            State::Degraded,
            State::Skipped,
        ]
        .map(count);
        let target = entry.and_then(|entry| entry.target.as_ref()).map(|target| target.digest().to_string());
        let deployed = target.is_some()
            && updated + skipped == members.len()
            && holders.is_empty()
            // Whoever waits for the end of a rollout should find its verdict on the image there too.
            && !recovery.unread
            && (!proof.pending || before.deployed_digest == target)
            && !members.iter().any(|member| member.is_busy() && !member.is_released());
        let unusable = draft.is_unusable();
        let up_to_date = deployed && !unusable && !draft.pending;

        let mut progress = format!(
            "{updated}/{} updated; {pending} pending, {staging} staging, {staged} staged, {rebooting} rebooting, \
             {degraded} degraded",
            members.len()
        );
        progress.extend((skipped > 0).then(|| format!(", {skipped} skipped")));
        let obstacles = if up_to_date { &[] } else { outlook.obstacles };
        progress.extend(obstacles.iter().map(|obstacle| format!(". {}", obstacle.message)));
        progress.extend(waits(outlook).iter().map(|wait| format!(". {wait}")));
        let doubt = proof.doubt.as_ref().filter(|_| up_to_date);
        progress.extend(doubt.map(|doubt| format!(". The image is not known to be good: {doubt}")));
        let all_blocked = self.all_blocked_by_budgets(members, holders);
        let pace = match () {
            () if up_to_date => "AllUpdated",
            () if pool.paused => "Paused",
            () if all_blocked => "PDBBlocked",
            () => "RolloutInProgress",
        };
        let faulty =
            members.iter().zip(&states).filter(|(_, state)| **state == State::Degraded).map(|(member, _)| member);
        let fault = fault(draft, self.world, ledger, &faulty.collect::<Vec<_>>());
        let stuck = entry.and_then(|entry| self.stall(entry, outlook));
        let stuck = stuck.as_ref().map(|(reason, message)| (reason.as_str(), message.as_str()));
        let stopped = unusable || ledger.halt.is_some();
        let stalled = stopped || stuck.is_some();

        let generation = if draft.pending { before.observed_generation } else { pool.generation };
        let condition = |kind, holds, (reason, message): (&str, &str)| {
            condition(before, generation, self.clock.now, kind, holds, reason, message)
        };
        let (progress, fault) =
            ((pace, progress.as_str()), fault.as_ref().map(|(reason, message)| (*reason, message.as_str())));
        // `UpToDate` keeps to bootc-operator's reasons; ours can be more exact.
        let first =
            obstacles.first().filter(|_| !pool.paused).map(|obstacle| (obstacle.reason.to_string(), &obstacle.message));
        let (why, obstacle) = first.as_ref().map_or((pace, ""), |(reason, message)| (reason, message));
        let empty = (up_to_date && members.is_empty()).then_some((
            "NoNodesSelected",
            "The pool selects no node. Unless it has scaled to zero, check nodeSelector.",
        ));
        let conditions = vec![
            condition("UpToDate", up_to_date, progress),
            condition("Degraded", fault.is_some(), fault.unwrap_or(("Healthy", ""))),
            condition("Ready", up_to_date && fault.is_none(), fault.or(stuck).or(empty).unwrap_or((why, progress.1))),
            condition("Reconciling", !up_to_date && !stalled && !pool.paused, (why, obstacle)),
            condition("Stalled", stalled, fault.filter(|_| stopped).or(stuck).unwrap_or((pace, ""))),
        ];

        let target_digest = target.or(before.target_digest.clone());
        // A digest that no node has run, or that is halted, must not pass for one that is trusted.
        let deployed_digest = if deployed && updated > 0 && ledger.halt.is_none() {
            target_digest.clone()
        } else {
            before.deployed_digest.clone()
        };
        let name = |image: &Option<Target>| image.as_ref().map(|target| target.image.to_string());
        let number = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
        PoolStatus {
            observed_generation: generation,
            next_tag_resolution_time: draft.next_lookup,
            update_available: !deployed && target_digest != deployed_digest,
            target_digest,
            deployed_digest,
            node_count: number(members.len()),
            updated_count: number(updated),
            updating_count: number(pending + staging + staged + rebooting),
            degraded_count: number(degraded),
            last_good_image: entry.map_or(before.last_good_image.clone(), |entry| name(&entry.last_good)),
            previous_good_image: entry.map_or(before.previous_good_image.clone(), |entry| name(&entry.previous_good)),
            failures: ledger.failures.clone(),
            halt_reason: ledger.halt.clone(),
            earlier_halts: ledger.earlier_halts.clone(),
            // With no node left to defer, there is no point in following them.
            degraded_workloads: if deployed { Vec::new() } else { ledger.degraded.clone() },
            target_since: ledger.target_since,
            next_window_time: next_window,
            canary: ledger.canary.clone(),
            observed_retry: pool.retry.clone().or(before.observed_retry.clone()),
            conditions,
        }
    }

    pub(super) fn status_step(&mut self, pool: &Pool, status: PoolStatus) -> Option<Step> {
        let essence = |status: &PoolStatus| PoolStatus {
            node_count: 0,
            updated_count: 0,
            updating_count: 0,
            degraded_count: 0,
            conditions: status
                .conditions
                .iter()
                .map(|it| PoolCondition { message: String::new(), ..it.clone() })
                .collect(),
            ..status.clone()
        };
        let written = self.before.status_written.get(&pool.id.uid);
        let due = status != pool.status
            && (essence(&status) != essence(&pool.status)
                || written.is_none_or(|at| self.clock.elapsed(*at, PROGRESS_INTERVAL)));
        due.then(|| Step::SetStatus(pool.id.clone(), Box::new(status)))
    }

    fn all_blocked_by_budgets(&mut self, members: &[Member], holders: &[Holder]) -> bool {
        let blocked = members.iter().filter(|member| member.slot.is_some() && is_blocked_by_budget(member));
        let long = blocked
            .filter(|member| self.has_lasted(Fact::Draining { node: member.node.id.uid.clone() }, BLOCKED_AFTER));
        long.count() >= holders.len().max(1)
    }
}

/// What slows the rollout, each with its culprits.
fn waits(&Outlook { members, holders, verdicts, ledger, .. }: &Outlook) -> Vec<String> {
    let name = |member: &Member| member.node.id.name.clone();
    let budget_used = verdicts.iter().any(|(_, verdict)| *verdict == Verdict::Wait(Wait::BudgetUsed));
    let down = members.iter().filter(|_| budget_used).filter_map(|member| {
        let why = if member.is_busy() {
            "updating without a slot"
        } else if member.ready {
            "cordoned"
        } else {
            "NotReady"
        };
        (is_other_outage(member) || (member.is_busy() && member.slot.is_none()))
            .then(|| format!("{} ({why})", name(member)))
    });
    let deferred = verdicts.iter().filter_map(|(member, verdict)| match verdict {
        Verdict::Wait(Wait::Deferred(reason)) => Some(format!("{} ({reason})", name(member))),
        Verdict::Wait(Wait::WorkloadDegraded) => Some(sheltering(member, ledger)),
        Verdict::Wait(Wait::ControlPlane) => {
            Some(format!("{} (another control-plane node is down or updating)", name(member)))
        }
        Verdict::Wait(Wait::Signalled) => Some(format!("{} ({})", name(member), Reason::AutoscalerSignal)),
        _ => None,
    });
    let overdue = holders.iter().filter(|holder| holder.overdue).map(|holder| holder.slot.node.clone());
    let blocked = members.iter().filter(|member| is_blocked_by_budget(member)).map(|member| explained(member));
    let agentless = members.iter().filter(|member| member.phase.is_none() && !member.has_agent);
    let lists = [
        ("Unavailable nodes use up maxUnavailable", some_of(down)),
        ("Slots overdue", some_of(overdue)),
        ("Drains blocked", some_of(blocked)),
        ("Not recovered in time", some_of(ledger.degraded.iter().map(|it| it.baseline.workload.to_string()))),
        ("Deferred", some_of(deferred)),
        ("No agent", some_of(agentless.map(name))),
    ];
    lists.into_iter().filter(|(_, names)| !names.is_empty()).map(|(what, names)| format!("{what}: {names}")).collect()
}

fn is_blocked_by_budget(member: &Member) -> bool {
    member.reason == Some(Reason::PdbBlocked)
}

pub fn sheltering(member: &Member, ledger: &Ledger) -> String {
    let name = &member.node.id.name;
    let workloads = ledger.degraded.iter().filter(|degraded| degraded.deferred_nodes.contains(name));
    let workloads = some_of(workloads.map(|degraded| degraded.baseline.workload.to_string()));
    format!("{name} ({}: it holds a Ready pod of {workloads})", Reason::WorkloadDegraded)
}

pub fn explained(member: &Member) -> String {
    let report = &member.node.ours.report;
    let why = match (&report.reason, &report.message) {
        _ if member.timed_out_on.is_some() && report.phase != Some(Phase::Failed) => {
            format!("{}: not back within rebootTimeoutSeconds", Reason::RebootTimedOut)
        }
        (Some(reason), Some(message)) => format!("{reason}: {}", one_line(message, 700)),
        _ => "its agent has not reported".to_owned(),
    };
    format!("{} ({why})", member.node.id.name)
}

/// The reason and message of `Degraded`, in bootc-operator's order.
fn fault(draft: &Draft, world: &World, ledger: &Ledger, faulty: &[&Member]) -> Option<(&'static str, String)> {
    let contested = some_of(faulty.iter().filter(|member| member.contested).map(|member| &member.node.id.name));
    let failures = some_of(ledger.failures.iter().map(|failure| format!("{} ({})", failure.name, failure.reason)));
    let unknown = some_of(
        draft.settings().iter().flat_map(|settings| &settings.after).filter(|name| named(world, name).is_none()),
    );
    Some(match (&draft.trouble, &ledger.halt) {
        (Some(Trouble::Lookup { message, .. }), _) => ("TagResolutionError", message.clone()),
        (Some(Trouble::InvalidSpec(message)), _) => ("InvalidSpec", message.clone()),
        (_, Some(why)) => {
            let failed = if failures.is_empty() { String::new() } else { format!(" Failed: {failures}.") };
            let back = match draft.entry.as_ref().filter(|entry| entry.retreat.is_some()).map(|entry| &entry.last_good)
            {
                Some(Some(good))
                    if draft.entry.as_ref().is_some_and(|entry| entry.retreat == Some(Retreat::Halted)) =>
                {
                    format!(" The return to {} has stopped too, after maxFailures.", good.image)
                }
                Some(Some(good)) if draft.entry.as_ref().is_some_and(|entry| !entry.retreating.is_empty()) => {
                    format!(" The nodes where they crash return to {}.", good.image)
                }
                Some(Some(good)) => format!(" Nodes return to {}.", good.image),
                Some(None) => " No good image is known for nodes to return to.".to_owned(),
                None => String::new(),
            };
            let or = if why == REJECTED {
                "without that annotation"
            } else {
                "a new value of the annotation bootc.dev/retry"
            };
            (
                "RolloutHalted",
                format!("The rollout halted because {why}.{failed}{back} It resumes on a new digest, or {or}."),
            )
        }
        _ if !contested.is_empty() => {
            ("NodeConflict", format!("Another pool also selects these nodes, so they are left alone: {contested}."))
        }
        (Some(Trouble::Secret(message)), _) => ("SecretError", message.clone()),
        (None, None) if !unknown.is_empty() => {
            ("UnknownPool", format!("rollout.after names pools that do not exist, so the rollout waits: {unknown}."))
        }
        (None, None) if faulty.is_empty() => return None,
        (None, None) => ("NodeDegraded", some_of(faulty.iter().map(|member| explained(member)))),
    })
}

pub fn while_deleting(pool: &Pool, awaited: &[&str], now: Timestamp) -> PoolStatus {
    let message =
        format!("The pool is being deleted, and is waiting for these nodes to be restored: {}.", some_of(awaited));
    let replaced = [("Ready", false), ("Reconciling", true), ("Stalled", false)];
    let mut status =
        PoolStatus { observed_generation: pool.generation, next_tag_resolution_time: None, ..pool.status.clone() };
    status.conditions.retain(|condition| replaced.iter().all(|(kind, _)| condition.kind != *kind));
    status.conditions.extend(
        replaced.map(|(kind, holds)| condition(&pool.status, pool.generation, now, kind, holds, "Deleting", &message)),
    );
    status
}

fn condition(
    before: &PoolStatus,
    generation: i64,
    now: Timestamp,
    kind: &str,
    holds: bool,
    reason: &str,
    message: &str,
) -> PoolCondition {
    let status = if holds { "True" } else { "False" };
    let unchanged = before.conditions.iter().find(|condition| condition.kind == kind && condition.status == status);
    PoolCondition {
        kind: kind.to_owned(),
        status: status.to_owned(),
        reason: reason.to_owned(),
        message: one_line(message, 8000),
        last_transition_time: unchanged.map_or(whole_seconds(now), |condition| condition.last_transition_time),
        observed_generation: generation,
    }
}
