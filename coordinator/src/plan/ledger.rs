//! What is known about images: which nodes failed on the target, whether it is halted, and which were good.

use std::collections::BTreeMap;

use bootc_shared::{
    image::{Digest, PinnedImage, Platform, Target},
    pool::{CanaryStatus, NodeFailure},
    record::is_new_retry,
    report::Reason,
    signal::signal,
    slot::Lane,
    targets::Entry,
};

use jiff::Timestamp;

use super::{
    Pass,
    canary::has_turned_unhealthy,
    entry::Draft,
    holders::Holder,
    member::{Member, retry_of},
    queue::cap,
};
use crate::pool::Settings;

/// Unlike other halts, this one lasts only as long as the annotation.
pub const REJECTED: &str = "its digest is in the annotation bootc.dev/rejected";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    pub failures: Vec<NodeFailure>,
    pub halt: Option<String>,
    pub target_since: Option<Timestamp>,
    pub canary: Option<CanaryStatus>,
}

impl Ledger {
    pub fn has_failed(&self, uid: &str) -> bool {
        self.failures.iter().any(|failure| failure.uid == uid)
    }

    /// The canaries stay the same, and soak again.
    fn resume(&mut self) {
        self.halt = None;
        self.canary.iter_mut().for_each(|canary| canary.soaking_since = None);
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
        let mut ledger = Ledger {
            failures: status.failures.clone(),
            halt: status.halt_reason.clone().filter(|halt| halt != REJECTED),
            target_since: status.target_since,
            canary: status.canary.clone(),
        };
        if is_new_retry(&pool.retry, &status.observed_retry) {
            ledger.failures.clear();
            ledger.resume();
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
        ledger.target_since.get_or_insert(self.clock.now);
        let retried = |failure: &mut NodeFailure| {
            self.world.nodes.get(&failure.uid).is_some_and(|node| is_new_retry(&node.retry, &failure.retry))
        };
        if ledger.failures.extract_if(.., retried).count() > 0 {
            ledger.resume();
        }

        let is_suspect = |member: &&Member| member.has_failures || member.is_stuck() || has_turned_unhealthy(member);
        for member in members.iter().filter(is_suspect) {
            let node = &*member.node;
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
            let is_canary =
                ledger.canary.as_ref().is_some_and(|canary| !canary.passed && canary.nodes.contains(&node.id.uid));
            let ailing = (is_canary && has_turned_unhealthy(member)).then_some(&Reason::CanaryUnhealthy);
            if let Some(reason) = reported.map(|failure| &failure.cause.reason).or(timed_out).or(ailing) {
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
        if pool.rejected.contains(digest) {
            ledger.halt.get_or_insert(REJECTED.to_owned());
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
        members.iter().filter(|member| !member.skip && (!member.runs_target || member.is_stuck())).collect();

    if settings.canary.is_some() && ledger.canary.as_ref().is_some_and(|canary| !canary.passed) {
        Some("its canary failed".to_owned())
    } else if ledger.failures.len() >= settings.max_failures {
        Some(format!("it reached maxFailures ({})", settings.max_failures))
    } else if is_blocked(Lane::Update) || is_blocked(Lane::Join) {
        Some("every slot is held by a failed node".to_owned())
    } else if !left.is_empty() && left.iter().all(failed) {
        Some("every node left has failed".to_owned())
    } else {
        None
    }
}

/// Moves the entry's good images on, or back from a bad one. The target is `cleared` if nothing in `holds` objects.
pub fn follow_good_images(entry: &mut Entry, members: &[Member], ledger: &Ledger, rejected: &[Digest], cleared: bool) {
    let Some(target) = &entry.target else { return };
    let is_bad = |digest: &Digest| rejected.contains(digest) || (ledger.halt.is_some() && digest == target.digest());
    let healthy = || members.iter().filter(|member| member.ready && !member.has_update && !member.contested);

    entry.previous_good.take_if(|image| is_bad(image.digest()));
    if entry.last_good.take_if(|image| is_bad(image.digest())).is_some() {
        entry.last_good = entry.previous_good.take();
    }
    // Joining nodes are sent to the good image, so one stray node must not carry an image past its holds.
    let cleared = cleared || members.iter().all(|member| member.runs_target || member.skip);
    let passed = ledger.canary.as_ref().is_none_or(|canary| canary.passed);
    if entry.last_good.as_ref().is_some_and(|good| good.digest() == target.digest()) {
        entry.last_good = Some(target.clone());
    } else if !is_bad(target.digest()) && cleared && passed && healthy().any(|member| member.runs_target) {
        entry.previous_good = entry.last_good.replace(target.clone());
    }

    // A pool that began with a new image has a good one all the same: what its nodes were running.
    // That is their agents' word, so it can only ever name the pool's own repository.
    if entry.last_good.as_ref().is_none_or(Target::is_inferred) {
        let is_usable =
            |image: &PinnedImage| !is_bad(&image.digest) && target.image.with_digest(image.digest.clone()) == *image;
        infer(&mut entry.last_good, healthy().filter(|member| !member.gated && !member.runs_target), is_usable);
    }
}

/// Adds the commonest image of each architecture that `good` has none for.
fn infer<'a>(
    good: &mut Option<Target>,
    members: impl Iterator<Item = &'a Member<'a>>,
    is_usable: impl Fn(&PinnedImage) -> bool,
) {
    let mut counts = BTreeMap::<_, usize>::new();
    for node in members.map(|member| &member.node) {
        let architecture = node.labels.get("kubernetes.io/arch").unwrap_or("amd64");
        if good.as_ref().is_none_or(|good| good.lacks(architecture)) {
            *counts.entry((architecture, node.ours.report.booted_image.as_deref())).or_default() += 1;
        }
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    for ((architecture, image), _) in counts {
        let Some(image) = image.and_then(|image| image.parse::<PinnedImage>().ok()).filter(&is_usable) else {
            continue;
        };
        let good = good.get_or_insert_with(|| image.clone().into());
        if good.platforms.is_empty() || good.lacks(architecture) {
            good.platforms.push(Platform { digest: image.digest, architecture: architecture.to_owned() });
        }
    }
}
