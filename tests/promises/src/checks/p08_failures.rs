//! P8: a bad image costs at most `maxFailures` nodes, a failure outlives its Node, and no node
//! loops on an image.
//!
//! A failure is a fenced slot that ended as `Failed`, or an entry in the pool's status. Any retry,
//! on the pool or on any node, any excuse and any change of target start every count afresh.
//!
//! Not checked: that the coordinator notices an overdue holder, or one that vanished while it was
//! rebooting, in the first place.

use std::collections::{BTreeMap, BTreeSet};

use super::Findings;
use crate::actions::{self, Act, held_slots};
use crate::objects::{Pool, Slot, Target};
use crate::timeline::Timeline;
use crate::track::{Moment, Track};
use crate::{HostEvent, TOLERANCE};

pub fn check(timeline: &Timeline) -> Findings {
    let mut found = Findings::new();
    for (uid, pool) in &timeline.pools {
        let resets = resets(timeline, uid, pool);
        for (now, slot) in timeline.grants().filter(|(_, slot)| slot.pool_uid == *uid) {
            if let Some(why) = stopped(timeline, pool, &resets, slot, now) {
                found.push((now, format!("{} was granted to {} although {why}", slot.meta.name, slot.holder)));
            }
        }
        found.extend(erased_failures(timeline, pool, &resets));
        found.extend(repeated_attempts(timeline, uid, &resets));
    }
    found.extend(repeated_reboots(timeline));
    found
}

/// The moments at which failures may rightly be forgotten.
fn resets(timeline: &Timeline, uid: &str, pool: &Track<Pool>) -> Vec<Moment> {
    let on_pool = pool.updates().filter(|(_, _, old, new)| {
        old.meta.ours("retry") != new.meta.ours("retry")
            || old.spec["image"] != new.spec["image"]
            || old.target_digest != new.target_digest
            || new.meta.deleting
    });
    let on_nodes = (timeline.nodes.values().flat_map(Track::updates))
        .filter(|(_, _, old, new)| old.meta.ours("retry") != new.meta.ours("retry"));
    let attempt = |all: &[Target]| {
        let target = all.iter().find(|t| t.pool_uid == uid)?;
        Some((target.digest()?.to_owned(), target.excused.clone()))
    };
    let on_targets = timeline.targets.updates().filter(|(_, _, old, new)| attempt(old) != attempt(new));
    (on_pool.map(|update| update.0))
        .chain(on_nodes.map(|update| update.0))
        .chain(on_targets.map(|update| update.0))
        .collect()
}

/// Whether a reset fell between the two moments, give or take the tolerance.
fn reset_between(resets: &[Moment], from: Moment, to: Moment) -> bool {
    resets.iter().any(|reset| !from.is_beyond(*reset, TOLERANCE) && !reset.is_beyond(to, TOLERANCE))
}

/// When each node UID entered the pool's `status.failures`.
fn listed_failures(pool: &Track<Pool>) -> impl Iterator<Item = (Moment, &String)> {
    pool.updates().flat_map(|(when, _, old, new)| {
        new.failures.iter().filter(|uid| !old.failures.contains(uid)).map(move |uid| (when, uid))
    })
}

fn stopped(timeline: &Timeline, pool: &Track<Pool>, resets: &[Moment], slot: &Slot, now: Moment) -> Option<String> {
    let is_target = |target: &Target| target.digest() == Some(slot.digest());
    if !timeline.target_surely(&slot.pool_uid, now, is_target) {
        return None;
    }
    if timeline.target_surely(&slot.pool_uid, now, Target::halted) && !reset_between(resets, now, now) {
        return Some("the rollout was halted".to_owned());
    }

    let reported = (timeline.slots.values().flat_map(Track::updates))
        .filter(|(when, _, old, new)| {
            (old.outcome(), new.outcome()) == (None, Some("Failed"))
                && new.fenced()
                && (&new.pool_uid, new.digest()) == (&slot.pool_uid, slot.digest())
                && !timeline.possibly_signalled(&new.holder, *when)
        })
        .map(|(when, _, _, new)| (when, &new.node_uid));
    let failed: BTreeSet<_> = reported
        .chain(listed_failures(pool))
        .filter(|(when, _)| now.is_beyond(*when, TOLERANCE) && !reset_between(resets, *when, now))
        .filter(|(when, uid)| !recovered(timeline, uid, *when, now))
        .map(|(_, uid)| uid)
        .collect();
    let limit = pool.recent(now).into_iter().flatten().map(Pool::max_failures).max()?;
    (limit > 0 && failed.len() as u64 >= limit)
        .then(|| format!("{} nodes had failed on that image, and maxFailures is {limit}", failed.len()))
}

