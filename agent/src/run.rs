//! The agent's loop: observe, decide, do one thing, and again.

use std::time::{Duration, SystemTime};

use anyhow::Context;
use bootc_agent_rules::{
    Decision, Effect, Freshness, Reads, Seen,
    host::{HostAction, HostView, Unit},
    needs_pods, units_to_check,
};
use bootc_daemon as daemon;
use bootc_daemon::{Backoff, Readiness};
use bootc_k8s::ApiError;
use bootc_model::{claim::Ownership, node::Node, report::Phase, time::between};
use jiff::Timestamp;
use kube::Client;
use tokio::time::{Instant, sleep};

use crate::{
    agent::Agent,
    cluster::{Cluster, RECENT},
    flags::Flags,
    host::Machine,
};

/// How soon we read again what we could not read.
const REREAD: Duration = Duration::from_secs(5);
/// How often an idle agent looks at the time stamp that bootc leaves; it is one `stat`.
const STAT_INTERVAL: Duration = Duration::from_secs(2);

/// The first read runs beside the first look, and is still fresh if that ends no later than this after it.
const AS_ONE: Duration = Duration::from_millis(50);

/// A view of the host, and what tells when it is out of date.
struct Observation {
    view: HostView,
    at: Instant,
    changed_at: Option<SystemTime>,
    /// When the view last differed from the one before.
    steady_since: Instant,
}

struct Reading {
    seen: Seen,
    freshness: Freshness,
    began: Instant,
}

