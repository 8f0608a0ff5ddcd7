//! The host's own way of updating, which a pool replaces: bootc's timer, and the tag that it follows.

use bootc_shared::report::Reason;

use super::Pass;
use crate::host::{HostAction, Unpin, UpdateTimer};

impl Pass<'_> {
    /// No pull starts before this is done: the timer could apply it, and it ends the following of the tag.
    pub(super) fn suspend_own_updates(&mut self) {
        let host = &self.seen.host;
        if self.booted().is_err_and(|cause| cause.reason == Reason::NotBootcHost) {
            return;
        }
        if matches!(host.update_timer, UpdateTimer::Free | UpdateTimer::PartlyHeld) {
            self.act_on_host(HostAction::HoldUpdateTimer);
        }
        let Some(facts) = self.facts() else { return };
        // A host that was pinned without a script may still show its tag in the deployment that it left.
        let earlier = facts.status.rollback.iter().filter(|_| host.unpin.is_none());
        let unpin = facts.status.booted.iter().chain(earlier).find_map(Unpin::to);
        if unpin.is_some() && unpin != host.unpin {
            self.act_on_host(HostAction::WriteUnpin(unpin));
        }
    }

    /// For a host that has nothing of ours to discard. The pin stays: lifting it would stage an image.
    pub(super) fn resume_own_updates(&mut self) {
        let host = &self.seen.host;
        if matches!(host.update_timer, UpdateTimer::Held | UpdateTimer::PartlyHeld) {
            self.act_on_host(HostAction::ReleaseUpdateTimer);
        }
        let follows_tag = self.facts().and_then(|facts| facts.status.booted.as_ref()?.follows.as_ref()).is_some();
        if follows_tag && host.unpin.is_some() {
            self.act_on_host(HostAction::WriteUnpin(None));
        }
    }
}
