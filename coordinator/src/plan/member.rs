//! One of a pool's nodes in this turn: its profile, and what depends on the slots or the time.

use std::time::Duration;

use bootc_shared::{
    image::Digest,
    node::Node,
    record::{Stage, Update},
    report::{Phase, Reason},
    slot::Slot,
    targets::{Entry, Policy, Who, retry_of},
};

use super::{Pass, memory::Fact, profile::Profile, roster::position};

#[derive(Clone, Debug)]
pub struct Member<'a> {
    profile: &'a Profile,
    /// Its slot, of any pool.
    pub slot: Option<&'a Slot>,
    /// It declined a slot a moment ago.
    pub backing_off: bool,
    /// The digest into which it has been rebooting for longer than the timeout.
    pub timed_out_on: Option<&'a Digest>,
}

impl std::ops::Deref for Member<'_> {
    type Target = Profile;

    fn deref(&self) -> &Profile {
        self.profile
    }
}

impl Member<'_> {
    pub fn update(&self) -> Option<&Update> {
        if self.has_update { self.node.update() } else { None }
    }

    pub fn who(&self) -> Who<'_> {
        Who { uid: &self.node.id.uid, gated: self.gated }
    }

    pub fn is_busy(&self) -> bool {
        is_busy(self.slot, self.has_update, self.phase)
    }

    /// A person has taken it out of the rollout, whatever state it is in.
    pub fn is_released(&self) -> bool {
        self.skip && self.slot.is_none() && self.is_busy()
    }

    pub fn is_down(&self) -> bool {
        !self.ready || self.cordoned
    }

    /// Rebooted, and neither back in time nor healthy.
    pub fn is_stuck(&self) -> bool {
        self.timed_out_on.is_some()
            || self
                .update()
                .is_some_and(|update| matches!(update.stage, Stage::Broken { .. } | Stage::RollingBack { .. }))
    }
}

/// In an update, with or without its Lease.
pub fn is_busy(slot: Option<&Slot>, has_update: bool, phase: Option<Phase>) -> bool {
    slot.is_some() || has_update || phase.is_some_and(Phase::is_disruptive)
}

/// A pod has come since the commit, so the image has not been tried yet.
pub fn waits_after_commit(node: &Node) -> bool {
    let report = &node.ours.report;
    node.ready && report.phase == Some(Phase::Rebooting) && report.reason.as_ref().is_some_and(Reason::is_about_pods)
}

impl<'a> Pass<'a> {
    /// In the order of their names.
    pub(super) fn members(&mut self, entry: &Entry) -> Vec<Member<'a>> {
        let (world, profiles) = (self.world, self.roster.of(&entry.uid));
        let mut members: Vec<_> = profiles
            .iter()
            .map(|profile| Member { profile, slot: None, backing_off: false, timed_out_on: None })
            .collect();
        let index = |uid: &str| position(profiles, world.nodes.get(uid)?).ok();
        for (index, slot) in self.slots.iter().filter_map(|(uid, slot)| Some((index(uid)?, *slot))) {
            members[index].slot = Some(slot);
        }
        for (index, until) in self.before.declines.iter().filter_map(|(uid, (_, until))| Some((index(uid)?, *until))) {
            members[index].backing_off = !self.clock.reached(until);
        }
        for member in members.iter_mut().filter(|member| member.is_busy()) {
            member.timed_out_on = self.reboot_timed_out(&member.profile.node, Some(entry));
        }
        members
    }

    /// The timeout runs from the fence. The Node's record stands in for a Lease that was deleted.
    pub(super) fn reboot_timed_out(&mut self, node: &'a Node, entry: Option<&Entry>) -> Option<&'a Digest> {
        let fenced = self.slots.get(node.id.uid.as_str()).copied().filter(|slot| slot.fenced && slot.outcome.is_none());
        let mut is_renewed = |slot: &Slot| {
            !self.has_lasted(Fact::Renewed { slot: slot.id.uid.clone(), at: slot.renewed }, slot.duration)
        };
        if waits_after_commit(node) && fenced.is_some_and(&mut is_renewed) {
            return None;
        }
        let (image, policy) = match node.update() {
            Some(update) => match update.stage {
                Stage::Committed { .. } | Stage::RollingBack { .. } | Stage::Broken { .. } => {
                    (&update.image, &update.policy)
                }
                Stage::Draining if fenced.is_some() => (&update.image, &update.policy),
                Stage::Protecting | Stage::Draining | Stage::Restoring { .. } => return None,
            },
            None if node.record().is_some() => return None,
            None => (fenced?.image.as_ref()?, &entry?.policy),
        };
        let policy = entry.map_or(policy, |entry| &entry.policy);
        let (retry, outage) = (retry_of(node, entry), fenced.and_then(|slot| self.long_outage(slot, policy)));
        let fact = Fact::Rebooting { node: node.id.uid.clone(), into: image.digest.clone(), retry, outage };
        self.has_lasted(fact, policy.reboot_timeout()?).then_some(&image.digest)
    }

    /// One that took at least half of the time that the holder had to be verified.
    pub(super) fn long_outage(&self, slot: &Slot, policy: &Policy) -> Option<Duration> {
        self.before.outages.get(&slot.id.uid).copied().filter(|length| *length >= policy.usual_reboot_timeout() / 2)
    }
}
