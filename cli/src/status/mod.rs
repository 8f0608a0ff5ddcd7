//! `kubectl bootc status`: pools and their nodes, problems first.

mod render;
mod watch;

use std::time::Duration;

use bootc_coordinator::{Pool, Verdict};
use bootc_shared::{
    node::Node,
    report::{Phase, Reason},
    time::between,
};
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    cluster::Cluster,
    find::by_name,
    output::{self, Format},
    survey::{Survey, condition},
};

/// Shows pools, their progress and their nodes
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl bootc status
  kubectl bootc status workers --watch
  kubectl bootc status -o wide")]
pub struct Flags {
    /// The pool to show [default: all]
    pool: Option<String>,
    /// Keeps showing it until interrupted
    #[arg(short, long)]
    watch: bool,
}

#[derive(Serialize)]
pub struct Status {
    pools: Vec<PoolRow>,
    /// Gated nodes that no pool has adopted.
    unmanaged: Vec<NodeRow>,
    #[serde(skip)]
    now: Timestamp,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PoolRow {
    name: String,
    image: Option<String>,
    ready: bool,
    degraded: bool,
    reason: String,
    message: String,
    node_count: i32,
    updated_count: i32,
    estimated_seconds_left: Option<u64>,
    nodes: Vec<NodeRow>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NodeRow {
    name: String,
    phase: Option<Phase>,
    version: Option<String>,
    booted_image: Option<String>,
    since: Option<Timestamp>,
    slot: Option<String>,
    reason: Reason,
    message: Option<String>,
    gated: bool,
    problem: bool,
}

pub async fn run(cluster: &Cluster, flags: &Flags, format: Option<Format>) -> anyhow::Result<()> {
    let (survey, only) = (Survey::take(cluster).await?, flags.pool.as_deref());
    if let Some(name) = only {
        by_name("pool", name, survey.world.pools.iter())?;
    }
    if flags.watch {
        return watch::run(cluster, survey, only, format).await;
    }
    output::print(&output::format(&Status::of(&survey, only), format)?);
    Ok(())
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
    let is = |kind| condition(pool, kind).is_some_and(|condition| condition.status == "True");
    let ready = condition(pool, "Ready");
    let members = survey.members(pool);
    let mut nodes: Vec<_> =
        members.iter().map(|(node, verdict)| node_row(survey, node, Some((pool, verdict)))).collect();
    nodes.sort_by_key(|node| {
        (!node.problem, node.slot.is_none(), node.phase == Some(Phase::UpToDate), node.reason == Reason::NoFreeSlot)
    });
    // The counts are shown as a bar; what follows them in the message is what the pool waits for.
    let message =
        ready.map_or("No coordinator has seen this pool.", |ready| match ready.message.split_once(" degraded") {
            Some((counts, rest)) if counts.contains(" updated; ") => {
                rest.split_once(". ").map_or("", |(_, waits)| waits)
            }
            _ => &ready.message,
        });
    let moving = condition(pool, "Reconciling")
        .is_some_and(|it| it.status == "True" && it.reason == "RolloutInProgress")
        && nodes.iter().any(|node| {
            !node.problem && (node.slot.is_some() || matches!(node.reason, Reason::Pulling | Reason::WaitingForSlot))
        });
    PoolRow {
        name: pool.id.name.clone(),
        image: survey.view(pool).and_then(|view| view.target.as_ref()).map(|target| target.image.to_string()),
        ready: is("Ready"),
        degraded: is("Degraded"),
        reason: ready.map_or("NoCoordinator".to_owned(), |ready| ready.reason.clone()),
        message: message.to_owned(),
        node_count: pool.status.node_count,
        updated_count: pool.status.updated_count,
        estimated_seconds_left: time_left(pool, &members).filter(|_| moving).map(|left| left.as_secs()),
        nodes,
    }
}

/// At the pace of the last nodes to finish.
fn time_left(pool: &Pool, members: &[(&Node, &Verdict)]) -> Option<Duration> {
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

fn node_row(survey: &Survey, node: &Node, planned: Option<(&Pool, &Verdict)>) -> NodeRow {
    let report = &node.ours.report;
    let halted = planned.is_some_and(|(pool, _)| pool.status.halt_reason.is_some());
    let failure = planned.and_then(|(pool, _)| pool.status.failures.iter().find(|failure| failure.uid == node.id.uid));
    let failure = failure
        .filter(|_| report.phase == Some(Phase::Rebooting) || (halted && report.phase != Some(Phase::Failed)))
        .map(|failure| Reason::from(failure.reason.as_str()));
    let reason = planned.map(|(_, verdict)| verdict.reason(node)).or(report.reason.clone()).unwrap_or(Reason::NoReport);
    let stuck = matches!(reason, Reason::PdbBlocked | Reason::NoReport | Reason::NoPool | Reason::NoTarget);
    NodeRow {
        name: node.id.name.clone(),
        phase: report.phase,
        version: report.booted_version.clone(),
        booted_image: report.booted_image.clone(),
        since: report.since,
        slot: survey.slot_of(node).map(|slot| slot.id.name.clone()),
        problem: stuck || failure.is_some() || reason.is_fault() || report.phase == Some(Phase::Failed),
        message: report.message.clone().filter(|_| report.reason.as_ref() == Some(&reason) && failure.is_none()),
        reason: failure.unwrap_or(reason),
        gated: node.is_gated(),
    }
}
