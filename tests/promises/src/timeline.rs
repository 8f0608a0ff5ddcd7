//! A history put in order and indexed by object, so that a check can ask about any moment.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::objects::{Machine, Pool, Slot, Target, is_report};
use crate::pods::Pod;
use crate::track::{Moment, Track};
use crate::{Actor, Deployment, Entry, Event, History, HostEvent, Kind};

const LEADER_LEASE: &str = "bootc-coordinator";

#[derive(Default)]
pub struct Timeline {
    pub nodes: BTreeMap<String, Track<Machine>>,
    pub claims: BTreeMap<String, Track<Machine>>,
    pub slots: BTreeMap<String, Track<Slot>>,
    /// By UID, as slots name them. The other maps are by name.
    pub pools: BTreeMap<String, Track<Pool>>,
    pub targets: Track<Vec<Target>>,
    pub hosts: BTreeMap<String, Vec<(Moment, HostEvent)>>,
    /// By `namespace/name`.
    pub pods: BTreeMap<String, Track<Pod>>,
    pub evictions: Vec<Eviction>,
    pub leader_renewals: Vec<Moment>,
    times: Vec<Timestamp>,
}

pub struct Eviction {
    pub when: Moment,
    /// That of the agent that asked.
    pub node: String,
    pub pod: String,
    pub granted: bool,
}

impl Timeline {
    pub fn new(history: &History) -> Self {
        let mut timeline = Self::default();
        for (at, event) in in_order(&history.entries) {
            timeline.times.push(at);
            let step = timeline.times.len();
            timeline.add(Moment { step, at }, event);
        }
        timeline
    }

    fn add(&mut self, when: Moment, event: &Event) {
        let (kind, object, by, exists) = match event {
            Event::Applied { kind, object, by } => (kind, object, *by, true),
            Event::Deleted { kind, object, by } => (kind, object, *by, false),
            Event::Host { node, what } => {
                return self.hosts.entry(node.clone()).or_default().push((when, what.clone()));
            }
            Event::Evicted { node, pod, granted } => {
                return self.evictions.push(Eviction { when, node: node.clone(), pod: pod.clone(), granted: *granted });
            }
        };
        match kind {
            Kind::Node | Kind::NodeClaim => {
                let machine = Machine::read(object);
                let tracks = if *kind == Kind::Node { &mut self.nodes } else { &mut self.claims };
                let track = tracks.entry(machine.meta.name.clone()).or_default();
                track.push(when, by, exists.then_some(machine));
            }
            Kind::Lease => match Slot::read(object) {
                Some(slot) => {
                    let track = self.slots.entry(slot.meta.name.clone()).or_default();
                    track.push(when, by, exists.then_some(slot));
                }
                None if by.is_ours() && object["metadata"]["name"] == LEADER_LEASE => {
                    self.leader_renewals.push(when);
                }
                // A Lease that has lost its labels is a slot no longer.
                None => {
                    if let Some(track) = object["metadata"]["name"].as_str().and_then(|name| self.slots.get_mut(name)) {
                        track.push(when, by, None);
                    }
                }
            },
            Kind::Pool => {
                let pool = Pool::read(object);
                let track = self.pools.entry(pool.meta.uid.clone()).or_default();
                track.push(when, by, exists.then_some(pool));
            }
            Kind::Pod => {
                let pod = Pod::read(object);
                self.pods.entry(pod.name.clone()).or_default().push(when, by, exists.then_some(pod));
            }
            Kind::Targets => self.targets.push(when, by, exists.then(|| Target::read_all(object))),
        }
    }

    /// The first and last moments; `None` for an empty history.
    pub fn span(&self) -> Option<(Moment, Moment)> {
        let first = Moment { step: 1, at: *self.times.first()? };
        let last = Moment { step: self.times.len(), at: *self.times.last()? };
        Some((first, last))
    }

    /// The moment `span` after `from`, if the history lasts that long.
    pub fn after(&self, from: Moment, span: SignedDuration) -> Option<Moment> {
        let at = from.at.checked_add(span).ok()?;
        let step = self.times.partition_point(|time| *time <= at);
        (at <= *self.times.last()?).then_some(Moment { step, at })
    }

    pub fn node(&self, name: &str, now: Moment) -> Option<&Machine> {
        self.nodes.get(name)?.at(now)
    }

    /// The Node that `slot` was granted to, unless it is gone or has been replaced.
    pub fn holder(&self, slot: &Slot, now: Moment) -> Option<&Machine> {
        self.node(&slot.holder, now).filter(|node| node.meta.uid == slot.node_uid)
    }

    /// The pool that the node says it is in.
    pub fn pool_of(&self, node: &str, now: Moment) -> Option<&Track<Pool>> {
        let name = self.node(node, now)?.pool()?;
        self.pools.values().find(|track| track.at(now).is_some_and(|pool| pool.meta.name == name))
    }

