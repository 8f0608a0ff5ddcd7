//! The leader's loop: take in the news, plan, write, and again.

use std::{collections::BTreeMap, time::Duration};

use bootc_shared::{
    api::ApiError,
    daemon::{Backoff, Readiness},
    time::{after, between},
};
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use kube::Client;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::{
    flags::Flags,
    leader::Term,
    lookups::Lookups,
    outage::{AFTERMATH, Outages},
    plan::{Memory, Plan, Roster, Step, plan},
    prometheus::Query,
    telemetry::{Events, Metrics, Moment, Transition},
    world::{Apis, WATCHED, World},
};

const PART: &str = "writes";
/// A storm of events must not keep us from planning.
const MOST_NEWS_AT_ONCE: usize = 10_000;
/// The watch shows who wrote first, usually well within this.
const AFTER_CONFLICT: Duration = Duration::from_millis(100);

/// A turn runs down each pool's list of nodes, so turns are `PAUSE` apart for every `NODES_PER_PAUSE` nodes.
/// That takes the same small share of a core in a cluster of any size.
const PAUSE: Duration = Duration::from_millis(10);
const NODES_PER_PAUSE: usize = 128;
/// The gauges are given a copy of the world every so many turns' time, and at most once a second.
const TURNS_PER_REFRESH: u32 = 20;

pub struct Leader<'a> {
    pub apis: Apis,
    pub world: World,
    pub memory: Memory,
    roster: Roster,
    pub flags: &'a Flags,
    term: &'a Term,
    readiness: &'a Readiness,
    /// By the key of a chain of steps that failed, so that one pool's trouble delays no other.
    setbacks: BTreeMap<String, Setback>,
    began: (Timestamp, Instant),
    metrics: &'a Metrics,
    events: Events,
    /// When the gauges were last set.
    refreshed: Option<Instant>,
    outages: &'a Outages,
    last_turn: Option<Instant>,
}

#[derive(Default)]
struct Setback {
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
        last_turn: None,
        apis: Apis::new(client, &flags.common.namespace).renewed_every(flags.watch_timeout),
        world: World::default(),
        memory: Memory::default(),
        roster: Roster::default(),
        flags,
        term,
        readiness,
        setbacks: BTreeMap::new(),
        began: (Timestamp::now(), Instant::now()),
    };
    tokio::join!(follow(leader), sending);
}

async fn follow(mut leader: Leader<'_>) {
    let mut lookups = Lookups::new(&leader.apis.client, leader.flags);
    let mut news = futures::stream::select_all(leader.apis.watches(leader.readiness));
    let (mut wake, mut rested) = (None, Instant::now());
    loop {
        tokio::select! {
            biased;
            Some(first) = news.next() => first(&mut leader.world),
            () = reached(wake.unwrap_or_else(Instant::now)), if wake.is_some() => {}
            else => return,
        }
        while Instant::now() < rested {
            if let Ok(Some(more)) = timeout_at(rested, news.next()).await {
                more(&mut leader.world);
            }
        }
        for _ in 0..MOST_NEWS_AT_ONCE {
            // Events that have reached the socket get here only once the connection's task has run.
            tokio::task::yield_now().await;
            let Some(Some(more)) = news.next().now_or_never() else { break };
            more(&mut leader.world);
        }
        wake = None;
        if leader.world.is_synced() {
            lookups.follow(&mut leader.world, &mut news);
            rested = Instant::now() + pause(leader.world.nodes.count());
            let asks;
            (wake, asks) = leader.turn().await;
            for (pool_uid, query) in asks {
                if leader.world.asking.insert(pool_uid.clone()) {
                    news.push(lookups.ask(pool_uid, query, leader.now()));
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

/// The least time from one turn to the next.
fn pause(nodes: usize) -> Duration {
    PAUSE * (nodes / NODES_PER_PAUSE).min(100) as u32
}

impl Leader<'_> {
    /// The time as it would be had nobody set the clock, so that no deadline jumps.
    pub fn now(&self) -> Timestamp {
        after(self.began.0, self.began.1.elapsed())
    }

    /// Plans and writes once. Returns when to do so again, if no news comes first, and the health queries to put.
    async fn turn(&mut self) -> (Option<Instant>, BTreeMap<String, Query>) {
        self.world.forget_departed();
        let unseen = self.last_turn.replace(Instant::now()).map_or(AFTERMATH, |turn| turn.elapsed());
        if let Some(length) = self.outages.within(unseen, Instant::now()) {
            self.memory.note_outage(&self.world, length);
        }
        let now = self.now();
        let Plan { first, chains, asks, memory, wake, blocked } =
            plan(&self.world, &mut self.roster, &self.memory, &self.flags.timers, now);
        let planned_with = std::mem::replace(&mut self.memory, memory);
        if let Some(problem) = blocked {
            self.readiness.fail(PART, problem);
            return (None, asks);
        }
        let mut wake = wake.map(|wake| Instant::now() + between(now, wake).min(Duration::from_secs(3600)));
        let mut note = |again: Option<Instant>| wake = wake.into_iter().chain(again).min();

        note(self.tell(planned_with, now));
        self.setbacks.retain(|key, _| key.is_empty() || chains.iter().any(|(chain, _)| chain == key));
        match self.run_chain(String::new(), first).await {
            Err(retry) => note(Some(retry)),
            Ok(again) => {
                note(again);
                for (key, steps) in chains {
                    note(self.run_chain(key, steps).await.unwrap_or_else(Some));
                }
            }
        }
        if self.setbacks.is_empty() {
            self.readiness.recover(PART);
        }
        (wake, asks)
    }

    /// Passes on what has happened. Returns when to come back, if it is too early to set the gauges.
    fn tell(&mut self, planned_with: Memory, now: Timestamp) -> Option<Instant> {
        let interval = (TURNS_PER_REFRESH * pause(self.world.nodes.count())).max(Duration::from_secs(1));
        let too_early = self.refreshed.map(|at| at + interval).filter(|next| *next > Instant::now());
        if too_early.is_none() {
            let world = World { slots_in_doubt: false, transitions: Vec::new(), ..self.world.clone() };
            self.metrics.show(Moment { world, memory: planned_with, timers: self.flags.timers.clone(), now });
            self.refreshed = Some(Instant::now());
        }
        self.metrics.follow_pools(&self.world);
        for transition in std::mem::take(&mut self.world.transitions) {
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
            .setbacks
            .get(&key)
            .and_then(|setback| setback.until)
            .filter(|until| *until > Instant::now() && !steps.is_empty())
        {
            return Err(until);
        }
        let again = (!steps.is_empty()).then(Instant::now);
        for step in steps {
            self.term.confirm().await;
            let creates = matches!(step, Step::Grant(_));
            if let Err(error) = self.write(step).await {
                return Err(self.set_back(key, &error, creates));
            }
        }
        self.setbacks.remove(&key);
        Ok(again)
    }

    fn set_back(&mut self, key: String, error: &ApiError, creates: bool) -> Instant {
        let setback = self.setbacks.entry(key).or_default();
        let wait = if error.code == Some(409) && !creates { AFTER_CONFLICT } else { setback.backoff.next_wait() };
        // Losing one race is routine; losing for seconds is not.
        if !error.is_outdated() || wait > Duration::from_secs(2) {
            self.readiness.fail(PART, error);
        }
        *setback.until.insert(Instant::now() + wait)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_large_cluster_has_pauses_between_turns() {
        assert_eq!([3, 500, 5000, usize::MAX].map(|nodes| super::pause(nodes).as_millis()), [0, 30, 390, 1000]);
    }
}
