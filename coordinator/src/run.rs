//! The leader's loop: take in what has changed, plan, write, and again.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bootc_coordinator_rules::{Input, Plan, PoolReport, Roster, Step, Transition, of_change, plan};
use bootc_daemon::{Backoff, Readiness};
use bootc_k8s::{ApiError, Apis, WATCHED};
use bootc_model::{pool::Query, time::between};
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use kube::Client;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::{
    flags::Flags,
    leader::Term,
    lookups::Lookups,
    outage::{AFTERMATH, Outages},
    telemetry::{Events, Metrics, Moment},
    write::Writer,
};

const PART: &str = "writes";
/// A storm of events must not keep us from planning.
const MOST_INPUTS_AT_ONCE: usize = 10_000;
/// The watch shows who wrote first, usually well within this.
const AFTER_CONFLICT: Duration = Duration::from_millis(100);

/// A round runs down each pool's list of nodes, so rounds are `PAUSE` apart for every `NODES_PER_PAUSE` nodes.
/// That takes the same small share of a core in a cluster of any size.
const PAUSE: Duration = Duration::from_millis(10);
const NODES_PER_PAUSE: usize = 128;
/// The gauges are given a copy of the world every so many rounds' time, and at most once a second.
const ROUNDS_PER_REFRESH: u32 = 20;

struct Leader<'a> {
    writer: Writer<'a>,
    roster: Roster,
    flags: &'a Flags,
    /// The UIDs of the pools whose health query is under way.
    asking: BTreeSet<String>,
    term: &'a Term,
    readiness: &'a Readiness,
    /// By the key of a chain of steps that failed, so that one pool's trouble delays no other.
    retries: BTreeMap<String, Retry>,
    metrics: &'a Metrics,
    events: Events,
    /// When the gauges were last set.
    refreshed: Option<Instant>,
    outages: &'a Outages,
    last_round: Option<Instant>,
}

#[derive(Default)]
struct Retry {
    backoff: Backoff,
    until: Option<Instant>,
}

pub async fn lead(
    client: &Client,
    flags: &Flags,
    term: &Term,
    readiness: &Readiness,
    metrics: &Metrics,
    outages: &Outages,
) {
    let _parts = (readiness.scoped(&WATCHED), readiness.scoped(&[PART]), metrics.lead());
    let (events, sending) = Events::start(client, term);
    let leader = Leader {
        metrics,
        events,
        refreshed: None,
        outages,
        last_round: None,
        writer: Writer::new(
            Apis::new(client, &flags.common.namespace).renewed_every(flags.watch_timeout),
            &flags.timers,
        ),
        asking: BTreeSet::new(),
        roster: Roster::default(),
        flags,
        term,
        readiness,
        retries: BTreeMap::new(),
    };
    tokio::join!(follow(leader), sending);
}

async fn follow(mut leader: Leader<'_>) {
    let mut lookups = Lookups::new(&leader.writer.apis.client, leader.flags);
    let watches = leader.writer.apis.watches(leader.readiness);
    let mut inputs = futures::stream::select_all(watches.into_iter().map(|watch| watch.map(Input::Watch).boxed()));
    inputs.push(lookups.api_server());
    let (mut wake, mut rested) = (None, Instant::now());
    loop {
        tokio::select! {
            biased;
            Some(first) = inputs.next() => leader.take_in(first),
            () = reached(wake.unwrap_or_else(Instant::now)), if wake.is_some() => {}
            else => return,
        }
        while Instant::now() < rested {
            if let Ok(Some(more)) = timeout_at(rested, inputs.next()).await {
                leader.take_in(more);
            }
        }
        for _ in 0..MOST_INPUTS_AT_ONCE {
            // Events that have reached the socket get here only once the connection's task has run.
            tokio::task::yield_now().await;
            let Some(Some(more)) = inputs.next().now_or_never() else { break };
            leader.take_in(more);
        }
        wake = None;
        if leader.writer.world.is_synced() {
            lookups.follow(&mut leader.writer.world, &mut inputs);
            rested = Instant::now() + pause(leader.writer.world.nodes.count());
            let asks;
            (wake, asks) = leader.round().await;
            for (pool_uid, query) in asks {
                if leader.asking.insert(pool_uid.clone()) {
                    inputs.push(lookups.ask(pool_uid, query, leader.writer.now()));
                }
            }
        }
    }
}

/// A timer fires on the next tick at the earliest, even for a moment that has passed.
async fn reached(moment: Instant) {
    if moment > Instant::now() {
        sleep_until(moment).await;
    }
}

