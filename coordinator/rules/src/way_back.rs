//! Whether the nodes of a halted pool return to its last good image.

use bootc_model::entry::{Entry, Retreat};

use crate::{fleet::Fleet, member::Member, rollout::RolloutState};

pub fn publish(fleet: Fleet, rollout: &RolloutState) -> Entry {
    let (retreat, nodes) = retreat(fleet, rollout).unzip();
    Entry { retreat, retreating: nodes.unwrap_or_default(), ..fleet.entry.clone() }
}

/// With the UIDs of those that return, if not all do.
fn retreat(fleet: Fleet, rollout: &RolloutState) -> Option<(Retreat, Vec<String>)> {
    let Fleet { pool, entry, .. } = fleet;
    let rejected = pool.rejected.contains(fleet.target().filter(|_| rollout.halt.is_some())?.digest());
    let Some(settings) = fleet.settings else {
        let nodes = if rejected { Some(Vec::new()) } else { entry.retreat.map(|_| entry.retreating.clone()) };
        return Some((Retreat::Paused, nodes?));
    };
    // One late failure must not reboot a whole pool that has long run the image.
    let nodes = if rejected || (settings.roll_back_pool && !fleet.is_established(rollout)) {
        Vec::new()
    } else {
        // Their agents have verified them, so only we can send them back.
        Some(Vec::from_iter(rollout.unfit().cloned())).filter(|it| settings.policy.roll_back_node && !it.is_empty())?
    };
    let failed = |member: &&Member| {
        entry.last_good.as_ref().and_then(|good| member.node.record()?.failure_on(good.digest())).is_some()
    };
    let state = match fleet.members.iter().filter(failed).count() {
        failures if failures >= settings.max_failures => Retreat::Halted,
        _ if pool.paused => Retreat::Paused,
        _ => Retreat::Active,
    };
    Some((state, nodes))
}
