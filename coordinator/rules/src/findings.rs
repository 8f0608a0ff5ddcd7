//! The last step of the pipeline: what the others found, put together as the pool's report.

use std::{collections::BTreeSet, time::Duration};

use bootc_model::{
    cause::{Cause, Reason},
    entry::{Entry, Retreat},
    image::Target,
    pool::{Halt, Verified},
    report::Phase,
    slot::Lane,
    subject::Subject,
    text::some_of,
};

use crate::{
    after::named,
    context::Context,
    draft::{PoolDraft, Trouble},
    fleet::Fleet,
    good_images::Proof,
    health::Check,
    holds::Held,
    member::Member,
    memory::Fact,
    queue::Queue,
    recovery::Recovery,
    report::{Down, NodeReport, Pace, PoolReport, Progress, Turn, Wait},
    rollout::RolloutState,
    stall,
};

/// How long every holder must have drained against a budget for `PDBBlocked`, as in bootc-operator.
const BLOCKED_AFTER: Duration = Duration::from_secs(300);

pub struct Findings<'a> {
    pub rollout: RolloutState,
    pub recovery: &'a Recovery,
    pub held: &'a [Held],
    pub soak: &'a Check,
    pub proof: &'a Proof,
    pub queue: &'a Queue<'a>,
}

pub fn report(cx: Context, draft: &PoolDraft, fleet: Fleet, found: Findings) -> PoolReport {
    let (Fleet { pool, entry, .. }, Findings { rollout, recovery, held, soak, proof, queue }) = (fleet, found);
    let node = |(member, turn): &(&Member, Turn)| NodeReport {
        node: member.node.clone(),
        turn: turn.clone(),
        progress: progress(member, &rollout),
        has_agent: member.has_agent,
    };
    let nodes = Vec::from_iter(queue.turns.iter().map(node));
    let deployed = fleet.target().is_some()
        && nodes.iter().all(|node| matches!(node.progress, Progress::Updated | Progress::Skipped))
        && fleet.holders.is_empty()
        // Whoever waits for the end of a rollout should find there too whether the image is good.
        && !recovery.unread
        && (!proof.pending || fleet.is_deployed())
        && !fleet.members.iter().any(|member| member.is_busy() && !member.is_released());
    let pace = match are_all_blocked_by_budgets(cx, fleet) {
        _ if deployed && !draft.is_unusable() && !draft.pending => Pace::AllUpdated,
        _ if pool.paused => Pace::Paused,
        true => Pace::PdbBlocked,
        false => Pace::RolloutInProgress,
    };

    let next_window = queue.shut_until.flatten();
    let obstacles = queue
        .check
        .problem
        .iter()
        .chain(&soak.problem)
        .take(1)
        .chain(held.iter().map(|held| &held.cause))
        .cloned()
        .chain(next_window.map(|opens| Reason::OutsideWindow.because(format!("The next window opens at {opens}"))))
        .chain(recovery.cause());
    let outages = outages(fleet);
    let overdue = Vec::from_iter(fleet.holders.iter().filter(|it| it.overdue).map(|holder| holder.slot.node.clone()));
    let doubt = proof.doubt.as_ref().filter(|_| pace == Pace::AllUpdated);
    let doubt =
        doubt.map(|doubt| Reason::WaitingForPods.because(format!("The image is not known to be good: {doubt}")));
    let control_planes_down = queue.control_planes_down.iter().filter_map(|uid| cx.world.nodes.get(uid));
    let newest =
        draft.refusal.as_ref().map(|it| it.digest.clone()).or(fleet.target().map(|it| it.digest().to_string()));
    let mut changes = cx.world.changes.get(&pool.id.uid).into_iter().chain(&pool.status.change);
    let (verified, unverified) = signatures(draft, fleet);
    PoolReport {
        name: pool.id.name.clone(),
        uid: pool.id.uid.clone(),
        target: entry.target.clone(),
        way_back: entry.retreat.and(entry.last_good.clone()),
        last_good: entry.last_good.as_ref().map(|good| good.image.clone()),
        previous_good: entry.previous_good.as_ref().map(|good| good.image.clone()),
        refusal: draft.refusal.clone(),
        verified,
        change: changes.find(|change| Some(&change.to_digest) == newest.as_ref()).cloned(),
        cap: fleet.settings.map_or(0, |settings| fleet.cap(Lane::Update, settings)),
        deployed,
        understood: !draft.pending,
        stopped: draft.is_unusable() || rollout.halt.is_some(),
        pace,
        fault: fault(cx, draft, fleet, &rollout),
        stall: recovery.cause().filter(|_| recovery.overdue).or_else(|| stall::of(cx, fleet, &rollout, &queue.turns)),
        obstacles: obstacles.collect(),
        delays: delays(fleet, &rollout, queue, &outages, &overdue).chain(doubt).chain(unverified).collect(),
        control_planes_down: control_planes_down.map(|node| node.id.name.clone()).collect(),
        next_lookup: draft.next_lookup,
        next_window,
        outages,
        overdue,
        nodes,
        rollout,
    }
}

