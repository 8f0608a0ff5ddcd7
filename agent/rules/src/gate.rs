//! The gate: whether the node joined with our taint, and has yet to be admitted.

use bootc_model::{
    claim::Ownership,
    record::Gate,
    time::{by_this_clock, whole_seconds},
};
use jiff::Timestamp;

use crate::{memory::Memory, seen::Seen};

/// Where the node stands now, given what its record or the agent's memory says. `None` while that cannot be told.
pub fn position(seen: &Seen, memory: &Memory, now: Timestamp) -> Option<Gate> {
    let (node, claim) = (&seen.node, seen.claim());
    let remembered = memory.gate.as_ref().filter(|(uid, _)| *uid == node.id.uid).map(|(_, gate)| gate);
    let known = node.record().and_then(|record| record.gate.as_ref()).or(remembered);
    // A young Node need show no sign of Karpenter, which may then claim it and bring the taint.
    let known = known.filter(|gate| **gate != Gate::Admitted { registered: false } || !claim_brings_taint(seen));
    // Karpenter initializes a claim only once its startup taints are gone.
    let passed_before = claim.is_some_and(|claim| claim.starts_gated && claim.initialized);
    let closed = |since| Some(Gate::Closed { since: whole_seconds(since) });

    match known {
        Some(Gate::Admitted { registered: false }) if claim.is_some() && seen.is_registered() => Some(admitted(seen)),
        Some(admitted @ Gate::Admitted { .. }) => Some(admitted.clone()),
        _ if !node.ours.tainted && seen.is_registered() => Some(admitted(seen)),
        // A new machine's clock is often set just after it joins, which must not end its wait.
        Some(Gate::Closed { since }) => closed(by_this_clock(*since, memory.clock_set_at.map(whole_seconds), now)),
        None if passed_before => Some(admitted(seen)),
        None if node.ours.tainted && !matches!(seen.ownership, Ownership::Unknown(_)) => closed(now),
        None => None,
    }
}

pub fn claim_brings_taint(seen: &Seen) -> bool {
    seen.claim().is_some_and(|claim| claim.starts_gated && !claim.initialized)
}

pub fn admitted(seen: &Seen) -> Gate {
    Gate::Admitted { registered: seen.node.claim.is_some() }
}
