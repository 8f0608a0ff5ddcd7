//! What was recorded: every version of the API objects, and what happened on the hosts.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A recording of one cluster. The accessors keep the order of `entries`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    pub entries: Vec<Entry>,
}

/// One thing that happened.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// For a daemon's request, when the API server received it. For anybody else's write, when
    /// it was seen, which may be later.
    pub at: Timestamp,
    pub event: Event,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    /// An object was created or changed.
    Applied {
        kind: Kind,
        object: Value,
        by: Actor,
    },
    /// An object is gone; `object` is its last state, with the deletion's `resourceVersion`.
    Deleted {
        kind: Kind,
        object: Value,
        by: Actor,
    },
    Host {
        node: String,
        what: HostEvent,
    },
    /// The agent on `node` asked for an eviction, whatever the answer was.
    Evicted {
        node: String,
        pod: String,
        granted: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    Node,
    NodeClaim,
    /// A Lease in the product's namespace: a slot, or the leader's.
    Lease,
    Pool,
    /// The ConfigMap `bootc-targets`.
    Targets,
    Pod,
}

/// Who made a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Actor {
    Agent,
    Coordinator,
    Other,
}

impl Actor {
    /// Whether this is one of the product's daemons.
    pub fn is_ours(self) -> bool {
        self != Self::Other
    }
}

/// Something that happened on a host. `by_hand` means that a person did it, not the agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HostEvent {
    Command {
        argv: Vec<String>,
        by_hand: bool,
    },
    /// The state on disk, after every change.
    Deployments {
        booted: Option<Deployment>,
        staged: Option<Deployment>,
        staged_locked: bool,
        rollback_queued: bool,
        /// A switch, or the unit around it, still runs.
        switching: bool,
    },
    RebootRequested {
        by_hand: bool,
    },
    Down,
    Booted {
        boot_id: String,
        soft: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deployment {
    pub reference: String,
    pub digest: String,
}

impl History {
    /// Every version of every object of `kind`, with its writer. Deletions are left out.
    pub fn versions(&self, kind: Kind) -> impl Iterator<Item = (Timestamp, &Value, Actor)> {
        self.entries.iter().filter_map(move |entry| match &entry.event {
            Event::Applied { kind: k, object, by } if *k == kind => Some((entry.at, object, *by)),
            _ => None,
        })
    }

    /// The last state of every deleted object of `kind`, with who deleted it.
    pub fn deletions(&self, kind: Kind) -> impl Iterator<Item = (Timestamp, &Value, Actor)> {
        self.entries.iter().filter_map(move |entry| match &entry.event {
            Event::Deleted { kind: k, object, by } if *k == kind => Some((entry.at, object, *by)),
            _ => None,
        })
    }

    /// Every version of the Nodes called `name`.
    pub fn node(&self, name: &str) -> impl Iterator<Item = (Timestamp, &Value, Actor)> {
        self.versions(Kind::Node).filter(move |(_, node, _)| node["metadata"]["name"] == name)
    }

    /// Every version of the slot Leases that name `node` as their holder.
    pub fn slots_of(&self, node: &str) -> impl Iterator<Item = (Timestamp, &Value, Actor)> {
        self.versions(Kind::Lease).filter(move |(_, lease, _)| {
            lease["spec"]["holderIdentity"] == node && lease["metadata"]["labels"]["bootc.dev/pool-uid"].is_string()
        })
    }

    /// The phases that `node` reported, without repeats.
    pub fn phases(&self, node: &str) -> Vec<&str> {
        let mut phases: Vec<_> = self
            .node(node)
            .filter_map(|(_, node, _)| node["metadata"]["annotations"]["bootc.dev/phase"].as_str())
            .collect();
        phases.dedup();
        phases
    }

    /// What happened on the host of `node`.
    pub fn host_events(&self, node: &str) -> impl Iterator<Item = (Timestamp, &HostEvent)> {
        self.entries.iter().filter_map(move |entry| match &entry.event {
            Event::Host { node: name, what } if name == node => Some((entry.at, what)),
            _ => None,
        })
    }

    /// How often the agent on `node` asked for a reboot.
    pub fn reboots(&self, node: &str) -> usize {
        self.host_events(node).filter(|(_, what)| **what == HostEvent::RebootRequested { by_hand: false }).count()
    }

    /// The pods, as `namespace/name`, that the agent on `node` tried to evict.
    pub fn evictions(&self, node: &str) -> impl Iterator<Item = (Timestamp, &str)> {
        self.entries.iter().filter_map(move |entry| match &entry.event {
            Event::Evicted { node: name, pod, .. } if name == node => Some((entry.at, pod.as_str())),
            _ => None,
        })
    }
}
