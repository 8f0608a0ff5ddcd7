//! What the checker found, and how it is printed.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use jiff::Timestamp;

use crate::actions::{self, Act};
use crate::objects::Lane;
use crate::timeline::Timeline;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    P1,
    P2,
    P3,
    P4,
    P5,
    P6,
    P7,
    P8,
    P9,
    P10,
    P11,
    P12,
    P13,
    P14,
}

const PROMISES: [(Promise, &str); 14] = [
    (Promise::P1, "no cordon, drain or reboot without a slot"),
    (Promise::P2, "slots and unavailable nodes stay within the cap"),
    (Promise::P3, "time alone never frees an accepted slot"),
    (Promise::P4, "an updating node is protected from its autoscaler"),
    (Promise::P5, "we undo only what we did"),
    (Promise::P6, "the gate opens only on an accepted image"),
    (Promise::P7, "what we stage is locked outside a slot"),
    (Promise::P8, "a bad image costs few nodes, and no node loops"),
    (Promise::P9, "a deferred node holds up nobody"),
    (Promise::P10, "we block no deletion and leave nothing behind"),
    (Promise::P11, "no pod is ended that nothing would bring back"),
    (Promise::P12, "a slot is kept until its workloads have recovered"),
    (Promise::P13, "a rejected or halted image stays so"),
    (Promise::P14, "an agent evicts only the pods of its node"),
];

#[derive(Clone, Debug)]
pub struct Breach {
    pub promise: Promise,
    pub at: Timestamp,
    pub message: String,
}

/// How much there was to check: a history in which nothing happened keeps every promise.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub entries: usize,
    pub nodes: usize,
    pub grants: usize,
    pub cordons: usize,
    pub evictions: usize,
    pub reboots: usize,
    pub admissions: usize,
}

#[derive(Clone, Debug)]
pub struct Report {
    /// In order of time.
    pub breaches: Vec<Breach>,
    pub counts: Counts,
    /// By pool name: the most admitted nodes that were being updated at once.
    pub most_down: BTreeMap<String, usize>,
}

impl Report {
    pub(crate) fn new(timeline: &Timeline, mut breaches: Vec<Breach>) -> Self {
        breaches.sort_by_key(|breach| breach.at);
        Self { breaches, counts: count(timeline), most_down: most_down(timeline) }
    }

    /// Whether every promise was kept.
    pub fn holds(&self) -> bool {
        self.breaches.is_empty()
    }
}

fn count(timeline: &Timeline) -> Counts {
    let actions = actions::all(timeline);
    let times = |act| actions.iter().filter(|action| action.act == act).count();
    let updates = timeline.nodes.values().flat_map(|track| track.updates());
    Counts {
        entries: timeline.span().map_or(0, |(_, last)| last.step),
        nodes: timeline.nodes.len(),
        grants: timeline.grants().count(),
        cordons: times(Act::Cordon),
        evictions: timeline.evictions.len(),
        reboots: times(Act::Reboot)
            + [false, true].map(|maybe_watchdog| times(Act::RollBack { maybe_watchdog })).iter().sum::<usize>(),
        admissions: updates.filter(|(_, by, before, after)| by.is_ours() && before.gated() && !after.gated()).count(),
    }
}

fn most_down(timeline: &Timeline) -> BTreeMap<String, usize> {
    let mut most = BTreeMap::new();
    for action in actions::all(timeline) {
        let now = action.when;
        let Some(pool) = timeline.node(action.node, now).and_then(|node| node.pool()) else {
            continue;
        };
        let holders = timeline
            .slots_at(now)
            .filter(|slot| slot.lane == Lane::Update && slot.in_use())
            .filter_map(|slot| timeline.holder(slot, now));
        let joining = |name: &str| timeline.slots_at(now).any(|slot| slot.lane == Lane::Join && slot.holder == name);
        let in_flight = (timeline.nodes.values().filter_map(|track| track.at(now)))
            .filter(|node| node.in_flight() && !node.gated() && !joining(&node.meta.name));
        let down: BTreeSet<_> =
            holders.chain(in_flight).filter(|node| node.pool() == Some(pool)).map(|node| &node.meta.name).collect();
        let peak = most.entry(pool.to_owned()).or_default();
        *peak = down.len().max(*peak);
    }
    most
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3} {:?}: {}", self.at, self.promise, self.message)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Counts { entries, nodes, grants, cordons, evictions, reboots, admissions } = self.counts;
        writeln!(f, "Checked {entries} events on {nodes} nodes")?;
        writeln!(
            f,
            "  slots granted: {grants}, cordons: {cordons}, eviction requests: {evictions}, \
             reboots: {reboots}, gates opened: {admissions}"
        )?;
        for (pool, down) in &self.most_down {
            writeln!(f, "  most nodes down at once in pool {pool}: {down}")?;
        }
        for (promise, summary) in PROMISES {
            let kept = self.breaches.iter().all(|breach| breach.promise != promise);
            let verdict = if kept { "kept" } else { "BROKEN" };
            writeln!(f, "  {:<4}{verdict:<7}{summary}", format!("{promise:?}"))?;
        }
        self.breaches.iter().try_for_each(|breach| writeln!(f, "{breach}"))
    }
}
