//! One pool's plan.

use std::{collections::BTreeSet, time::Duration};

use bootc_coordinator_rules::{Turn, Wait, World, waves};
use bootc_k8s::ApiError;
use bootc_model::{
    cause::Reason,
    image::{Change, Digest, Target},
    node::Node,
    pool::{Pool, PoolStatus, Refusal},
};
use jiff::Timestamp;
use serde::Serialize;

use super::workloads::{Findings, Workloads};
use crate::{
    diff,
    output::{Page, Render, Tone, brief, count},
};

/// Each wave is a whole run of the planner, so later ones are extrapolated.
const MOST_WAVES: usize = 30;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    pool: String,
    pub invalid: Option<String>,
    /// `None` for a tag that has not been resolved, which is taken to be new to every node.
    image: Option<String>,
    /// Whether `image` is the last good one, to which the nodes of a halted pool return.
    going_back: bool,
    /// Why the image that the ref points at would not go out.
    pub refused: Option<Refusal>,
    pub change: Option<Change>,
    /// The pool as the planner would leave it, and the digest that is new to it.
    #[serde(skip)]
    pub to_compare: Option<(Pool, Digest)>,
    selected: Vec<String>,
    up_to_date: Vec<String>,
    skipped: Vec<String>,
    conflicts: Vec<String>,
    /// The nodes for whose architecture the image is not built.
    no_platform: Vec<String>,
    /// The nodes that are counted as needing the update only because they have not said what they run.
    unknown: Vec<String>,
    holds: Vec<String>,
    pub waves: Vec<Vec<String>>,
    /// The nodes that need the update and are in none of `waves`.
    later: Vec<String>,
    stalls: bool,
    #[serde(flatten)]
    workloads: Findings,
    estimated_seconds: u64,
    /// What could not be looked at, and why.
    pub unchecked: Vec<String>,
}

impl Preview {
    pub fn new(pool: &Pool) -> Self {
        Self { pool: pool.id.name.clone(), invalid: pool.settings.clone().err(), ..Self::default() }
    }

    /// The pool must be in `world`. Its tag is `resolved`, or stands for a made-up digest there.
    pub fn foresee(&mut self, world: World, resolved: bool, node_time: Duration, now: Timestamp) {
        let pools = world.pools.clone();
        let Some(pool) = pools.iter().find(|pool| pool.id.name == self.pool) else { return };
        let (Ok(settings), Some((planned, waves))) = (&pool.settings, waves(world, &pool.id.uid, MOST_WAVES, now))
        else {
            return;
        };
        let status = planned.status(pool, now);
        let newest =
            status.newest_digest().filter(|_| resolved && (status.update_available || status.refused.is_some()));
        let signers = |status: &PoolStatus| status.verified.as_ref().map(|it| it.signers.clone());
        let is_judged = newest == pool.status.newest_digest() && signers(&status) == signers(&pool.status);
        if status.verified.is_some() && newest.is_some() && !is_judged {
            self.unchecked.push("Its signature was not checked; only the coordinator does that".to_owned());
        }
        self.refused = status.refused.clone();
        self.to_compare = newest.map(|digest| (Pool { status, ..pool.clone() }, digest));
        let mut members = Vec::from_iter(planned.nodes.iter().map(|it| (&it.node, &it.turn)));
        members.sort_by_key(|(node, _)| &node.id.name);
        for (node, turn) in members {
            let name = node.id.name.clone();
            self.selected.push(name.clone());
            let way_back = planned.way_back.as_ref().zip(node.ours.report.booted_digest());
            match turn {
                Turn::Wait(Wait::UpToDate) => self.up_to_date.push(name),
                Turn::Wait(Wait::Skipped) => self.skipped.push(name),
                Turn::Wait(Wait::Contested) => self.conflicts.push(name),
                _ if way_back.is_some_and(|(image, booted)| image.includes(&booted)) => self.up_to_date.push(name),
                _ if lacks_platform(node, planned.target.as_ref()) => self.no_platform.push(name),
                _ => {
                    self.unknown.extend(node.ours.report.booted_image.is_none().then(|| name.clone()));
                    self.later.extend(waves.iter().all(|wave| !wave.contains(&name)).then_some(name));
                }
            }
        }
        self.invalid = planned
            .fault
            .filter(|fault| matches!(fault.reason, Reason::InvalidSpec | Reason::StatusUnreadable))
            .map(|fault| fault.message);
        self.going_back = planned.way_back.is_some();
        self.image = planned.way_back.or(planned.target).filter(|_| resolved).map(|target| target.image.to_string());
        self.holds.extend(pool.paused.then(|| "The pool is paused".to_owned()));
        self.holds.extend(planned.rollout.halt.map(|why| format!("The rollout is halted, because {why}")));
        self.holds.extend(planned.obstacles.iter().filter(|_| !waves.is_empty()).map(|it| it.message.clone()));
        self.stalls = waves.len() < MOST_WAVES && !self.later.is_empty();
        let more = if self.stalls { 0 } else { self.later.len().div_ceil(waves.last().map_or(1, Vec::len)) };
        let has_canary = planned.obstacles.iter().any(|obstacle| obstacle.reason == Reason::WaitingForCanary);
        let canary = settings.canary.as_ref().filter(|_| has_canary && !waves.is_empty());
        let soak = canary.map_or(0, |canary| canary.soak.as_secs());
        self.estimated_seconds = (waves.len() + more) as u64 * (node_time + settings.settle).as_secs() + soak;
        self.waves = waves;
    }

