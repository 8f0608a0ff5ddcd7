//! What is known against images: which nodes failed on the target, and which digests are halted.

use std::time::Duration;

use bootc_shared::{
    image::{Digest, PinnedImage, Target},
    pool::{CanaryStatus, DegradedWorkload, EarlierHalt, NodeFailure},
    record::is_new_retry,
    report::Reason,
    signal::signal,
    slot::Lane,
    targets::{Entry, retry_of},
    workload::{Baseline, Workload},
};
use jiff::Timestamp;

use super::{
    Pass, canary::has_turned_unhealthy, entry::Draft, good_images::vouches_for_target, holders::Holder,
    holds::is_established, member::Member, queue::cap,
};
use crate::pool::Settings;

/// Unlike other halts, this one lasts only as long as the annotation.
pub const REJECTED: &str = "its digest is in the annotation bootc.dev/rejected";
const MOST_EARLIER_HALTS: usize = 100;
/// Past this many, slots are kept instead.
const MOST_DEGRADED: usize = 200;
/// How long a failure counts against a digest that the whole pool has run.
const LATE_FAILURE_COUNTS_FOR: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    pub failures: Vec<NodeFailure>,
    pub halt: Option<String>,
    pub earlier_halts: Vec<EarlierHalt>,
    pub target_since: Option<Timestamp>,
    pub canary: Option<CanaryStatus>,
    pub degraded: Vec<DegradedWorkload>,
}

impl Ledger {
    pub fn has_failed(&self, uid: &str) -> bool {
        self.failures.iter().any(|failure| failure.uid == uid)
    }

    pub fn was_halted(&self, digest: &Digest) -> bool {
        self.earlier_halts.iter().any(|halt| halt.digest == digest.to_string())
    }

    /// Starts afresh for a new target, but a halt stays with its digest.
    fn moved_on(mut self, from: Option<String>, to: &Digest) -> Self {
        let mut earlier_halts = std::mem::take(&mut self.earlier_halts);
        let halt = earlier_halts.extract_if(.., |halt| halt.digest == to.to_string()).last().map(|halt| halt.reason);
        earlier_halts.extend(from.zip(self.halt).map(|(digest, reason)| EarlierHalt { digest, reason }));
        earlier_halts.drain(..earlier_halts.len().saturating_sub(MOST_EARLIER_HALTS));
        // What an earlier rollout degraded is not this image's doing.
        self.degraded.iter_mut().for_each(|degraded| degraded.baseline.whole = false);
        Self { halt, earlier_halts, degraded: self.degraded, ..Self::default() }
    }

    /// False if there is no room for it.
    pub fn degrade(&mut self, baseline: Baseline) -> bool {
        let room = self.degraded.len() < MOST_DEGRADED;
        match self.degraded.iter_mut().find(|listed| listed.baseline.workload == baseline.workload) {
            Some(listed) => listed.baseline.ready_before = listed.baseline.ready_before.max(baseline.ready_before),
            None if room => self.degraded.push(DegradedWorkload { baseline, deferred_nodes: Vec::new() }),
            None => return false,
        }
        true
    }

    pub fn blame_for_crashes(&mut self, member: &Member, workload: &Workload, now: Timestamp) {
        let node = &member.node;
        self.add(&node.id.uid, &node.id.name, &Reason::WorkloadsNotRecovered, node.retry.clone(), member.gated);
        self.date_failures(now);
        self.halt.take_if(|halt| halt == REJECTED);
        self.halt.get_or_insert_with(|| format!("the pods of {workload} crash on it"));
    }

    fn date_failures(&mut self, now: Timestamp) {
        self.failures.iter_mut().for_each(|failure| _ = failure.since.get_or_insert(now));
    }

    /// The canaries stay the same, and soak again.
    fn resume(&mut self) {
        self.halt = None;
        self.canary.iter_mut().for_each(|canary| canary.soaking_since = None);
    }

