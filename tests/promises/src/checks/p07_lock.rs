//! P7: outside a slot, what we staged is locked.
//!
//! It is a breach if our deployment lies unlocked for longer than the tolerance, or if a boot
//! applies it, however short the time. Excused are a switch that still runs, a queued rollback,
//! a host that a person has worked on since, and a node that reports that it cannot be locked.

use super::Findings;
use crate::actions::{committed, held_slots};
use crate::objects::Machine;
use crate::timeline::Timeline;
use crate::track::Moment;
use crate::{Deployment, HostEvent, TOLERANCE};

/// What a node's reason or message says when its host cannot lock.
const ADMISSIONS: [&str; 2] = ["cannot confirm a lock", "HostCommandFailed"];

pub fn check(timeline: &Timeline) -> Findings {
    let mut found = Findings::new();
    for (node, events) in &timeline.hosts {
        for (index, (from, event)) in events.iter().enumerate() {
            let HostEvent::Deployments {
                staged: Some(staged),
                staged_locked: false,
                rollback_queued: false,
                switching: false,
                ..
            } = event
            else {
                continue;
            };
            if staged_by_us(timeline, node, *from) {
                found.extend(exposure(timeline, node, staged, *from, &events[index + 1..]));
            }
        }
    }
    found
}

/// Whether the agent ran the last switch, and no person has changed the host since.
pub fn staged_by_us(timeline: &Timeline, node: &str, now: Moment) -> bool {
    let has = |argv: &[String], word| argv.iter().any(|arg| arg == word);
    let mut events = timeline.host_until(node, now).iter().rev();
    let last = events.find_map(|(_, event)| match event {
        HostEvent::Command { argv, by_hand: true } if !has(argv, "status") => Some(false),
        HostEvent::Command { argv, by_hand: false } if has(argv, "switch") => Some(true),
        _ => None,
    });
    last == Some(true)
}

fn exposure(
    timeline: &Timeline,
    node: &str,
    staged: &Deployment,
    from: Moment,
    later: &[(Moment, HostEvent)],
) -> Option<(Moment, String)> {
    let ends = |event: &HostEvent| matches!(event, HostEvent::Deployments { .. } | HostEvent::Down);
    let end = later.iter().find(|(_, event)| ends(event)).map(|(when, _)| *when);
    let end = end.or(Some(timeline.span()?.1))?;
    if says_so(timeline, node, from, end) {
        return None;
    }
    let uncovered = |now: &Moment| held_slots(timeline, node, *now).is_empty() && !committed(timeline, node, *now);
    let image = &staged.digest;

    let overdue = timeline.after(from, TOLERANCE).filter(|overdue| *overdue < end);
    if let Some(now) = overdue.into_iter().flat_map(|overdue| [overdue, end]).find(uncovered) {
        return Some((now, format!("{image} lay staged and unlocked on {node} outside a slot")));
    }
    // The state before the host went down decides; a later lock or discard ends this exposure.
    let next = later.iter().find_map(|(_, event)| match event {
        HostEvent::Deployments { booted, staged, .. } => Some((booted, staged)),
        _ => None,
    });
    let applied = matches!(next, Some((Some(booted), None)) if booted == staged);
    (applied && uncovered(&end)).then(|| (end, format!("a reboot outside a slot moved {node} to {image}")))
}

/// Whether the node's reason or message owned up to it, at the time or within the tolerance.
fn says_so(timeline: &Timeline, node: &str, from: Moment, to: Moment) -> bool {
    let admits = |node: &Machine| {
        let text = ["reason", "message"].map(|key| node.meta.ours(key).unwrap_or_default());
        ADMISSIONS.iter().any(|words| text.iter().any(|text| text.contains(words)))
    };
    timeline.nodes.get(node).is_some_and(|track| {
        let later = track.changes().filter(|c| c.when > from && !c.when.is_beyond(to, TOLERANCE));
        later.filter_map(|change| change.after).chain(track.at(from)).any(admits)
    })
}
