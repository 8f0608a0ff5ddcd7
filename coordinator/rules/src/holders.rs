//! Slots that exist: when they are overdue, and the only ways in which they are freed.

use bootc_model::{
    cause::Reason,
    entry::{Entry, Who},
    image::Target,
    node::Node,
    signal::signal,
    slot::{Lane, Outcome, Slot},
    stored::Stored,
};

use super::{Step, member::waits_after_commit, memory::Fact};
use crate::{context::Context, step::Freed};

pub struct Holder<'a> {
    pub slot: &'a Slot,
    pub overdue: bool,
    /// Set if the Node is gone and its end counts against the image.
    pub lost: Option<Reason>,
    /// Its Node is gone, and the machine is back under a new one, updated.
    pub registered_again: bool,
    pub step: Option<Step>,
}

/// `entry` is `None` for a pool that is deleted or has never been usable.
pub fn holder<'a>(cx: Context, slot: &'a Slot, entry: Option<&Entry>) -> Holder<'a> {
    let silent = cx.is_silent(slot);
    let mut holder = Holder {
        slot,
        overdue: silent && slot.renewed.is_some() && slot.outcome.is_none(),
        lost: None,
        registered_again: false,
        step: None,
    };
    if slot.newer {
        return holder;
    }
    let read = cx.memory.holder_read.get(&slot.id.uid) == Some(&slot.id.version);
    let free = |why| Step::Free { slot: Box::new(slot.clone()), why };
    let free_after_read = |why| if read { free(why) } else { Step::ReadHolder(Box::new(slot.clone())) };
    let pool_deleted = entry.is_none() && cx.world.pools.get(&slot.pool_uid).is_none_or(|pool| pool.deleting);

    let node = cx.world.nodes.get(&slot.node_uid);
    let reboots = slot.fenced && slot.outcome.is_none() && !node.is_some_and(waits_after_commit);
    let in_time = entry.filter(|_| reboots).is_some_and(|entry| {
        !cx.has_lasted(Fact::Fenced { slot: slot.id.uid.clone() }, entry.policy.usual_reboot_timeout())
    });

    let Some(node) = node else {
        if reboots && entry.is_some() && may_register_again(cx, slot) {
            let again = cx.world.nodes.iter().find(|node| node.id.name == slot.node && node.ready);
            let booted = again.and_then(|node| node.ours.report.booted_digest());
            if booted.is_none() && in_time {
                return holder;
            }
            // Its record went with the Node, so no agent will say that it fell back to its old image.
            let mut images = entry.into_iter().flat_map(|entry| entry.target.iter().chain(&entry.last_good));
            let runs = |image: &Target| booted.as_ref().is_some_and(|booted| image.includes(booted));
            holder.registered_again = images.any(|it| Some(&it.image) == slot.image.as_ref() && runs(it));
        }
        holder.lost = blame(cx, slot).filter(|_| read && !holder.registered_again);
        // A Lease with no holder has no Node to read.
        holder.step = Some(if slot.node.is_empty() { free(Freed::NodeGone) } else { free_after_read(Freed::NodeGone) });
        return holder;
    };
    let record = node.record();
    let working =
        record.is_some_and(|record| record.operation.as_ref().is_some_and(|operation| operation.id.is_of(slot)));
    let unknown = matches!(node.ours.record, Stored::Unreadable(_)) && node.ours.report.pool.is_some();
    let agrees = record.is_some_and(|record| record.ended.as_ref().is_some_and(|ending| ending.operation.is_of(slot)));
    let in_pool = record.is_some_and(|record| record.pool_uid.as_ref() == Some(&slot.pool_uid));

    let settle = cx
        .world
        .pools
        .get(&slot.pool_uid)
        .filter(|pool| !pool.deleting)
        .and_then(|pool| Some(pool.settings.as_ref().ok()?.settle));
    let settling = slot.outcome == Some(Outcome::Updated)
        && slot.lane == Lane::Update
        && settle.is_some_and(|settle| !cx.has_lasted(Fact::Finished { slot: slot.id.uid.clone() }, settle));

    holder.step = match slot.outcome {
        Some(Outcome::Updated) if settling => None,
        Some(outcome) if agrees => Some(free(Freed::Finished(outcome))),
        Some(_) if read && (working || unknown) => None,
        Some(outcome) => Some(free_after_read(Freed::Finished(outcome))),
        None if slot.renewed.is_none() => silent.then(|| free(Freed::OfferLapsed)),
        None if pool_deleted && !(in_pool || working || unknown) => Some(free_after_read(Freed::PoolDeleted)),
        // Written down, because the claim and the Node that show it are about to go.
        None => Some(excuse(cx, slot, node))
            .filter(|excuse| *excuse != slot.excused)
            .map(|excuse| Step::Excuse(slot.id.clone(), excuse)),
    };
    holder
}

/// Withdraws an offer that its agent could only decline.
pub fn take_back(cx: Context, slot: &Slot, entry: Option<&Entry>) -> Option<Step> {
    let who = Who { uid: &slot.node_uid, gated: slot.lane == Lane::Join };
    let stands = entry.is_some_and(|entry| {
        entry.hold_on(who).is_none()
            && entry.shut_until(who, cx.clock).is_none()
            && entry.goal(who).map(|goal| &goal.image) == slot.image.as_ref()
    });
    let open = slot.renewed.is_none() && slot.outcome.is_none() && !slot.newer;
    (open && !stands).then(|| Step::Free { slot: Box::new(slot.clone()), why: Freed::OfferWithdrawn })
}

/// Why the image would not be to blame if the holder's Node vanished now.
fn excuse(cx: Context, slot: &Slot, node: &Node) -> Option<String> {
    let signal = signal(node, cx.world.claim_of(node), cx.clock.now)?;
    // After the fence, a new signal may be the autoscaler's answer to a broken node.
    if signal.clears_image || !slot.fenced { Some(signal.cause.reason.to_string()) } else { slot.excused.clone() }
}

/// A cloud controller may delete the Node of a machine that is only rebooting. Karpenter would end the machine too.
fn may_register_again(cx: Context, slot: &Slot) -> bool {
    let failures = cx.world.pools.get(&slot.pool_uid).map_or(&[][..], |pool| &pool.status.failures);
    blame(cx, slot) == Some(Reason::NodeLost)
        && !slot.claimed
        && cx.world.nodes.last_seen(&slot.node_uid).is_none_or(|node| node.claim.is_none())
        && failures.iter().all(|failure| failure.uid != slot.node_uid)
}

/// Why a holder whose Node is gone has failed, if it has.
fn blame(cx: Context, slot: &Slot) -> Option<Reason> {
    let last = cx.world.nodes.last_seen(&slot.node_uid);
    let signal = last.and_then(|node| signal(node, cx.world.claim_of(node), cx.clock.now));
    let excused = slot.excused.is_some() || signal.as_ref().is_some_and(|signal| signal.clears_image);
    let failed = slot.outcome.map_or(slot.fenced && !excused, |outcome| outcome == Outcome::Failed);
    failed.then(|| signal.map_or(Reason::NodeLost, |signal| signal.cause.reason))
}
