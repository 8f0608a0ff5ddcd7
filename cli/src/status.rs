//! `kubectl bootc status`: pools and their nodes, problems first.

use std::{collections::BTreeMap, io::IsTerminal, time::Duration};

use bootc_coordinator::{Pool, Verdict};
use bootc_shared::{
    daemon::Readiness,
    node::Node,
    report::{Phase, Reason},
    time::between,
};
use futures::StreamExt;
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    cluster::{Cluster, by_name},
    output::{self, Format, Page, Render, Tone, brief, count},
    survey::{Survey, condition},
};

/// A pool's table has at most this many rows; the other nodes are summed up.
const ROWS: usize = 12;
const BAR: usize = 20;
const MORE: &str = "(more below; name a pool, or make the window taller)";
const REDRAW: Duration = Duration::from_millis(500);

/// Shows pools, their progress and their nodes
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  kubectl bootc status\n  kubectl bootc status workers --watch\n  kubectl bootc status -o wide"
)]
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
    let mut survey = Survey::take(cluster).await?;
    if let Some(name) = &flags.pool {
        by_name("pool", name, survey.world.pools.iter().collect::<Vec<_>>().into_iter())?;
    }
    let show = |survey: &Survey| output::format(&Status::of(survey, flags.pool.as_deref()), format);
    if !flags.watch {
        output::print(&show(&survey)?);
        return Ok(());
    }

    let redraws = std::io::stdout().is_terminal() && !matches!(format, Some(Format::Json | Format::Yaml));
    let mut news = futures::stream::select_all(cluster.apis.public_watches(&Readiness::default()));
    let (mut shown, mut drawn) = (None, 0);
    loop {
        let world = &survey.world;
        let current = world.pools.synced && world.nodes.synced && world.slots.synced && world.targets.synced;
        // In a pipe the ages would make every frame differ, so frames are compared without them.
        let ageless = Status { now: Timestamp::UNIX_EPOCH, ..Status::of(&survey, flags.pool.as_deref()) };
        let state = (output::format(&ageless, format)?, current);
        let stale = if current { "" } else { "(waiting for the cluster; this may be out of date)\n" };
        if redraws {
            let size = terminal_size::terminal_size()
                .map_or((usize::MAX, usize::MAX), |(width, height)| (width.0.into(), height.0.into()));
            output::print(&redraw(&(stale.to_owned() + &show(&survey)?), size, &mut drawn));
        } else if shown.as_ref() != Some(&state) && current {
            output::print(&(show(&survey)? + if format == Some(Format::Yaml) { "---\n" } else { "\n" }));
        }
        shown = Some(state);

        let mut world = survey.world;
        let mut burst = std::pin::pin!(news.by_ref().take_until(tokio::time::sleep(REDRAW)));
        while let Some(news) = burst.next().await {
            news(&mut world);
        }
        world.transitions.clear();
        world.forget_departed();
        survey = Survey::of(world, Timestamp::now());
    }
}

