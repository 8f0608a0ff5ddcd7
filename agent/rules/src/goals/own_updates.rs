//! The host's own way of updating, which a pool replaces: bootc's timer, and the tag that it follows.

use crate::host::Unpin;

use bootc_model::cause::Reason;

use crate::{
    decision::Effect,
    host::{HostAction, UpdateTimer},
    seen::Seen,
};

/// No pull starts before this is done: the timer could apply it, and it ends the following of the tag.
pub fn suspend(seen: &Seen) -> Option<Effect> {
    if seen.booted().is_err_and(|cause| cause.reason == Reason::NotBootcHost) {
        return None;
    }
    if matches!(seen.host.update_timer, UpdateTimer::Free | UpdateTimer::PartlyHeld) {
        return HostAction::HoldUpdateTimer.into();
    }
    let status = &seen.facts()?.status;
    // A host that was pinned without a script may still show its tag in the deployment that it left.
    let earlier = status.rollback.iter().filter(|_| seen.host.unpin.is_none());
    let unpin = Some(status.booted.iter().chain(earlier).find_map(Unpin::to)?);
    (unpin != seen.host.unpin).then_some(Effect::Host(HostAction::WriteUnpin(unpin)))
}

/// For a host that has nothing of ours to discard. The pin stays: lifting it would stage an image.
pub fn resume(seen: &Seen) -> Option<Effect> {
    if matches!(seen.host.update_timer, UpdateTimer::Held | UpdateTimer::PartlyHeld) {
        return HostAction::ReleaseUpdateTimer.into();
    }
    let follows_tag = seen.facts()?.status.booted.as_ref()?.follows.is_some();
    (follows_tag && seen.host.unpin.is_some()).then_some(Effect::Host(HostAction::WriteUnpin(None)))
}
