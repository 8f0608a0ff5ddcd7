//! The workloads that a drain moves, for which the coordinator waits afterwards.

use std::{
    collections::BTreeSet,
    ops::ControlFlow::{self, Continue},
};

use bootc_model::{
    cause::Cause,
    operation::{Operation, Stage},
    pod::Controller,
};

use crate::{
    context::Context,
    decision::Effect,
    draft::{Pending, pending},
};

/// Met once the slot says how each stood before it loses a Ready pod. `meanwhile` is the cause until then.
pub fn noted(cx: Context, operation: &Operation, meanwhile: Cause) -> ControlFlow<Pending> {
    let wanted = operation.policy.awaits_recovery && operation.stage == Stage::Draining;
    let Some(slot) = cx.seen.slot_of(operation).filter(|_| wanted) else { return Continue(()) };
    let alone = cx.pool().is_some_and(|pool| pool.alone);
    let lost = cx.seen.pods().iter().filter(|pod| pod.must_leave() || (pod.daemon_set().is_some() && alone));
    // Nothing need replace a pod that ends by itself.
    let lost = lost.filter(|pod| pod.serves() && !pod.ends_by_itself && !pod.is_ours());
    let unnoted = BTreeSet::from_iter(lost.filter_map(|pod| match &pod.controller {
        Controller::Other(owner) if slot.workloads.iter().all(|noted| noted.controller != owner.uid) => Some(owner),
        _ => None,
    }));
    if unnoted.is_empty() {
        return Continue(());
    }
    let unreadable = cx.memory.evictions.unreadable.as_ref();
    let due = unreadable.is_none_or(|(_, tried)| cx.clock.elapsed(*tried, cx.timers.eviction_retry_interval));
    let effect = due.then(|| Effect::NoteWorkloads(Box::new(slot.clone()), unnoted.into_iter().cloned().collect()));
    pending(unreadable.map_or(meanwhile, |(cause, _)| cause.clone()), effect)
}
