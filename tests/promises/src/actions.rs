//! The disruptive things that the product did, found in a timeline.

use std::fmt;

use crate::Actor;
use crate::HostEvent;
use crate::objects::Slot;
use crate::timeline::Timeline;
use crate::track::Moment;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Act<'a> {
    Cordon,
    Evict {
        pod: &'a str,
    },
    /// The write that records `Rebooting`.
    Commit,
    Reboot,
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
            if after.phase() == "Rebooting" && before.phase() != "Rebooting" {
                actions.push(Action { when, node, act: Act::Commit });
            }
        }
    }
    for (when, node, pod) in &timeline.evictions {
        actions.push(Action { when: *when, node, act: Act::Evict { pod } });
    }
    for (node, events) in &timeline.hosts {
        for (when, what) in events {
            if *what == (HostEvent::RebootRequested { by_hand: false }) {
                actions.push(Action { when: *when, node, act: Act::Reboot });
            }
        }
    }
    actions.sort_by_key(|action| action.when);
    actions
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
