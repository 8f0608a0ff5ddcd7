//! Questions to a recorded history. The answers rest on hosts, cordons and taints, not on what agents say.

use std::collections::BTreeSet;

use promises::{Actor, Event, History, HostEvent, Kind};

use crate::live::Row;

/// Something that a scenario claims, and whether the run bears it out.
pub struct Finding {
    pub held: bool,
    pub claim: String,
}

impl Finding {
    pub fn new(held: bool, claim: impl Into<String>) -> Self {
        Self { held, claim: claim.into() }
    }
}

/// The most of `nodes` that were down at one moment: cordoned, or with their host off.
pub fn most_down(history: &History, nodes: &[&str]) -> usize {
    let mut entries: Vec<_> = history.entries.iter().collect();
    entries.sort_by_key(|entry| entry.at);
    let (mut cordoned, mut off, mut most) = (BTreeSet::new(), BTreeSet::new(), 0);
    for entry in entries {
        let (set, name, down) = match &entry.event {
            // Only our own writes have exact times, and nobody else cordons here.
            Event::Applied { kind: Kind::Node, object, by } if by.is_ours() => {
                (&mut cordoned, object["metadata"]["name"].as_str().unwrap_or_default(), Row::of(object).cordoned)
            }
            Event::Host { node, what: HostEvent::RebootRequested { .. } | HostEvent::Down } => {
                (&mut off, node.as_str(), true)
            }
            Event::Host { node, what: HostEvent::Booted { .. } } => (&mut off, node.as_str(), false),
            _ => continue,
        };
        if down {
            set.insert(name);
        } else {
            set.remove(name);
        }
        most = most.max(cordoned.union(&off).filter(|name| nodes.contains(name)).count());
    }
    most
}

/// The digests that the node's host has run, in order.
pub fn digests_booted<'a>(history: &'a History, node: &str) -> Vec<&'a str> {
    let booted = history.host_events(node).filter_map(|(_, event)| match event {
        HostEvent::Deployments { booted, .. } => booted.as_ref().map(|booted| booted.digest.as_str()),
        _ => None,
    });
    let mut digests: Vec<_> = booted.collect();
    digests.dedup();
    digests
}

/// Whether the Node had the taint from its first version until our agent lifted it, after the host's last boot.
pub fn gated_until_last_boot(history: &History, node: &str) -> bool {
    let boots = history.host_events(node).filter(|(_, event)| matches!(event, HostEvent::Booted { .. }));
    let lifted = history.node(node).find(|(_, node, _)| !Row::of(node).gated);
    lifted.zip(boots.last()).is_some_and(|((lifted, _, by), (booted, _))| by.is_ours() && lifted > booted)
}

/// Whether the host ran `bootc rollback` just once, in a boot during which our agent never wrote to its Node.
pub fn rolled_back_unattended(history: &History, node: &str) -> bool {
    let events = || history.host_events(node);
    let toggles = events().filter(
        |(_, event)| matches!(event, HostEvent::Command { argv, by_hand: false } if argv == &["bootc", "rollback"]),
    );
    let [(toggled, _)] = toggles.collect::<Vec<_>>()[..] else { return false };
    let boots = events().filter(|(at, event)| *at < toggled && matches!(event, HostEvent::Booted { .. }));
    boots.last().is_some_and(|(booted, _)| {
        !history.node(node).any(|(at, _, by)| by == Actor::Agent && (booted..toggled).contains(&at))
    })
}

/// Every version of the Node, as it would be shown.
pub fn rows(history: &History, node: &str) -> Vec<Row> {
    history.node(node).map(|(_, node, _)| Row::of(node)).collect()
}
