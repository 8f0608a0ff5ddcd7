//! The state of a pool's rollout. Its home is the pool's status, so it outlives Nodes, slots and leaders.

use bootc_model::{
    cause::Reason,
    image::{Digest, Target},
    pool::{CanaryStatus, DegradedWorkload, EarlierHalt, Halt, NodeFailure, Pool, RolloutId},
    record::is_new_retry,
    text::some_of,
    workload::Baseline,
};
use jiff::Timestamp;

const MOST_EARLIER_HALTS: usize = 100;
/// Past this many, slots are kept instead.
const MOST_DEGRADED: usize = 200;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RolloutState {
    pub id: RolloutId,
    pub failures: Vec<NodeFailure>,
    pub halt: Option<Halt>,
    pub earlier_halts: Vec<EarlierHalt>,
    pub target_since: Option<Timestamp>,
    pub canary: Option<CanaryStatus>,
    pub degraded: Vec<DegradedWorkload>,
}

impl RolloutState {
    /// As it was stored, less what a retry has cleared. A `target` other than the stored one begins a new rollout.
    pub(crate) fn of(pool: &Pool, target: Option<&Target>, now: Timestamp) -> Self {
        let status = &pool.status;
        let stored = Self {
            id: status.rollout_id,
            failures: status.failures.clone(),
            halt: status.halt_reason.clone().filter(|halt| *halt != Halt::Rejected),
            earlier_halts: status.earlier_halts.clone(),
            target_since: status.target_since,
            canary: status.canary.clone(),
            degraded: status.degraded_workloads.clone(),
        };
        let state = if is_new_retry(&pool.retry, &status.observed_retry) {
            Self { failures: Vec::new(), degraded: Vec::new(), ..stored.resumed() }
        } else {
            stored
        };
        let Some(digest) = target.map(|target| target.digest().to_string()) else { return state };
        let state = if status.target_digest.as_ref() == Some(&digest) {
            state
        } else {
            state.next(status.target_digest.clone(), &digest)
        };
        Self { target_since: state.target_since.or(Some(now)), ..state }
    }

    /// It starts afresh, but a halt stays with its digest.
    fn next(self, from: Option<String>, to: &str) -> Self {
        let Self { mut earlier_halts, mut degraded, .. } = self;
        let halt = earlier_halts.extract_if(.., |halt| halt.digest == to).last().map(|halt| halt.reason);
        earlier_halts.extend(from.zip(self.halt).map(|(digest, reason)| EarlierHalt { digest, reason }));
        earlier_halts.drain(..earlier_halts.len().saturating_sub(MOST_EARLIER_HALTS));
        // What an earlier rollout degraded is not this image's doing.
        degraded.iter_mut().for_each(|degraded| degraded.baseline.whole = false);
        Self { halt, earlier_halts, degraded, id: self.id.next(), ..Self::default() }
    }

    /// The canaries stay the same, and soak again.
    pub(crate) fn resumed(self) -> Self {
        Self { halt: None, canary: self.canary.map(|canary| CanaryStatus { soaking_since: None, ..canary }), ..self }
    }

    /// The canary, until it has passed.
    pub(crate) fn trial(&self) -> Option<&CanaryStatus> {
        self.canary.as_ref().filter(|canary| !canary.passed)
    }

    pub(crate) fn has_failed(&self, uid: &str) -> bool {
        self.failures.iter().any(|failure| failure.uid == uid)
    }

    /// The nodes that run the target with a content agent, though we have found that it does not work.
    pub(crate) fn unfit(&self) -> impl Iterator<Item = &String> {
        self.failed_as(Reason::WorkloadsNotRecovered).chain(self.failed_as(Reason::KubeletSkew))
    }

    pub(crate) fn failed_as(&self, reason: Reason) -> impl Iterator<Item = &String> {
        self.failures.iter().filter(move |it| Reason::from(it.reason.as_str()) == reason).map(|failure| &failure.uid)
    }

    pub(crate) fn was_halted(&self, digest: &Digest) -> bool {
        self.earlier_halts.iter().any(|halt| halt.digest == digest.to_string())
    }

    /// A node's first failure is the one that stands.
    pub(crate) fn with_failure(mut self, failure: NodeFailure) -> Self {
        if !self.has_failed(&failure.uid) {
            self.failures.push(failure);
        }
        self
    }

    /// False if there is no room for it.
    pub(crate) fn degrade(&mut self, baseline: Baseline) -> bool {
        let room = self.degraded.len() < MOST_DEGRADED;
        match self.degraded.iter_mut().find(|listed| listed.baseline.workload == baseline.workload) {
            Some(listed) => listed.baseline.ready_before = listed.baseline.ready_before.max(baseline.ready_before),
            None if room => self.degraded.push(DegradedWorkload { baseline, deferred_nodes: Vec::new() }),
            None => return false,
        }
        true
    }

    /// The name of a node that is deferred for a degraded workload, with that workload's.
    pub(crate) fn sheltering(&self, name: &String) -> String {
        let workloads = self.degraded.iter().filter(|degraded| degraded.deferred_nodes.contains(name));
        let workloads = some_of(workloads.map(|degraded| degraded.baseline.workload.to_string()));
        format!("{name} ({}: it holds a Ready pod of {workloads})", Reason::WorkloadDegraded)
    }
}
