//! The answers to a slot: an operation, or a refusal.

use bootc_model::{
    entry::Entry,
    image::PinnedImage,
    operation::{Operation, OperationId, OperationKind, Stage},
    record::Ending,
    slot::{Outcome, Slot, SlotChange},
};

use super::{daemon_pods, staging};
use crate::{context::Context, decision::Effect, draft::Stay};

/// Pins all that the operation needs. `mends` is the one that has left the node broken.
pub fn operation(
    cx: Context,
    pool: &Entry,
    slot: &Slot,
    image: &PinnedImage,
    mends: Option<&Operation>,
) -> Option<Box<Operation>> {
    let by_rollback = staging::relies_on_rollback(cx.seen);
    let next = if by_rollback { cx.seen.rollback() } else { cx.seen.our_staged() }?;
    let from = cx.seen.booted().ok()?.digest.clone();
    Some(Box::new(Operation {
        id: OperationId::of(slot),
        kind: if pool.is_way_back_from(cx.who().uid, &from) { OperationKind::WayBack } else { OperationKind::Update },
        lane: slot.lane,
        pool: pool.name.clone(),
        image: image.clone(),
        to: next.digest.clone(),
        from,
        by_rollback,
        policy: pool.policy.clone(),
        started: cx.clock.now,
        evicted: 0,
        cordoned: None,
        forced: false,
        excused: cx.retry().excused,
        daemon_pods: daemon_pods::ready(cx.seen, mends.map_or(&[], |broken| &broken.daemon_pods)),
        mends: mends.map(|broken| Box::new(Operation { mends: None, ..broken.clone() })),
        stage: Stage::Protecting,
    }))
}

/// Declines the offer, once there is nothing else to do.
pub fn decline(Stay { mut ours, effect }: Stay, offer: Option<&Slot>) -> Stay {
    let Some(slot) = offer.filter(|_| effect.is_none()) else { return ours.then(effect) };
    // The coordinator frees an accepted slot once the Node agrees, so the Node speaks first.
    if slot.renewed.is_some() {
        let backoff = ours.record.ended.take().and_then(|ending| ending.backoff);
        ours.record.ended =
            Some(Ending { operation: OperationId::of(slot), outcome: Outcome::Declined, evicted: None, backoff });
    }
    ours.then(Effect::on_slot(slot, SlotChange::Finish(Outcome::Declined)))
}
