//! The status as values, which are also its JSON.

use std::time::Duration;

use bootc_coordinator_rules::Turn;
use bootc_model::{
    cause::Reason,
    node::Node,
    pool::{Pool, PoolCondition},
    report::Phase,
    subject::Subject,
    time::between,
};
use jiff::Timestamp;
use serde::Serialize;

use crate::survey::Survey;

#[derive(Serialize)]
pub struct Status {
    pub pools: Vec<PoolRow>,
    /// Gated nodes that no pool has adopted.
    pub unmanaged: Vec<NodeRow>,
    #[serde(skip)]
    pub now: Timestamp,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolRow {
    pub name: String,
    pub image: Option<String>,
    pub ready: bool,
    pub degraded: bool,
    pub reason: String,
    pub message: String,
    pub node_count: i32,
    pub updated_count: i32,
    pub estimated_seconds_left: Option<u64>,
    pub nodes: Vec<NodeRow>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRow {
    pub name: String,
    pub phase: Option<Phase>,
    pub version: Option<String>,
    pub booted_image: Option<String>,
    pub since: Option<Timestamp>,
    pub slot: Option<String>,
    pub reason: Reason,
    pub subject: Option<Subject>,
    pub message: Option<String>,
    pub gated: bool,
    pub problem: bool,
}

impl Status {
    pub fn of(survey: &Survey, only: Option<&str>) -> Self {
        let mut pools: Vec<_> = survey
            .world
            .pools
            .iter()
            .filter(|pool| only.is_none_or(|name| pool.id.name == name))
            .map(|pool| pool_row(survey, pool))
            .collect();
        pools.sort_by(|a, b| (!a.degraded, &a.name).cmp(&(!b.degraded, &b.name)));
        let stranded = survey.world.nodes.iter().filter(|node| {
            only.is_none() && matches!(node.ours.report.reason, Some(Reason::NoPool | Reason::NoTarget))
        });
        let mut unmanaged: Vec<_> = stranded.map(|node| node_row(survey, node, None)).collect();
        unmanaged.sort_by(|a, b| a.name.cmp(&b.name));
        Self { pools, unmanaged, now: survey.now }
    }
}

fn pool_row(survey: &Survey, pool: &Pool) -> PoolRow {
    let is = |kind| pool.status.cause(kind).is_some();
    let ready = pool.status.condition("Ready");
    let members = survey.members(pool);
    let mut nodes: Vec<_> = members.iter().map(|(node, turn)| node_row(survey, node, Some((pool, turn)))).collect();
    nodes.sort_by_key(|node| {
        (!node.problem, node.slot.is_none(), node.phase == Some(Phase::UpToDate), node.reason == Reason::NoFreeSlot)
    });
    // The counts are shown as a bar, so a message that begins with them gives way to what the pool waits for.
    let is_final =
        |ready: &PoolCondition| is("Degraded") || is("Stalled") || pool.deleting || ready.reason == "NoNodesSelected";
    let message = match ready {
        None => "No coordinator has seen this pool.".to_owned(),
        Some(ready) if is_final(ready) => ready.message.clone(),
        Some(_) => Vec::from_iter(pool.status.waiting_for.iter().map(|cause| &*cause.message)).join(". "),
    };
    let moving =
        pool.status.condition("Reconciling").is_some_and(|it| it.status == "True" && it.reason == "RolloutInProgress")
            && nodes.iter().any(|node| {
                !node.problem
                    && (node.slot.is_some() || matches!(node.reason, Reason::Pulling | Reason::WaitingForSlot))
            });
    PoolRow {
        name: pool.id.name.clone(),
        image: survey.report(pool).and_then(|planned| planned.target.as_ref()).map(|target| target.image.to_string()),
        ready: is("Ready"),
        degraded: is("Degraded"),
        reason: ready.map_or("NoCoordinator".to_owned(), |ready| ready.reason.clone()),
        message,
        node_count: pool.status.node_count,
        updated_count: pool.status.updated_count,
        estimated_seconds_left: time_left(pool, &members).filter(|_| moving).map(|left| left.as_secs()),
        nodes,
    }
}

/// At the pace of the last nodes to finish.
fn time_left(pool: &Pool, members: &[(&Node, &Turn)]) -> Option<Duration> {
    let began = pool.status.target_since?;
    let done = members.iter().filter(|(node, _)| node.ours.report.phase == Some(Phase::UpToDate));
    let mut finishes: Vec<_> =
        done.filter_map(|(node, _)| node.ours.report.since).filter(|since| *since > began).collect();
    finishes.push(began);
    finishes.sort_unstable();
    let recent = &finishes[finishes.len().saturating_sub(21)..];
    let pace = between(*recent.first()?, *recent.last()?).checked_div(recent.len() as u32 - 1)?;
    pace.checked_mul(pool.status.updating_count.try_into().ok()?)
}

fn node_row(survey: &Survey, node: &Node, planned: Option<(&Pool, &Turn)>) -> NodeRow {
    let report = &node.ours.report;
    let halted = planned.is_some_and(|(pool, _)| pool.status.halt_reason.is_some());
    let failure = planned.and_then(|(pool, _)| pool.status.failures.iter().find(|failure| failure.uid == node.id.uid));
    let failure = failure
        .filter(|_| report.phase == Some(Phase::Rebooting) || (halted && report.phase != Some(Phase::Failed)))
        .map(|failure| Reason::from(failure.reason.as_str()));
    let reason = planned.map(|(_, turn)| turn.reason(node)).or(report.reason.clone()).unwrap_or(Reason::NoReport);
    let is_own = report.reason.as_ref() == Some(&reason) && failure.is_none();
    let stuck = matches!(reason, Reason::PdbBlocked | Reason::NoReport | Reason::NoPool | Reason::NoTarget);
    NodeRow {
        name: node.id.name.clone(),
        phase: report.phase,
        version: report.booted_version.clone(),
        booted_image: report.booted_image.clone(),
        since: report.since,
        slot: survey.slot_of(node).map(|slot| slot.id.name.clone()),
        problem: stuck || failure.is_some() || reason.is_fault() || report.phase == Some(Phase::Failed),
        subject: report.subject.clone().filter(|_| is_own),
        message: report.message.clone().filter(|_| is_own),
        reason: failure.unwrap_or(reason),
        gated: node.is_gated(),
    }
}
