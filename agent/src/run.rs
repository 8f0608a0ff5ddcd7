//! The agent's loop: observe, decide, do one thing, and again.

use std::time::{Duration, SystemTime};

use anyhow::Context;
use bootc_shared::{
    api::ApiError,
    claim::Ownership,
    daemon::{self, Backoff, Readiness},
    node::Node,
    report::Phase,
    time::{after, between},
};
use jiff::Timestamp;
use kube::Client;
use tokio::time::{Instant, sleep};

use crate::{
    cluster::Cluster,
    decide::{Action, Memory, Plan, REREAD, Snapshot, decide, units_to_check},
    flags::{Flags, Timers},
    freshness::{self, Freshness, RECENT, needs_pods, needs_recent_host},
    host::{HostAction, HostView, Machine, Unit},
};

/// How often an idle agent looks at the time stamp that bootc leaves; it is one `stat`.
const GLANCE: Duration = Duration::from_secs(2);

/// The first read runs beside the first look, and is still fresh if that ends no later than this after it.
const AS_ONE: Duration = Duration::from_millis(50);
/// A slewed clock drifts by far less than this between two looks.
const CLOCK_STEP: Duration = Duration::from_secs(2);

pub struct Agent<M> {
    pub cluster: Cluster,
    pub host: M,
    pub timers: Timers,
    pub memory: Memory,
    pub last_host_action: Option<HostAction>,
    readiness: Readiness,
    poll_interval: Duration,
    /// The last time that we looked at the wall clock, by it and by the steady one.
    clocks: (Timestamp, Instant),
}

/// A view of the host, and what tells when it is out of date.
struct Sighting {
    view: HostView,
    at: Instant,
    changed_at: Option<SystemTime>,
    /// When the view last differed from the one before.
    steady_since: Instant,
}

struct Reading {
    seen: Snapshot,
    freshness: Freshness,
    began: Instant,
}

/// Keeps the node of `flags`, whose host is `host`, at its pool's image for ever.
pub async fn run(flags: &Flags, client: Client, host: impl Machine, readiness: Readiness) -> anyhow::Result<()> {
    let node_name = flags.node_name.as_deref().context("--node-name is required")?;
    let mut agent = Agent {
        cluster: Cluster::new(client, &flags.common.namespace, node_name, flags.watch_timeout),
        host,
        timers: flags.timers.clone(),
        memory: Memory::default(),
        last_host_action: None,
        readiness,
        poll_interval: flags.bootc_poll_interval,
        clocks: (Timestamp::now(), Instant::now()),
    };
    let (mut sighting, mut reading) = agent.first_impressions().await;
    let (mut backoff, mut lost_last_race) = (Backoff::default(), false);
    loop {
        match agent.step(&mut sighting, reading.take()).await {
            Ok(carried) => (reading, lost_last_race) = (carried, false),
            // Somebody else wrote first. The pause keeps two writers from doing so for ever.
            Err(error) if error.code == Some(409) => {
                if std::mem::replace(&mut lost_last_race, true) {
                    sleep(daemon::jitter(Duration::from_millis(20))).await;
                }
            }
            Err(error) => {
                agent.readiness.fail(Readiness::API, error);
                backoff.wait().await;
            }
        }
    }
}

impl<M: Machine> Agent<M> {
    /// Looks and reads at once, since pods are waiting for a node that joins. A read that fails is made again.
    async fn first_impressions(&mut self) -> (Sighting, Option<Reading>) {
        let (began, unseen) = (Instant::now(), HostView::default());
        let read = self.cluster.read(&unseen, Freshness::Read, |_| false, &self.memory.evictions);
        let read = async { (read.await, Instant::now()) };
        let ((seen, ended), sighting) = tokio::join!(read, look(&self.host, None));
        let freshness = if ended.elapsed() < AS_ONE { Freshness::Read } else { Freshness::Carried };
        (sighting, seen.ok().flatten().map(|seen| Reading { seen, freshness, began }))
    }