/// Draws over the `drawn` rows of the last frame, so that what is above them stays on the screen.
fn redraw(text: &str, (width, height): (usize, usize), drawn: &mut usize) -> String {
    let rows = |line: &str| {
        let colours: usize = line.split('\x1b').skip(1).filter_map(|code| Some(code.find('m')? + 2)).sum();
        (line.chars().count() - colours).div_ceil(width.max(1)).max(1)
    };
    let mut lines: Vec<_> = text.lines().collect();
    let total = |lines: &[&str]| lines.iter().map(|line| rows(line)).sum::<usize>();
    // The cursor needs a row too, and cannot go back up to one that has scrolled away.
    if total(&lines) >= height {
        let mut used = rows(MORE);
        lines.retain(|line| {
            used += rows(line);
            used < height
        });
        lines.push(MORE);
    }
    let up = if *drawn == 0 { String::new() } else { format!("\x1b[{drawn}A") };
    *drawn = total(&lines);
    format!("\r{up}\x1b[J{}\n", lines.join("\n"))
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

impl Render for Status {
    fn render(&self, page: &mut Page) {
        if self.pools.is_empty() {
            page.say(0, Tone::Plain, "There are no BootcNodePools.");
        }
        for (index, pool) in self.pools.iter().enumerate() {
            if index > 0 {
                page.blank();
            }
            let tone = if pool.degraded {
                Tone::Bad
            } else if pool.ready {
                Tone::Good
            } else {
                Tone::Strong
            };
            let filled = (i64::from(pool.updated_count) * BAR as i64)
                .checked_div(pool.node_count.into())
                .map_or(0, |filled| filled.clamp(0, BAR as i64) as usize);
            let left = pool
                .estimated_seconds_left
                .map_or(String::new(), |left| format!(", about {} left", brief(Duration::from_secs(left))));
            let bar = format!("[{}{}]", "#".repeat(filled), ".".repeat(BAR - filled));
            page.say(
                0,
                tone,
                &format!("{} {bar} {}/{} {}{left}", pool.name, pool.updated_count, pool.node_count, pool.reason),
            );
            if let Some(image) = &pool.image {
                page.line(2, Tone::Plain, &page.abridge(image));
            }
            if !pool.message.is_empty() {
                page.say(2, Tone::Warning, &page.abridge(&pool.message));
            }
            self.render_nodes(page, &pool.nodes);
        }
        if !self.unmanaged.is_empty() {
            page.blank();
            page.say(0, Tone::Bad, "Gated, and in no pool");
            self.render_nodes(page, &self.unmanaged);
        }
    }
}

impl Status {
    fn render_nodes(&self, page: &mut Page, nodes: &[NodeRow]) {
        if nodes.is_empty() {
            return;
        }
        let notable = nodes.iter().take_while(|node| node.problem || node.slot.is_some()).count();
        let (listed, rest) =
            nodes.split_at(if page.wide || nodes.len() <= ROWS { nodes.len() } else { notable.min(ROWS) });
        let dash = |text: Option<String>| text.unwrap_or("-".to_owned());
        let phase = |node: &NodeRow| dash(node.phase.map(|phase| format!("{phase:?}")));
        let mut rows = vec![(
            Tone::Strong,
            ["NODE", "PHASE", "VERSION", "FOR", "SLOT", "REASON", "MESSAGE"].map(String::from).to_vec(),
        )];
        rows.extend(listed.iter().map(|node| {
            let tone = if node.problem {
                Tone::Bad
            } else if node.slot.is_some() {
                Tone::Warning
            } else {
                Tone::Plain
            };
            // `workers-slot-0` is `slot-0` under its pool's heading.
            let slot = node
                .slot
                .as_ref()
                .map(|slot| slot.rmatch_indices('-').nth(1).map_or(slot.clone(), |(at, _)| slot[at + 1..].to_owned()));
            let age = node.since.map(|since| brief(between(since, self.now)));
            let reason = format!("{}{}", node.reason, if node.gated { " (gated)" } else { "" });
            (
                tone,
                vec![
                    node.name.clone(),
                    phase(node),
                    dash(node.version.clone()),
                    dash(age),
                    dash(slot),
                    reason,
                    page.abridge(node.message.as_deref().unwrap_or_default()),
                ],
            )
        }));
        if !page.fits(120) {
            rows.iter_mut().for_each(|(_, row)| row.truncate(6));
        }
        page.blank();
        if !listed.is_empty() {
            page.table(2, &rows);
        }

        let mut groups = BTreeMap::<_, usize>::new();
        rest.iter()
            .for_each(|node| *groups.entry((!node.problem, phase(node), node.reason.to_string())).or_default() += 1);
        let sums = groups.into_iter().map(|((fine, phase, reason), nodes)| {
            (if fine { Tone::Plain } else { Tone::Bad }, vec![format!("+ {}", count(nodes, "node")), phase, reason])
        });
        page.table(2, &sums.collect::<Vec<_>>());
    }
}

#[test]
fn a_frame_replaces_the_rows_of_the_last_and_fits_the_window() {
    let mut drawn = 0;
    let text = format!("\x1b[31m{}\x1b[0m\n\n{}\n", "a".repeat(60), "b".repeat(61));
    assert_eq!(redraw(&text, (60, 5), &mut drawn), format!("\r\x1b[J{text}"));
    assert_eq!(redraw(&"c\n".repeat(5), (60, 5), &mut drawn), format!("\r\x1b[4A\x1b[Jc\nc\nc\n{MORE}\n"));
    assert_eq!(drawn, 4);
}
