//! What is known about images: which nodes failed on the target, whether it is halted, and which were good.

use std::collections::BTreeMap;

use bootc_shared::{
    image::{PinnedImage, Target},
    pool::NodeFailure,
    record::is_new_retry,
    report::Reason,
    signal::signal,
    slot::Lane,
    targets::Entry,
};

use super::{
    Pass,
    entry::Draft,
    holders::Holder,
    member::{Member, retry_of},
    queue::cap,
};
use crate::pool::Settings;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    pub failures: Vec<NodeFailure>,
    pub halt: Option<String>,
}

impl Ledger {
    pub fn has_failed(&self, uid: &str) -> bool {
        self.failures.iter().any(|failure| failure.uid == uid)
    }

    fn add(&mut self, uid: &str, name: &str, reason: &Reason, retry: Option<String>) {
        if !self.has_failed(uid) {
            self.failures.push(NodeFailure {
                uid: uid.to_owned(),
                name: name.to_owned(),
                reason: reason.to_string(),
                retry,
            });
        }
    }
}

impl Pass<'_> {
    /// The status is the ledger's home, so it outlives Nodes, slots and leaders.
    pub(super) fn ledger(&mut self, draft: &mut Draft, members: &[Member], holders: &[Holder]) -> Ledger {
        let (pool, status) = (draft.pool, &draft.pool.status);
        let mut ledger = Ledger { failures: status.failures.clone(), halt: status.halt_reason.clone() };
        if is_new_retry(&pool.retry, &status.observed_retry) {
            ledger = Ledger::default();
        }
        let Some(entry) = &mut draft.entry else { return ledger };
        // Good images lost with the ConfigMap come back from the status.
        let stored = |image: &Option<String>| Some(Target::from(image.as_ref()?.parse::<PinnedImage>().ok()?));
        if entry.last_good.is_none() {
            (entry.last_good, entry.previous_good) =
                (stored(&status.last_good_image), stored(&status.previous_good_image));
        }
        let Some(digest) = entry.target.as_ref().map(Target::digest) else { return ledger };
        if status.target_digest != Some(digest.to_string()) {
            ledger = Ledger::default();
        }
        let retried = |failure: &mut NodeFailure| {
            self.world.nodes.get(&failure.uid).is_some_and(|node| is_new_retry(&node.retry, &failure.retry))
        };
        if ledger.failures.extract_if(.., retried).count() > 0 {
            ledger.halt = None;
        }

        for member @ Member { node, .. } in members {
            let retry = retry_of(node, Some(entry));
            let reported = node
                .record()
                .and_then(|record| record.failure_on(digest))
                .filter(|failure| !retry.asked_since(&failure.retry));
            let excused = || {
                member.slot.is_some_and(|slot| slot.excused.is_some())
                    || signal(node, self.world.claim_of(node), self.clock.now).is_some_and(|signal| signal.clears_image)
            };
            let timed_out = (member.timed_out_on == Some(digest) && !excused()).then_some(&Reason::RebootTimedOut);
            if let Some(reason) = reported.map(|failure| &failure.cause.reason).or(timed_out) {
                ledger.add(&node.id.uid, &node.id.name, reason, retry.node);
            }
        }
        for Holder { slot, lost, .. } in holders {
            if let Some(reason) =
                lost.as_ref().filter(|_| slot.image.as_ref().is_some_and(|image| image.digest == *digest))
            {
                ledger.add(&slot.node_uid, &slot.node, reason, None);
            }
        }
        if let (None, Ok(settings)) = (&ledger.halt, &pool.settings) {
            ledger.halt = reason_to_halt(settings, entry, members, &ledger);
        }
        ledger
    }
}

fn reason_to_halt(settings: &Settings, entry: &Entry, members: &[Member], ledger: &Ledger) -> Option<String> {
    if ledger.failures.is_empty() {
        return None;
    }
    let failed = |member: &&Member| ledger.has_failed(&member.node.id.uid);
    let is_blocked = |lane| {
        let stuck = members
            .iter()
            .filter(failed)
            .filter(|member| member.is_stuck() && member.slot.is_some_and(|slot| slot.lane == lane));
        stuck.count() >= cap(lane, settings, entry, members).max(1)
    };
    let left: Vec<_> =
        members.iter().filter(|member| !member.node.skip && (!member.runs_target || member.is_stuck())).collect();

    if ledger.failures.len() >= settings.max_failures {
        Some(format!("it reached maxFailures ({})", settings.max_failures))
    } else if is_blocked(Lane::Update) || is_blocked(Lane::Join) {
        Some("every slot is held by a failed node".to_owned())
    } else if !left.is_empty() && left.iter().all(failed) {
        Some("every node left has failed".to_owned())
    } else {
        None
    }
}

/// Moves the entry's good images on, or back from a halted one.
pub fn follow_good_images(entry: &mut Entry, members: &[Member], ledger: &Ledger) {
    let Some(target) = &entry.target else { return };
    let is_target = |image: &mut Target| image.digest() == target.digest();
    let healthy =
        || members.iter().filter(|member| member.node.ready && member.update().is_none() && !member.contested);

    if ledger.halt.is_some() {
        entry.previous_good.take_if(is_target);
        if entry.last_good.take_if(is_target).is_some() {
            entry.last_good = entry.previous_good.take();
        }
    } else if entry.last_good.as_mut().is_some_and(is_target) {
        entry.last_good = Some(target.clone());
    } else if healthy().any(|member| member.runs_target) {
        entry.previous_good = entry.last_good.replace(target.clone());
    }

    // A pool that began with a new image has a good one all the same: what its nodes were running.
    let unproven =
        entry.last_good.as_ref().is_none_or(|good| good.digest() == target.digest() && entry.previous_good.is_none());
    if unproven {
        let mut counts = BTreeMap::<_, usize>::new();
        for member in healthy().filter(|member| !member.gated && !member.runs_target) {
            *counts.entry(member.node.ours.report.booted_image.as_deref()).or_default() += 1;
        }
        let images = counts.into_iter().filter_map(|(image, count)| Some((image?.parse::<PinnedImage>().ok()?, count)));
        let commonest = images.max_by_key(|(_, count)| *count).map(|(image, _)| Target::from(image));
        *(if entry.last_good.is_none() { &mut entry.last_good } else { &mut entry.previous_good }) = commonest;
    }
}
