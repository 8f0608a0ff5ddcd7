//! P13: no node commits to a digest that is halted, none gets a slot for one that is rejected, and a halt returns with
//! its digest.
//!
//! Not checked: the gate under a pause, which P6 covers.

use std::collections::BTreeSet;

use super::Findings;
use crate::actions::{self, Act, held_slots};
use crate::timeline::Timeline;

pub fn check(timeline: &Timeline) -> Findings {
    let mut found = Findings::new();
    for action in actions::all(timeline).iter().filter(|action| action.act == Act::Commit) {
        for slot in held_slots(timeline, action.node, action.when) {
            if timeline
                .target_surely(&slot.pool_uid, action.when, |it| it.halted() && it.digest() == Some(slot.digest()))
            {
                found.push((action.when, format!("{action} into {}, which was halted", slot.digest())));
            }
        }
    }
    for (now, slot) in timeline.grants() {
        let rejects = |list: &str| list.contains(slot.digest());
        let pool = timeline.pools.get(&slot.pool_uid);
        if pool.is_some_and(|pool| pool.surely(now, |pool| pool.meta.ours("rejected").is_some_and(rejects))) {
            found.push((now, format!("{} was granted for {}, which was rejected", slot.meta.name, slot.digest())));
        }
    }
    for track in timeline.pools.values() {
        let mut left = BTreeSet::new();
        for (now, _, old, new) in track.updates().filter(|(.., old, new)| old.target_digest != new.target_digest) {
            if left.remove(&new.target_digest) && !new.halted {
                found.push((now, format!("pool {} forgot that {} was halted", new.meta.name, new.target_digest)));
            }
            left.extend((old.halted && old.observed_retry == new.observed_retry).then_some(&old.target_digest));
        }
    }
    found
}
