//! Bringing the agent's memory up to date with what it sees.

use bootc_model::{operation::Stage, stored::Stored};
use jiff::Timestamp;

use crate::{gate, memory::Memory, seen::Seen};

/// Forgets what `seen` has made untrue, and keeps the gate, since a node in no pool has no record of it.
pub fn recall(mut memory: Memory, seen: &Seen, now: Timestamp) -> Memory {
    if seen.node.operation().is_none_or(|operation| operation.stage == Stage::Protecting) {
        (memory.evictions, memory.unlocked, memory.reboot_asked_at, memory.finalize_log) = Default::default();
    }
    if seen.pods().iter().any(|pod| pod.must_leave() && pod.terminating) {
        memory.evictions.refused_since = None;
    }
    let is_readable = !matches!(seen.node.ours.record, Stored::Unreadable(_));
    let gate = gate::position(seen, &memory, now).filter(|_| is_readable);
    Memory { gate: gate.map(|gate| (seen.node.id.uid.clone(), gate)), ..memory }
}
