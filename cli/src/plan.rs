//! `kubectl bootc plan`: what a pool would do. It writes nothing.

use std::{collections::HashMap, path::PathBuf, time::Duration};

use anyhow::bail;
use bootc_coordinator::{Pool, Verdict, Wait};
use bootc_shared::{api::Objects, budget::Budget, daemon, pod::Pod, pool::DrainMode, report::Reason, text::some_of};
use serde::Serialize;

use crate::{
    Exit,
    cluster::Cluster,
    find::by_name,
    output::{self, Format, Page, Render, Tone, brief, count},
    pool_file::read_pool,
    survey::Survey,
};

/// Each wave is a whole run of the planner, so later ones are extrapolated.
const MOST_WAVES: usize = 30;

/// Shows which nodes a pool selects, in what order they would update, and how long that would take
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  kubectl bootc plan workers\n  kubectl bootc plan -f pool.yaml --node-time 12m")]
pub struct Flags {
    /// A pool in the cluster [default: the only one]
    pool: Option<String>,
    /// A file with one pool, to plan as if it had been applied; - for standard input
    #[arg(short, long, conflicts_with = "pool", value_name = "FILE")]
    filename: Option<PathBuf>,
    /// How long one node takes from its cordon to verified
    #[arg(long, default_value = "5m", value_parser = daemon::duration, value_name = "DURATION")]
    node_time: Duration,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    pool: String,
    invalid: Option<String>,
    /// `None` for a tag that has not been resolved, which is taken to be new to every node.
    image: Option<String>,
    selected: Vec<String>,
    up_to_date: Vec<String>,
    skipped: Vec<String>,
    conflicts: Vec<String>,
    holds: Vec<String>,
    pub waves: Vec<Vec<String>>,
    /// The nodes that need the update and are in none of `waves`.
    later: Vec<String>,
    stalls: bool,
    blocking_budgets: Vec<BlockingBudget>,
    estimated_seconds: u64,
    #[serde(skip)]
    evicts: bool,
}

#[derive(Serialize)]
struct BlockingBudget {
    budget: String,
    pod: String,
    node: String,
}

pub async fn run(cluster: &Cluster, flags: &Flags, format: Option<Format>) -> anyhow::Result<Exit> {
    let draft = flags.filename.as_deref().map(read_pool).transpose()?;
    let survey = Survey::take(cluster).await?;
    let pools: Vec<_> = survey.world.pools.iter().collect();
    let pool = match (draft, &flags.pool, &pools[..]) {
        (Some(pool), ..) => pool,
        (None, Some(name), _) => by_name("pool", name, pools.iter().copied())?.clone(),
        (None, None, [only]) => (*only).clone(),
        (None, None, []) => bail!("there are no pools; pass one with -f FILE"),
        (None, None, _) => bail!("name one of the pools: {}", some_of(pools.iter().map(|pool| &pool.id.name))),
    };
    let mut preview = Preview::of(survey, pool, flags.node_time);

    let budgets = if preview.evicts { Objects::<Budget>::all(&cluster.apis.client).list().await? } else { Vec::new() };
    for budget in budgets.iter().filter(|budget| !budget.allows_now) {
        let pods = Objects::<Pod>::within(&cluster.apis.client, &budget.namespace).list().await?;
        let to_update = |pod: &&Pod| preview.waves.iter().flatten().chain(&preview.later).any(|node| *node == pod.node);
        let held = pods.iter().filter(|pod| pod.must_leave() && budget.covers(pod)).filter(to_update);
        let held = held.map(|pod| BlockingBudget {
            budget: format!("{}/{}", budget.namespace, budget.id.name),
            pod: pod.to_string(),
            node: pod.node.clone(),
        });
        preview.blocking_budgets.extend(held.collect::<Vec<_>>());
    }
    output::print(&output::format(&preview, format)?);
    Ok(if preview.invalid.is_some() { Exit::Trouble } else { Exit::Done })
}

