//! P2: slots never outnumber the cap, and no grant takes the unavailable nodes past it.
//!
//! Both are checked at each grant, which is the only write that can break them. A node counts as
//! unavailable only if it was so for the whole tolerance, or holds a slot that we granted.
//!
//! Not checked: that the join lane is one wide until some node has verified the target.

use super::Findings;
use crate::budget::{Budget, may_be_down};
use crate::objects::{Lane, Slot};
use crate::timeline::Timeline;
use crate::track::Moment;

pub fn check(timeline: &Timeline) -> Findings {
    let grants = timeline.grants();
    grants.filter_map(|(now, slot)| Some((now, excess(timeline, slot, now)?))).collect()
}

fn excess(timeline: &Timeline, slot: &Slot, now: Moment) -> Option<String> {
    let budget = Budget::new(timeline, &slot.pool_uid, now)?;
    let cap = budget.highest_cap(slot.lane)?;
    let grant = format!("{} was granted to {}", slot.meta.name, slot.holder);
    if slot.index >= cap {
        return Some(format!("{grant}, but the cap is {cap}"));
    }

    let lane = timeline.slots_at(now).filter(|s| s.pool_uid == slot.pool_uid && s.lane == slot.lane);
    let indices: Vec<_> = lane.map(|slot| slot.index).collect();
    // A slot with a high index is evidence of an earlier, higher cap.
    let acted_on = indices.iter().fold(cap, |cap, index| cap.max(index.saturating_add(1)));
    if indices.len() > acted_on {
        return Some(format!("{grant}, making {} slots under a cap of {acted_on}", indices.len()));
    }

    if slot.lane == Lane::Join || timeline.nodes.get(&slot.holder)?.possibly(now, may_be_down) {
        return None;
    }
    let mut others = budget.surely_unavailable();
    others.retain(|name| *name != slot.holder);
    (!others.is_empty() && others.len() >= cap)
        .then(|| format!("{grant} while maxUnavailable {cap} was used up by {}", others.join(", ")))
}