/// The verdicts that are still of use, and a word on the digests that nodes are sent to without one.
fn signatures(draft: &PoolDraft, Fleet { pool, entry, .. }: Fleet) -> (Option<Verified>, Option<Cause>) {
    let Some(mut verified) = draft.verified.clone() else { return (None, None) };
    let digest = |image: &Option<Target>| Some(image.as_ref()?.digest().to_string());
    let inferred = entry.last_good.iter().filter(|good| good.is_inferred()).flat_map(|good| &good.platforms);
    let alike = inferred.map(|it| &it.digest).chain(entry.target.iter().flat_map(|target| &target.also_accept));
    let relied_on = digest(&entry.last_good).into_iter().chain(pool.status.deployed_digest.clone());
    let relied_on = BTreeSet::from_iter(relied_on.chain(alike.map(ToString::to_string)));
    let others = [digest(&entry.target), digest(&entry.previous_good), draft.refusal.clone().map(|it| it.digest)];
    verified.digests.retain(|it| relied_on.contains(it) || others.iter().flatten().any(|other| other == it));
    let unverified = some_of(relied_on.iter().filter(|it| !verified.digests.contains(it)));
    let message = format!("Not verified, but in use because the pool has run it or also accepts it: {unverified}");
    (Some(verified), (!unverified.is_empty()).then(|| Reason::ImageUnverified.because(message)))
}

fn progress(member: &Member, rollout: &RolloutState) -> Progress {
    let uid = &member.node.id.uid;
    let counted = if member.runs_target { rollout.unfit().any(|it| it == uid) } else { rollout.has_failed(uid) };
    let failed = member.phase == Some(Phase::Failed) || member.is_stuck() || counted;
    if member.is_released() || (member.skip && !member.runs_target && !member.is_busy()) {
        Progress::Skipped
    } else if failed || member.contested || member.reason.as_ref().is_some_and(Reason::is_fault) {
        Progress::Degraded
    } else if member.runs_target {
        Progress::Updated
    } else {
        match member.phase {
            Some(Phase::Staging) => Progress::Staging,
            Some(Phase::Staged) => Progress::Staged,
            Some(Phase::Draining | Phase::Rebooting | Phase::Verifying) => Progress::Rebooting,
            Some(Phase::UpToDate | Phase::Failed | Phase::Unmanaged) | None => Progress::Pending,
        }
    }
}

fn are_all_blocked_by_budgets(cx: Context, fleet: Fleet) -> bool {
    let blocked =
        fleet.members.iter().filter(|member| member.slot.is_some() && member.reason == Some(Reason::PdbBlocked));
    let long =
        blocked.filter(|member| cx.has_lasted(Fact::Draining { node: member.node.id.uid.clone() }, BLOCKED_AFTER));
    long.count() >= fleet.holders.len().max(1)
}

fn outages(fleet: Fleet) -> Vec<(String, Down)> {
    let others_count = fleet.settings.is_some_and(|settings| settings.count_other_outages);
    let down = |member: &Member| match member.is_busy() {
        true => member.slot.is_none().then_some(Down::Updating),
        false => (others_count && member.is_other_outage()).then_some(if member.ready {
            Down::Cordoned
        } else {
            Down::NotReady
        }),
    };
    fleet.members.iter().filter_map(|member| down(member).map(|down| (member.node.id.name.clone(), down))).collect()
}

