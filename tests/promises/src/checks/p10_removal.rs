//! P10: we block no deletion of a Node or claim, and a deleted pool leaves nothing behind.
//!
//! Leftovers are sought once the coordinator has let the pool go: whatever is there then, and
//! still there after the tolerance or at the end of the history. A person who removes the
//! finalizer gets no such promise.
//!
//! Not checked: how long a deletion takes, uninstalling, the pull Secret, and files on a host.
//! A host counts as reachable only if its own agent took the node out of the pool.

use super::Findings;
use super::p07_lock::staged_by_us;
use crate::marks;
use crate::objects::{MANAGED, Machine, Pool, is_report};
use crate::timeline::Timeline;
use crate::track::{Moment, Track};
use crate::{Actor, TOLERANCE};

/// A gated node with no pool goes on reporting on itself, but for these.
const OF_THE_POOL: [&str; 4] =
    ["bootc.dev/pool", "bootc.dev/desired-image", "bootc.dev/record", "bootc.dev/claim-record"];

pub fn check(timeline: &Timeline) -> Findings {
    let mut found = Findings::new();
    for (name, track) in timeline.nodes.iter().chain(&timeline.claims) {
        for (when, _, before, after) in track.updates().filter(|(_, by, ..)| by.is_ours()) {
            let added = after.meta.finalizers.iter().filter(|f| !before.meta.finalizers.contains(f));
            found.extend(added.map(|f| (when, format!("we put the finalizer {f} on {name}"))));
        }
    }
    for change in timeline.pools.values().flat_map(Track::changes) {
        let (Some(pool), None, Actor::Coordinator) = (change.before, change.after, change.by) else {
            continue;
        };
        let gone = change.when;
        let settled = timeline.after(gone, TOLERANCE);
        let later = settled.or(timeline.span().map(|(_, last)| last)).unwrap_or(gone);
        let at_first = in_api(timeline, pool, gone);
        let mut left = in_api(timeline, pool, later);
        left.retain(|leftover| at_first.contains(leftover));
        left.extend(settled.into_iter().flat_map(|now| on_hosts(timeline, pool, now)));
        found.extend(left.iter().map(|what| (gone, format!("pool {} left {what}", pool.meta.name))));
    }
    found
}

/// The nodes that were in `pool` and that no other pool has taken over. Without its own
/// record an agent cannot tell what to clean up, so a node that was tampered with is left out.
fn orphans<'a>(
    timeline: &'a Timeline,
    pool: &'a Pool,
    now: Moment,
) -> impl Iterator<Item = (&'a Track<Machine>, &'a Machine)> {
    timeline.nodes.values().filter_map(move |track| {
        let node = track.at(now).filter(|node| !node.meta.deleting)?;
        let mut states = track.until(now).iter().filter_map(|version| version.state.as_ref());
        let was_member = states.any(|node| node.pool() == Some(&pool.meta.name));
        let adopted = timeline
            .pools
            .iter()
            .any(|(uid, other)| *uid != pool.meta.uid && other.possibly(now, |other| other.selects(node)));
        (was_member && !adopted && !timeline.tampered_with(&node.meta.name, now)).then_some((track, node))
    })
}

fn in_api(timeline: &Timeline, pool: &Pool, now: Moment) -> Vec<String> {
    let slots = timeline.slots_at(now).filter(|slot| slot.pool_uid == pool.meta.uid);
    let mut left: Vec<_> = slots.map(|slot| format!("the Lease {}", slot.meta.name)).collect();
    if timeline.targets.at(now).into_iter().flatten().any(|t| t.pool_uid == pool.meta.uid) {
        left.push("its entry in the targets".to_owned());
    }
    for (node_track, node) in orphans(timeline, pool, now) {
        for track in timeline.claim_of(node).into_iter().chain([node_track]) {
            let Some(machine) = track.at(now).filter(|machine| !machine.meta.deleting) else {
                continue;
            };
            let kept = |key: &str| node.gated() && !OF_THE_POOL.contains(&key);
            let annotations = machine.meta.annotations.keys().map(String::as_str);
            let keys = annotations
                .filter(|key| is_report(key) && !kept(key))
                .chain(machine.meta.labels.contains_key(MANAGED).then_some(MANAGED))
                .chain(marks::standing(track, now).map(|mark| mark.key()));
            left.extend(keys.map(|key| format!("{key} on {}", machine.meta.name)));
        }
    }
    left
}

fn on_hosts(timeline: &Timeline, pool: &Pool, now: Moment) -> Vec<String> {
    let mut left = Vec::new();
    for (track, node) in orphans(timeline, pool, now) {
        let name = &node.meta.name;
        let mut moves = track.updates().filter(|(when, _, old, new)| *when <= now && old.pool() != new.pool());
        let reachable = moves.next_back().is_some_and(|(_, by, _, new)| by == Actor::Agent && new.pool().is_none());
        let (_, staged) = timeline.deployments(name, now);
        if let Some(staged) = staged.filter(|_| reachable && staged_by_us(timeline, name, now)) {
            left.push(format!("{} staged on {name}", staged.digest));
        }
    }
    left
}
