//! The agent's loop: observe, decide, do one thing, and again.

use std::time::{Duration, SystemTime};

use anyhow::Context;
use bootc_shared::{
    api::ApiError,
    claim::Ownership,
    daemon::{self, Backoff, Readiness},
    record::Stage,
    slot::SlotChange,
    time::between,
};
use futures::FutureExt;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use crate::{
    cluster::Cluster,
    decide::{Action, Memory, Plan, REREAD, Snapshot, decide, units_to_check},
    flags::{Flags, Timers},
    host::{Host, HostAction, HostView, Unit},
};

/// How often an idle agent looks at the time stamp that bootc leaves; it is one `stat`.
const GLANCE: Duration = Duration::from_secs(2);
/// How old our view of the host may be for a step that takes the node down.
const RECENT: Duration = Duration::from_secs(2);

pub struct Agent {
    pub cluster: Cluster,
    pub host: Host,
    pub timers: Timers,
    pub memory: Memory,
    pub last_host_action: Option<HostAction>,
    readiness: Readiness,
    poll_interval: Duration,
}

/// A view of the host, and what tells when it is out of date.
struct Sighting {
    view: HostView,
    at: Instant,
    changed_at: Option<SystemTime>,
    /// When the view last differed from the one before.
    steady_since: Instant,
}

pub async fn run(flags: &Flags, readiness: Readiness) -> anyhow::Result<()> {
    let node_name = flags.node_name.as_deref().context("--node-name is required")?;
    let client = daemon::connect(flags.common.kubeconfig.as_deref(), None).await?;
    let mut agent = Agent {
        cluster: Cluster::new(client, &flags.common.namespace, node_name),
        host: Host::new(flags.host.clone()),
        timers: flags.timers.clone(),
        memory: Memory::default(),
        last_host_action: None,
        readiness,
        poll_interval: flags.bootc_poll_interval,
    };
    let mut sighting = agent.look(None).await;
    let mut backoff = Backoff::default();
    loop {
        match agent.step(&mut sighting).await {
            Ok(()) => {}
            // Somebody else wrote first. The pause keeps two writers from doing so for ever.
            Err(error) if error.code == Some(409) => sleep(daemon::jitter(Duration::from_millis(20))).await,
            Err(error) => {
                agent.readiness.fail(Readiness::API, error);
                backoff.wait().await;
            }
        }
    }
}

impl Agent {
    /// Reads afresh, then does one thing or waits until there may be something to do.
    async fn step(&mut self, sighting: &mut Sighting) -> Result<(), ApiError> {
        if self.is_due(sighting) {
            *sighting = self.look(Some(sighting)).await;
        }
        let host_age = sighting.at.elapsed();
        // The read that follows covers every change up to now.
        self.cluster.changed.notified().now_or_never();
        let Some(mut seen) = self.cluster.read(&sighting.view).await? else {
            self.readiness.fail(Readiness::API, "this agent's Node does not exist");
            self.cluster.changed.notified().await;
            return Ok(());
        };
        seen.host.reboot_flag = self.host.has_reboot_flag();
        seen.active_units = self.host.active_units(units_to_check(&seen)).await;
        self.memory.forget_finished_update(&seen.node);
        let plan = self.plan(&seen);
        if takes_node_down(&plan, &seen) && host_age > RECENT {
            *sighting = self.look(Some(sighting)).await;
            return Ok(());
        }

        if let Some(patch) = seen.node.patch(&plan.ours) {
            self.cluster.nodes.patch(&seen.node.id, patch).await?;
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
        } else {
            self.memory.gate = plan.gate.map(|gate| (seen.node.id.uid.clone(), gate));
            match plan.action {
                Some(action) => {
                    let on_host = matches!(action, Action::Host(_));
                    self.act(action, &seen).await?;
                    if on_host {
                        *sighting = self.look(None).await;
                    }
                }
                None => {
                    self.readiness.recover(Readiness::API);
                    self.last_host_action = None;
                    self.idle(&seen.ownership, sighting, plan.wake).await;
                }
            }
        }
        Ok(())
    }

    fn plan(&mut self, seen: &Snapshot) -> Plan {
        self.memory.chance = rand::random();
        decide(seen, &self.memory, &self.timers, Timestamp::now())
    }

    /// Waits for a change in the cluster or on the host, or for `wake`.
    async fn idle(&mut self, ownership: &Ownership, sighting: &mut Sighting, wake: Option<Timestamp>) {
        // A claim that we could not read may never send an event.
        let unsure = matches!(ownership, Ownership::Unknown(_)).then(|| Instant::now() + daemon::jitter(REREAD));
        loop {
            let until_wake = wake.map_or(GLANCE, |wake| between(Timestamp::now(), wake));
            if until_wake.is_zero() || unsure.is_some_and(|until| Instant::now() >= until) {
                return;
            }
            tokio::select! {
                () = self.cluster.changed.notified() => return,
                () = sleep(until_wake.min(GLANCE).min(self.look_interval(sighting))) => {}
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
        *sighting = self.look(Some(sighting)).await;
        sighting.steady_since != before
    }

    async fn look(&self, before: Option<&Sighting>) -> Sighting {
        let changed_at = self.host.changed_at();
        let view = self.host.observe().await;
        let at = Instant::now();
        let steady_since = before.filter(|before| before.view == view).map_or(at, |before| before.steady_since);
        Sighting { view, at, changed_at, steady_since }
    }
}

/// Accepting, fencing and committing rest on what is staged, which can be discarded without a trace.
fn takes_node_down(plan: &Plan, seen: &Snapshot) -> bool {
    let commits = |ours: &bootc_shared::node::Ours| {
        ours.record
            .present()
            .and_then(|record| record.update.as_ref())
            .is_some_and(|update| matches!(update.stage, Stage::Committed { .. }))
    };
    match &plan.action {
        Some(Action::Slot(slot, SlotChange::Renew)) if slot.renewed.is_none() => true,
        Some(Action::Slot(_, SlotChange::Fence) | Action::Host(HostAction::Reboot)) => true,
        _ => commits(&plan.ours) && !commits(&seen.node.ours),
    }
}