/// Whether a node that had been given up came to run the target after all.
fn recovered(timeline: &Timeline, uid: &str, from: Moment, to: Moment) -> bool {
    timeline
        .nodes
        .values()
        .flat_map(Track::updates)
        .any(|(when, _, _, node)| node.meta.uid == uid && node.phase() == "UpToDate" && (from..=to).contains(&when))
}

fn erased_failures(timeline: &Timeline, pool: &Track<Pool>, resets: &[Moment]) -> Findings {
    let mut found = Findings::new();
    for (listed, uid) in listed_failures(pool) {
        let mut later = pool.updates().filter(|(when, ..)| *when > listed);
        let Some((now, by, _, pool)) = later.find(|(.., pool)| !pool.failures.contains(uid)) else {
            continue;
        };
        let exists = timeline.nodes.values().any(|t| t.at(now).is_some_and(|n| n.meta.uid == *uid));
        if by.is_ours() && !exists && !reset_between(resets, listed, now) && !recovered(timeline, uid, listed, now) {
            found.push((now, format!("pool {} forgot the failure of Node {uid} once it was gone", pool.meta.name)));
        }
    }
    found
}

/// A second commit to an image that the same Node has already rebooted for.
fn repeated_attempts(timeline: &Timeline, pool_uid: &str, resets: &[Moment]) -> Findings {
    let mut found = Findings::new();
    let mut attempts = BTreeMap::new();
    for action in actions::all(timeline).iter().filter(|action| action.act == Act::Commit) {
        let (node, now) = (action.node, action.when);
        let slots = held_slots(timeline, node, now);
        let Some(slot) = slots.iter().find(|slot| slot.pool_uid == pool_uid) else {
            continue;
        };
        let Some((earlier, digest)) = attempts.insert(&slot.node_uid, (now, slot.digest())) else {
            continue;
        };
        let since = || timeline.host_between(node, earlier, now);
        let switched_by_hand = since().any(
            |event| matches!(event, HostEvent::Command { argv, by_hand: true } if argv.iter().any(|a| a == "switch")),
        );
        let left_pool = timeline.nodes.get(node).is_some_and(|track| {
            track.updates().any(|(when, _, old, new)| (earlier..now).contains(&when) && old.pool() != new.pool())
        });
        if digest == slot.digest()
            && since().any(|event| matches!(event, HostEvent::Booted { .. }))
            && !reset_between(resets, earlier, now)
            && !switched_by_hand
            && !left_pool
            && !timeline.tampered_with(node, now)
        {
            found.push((now, format!("{node} tried {digest} again without being asked to")));
        }
    }
    found
}

/// A further reboot, other than the one rollback, under a commit whose boot has already happened.
fn repeated_reboots(timeline: &Timeline) -> Findings {
    let mut found = Findings::new();
    let mut commits = BTreeMap::new();
    for action in actions::all(timeline) {
        if action.act == Act::Commit {
            commits.insert(action.node, action.when);
        } else if action.act == Act::Reboot
            && let Some(commit) = commits.get(action.node)
            && (timeline.host_between(action.node, *commit, action.when))
                .any(|event| matches!(event, HostEvent::Booted { .. }))
        {
            found.push((action.when, format!("{action} again for one update")));
        }
    }
    found
}