/// The least time from one round to the next.
fn pause(nodes: usize) -> Duration {
    PAUSE * (nodes / NODES_PER_PAUSE).min(100) as u32
}

impl Leader<'_> {
    fn take_in(&mut self, input: Input) {
        match &input {
            Input::Watch(change) => {
                self.writer.transitions.extend(of_change(&self.writer.world, change, Timestamp::now()))
            }
            Input::Query(pool_uid, _) => _ = self.asking.remove(pool_uid),
            Input::Secret(..) | Input::Lookup(..) | Input::Compared(..) | Input::ApiServer(_) => {}
        }
        self.writer.world.apply(input);
    }

    /// Plans and writes once. Returns when to do so again, if no input comes first, and the health queries to put.
    async fn round(&mut self) -> (Option<Instant>, BTreeMap<String, Query>) {
        self.writer.world.forget_departed();
        let unseen = self.last_round.replace(Instant::now()).map_or(AFTERMATH, |round| round.elapsed());
        if let Some(length) = self.outages.within(unseen, Instant::now()) {
            self.writer.memory.note_outage(&self.writer.world, length);
        }
        let now = self.writer.now();
        let Plan { first, chains, asks, reports, memory, wake, blocked } =
            plan(&self.writer.world, &mut self.roster, &self.writer.memory, &self.flags.timers, now);
        self.writer.memory = memory;
        if let Some(problem) = blocked {
            self.readiness.fail(PART, problem);
            return (None, asks);
        }
        let mut wake = wake.map(|wake| Instant::now() + between(now, wake).min(Duration::from_secs(3600)));
        let mut note = |again: Option<Instant>| wake = wake.into_iter().chain(again).min();

        note(self.tell(reports, now));
        self.retries.retain(|key, _| key.is_empty() || chains.iter().any(|(chain, _)| chain == key));
        match self.run_chain(String::new(), first).await {
            Err(retry) => note(Some(retry)),
            Ok(again) => {
                note(again);
                for (key, steps) in chains {
                    note(self.run_chain(key, steps).await.unwrap_or_else(Some));
                }
            }
        }
        if self.retries.is_empty() {
            self.readiness.recover(PART);
        }
        (wake, asks)
    }

    /// Passes on what has happened. Returns when to come back, if it is too early to set the gauges.
    fn tell(&mut self, reports: Vec<PoolReport>, now: Timestamp) -> Option<Instant> {
        let interval = (ROUNDS_PER_REFRESH * pause(self.writer.world.nodes.count())).max(Duration::from_secs(1));
        let too_early = self.refreshed.map(|at| at + interval).filter(|next| *next > Instant::now());
        // While the slots are in doubt nothing is planned, and the gauges stay as they are.
        if too_early.is_none() && !self.writer.world.slots_in_doubt {
            self.metrics.show(Moment { world: self.writer.world.clone(), reports, now });
            self.refreshed = Some(Instant::now());
        }
        self.metrics.follow_pools(&self.writer.world);
        for transition in std::mem::take(&mut self.writer.transitions) {
            self.metrics.count(&transition);
            if let Transition::Event(event) = transition {
                self.events.send(event);
            }
        }
        too_early
    }

    /// Each step relies on the one before. Returns when to plan again, as an error if a step failed.
    async fn run_chain(&mut self, key: String, steps: Vec<Step>) -> Result<Option<Instant>, Instant> {
        if let Some(until) = self
            .retries
            .get(&key)
            .and_then(|retry| retry.until)
            .filter(|until| *until > Instant::now() && !steps.is_empty())
        {
            return Err(until);
        }
        let again = (!steps.is_empty()).then(Instant::now);
        for step in steps {
            self.term.confirm().await;
            let creates = matches!(step, Step::Grant(_));
            if let Err(error) = self.writer.write(step).await {
                return Err(self.note_failure(key, &error, creates));
            }
        }
        self.retries.remove(&key);
        Ok(again)
    }

    fn note_failure(&mut self, key: String, error: &ApiError, creates: bool) -> Instant {
        let retry = self.retries.entry(key).or_default();
        let wait = if error.code == Some(409) && !creates { AFTER_CONFLICT } else { retry.backoff.next_wait() };
        // Losing one race is routine; losing for seconds is not.
        if !error.is_outdated() || wait > Duration::from_secs(2) {
            self.readiness.fail(PART, error);
        }
        *retry.until.insert(Instant::now() + wait)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_large_cluster_has_pauses_between_turns() {
        assert_eq!([3, 500, 5000, usize::MAX].map(|nodes| super::pause(nodes).as_millis()), [0, 30, 390, 1000]);
    }
}