    fn add(&mut self, uid: &str, name: &str, reason: &Reason, retry: Option<String>, joining: bool) {
        if !self.has_failed(uid) {
            self.failures.push(NodeFailure {
                uid: uid.to_owned(),
                name: name.to_owned(),
                reason: reason.to_string(),
                retry,
                since: None,
                joining,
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
            earlier_halts: status.earlier_halts.clone(),
            target_since: status.target_since,
            canary: status.canary.clone(),
            degraded: status.degraded_workloads.clone(),
        };
        if is_new_retry(&pool.retry, &status.observed_retry) {
            (ledger.failures, ledger.degraded) = Default::default();
            ledger.resume();
        }
        let Some(entry) = &mut draft.entry else { return ledger };
        // Good images lost with the ConfigMap come back from the status.
        let stored = |image: &Option<String>| Some(Target::from(image.as_ref()?.parse::<PinnedImage>().ok()?));
        if entry.last_good.is_none() {
            (entry.last_good, entry.previous_good) =
                (stored(&status.last_good_image), stored(&status.previous_good_image));
        }
        self.excuse_outages(entry, members);
        let Some(target) = &entry.target else { return ledger };
        let digest = target.digest();
        if status.target_digest != Some(digest.to_string()) {
            ledger = ledger.moved_on(status.target_digest.clone(), digest);
        }
        ledger.target_since.get_or_insert(self.clock.now);
        let retried = |failure: &NodeFailure| {
            self.world.nodes.get(&failure.uid).is_some_and(|node| is_new_retry(&node.retry, &failure.retry))
        };
        if ledger.failures.extract_if(.., |it| retried(it) || is_disproved(it, members)).count() > 0 {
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
                ledger.add(&node.id.uid, &node.id.name, reason, retry.node, member.gated);
            }
        }
        for Holder { slot, lost, .. } in holders {
            if let Some(reason) =
                lost.as_ref().filter(|_| slot.image.as_ref().is_some_and(|image| image.digest == *digest))
            {
                ledger.add(&slot.node_uid, &slot.node, reason, None, slot.lane == Lane::Join);
            }
        }
        ledger.date_failures(self.clock.now);
        let established = is_established(pool, target, &ledger);
        let counted = if established { self.let_failures_lapse(&mut ledger) } else { ledger.failures.len() };
        // One failure says little against an image that the whole pool has run.
        if let (None, Ok(settings), true) = (&ledger.halt, &pool.settings, counted > usize::from(established)) {
            ledger.halt = reason_to_halt(settings, entry, members, &ledger, counted);
        }
        if pool.rejected.contains(digest) {
            ledger.halt.get_or_insert(REJECTED.to_owned());
        }
        ledger
    }

    /// A host cannot tell an outage of the API server from a broken network, and rolls back for either. We can.
    fn excuse_outages(&self, entry: &mut Entry, members: &[Member]) {
        entry.excused.retain(|uid| self.world.nodes.get(uid).is_some());
        let Some(target) = &entry.target else { return };
        for member in members.iter().filter(|member| member.has_failures) {
            let failure = member.node.record().and_then(|record| record.failure_on(target.digest()));
            let too_late =
                failure.is_some_and(|it| matches!(it.cause.reason, Reason::RolledBack | Reason::VerificationTimedOut));
            let cut_off = member.slot.is_some_and(|slot| self.long_outage(slot, &entry.policy).is_some());
            if too_late && cut_off && !entry.excused.contains(&member.node.id.uid) {
                entry.excused.push(member.node.id.uid.clone());
            }
        }
    }

    /// Returns how many still count. A joiner's counts without its Node, which an autoscaler soon replaces.
    fn let_failures_lapse(&mut self, ledger: &mut Ledger) -> usize {
        let (before, mut counted) = (ledger.failures.len(), 0);
        ledger.failures.retain(|failure| {
            let exists = self.world.nodes.get(&failure.uid).is_some();
            let recent = failure.since.is_none_or(|since| !self.clock.elapsed(since, LATE_FAILURE_COUNTS_FOR));
            let counts = recent && (exists || failure.joining);
            counted += usize::from(counts);
            counts || exists
        });
        ledger.halt.take_if(|_| counted < before || counted == 1);
        counted
    }
}

/// The node runs the target and its agent is content, but pods crash on it.
pub fn is_for_crashes(failure: &NodeFailure) -> bool {
    Reason::from(failure.reason.as_str()) == Reason::WorkloadsNotRecovered
}

/// The node ran out of time, and has been verified on the target after all.
fn is_disproved(failure: &NodeFailure, members: &[Member]) -> bool {
    matches!(Reason::from(failure.reason.as_str()), Reason::RebootTimedOut | Reason::VerificationTimedOut)
        && members.iter().any(|member| member.node.id.uid == failure.uid && vouches_for_target(member))
}

fn reason_to_halt(
    settings: &Settings,
    entry: &Entry,
    members: &[Member],
    ledger: &Ledger,
    counted: usize,
) -> Option<String> {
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

    if ledger.failures.iter().any(is_for_crashes) {
        Some("pods crash on it".to_owned())
    } else if settings.canary.is_some() && ledger.canary.as_ref().is_some_and(|canary| !canary.passed) {
        Some("its canary failed".to_owned())
    } else if counted >= settings.max_failures {
        Some(format!("it reached maxFailures ({})", settings.max_failures))
    } else if is_blocked(Lane::Update) || is_blocked(Lane::Join) {
        Some("every slot is held by a failed node".to_owned())
    } else if !left.is_empty() && left.iter().all(failed) {
        Some("every node left has failed".to_owned())
    } else {
        None
    }
}