/// Keeps the node of `flags`, whose host is `host`, at its pool's image for ever.
pub async fn run(flags: &Flags, client: Client, host: impl Machine, readiness: Readiness) -> anyhow::Result<()> {
    let node_name = flags.node_name.as_deref().context("--node-name is required")?;
    let cluster = Cluster::new(client, &flags.common.namespace, node_name, flags.watch_timeout);
    let mut agent = Agent::new(flags, cluster, host, readiness);
    let (mut observation, mut reading) = agent.first_reads().await;
    let (mut backoff, mut lost_last_race) = (Backoff::default(), false);
    loop {
        match agent.step(&mut observation, reading.take()).await {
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
    async fn first_reads(&mut self) -> (Observation, Option<Reading>) {
        let (began, unseen) = (Instant::now(), HostView::default());
        let read = self.cluster.read(&unseen, Freshness::Read, |_| false, &self.memory.evictions);
        let read = async { (read.await, Instant::now()) };
        let ((seen, ended), observation) = tokio::join!(read, observe(&self.host, None));
        let freshness = if ended.elapsed() < AS_ONE { Freshness::Read } else { Freshness::Carried };
        (observation, seen.ok().flatten().map(|seen| Reading { seen, freshness, began }))
    }

    /// Does one thing, or waits until there may be something to do. Returns what the next step can begin with.
    ///
    /// A decision on earlier reads tells which reads the step needs. It is made again on those.
    async fn step(
        &mut self,
        observation: &mut Observation,
        earlier: Option<Reading>,
    ) -> Result<Option<Reading>, ApiError> {
        let mut earlier =
            earlier.filter(|reading| !self.cluster.shows_change(&reading.seen) && self.cluster.new_targets().is_none());
        if self.is_due(observation) {
            (*observation, earlier) = (observe(&self.host, Some(observation)).await, None);
        }
        earlier.take_if(|Reading { seen, .. }| {
            !self.cluster.catch_up_on_pods(seen)
                || seen.pods.is_some() != needs_pods(seen.node.operation(), &observation.view)
        });
        let mut freshness = Freshness::Read;
        loop {
            let mut reading = match earlier.take() {
                Some(reading) => reading,
                None => {
                    let (began, host) = (Instant::now(), &observation.view);
                    let wants_pods = |node: &Node| needs_pods(node.operation(), host);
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
            seen.host = HostView { reboot_flag: self.host.has_reboot_flag(), ..observation.view.clone() };
            seen.active_units = self.host.active_units(units_to_check(seen)).await;
            let decision = self.decide(seen);

            let (Reads { cluster: needed, recent_host }, carried) = (decision.reads(), have == Freshness::Carried);
            let is_idle = matches!(decision, Decision::Wait { .. });
            freshness = freshness.max(needed);
            // The time that the reads themselves take does not count, or a slow API would stop us for good.
            let host_age = if carried { Instant::now() } else { began }.saturating_duration_since(observation.at);
            if recent_host && host_age > RECENT {
                *observation = observe(&self.host, Some(observation)).await;
            } else if needed <= have && (!carried || began.elapsed() < RECENT || is_idle) {
                return self.carry_out(decision, reading, observation).await;
            }
        }
    }

    async fn carry_out(
        &mut self,
        decision: Decision,
        Reading { mut seen, began, .. }: Reading,
        observation: &mut Observation,
    ) -> Result<Option<Reading>, ApiError> {
        match decision {
            Decision::WriteNode(change) => {
                let written = self.write_node(&seen.node, &change.ours).await;
                if written.is_err() && change.disarms_if_refused && self.host.perform(&HostAction::Disarm).await.is_ok()
                {
                    *observation = observe(&self.host, None).await;
                }
                seen.node = written?;
            }
            Decision::Run(effect) => {
                let on_host = matches!(effect, Effect::Host(_));
                self.act(effect, &mut seen).await?;
                if on_host {
                    *observation = observe(&self.host, None).await;
                }
            }
            Decision::Wait { until } => {
                self.readiness.recover(Readiness::API);
                self.last_host_action = None;
                self.idle(seen, observation, until).await;
                return Ok(None);
            }
        }
        Ok(Some(Reading { seen, freshness: Freshness::Carried, began }))
    }

    /// Waits for a change in the cluster or on the host, or for `wake`.
    async fn idle(&mut self, mut seen: Seen, observation: &mut Observation, mut wake: Option<Timestamp>) {
        self.cluster.watch(&seen);
        // A claim that we could not read may never send an event.
        let mut read_at =
            matches!(seen.ownership, Ownership::Unknown(_)).then(|| Instant::now() + daemon::jitter(REREAD));
        loop {
            let until_wake = wake.map_or(STAT_INTERVAL, |wake| between(Timestamp::now(), wake));
            let until_wake =
                read_at.map_or(until_wake, |at| at.saturating_duration_since(Instant::now()).min(until_wake));
            if self.notice_clock_step() || until_wake.is_zero() {
                return;
            }
            let stirred = tokio::select! {
                () = self.cluster.changed.notified() => true,
                () = sleep(until_wake.min(STAT_INTERVAL).min(self.poll_period(observation))) => false,
            };
            if stirred {
                if self.cluster.shows_change(&seen) || !self.cluster.catch_up_on_pods(&mut seen) {
                    return;
                }
                if let Some(delay) = self.cluster.new_targets() {
                    let delay = if can_wait(&seen) { delay } else { Duration::ZERO };
                    read_at = read_at.into_iter().chain([Instant::now() + delay]).min();
                }
                // Pods come and go all day, and cost a read only when that gives us something to do.
                let Decision::Wait { until } = self.decide(&seen) else { return };
                wake = wake.into_iter().chain(until).min();
            }
            if self.is_due(observation) && self.has_changed(observation).await {
                return;
            }
        }
    }

    fn poll_period(&self, observation: &Observation) -> Duration {
        match (&observation.view.pull, &observation.view.facts) {
            // A short pull is noticed soon, and a long one is not asked after too often.
            (Unit::Running, _) => (observation.steady_since.elapsed() / 4).clamp(Duration::from_millis(200), REREAD),
            (_, Err(_)) => self.poll_interval.min(6 * REREAD),
            (_, Ok(_)) => self.poll_interval,
        }
    }

    fn is_due(&self, observation: &Observation) -> bool {
        observation.at.elapsed() >= self.poll_period(observation) || observation.changed_at != self.host.changed_at()
    }

    async fn has_changed(&self, observation: &mut Observation) -> bool {
        let before = observation.steady_since;
        *observation = observe(&self.host, Some(observation)).await;
        observation.steady_since != before
    }
}

async fn observe(host: &impl Machine, before: Option<&Observation>) -> Observation {
    let changed_at = host.changed_at();
    let view = host.observe().await;
    let at = Instant::now();
    let steady_since = before.filter(|before| before.view == view).map_or(at, |before| before.steady_since);
    Observation { view, at, changed_at, steady_since }
}

/// Whether nothing waits for this node's answer to new targets. An offer wakes it at once.
fn can_wait(Seen { node, slots, .. }: &Seen) -> bool {
    let at_rest = matches!(node.ours.report.phase, Some(Phase::UpToDate | Phase::Staged)) && node.operation().is_none();
    at_rest && slots.is_empty() && !node.is_gated()
}