impl Preview {
    pub fn of(Survey { mut world, now, .. }: Survey, pool: Pool, node_time: Duration) -> Self {
        let mut preview = Self { pool: pool.id.name.clone(), ..Self::default() };
        let settings = match &pool.settings {
            Ok(settings) => settings.clone(),
            Err(problem) => return Self { invalid: Some(problem.clone()), ..preview },
        };
        let resolved = world.suppose(pool, now);
        let Some(pool) = world.pools.iter().find(|pool| pool.id.name == preview.pool).cloned() else { return preview };
        let names: HashMap<_, _> = world.nodes.iter().map(|node| (node.id.uid.clone(), node.id.name.clone())).collect();
        let Some((view, waves)) = world.waves(&pool.id.uid, MOST_WAVES, now) else { return preview };

        let mut nodes: Vec<_> =
            view.nodes.iter().filter_map(|(uid, verdict)| Some((names.get(uid)?.clone(), verdict))).collect();
        nodes.sort_by(|a, b| a.0.cmp(&b.0));
        for (name, verdict) in nodes {
            preview.selected.push(name.clone());
            match verdict {
                Verdict::Wait(Wait::UpToDate) => preview.up_to_date.push(name),
                Verdict::Wait(Wait::Skipped) => preview.skipped.push(name),
                Verdict::Wait(Wait::Contested) => preview.conflicts.push(name),
                _ if waves.iter().any(|wave| wave.contains(&name)) => {}
                _ => preview.later.push(name),
            }
        }
        preview.invalid = view.invalid;
        preview.image = view.target.filter(|_| resolved).map(|target| target.image.to_string());
        preview.holds.extend(pool.paused.then(|| "The pool is paused".to_owned()));
        preview.holds.extend(view.halt.map(|why| format!("The rollout is halted, because {why}")));
        preview
            .holds
            .extend(view.obstacles.iter().filter(|_| !waves.is_empty()).map(|obstacle| obstacle.message.clone()));
        preview.stalls = waves.len() < MOST_WAVES && !preview.later.is_empty();
        let more = if preview.stalls { 0 } else { preview.later.len().div_ceil(waves.last().map_or(1, Vec::len)) };
        let has_canary = view.obstacles.iter().any(|obstacle| obstacle.reason == Reason::WaitingForCanary);
        let soak =
            settings.canary.filter(|_| has_canary && !waves.is_empty()).map_or(0, |canary| canary.soak.as_secs());
        preview.estimated_seconds = (waves.len() + more) as u64 * (node_time + settings.settle).as_secs() + soak;
        preview.evicts = settings.policy.drain_mode == DrainMode::Evict;
        Self { waves, ..preview }
    }
}

impl Render for Preview {
    fn render(&self, page: &mut Page) {
        if let Some(problem) = &self.invalid {
            return page.say(0, Tone::Bad, &format!("Pool {} is invalid: {problem}", self.pool));
        }
        let wide = page.wide;
        let list = |names: &[String]| if wide { names.join(", ") } else { some_of(names) };
        let heading =
            format!("Pool {} selects {}: {}", self.pool, count(self.selected.len(), "node"), list(&self.selected));
        page.say(0, Tone::Strong, heading.trim_end_matches([':', ' ']));
        match &self.image {
            Some(image) => page.say(0, Tone::Plain, &format!("Image: {image}")),
            None => page.say(0, Tone::Plain, "Its tag has not been resolved, so no node is taken to run it."),
        }
        for (tone, what, names) in [
            (Tone::Good, "Up to date", &self.up_to_date),
            (Tone::Plain, "Skipped", &self.skipped),
            (Tone::Bad, "Also selected by another pool, so left alone", &self.conflicts),
        ] {
            if !names.is_empty() {
                page.say(0, tone, &format!("{what}: {}", list(names)));
            }
        }
        self.holds.iter().for_each(|hold| page.say(0, Tone::Warning, &format!("{hold}.")));
        page.blank();
        for (index, wave) in self.waves.iter().enumerate() {
            page.say(0, Tone::Plain, &format!("Wave {}: {}", index + 1, list(wave)));
        }
        if self.stalls {
            page.say(0, Tone::Bad, &format!("As things stand, these would get no slot: {}", list(&self.later)));
        } else if !self.later.is_empty() {
            page.say(0, Tone::Plain, &format!("Later waves: {}", list(&self.later)));
        }
        for BlockingBudget { budget, pod, node } in &self.blocking_budgets {
            page.say(
                0,
                Tone::Bad,
                &format!("The disruption budget {budget} would now block the drain of {node}, for pod {pod}."),
            );
        }
        let estimate = format!(
            "About {}, without pulls, shut windows and other waits.",
            brief(Duration::from_secs(self.estimated_seconds))
        );
        page.say(0, Tone::Strong, if self.waves.is_empty() { "No node would update." } else { &estimate });
    }
}