    /// Does one thing, or waits until there may be something to do. Returns what the next step can begin with.
    ///
    /// A plan on earlier reads tells which reads the step needs. It is made again on those.
    async fn step(&mut self, sighting: &mut Sighting, earlier: Option<Reading>) -> Result<Option<Reading>, ApiError> {
        let mut earlier =
            earlier.filter(|reading| !self.cluster.has_news(&reading.seen) && self.cluster.new_targets().is_none());
        if self.is_due(sighting) {
            (*sighting, earlier) = (look(&self.host, Some(sighting)).await, None);
        }
        earlier.take_if(|Reading { seen, .. }| {
            !self.cluster.catch_up_on_pods(seen)
                || seen.pods.is_some() != needs_pods(seen.node.update(), &sighting.view)
        });
        let mut freshness = Freshness::Read;
        loop {
            let mut reading = match earlier.take() {
                Some(reading) => reading,
                None => {
                    let (began, host) = (Instant::now(), &sighting.view);
                    let wants_pods = |node: &Node| needs_pods(node.update(), host);
                    let Some(seen) = self.cluster.read(host, freshness, wants_pods, &self.memory.evictions).await?
                    else {
                        self.readiness.fail(Readiness::API, "this agent's Node does not exist");
                        self.cluster.await_node().await;
                        return Ok(None);
                    };
                    Reading { seen, freshness, began }
                }
            };
            let Reading { ref mut seen, freshness: have, began } = reading;
            seen.host = HostView { reboot_flag: self.host.has_reboot_flag(), ..sighting.view.clone() };
            seen.active_units = self.host.active_units(units_to_check(seen)).await;
            self.memory.follow(seen);
            let plan = self.plan(seen);

            let (needed, carried) = (freshness::needed(&plan, seen), have == Freshness::Carried);
            freshness = freshness.max(needed);
            // The time that the reads themselves take does not count, or a slow API would stop us for good.
            let host_age = if carried { Instant::now() } else { began }.saturating_duration_since(sighting.at);
            if needs_recent_host(&plan, seen) && host_age > RECENT {
                *sighting = look(&self.host, Some(sighting)).await;
            } else if needed <= have && (!carried || began.elapsed() < RECENT || is_idle(&plan, seen)) {
                return self.carry_out(plan, reading, sighting).await;
            }
        }
    }

    async fn carry_out(
        &mut self,
        plan: Plan,
        Reading { mut seen, began, .. }: Reading,
        sighting: &mut Sighting,
    ) -> Result<Option<Reading>, ApiError> {
        if let Some(patch) = seen.node.patch(&plan.ours) {
            let written = self.cluster.nodes.patch(&seen.node.id, patch).await;
            // A webhook that refuses our word must not make the host roll a verified node back.
            if written.is_err() && plan.confirms_update() && self.host.perform(&HostAction::Disarm).await.is_ok() {
                *sighting = look(&self.host, None).await;
            }
            let written = written?;
            let (before, report) = (&seen.node.ours.report, &plan.ours.report);
            if (before.phase, &before.reason) != (report.phase, &report.reason) {
                let reason = report.reason.as_ref().map(tracing::field::display);
                tracing::info!(
                    phase = report.phase.map(tracing::field::debug),
                    reason,
                    "{}",
                    report.message.as_deref().unwrap_or("in no pool")
                );
            }
            seen.node = written;
        } else {
            self.memory.gate = plan.gate.map(|gate| (seen.node.id.uid.clone(), gate));
            let Some(action) = plan.action else {
                self.readiness.recover(Readiness::API);
                self.last_host_action = None;
                self.idle(seen, sighting, plan.wake).await;
                return Ok(None);
            };
            let on_host = matches!(action, Action::Host(_));
            self.act(action, &mut seen).await?;
            if on_host {
                *sighting = look(&self.host, None).await;
            }
        }
        Ok(Some(Reading { seen, freshness: Freshness::Carried, began }))
    }

    pub fn plan(&mut self, seen: &Snapshot) -> Plan {
        self.memory.chance = rand::random();
        self.notice_clock_step();
        decide(seen, &self.memory, &self.timers, self.clocks.0)
    }