fn delays(
    fleet: Fleet,
    rollout: &RolloutState,
    queue: &Queue,
    outages: &[(String, Down)],
    overdue: &[String],
) -> impl Iterator<Item = Cause> + use<> {
    let budget_used = queue.turns.iter().any(|(_, turn)| *turn == Turn::Wait(Wait::BudgetUsed));
    let down = outages.iter().filter(|_| budget_used).map(|(name, down)| (name, format!("{name} ({down})")));
    let blocked = fleet.members.iter().filter(|member| member.reason == Some(Reason::PdbBlocked));
    let degraded = some_of(rollout.degraded.iter().map(|it| it.baseline.workload.to_string()));
    let deferred = queue.turns.iter().filter_map(|(member, turn)| {
        let name = &member.node.id.name;
        let words = match turn {
            Turn::Wait(Wait::Deferred(_) | Wait::AgentTooOld) => format!("{name} ({})", turn.reason(&member.node)),
            Turn::Wait(Wait::WorkloadDegraded) => rollout.sheltering(name),
            Turn::Wait(Wait::ControlPlane) => format!("{name} (another control-plane node is down or updating)"),
            Turn::Wait(Wait::Signalled) => format!("{name} ({})", Reason::AutoscalerSignal),
            _ => return None,
        };
        Some((name, words))
    });
    let agentless = fleet.members.iter().filter(|member| member.phase.is_none() && !member.has_agent);
    let foreign = fleet.members.iter().filter(|member| member.lacks_platform && !member.skip);
    [
        delay(
            Reason::PlatformMissing,
            "The image has no platform for",
            foreign.map(|it| (&it.node.id.name, &it.node.id.name)),
        ),
        delay(Reason::BudgetUsed, "Unavailable nodes use up maxUnavailable", down),
        delay(Reason::SlotOverdue, "Slots overdue", overdue.iter().map(|name| (name, name))),
        delay(Reason::PdbBlocked, "Drains blocked", blocked.map(|it| (&it.node.id.name, it.explained()))),
        (!degraded.is_empty())
            .then(|| Reason::WorkloadDegraded.at_length(format!("Not recovered in time: {degraded}"))),
        delay(Reason::NodesDeferred, "Deferred", deferred),
        delay(Reason::NoReport, "No agent", agentless.map(|it| (&it.node.id.name, &it.node.id.name))),
    ]
    .into_iter()
    .flatten()
}

/// Each culprit is a node's name with what is said of it. The first is the subject.
fn delay<'a>(
    reason: Reason,
    what: &str,
    culprits: impl Iterator<Item = (&'a String, impl AsRef<str>)>,
) -> Option<Cause> {
    let mut culprits = culprits.peekable();
    let subject = Subject::node(culprits.peek()?.0);
    Some(reason.at_length(format!("{what}: {}", some_of(culprits.map(|(_, words)| words)))).about(subject))
}

/// In bootc-operator's order.
fn fault(cx: Context, draft: &PoolDraft, fleet: Fleet, rollout: &RolloutState) -> Option<Cause> {
    let faulty = Vec::from_iter(fleet.members.iter().filter(|member| progress(member, rollout) == Progress::Degraded));
    let contested = some_of(faulty.iter().filter(|member| member.contested).map(|member| &member.node.id.name));
    let awaited = fleet.settings.iter().flat_map(|settings| &settings.after);
    let unknown = some_of(awaited.filter(|name| named(cx.world, name).is_none()));
    Some(match (&draft.trouble, &rollout.halt) {
        (Some(trouble @ (Trouble::Lookup { .. } | Trouble::InvalidSpec(_) | Trouble::Status(_))), _) => trouble.cause(),
        (Some(Trouble::Refused { message, .. }), Some(halt)) => {
            let halted = halted(fleet.entry, rollout, halt);
            Cause { message: format!("{} {message}", halted.message), ..halted }
        }
        (_, Some(halt)) => halted(fleet.entry, rollout, halt),
        _ if !contested.is_empty() => Reason::NodeConflict
            .at_length(format!("Another pool also selects these nodes, so they are left alone: {contested}.")),
        (Some(trouble @ (Trouble::Secret(_) | Trouble::Refused { .. })), _) => trouble.cause(),
        (None, None) if !unknown.is_empty() => Reason::UnknownPool
            .at_length(format!("rollout.after names pools that do not exist, so the rollout waits: {unknown}.")),
        (None, None) if faulty.is_empty() => return None,
        (None, None) => Reason::NodeDegraded.at_length(some_of(faulty.iter().map(|member| member.explained()))),
    })
}

fn halted(entry: &Entry, rollout: &RolloutState, halt: &Halt) -> Cause {
    let failures = some_of(rollout.failures.iter().map(|failure| format!("{} ({})", failure.name, failure.reason)));
    let failed = if failures.is_empty() { String::new() } else { format!(" Failed: {failures}.") };
    let back = match (entry.retreat, entry.last_good.as_ref().map(|good| &good.image)) {
        (None, _) => String::new(),
        (Some(_), None) => " No good image is known for nodes to return to.".to_owned(),
        (Some(Retreat::Halted), Some(good)) => format!(" The return to {good} has stopped too, after maxFailures."),
        (Some(_), Some(good)) if entry.retreating.is_empty() => format!(" Nodes return to {good}."),
        (Some(_), Some(good)) => format!(" Those nodes return to {good}."),
    };
    let or = if *halt == Halt::Rejected {
        "without that annotation"
    } else {
        "a new value of the annotation bootc.dev/retry"
    };
    Reason::RolloutHalted
        .at_length(format!("The rollout halted because {halt}.{failed}{back} It resumes on a new digest, or {or}."))
}