    pub fn look_at(&mut self, workloads: Result<&Workloads, &ApiError>, pool: &Pool, now: Timestamp) {
        let nodes = BTreeSet::from_iter(self.waves.iter().flatten().chain(&self.later));
        match (workloads, &pool.settings) {
            (Ok(workloads), Ok(settings)) => self.workloads = workloads.on(&nodes, &settings.policy, now),
            (Err(error), _) => self.unchecked.push(format!("Pods and budgets were not checked: {error}")),
            _ => {}
        }
    }
}

fn lacks_platform(node: &Node, target: Option<&Target>) -> bool {
    target.zip(node.architecture()).is_some_and(|(target, architecture)| target.lacks(architecture))
}

impl Render for Preview {
    fn render(&self, page: &mut Page) {
        let pool = &self.pool;
        if let Some(problem) = &self.invalid {
            return page.say(0, Tone::Bad, &format!("Pool {pool} is invalid: {problem}"));
        }
        let change = self.change.as_ref().map(diff::summary);
        if let Some(refusal) = &self.refused {
            page.say(0, Tone::Bad, &format!("Pool {pool}: {}", refusal.message));
            return change.iter().for_each(|change| page.say(0, Tone::Plain, change));
        }
        page.names(
            Tone::Strong,
            &format!("Pool {pool} selects {}", count(self.selected.len(), "node")),
            &self.selected,
        );
        if self.selected.is_empty() {
            let text = format!("Pool {pool} selects no node. Unless it has scaled to zero, check nodeSelector.");
            page.say(0, Tone::Warning, &text);
        }
        let image = match &self.image {
            Some(image) if self.going_back => format!("Going back to: {image}"),
            Some(image) => format!("Image: {image}"),
            None => "Its tag has not been resolved, so no node is taken to run it.".to_owned(),
        };
        page.say(0, Tone::Plain, &image);
        change.iter().for_each(|change| page.say(0, Tone::Plain, change));
        page.names(Tone::Bad, "The image has no platform for", &self.no_platform);
        page.names(Tone::Good, "Up to date", &self.up_to_date);
        page.names(Tone::Plain, "Skipped", &self.skipped);
        page.names(Tone::Bad, "Also selected by another pool, so left alone", &self.conflicts);
        page.names(Tone::Warning, "Have not reported what they run, and may need no update", &self.unknown);
        self.holds.iter().chain(&self.unchecked).for_each(|text| page.say(0, Tone::Warning, &format!("{text}.")));
        page.blank();
        for (index, wave) in self.waves.iter().enumerate() {
            page.names(Tone::Plain, &format!("Wave {}", index + 1), wave);
        }
        if self.stalls {
            page.names(Tone::Bad, "As things stand, these would get no slot", &self.later);
        } else {
            page.names(Tone::Plain, "Later waves", &self.later);
        }
        self.workloads.render(page);

        let reboots = self.waves.iter().flatten().count() + if self.stalls { 0 } else { self.later.len() };
        let estimate = format!(
            "{}{} in about {}, without pulls, shut windows and other waits.",
            if self.unknown.is_empty() && self.image.is_some() { "" } else { "Up to " },
            count(reboots, "reboot"),
            brief(Duration::from_secs(self.estimated_seconds))
        );
        page.say(0, Tone::Strong, if self.waves.is_empty() { "No node would update." } else { &estimate });
    }
}
