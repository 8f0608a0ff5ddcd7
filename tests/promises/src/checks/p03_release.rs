//! P3: an accepted slot is freed only when its node is restored or gone, or its pool is deleted.
//!
//! A canary is restored but for its protection, which it keeps through its soak.
//! Handing an accepted Lease to another node, or turning it back into an offer, frees it too.
//! No tolerance applies: each of these grounds is final, so a stale read cannot invent one.

use super::Findings;
use crate::marks::{self, Mark};
use crate::objects::Slot;
use crate::timeline::Timeline;
use crate::track::Moment;

pub fn check(timeline: &Timeline) -> Findings {
    let mut found = Findings::new();
    for change in timeline.slots.values().flat_map(|track| track.changes()) {
        let Some(slot) = change.before.filter(|slot| slot.accepted && change.by.is_ours()) else {
            continue;
        };
        let now = change.when;
        let kept = change.after.is_some_and(|new| new.accepted && new.node_uid == slot.node_uid);
        let pool = timeline.pools.get(&slot.pool_uid).and_then(|track| track.at(now));
        if kept || pool.is_none_or(|pool| pool.meta.deleting) {
            continue;
        }
        if let Some(why) = still_needed(timeline, slot, now) {
            found.push((now, format!("{} was freed although {} {why}", slot.meta.name, slot.holder)));
        }
    }
    found
}

/// Why the holder still needs `slot`; `None` once it is restored and finished, or gone.
pub fn still_needed(timeline: &Timeline, slot: &Slot, now: Moment) -> Option<String> {
    let node = timeline.holder(slot, now)?;
    if slot.outcome().is_none() {
        return Some("had not finished".to_owned());
    }
    if timeline.tampered_with(&slot.holder, now) {
        return None;
    }
    if node.phase() == "Rebooting" {
        return Some("was not back from its reboot".to_owned());
    }
    let mark = marks::standing(timeline.nodes.get(&slot.holder)?, now)?;
    if matches!(mark, Mark::Protection(_)) && slot.outcome() == Some("Updated") && was_canary(timeline, slot, now) {
        return None;
    }
    Some(format!("still had our {mark}"))
}

fn was_canary(timeline: &Timeline, slot: &Slot, now: Moment) -> bool {
    let versions = timeline.pools.get(&slot.pool_uid).into_iter().flat_map(|track| track.until(now));
    let mut pools = versions.filter_map(|version| version.state.as_ref());
    pools.any(|pool| pool.target_digest == slot.digest() && pool.canaries.contains(&slot.node_uid))
}