    /// Whether the wall clock has been set since we last looked.
    fn notice_clock_step(&mut self) -> bool {
        let (wall, steady) = std::mem::replace(&mut self.clocks, (Timestamp::now(), Instant::now()));
        let drift = self.clocks.0.duration_since(after(wall, self.clocks.1 - steady));
        let stepped = drift.unsigned_abs() > CLOCK_STEP;
        if stepped {
            tracing::warn!("the clock was set by {drift:#}; the timeouts start again");
            self.memory.note_clock_step(self.clocks.0);
        }
        stepped
    }

    /// Waits for a change in the cluster or on the host, or for `wake`.
    async fn idle(&mut self, mut seen: Snapshot, sighting: &mut Sighting, mut wake: Option<Timestamp>) {
        self.cluster.watch(&seen);
        // A claim that we could not read may never send an event.
        let mut read_at =
            matches!(seen.ownership, Ownership::Unknown(_)).then(|| Instant::now() + daemon::jitter(REREAD));
        loop {
            let until_wake = wake.map_or(GLANCE, |wake| between(Timestamp::now(), wake));
            let until_wake =
                read_at.map_or(until_wake, |at| at.saturating_duration_since(Instant::now()).min(until_wake));
            if self.notice_clock_step() || until_wake.is_zero() {
                return;
            }
            let stirred = tokio::select! {
                () = self.cluster.changed.notified() => true,
                () = sleep(until_wake.min(GLANCE).min(self.look_interval(sighting))) => false,
            };
            if stirred {
                if self.cluster.has_news(&seen) || !self.cluster.catch_up_on_pods(&mut seen) {
                    return;
                }
                if let Some(delay) = self.cluster.new_targets() {
                    let delay = if can_wait(&seen) { delay } else { Duration::ZERO };
                    read_at = read_at.into_iter().chain([Instant::now() + delay]).min();
                }
                // Pods come and go all day, and cost a read only when that gives us something to do.
                let plan = self.plan(&seen);
                if !is_idle(&plan, &seen) {
                    return;
                }
                wake = wake.into_iter().chain(plan.wake).min();
            }
            if self.is_due(sighting) && self.has_changed(sighting).await {
                return;
            }
        }
    }

    fn look_interval(&self, sighting: &Sighting) -> Duration {
        match (&sighting.view.pull, &sighting.view.facts) {
            // A short pull is noticed soon, and a long one is not asked after too often.
            (Unit::Running, _) => (sighting.steady_since.elapsed() / 4).clamp(Duration::from_millis(200), REREAD),
            (_, Err(_)) => self.poll_interval.min(6 * REREAD),
            (_, Ok(_)) => self.poll_interval,
        }
    }

    fn is_due(&self, sighting: &Sighting) -> bool {
        sighting.at.elapsed() >= self.look_interval(sighting) || sighting.changed_at != self.host.changed_at()
    }

    async fn has_changed(&self, sighting: &mut Sighting) -> bool {
        let before = sighting.steady_since;
        *sighting = look(&self.host, Some(sighting)).await;
        sighting.steady_since != before
    }
}

async fn look(host: &impl Machine, before: Option<&Sighting>) -> Sighting {
    let changed_at = host.changed_at();
    let view = host.observe().await;
    let at = Instant::now();
    let steady_since = before.filter(|before| before.view == view).map_or(at, |before| before.steady_since);
    Sighting { view, at, changed_at, steady_since }
}

fn is_idle(plan: &Plan, seen: &Snapshot) -> bool {
    plan.action.is_none() && plan.ours == seen.node.ours
}

/// Whether nothing waits for this node's answer to new targets. An offer wakes it at once.
fn can_wait(Snapshot { node, slots, .. }: &Snapshot) -> bool {
    let at_rest = matches!(node.ours.report.phase, Some(Phase::UpToDate | Phase::Staged)) && node.update().is_none();
    at_rest && slots.is_empty() && !node.is_gated()
}
