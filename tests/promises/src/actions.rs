//! The disruptive things that the product did, found in a timeline.

use std::fmt;

use crate::Actor;
use crate::HostEvent;
use crate::objects::{Machine, Slot};
use crate::timeline::{Eviction, Timeline};
use crate::track::{Moment, Track};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Act<'a> {
    Cordon,
    Evict {
        pod: &'a str,
    },
    /// The write that records `Rebooting`, other than for a rollback.
    Commit,
    Reboot,
    /// The reboot into the previous deployment, from the first boot after a commit. The host's
    /// watchdog knows nothing of the cluster, and its reboot looks just like the agent's.
    RollBack {
        maybe_watchdog: bool,
    },
}

pub struct Action<'a> {
    pub when: Moment,
    pub node: &'a str,
    pub act: Act<'a>,
}

impl fmt::Display for Action<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let node = self.node;
        match self.act {
            Act::Cordon => write!(f, "{node} was cordoned"),
            Act::Evict { pod } => write!(f, "{node} evicted {pod}"),
            Act::Commit => write!(f, "{node} committed to a reboot"),
            Act::Reboot => write!(f, "{node} was rebooted"),
            Act::RollBack { .. } => write!(f, "{node} was rolled back"),
        }
    }
}

/// Every action, in order.
pub fn all(timeline: &Timeline) -> Vec<Action<'_>> {
    let mut actions = Vec::new();
    for (node, track) in &timeline.nodes {
        for (when, _, before, after) in track.updates().filter(|(_, by, ..)| by.is_ours()) {
            if after.cordoned && !before.cordoned {
                actions.push(Action { when, node, act: Act::Cordon });
            }
            if is_commit(before, after) {
                actions.push(Action { when, node, act: Act::Commit });
            }
        }
    }
    for Eviction { when, node, pod, .. } in &timeline.evictions {
        actions.push(Action { when: *when, node, act: Act::Evict { pod } });
    }
    for (node, events) in &timeline.hosts {
        for (when, what) in events {
            if *what == (HostEvent::RebootRequested { by_hand: false }) {
                actions.push(Action { when: *when, node, act: reboot(timeline, node, *when) });
            }
        }
    }
    actions.sort_by_key(|action| action.when);
    actions
}

/// A node that goes back to `Rebooting` from its verification is still under its first commit.
fn is_commit(before: &Machine, after: &Machine) -> bool {
    after.phase() == "Rebooting" && !matches!(before.phase(), "Rebooting" | "Verifying")
}

fn reboot(timeline: &Timeline, node: &str, now: Moment) -> Act<'static> {
    let mut updates = timeline.nodes.get(node).into_iter().flat_map(Track::updates);
    let Some((commit, _, _, committed)) = updates.rfind(|(when, _, old, new)| *when <= now && is_commit(old, new))
    else {
        return Act::Reboot;
    };
    let since = || timeline.host_between(node, commit, now);
    let boots = since().filter(|event| matches!(event, HostEvent::Booted { .. })).count();
    let queued = since().fold(false, |queued, event| match event {
        HostEvent::Deployments { rollback_queued, .. } => *rollback_queued,
        _ => queued,
    });
    if boots != 1 || !queued {
        return Act::Reboot;
    }
    // The agent keeps to the policy that the update began with.
    let pools = timeline.pools.values().flat_map(|track| track.until(commit));
    let mut pools = pools.filter_map(|version| version.state.as_ref());
    Act::RollBack { maybe_watchdog: pools.any(|pool| committed.pool() == Some(&pool.meta.name) && pool.has_watchdog()) }
}

/// Whether the agent on `node` is past its commit. Deleting the Node does not take a commit back.
pub fn committed(timeline: &Timeline, node: &str, now: Moment) -> bool {
    timeline.nodes.get(node).is_some_and(|track| {
        let known = track.known_to(Actor::Agent, now).into_iter().flatten();
        known.chain(track.last_known(now)).any(|node| node.phase() == "Rebooting")
    })
}

/// The accepted, unfinished slots that the agent on `node` may believe it holds.
pub fn held_slots<'a>(timeline: &'a Timeline, node: &str, now: Moment) -> Vec<&'a Slot> {
    let Some(track) = timeline.nodes.get(node) else {
        return Vec::new();
    };
    // The newest version that names this node holds all of its agent's own writes.
    let newest = timeline
        .slots
        .values()
        .filter_map(|slot| slot.recent(now).into_iter().flatten().find(|slot| slot.holder == node));
    newest.filter(|slot| slot.in_use() && track.possibly(now, |n| n.meta.uid == slot.node_uid)).collect()
}