    pub fn claim_of(&self, node: &Machine) -> Option<&Track<Machine>> {
        self.claims.get(node.claim.as_ref()?)
    }

    pub fn slots_at(&self, now: Moment) -> impl Iterator<Item = &Slot> {
        self.slots.values().filter_map(move |track| track.at(now))
    }

    /// Every slot that a daemon created, as it was then.
    pub fn grants(&self) -> impl Iterator<Item = (Moment, &Slot)> {
        let changes = self.slots.values().flat_map(Track::changes);
        changes
            .filter(|change| change.by.is_ours() && change.before.is_none())
            .filter_map(|change| Some((change.when, change.after?)))
    }

    /// What happened on the host of `node` up to `now`.
    pub fn host_until(&self, node: &str, now: Moment) -> &[(Moment, HostEvent)] {
        let events = self.hosts.get(node).map_or(&[][..], Vec::as_slice);
        &events[..events.partition_point(|(when, _)| when.step <= now.step)]
    }

    /// The booted and the staged deployment of the host of `node`.
    pub fn deployments(&self, node: &str, now: Moment) -> (Option<&Deployment>, Option<&Deployment>) {
        let mut events = self.host_until(node, now).iter().rev();
        let newest = events.find_map(|(_, event)| match event {
            HostEvent::Deployments { booted, staged, .. } => Some((booted.as_ref(), staged.as_ref())),
            _ => None,
        });
        newest.unwrap_or_default()
    }

    /// What happened on the host of `node` after `from`, up to `to`.
    pub fn host_between(&self, node: &str, from: Moment, to: Moment) -> impl Iterator<Item = &HostEvent> {
        let events = self.host_until(node, to).iter();
        events.filter(move |(when, _)| *when > from).map(|(_, what)| what)
    }

    /// Whether the pool's entry in the targets met `test` for all of the tolerance.
    pub fn target_surely(&self, pool_uid: &str, now: Moment, test: impl Fn(&Target) -> bool) -> bool {
        self.targets.surely(now, |all| all.iter().any(|t| t.pool_uid == pool_uid && test(t)))
    }

    /// Whether every reader must have seen an autoscaler's signal on the node or its claim.
    pub fn surely_signalled(&self, name: &str, now: Moment) -> bool {
        self.nodes.get(name).is_some_and(|track| {
            track.surely(now, |node| node.signal || self.claim_of(node).is_some_and(|c| c.surely(now, |c| c.signal)))
        })
    }

    /// Whether some reader may have seen a signal. A claim that is missing counts as one.
    pub fn possibly_signalled(&self, name: &str, now: Moment) -> bool {
        self.nodes.get(name).is_some_and(|track| {
            track.possibly(now, |node| {
                let calm = |claim: &Track<Machine>| claim.surely(now, |claim| !claim.signal);
                node.signal || (node.claim.is_some() && !self.claim_of(node).is_some_and(calm))
            })
        })
    }

    /// Whether somebody else has changed the agent's own annotations on the Node. The agent then
    /// no longer knows what it did, and is not held to it.
    pub fn tampered_with(&self, name: &str, now: Moment) -> bool {
        let report = |node: &'_ Machine| -> Vec<(String, String)> {
            let ours = node.meta.annotations.iter().filter(|(key, _)| is_report(key));
            ours.map(|(key, value)| (key.clone(), value.clone())).collect()
        };
        self.nodes.get(name).is_some_and(|track| {
            track
                .updates()
                .any(|(when, by, before, after)| when <= now && !by.is_ours() && report(before) != report(after))
        })
    }
}

/// Orders the entries, and corrects the times of API writes so that they agree with that order.
fn in_order(entries: &[Entry]) -> Vec<(Timestamp, &Event)> {
    let mut writes = Vec::new();
    let mut ordered = Vec::new();
    for Entry { at, event } in entries {
        match event {
            Event::Applied { object, by, .. } | Event::Deleted { object, by, .. } => {
                let version = object["metadata"]["resourceVersion"].as_str();
                let version = version.and_then(|v| v.parse::<u64>().ok());
                writes.push((version, *by, *at, event));
            }
            Event::Host { .. } | Event::Evicted { .. } => ordered.push((*at, event)),
        }
    }
    writes.sort_by_key(|(version, ..)| *version);

    // Others' writes were seen late, so none is later than the write that follows it.
    let mut next = Timestamp::MAX;
    for (_, by, at, _) in writes.iter_mut().rev() {
        if *by == Actor::Other {
            *at = next.min(*at);
        }
        next = *at;
    }
    // Ours are timed by their arrival, so none is earlier than the write before it.
    let mut previous = Timestamp::MIN;
    for (_, _, at, event) in writes {
        previous = previous.max(at);
        ordered.push((previous, event));
    }
    ordered.sort_by_key(|(at, _)| *at);
    ordered
}
