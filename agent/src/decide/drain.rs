//! Emptying the node.

use std::time::Duration;

use bootc_shared::{
    guard::guard,
    pod::Pod,
    record::Update,
    report::{Cause, Reason},
    targets::Policy,
    text::some_of,
    time::doubled,
    volume::Attachment,
};

use super::{Action, Pass};

/// Other pods are waiting for a gated node, so its own get only this long to leave.
const GATED_DRAIN: Duration = Duration::from_secs(30);
/// The kubelet takes a moment to report a pod that it killed at the end of its grace period.
const PAST_GRACE: Duration = Duration::from_secs(5);

impl Pass<'_> {
    /// Takes a step towards an empty node. The cause says what is still there.
    pub(super) fn drain(&mut self, update: &Update, cordoned: bool) -> Option<Cause> {
        let (seen, policy) = (self.seen, &update.policy);
        let Some(pods) = &seen.pods else {
            return Some(Reason::Evicting.because("The node's pods have not been read yet."));
        };
        let guarded = |pod: &Pod| guard(pod, pods, &seen.jobs, policy);
        if cordoned && let Some((pod, guard)) = pods.iter().find_map(|pod| Some((pod, guarded(pod)?))) {
            let message = format!("Before any eviction, the node waits for the end of pod {pod}, which {guard}.");
            return Some(Reason::WaitingForJobs.because(message));
        }
        if cordoned && let Some(waiting) = self.note_workloads(update, evicting()) {
            return Some(waiting);
        }
        let leaving = pods.iter().filter(|pod| pod.must_leave() && guarded(pod).is_none());
        let leaving = Vec::from_iter(leaving.filter(|pod| !self.goes_down_with_node(pod, cordoned)));
        self.evict(&leaving).or_else(|| self.await_ends(&leaving)).or_else(|| self.await_volumes())
    }

    /// Without a cordon, which would make Karpenter launch another node. Whatever remains is rebooted over.
    pub(super) fn drain_at_gate(&mut self, update: &Update) -> Option<Cause> {
        let timed_out = update.policy.drain_timeout().is_some_and(|limit| self.clock.elapsed(update.started, limit));
        if timed_out || self.clock.elapsed(update.cordoned?, GATED_DRAIN) {
            return None;
        }
        self.drain(update, false)
    }

    fn goes_down_with_node(&self, pod: &Pod, cordoned: bool) -> bool {
        !pod.terminating
            && self.memory.evictions.keeps_coming_back(pod, cordoned)
            && !self.seen.budgets.iter().any(|budget| budget.refuses(pod))
    }

    /// Evicts those whose turn it is, and gives the first refusal among them.
    fn evict(&mut self, leaving: &[&Pod]) -> Option<Cause> {
        // Others may need a critical pod to shut down, and one that tolerates the cordon may come straight back.
        let (first, evictions) = (leaving.iter().map(|pod| pod.critical).min()?, &self.memory.evictions);
        let turn = || leaving.iter().copied().filter(|pod| pod.critical == first);
        // A refused pod's budget may be waiting for the others to leave.
        let last = turn().all(|pod| pod.tolerates_cordon || evictions.refusals.contains_key(&pod.id.uid));
        let due = Vec::from_iter(turn().filter(|pod| !pod.terminating && (last || !pod.tolerates_cordon)));
        let refusal = due.iter().find_map(|pod| evictions.refusals.get(&pod.id.uid));
        let paced = evictions.tried_at.filter(|_| refusal.is_some());
        if !due.is_empty() && paced.is_none_or(|tried| self.clock.elapsed(tried, self.timers.eviction_retry_interval)) {
            self.act(Action::Evict(due.into_iter().cloned().collect()));
        }
        refusal.cloned()
    }

    fn await_ends(&mut self, leaving: &[&Pod]) -> Option<Cause> {
        let stuck = leaving.iter().find(|pod| pod.ends_by.is_some_and(|end| self.clock.elapsed(end, PAST_GRACE)));
        match stuck {
            Some(pod) => {
                Some(Reason::Evicting.because(format!(
                    "The node waits for pod {pod}, which is past its grace period and has not ended."
                )))
            }
            // Naming them as each one ends would cost a write per pod.
            None => (!leaving.is_empty()).then(evicting),
        }
    }

    /// The Node does not say whose a volume is, so each is awaited unless a pod that stays accounts for it.
    fn await_volumes(&self) -> Option<Cause> {
        let kept = &self.seen.kept_volumes;
        let is_kept = |name: &String| kept.iter().any(|it| matches!(it, Attachment::Named(named) if named == name));
        let others = Vec::from_iter(self.seen.node.volumes.iter().filter(|it| !(it.mounted && is_kept(&it.name))));
        let unnamed = kept.iter().filter(|it| **it == Attachment::Unnamed).count();
        (others.len() > unnamed || others.iter().any(|volume| !volume.mounted)).then(|| {
            let names = some_of(others.iter().map(|volume| &volume.name));
            Reason::WaitingForVolumes
                .because(format!("Volumes of evicted pods are still attached to the node: {names}."))
        })
    }

    /// Some budgets open only once a drain is under way, so each try waits twice as long for that as the last.
    pub(super) fn refused_for_too_long(&mut self, policy: &Policy, waiting: &Cause) -> Option<Cause> {
        let evictions = &self.memory.evictions;
        let refused = policy.yields_to_refusals && evictions.refusals.values().any(|refusal| refusal == waiting);
        let since = evictions.refused_since.filter(|_| refused)?;
        let backoff = self.record.ended.as_ref().and_then(|ending| ending.backoff.as_ref());
        let patience = doubled(self.timers.refusal_patience, backoff.map_or(1, |it| it.attempts.saturating_add(1)));
        self.clock.elapsed(since, patience).then(|| {
            let seconds = patience.as_secs();
            Reason::DrainTimedOut.because(format!("Every eviction was refused for {seconds} s. {}", waiting.message))
        })
    }

    /// What a drain that ran out of time was waiting for.
    pub(super) fn drain_timed_out(&self, waiting: &Cause, seconds: u32) -> Cause {
        let remaining = self.seen.pods.iter().flatten().filter(|pod| pod.must_leave());
        let evictions = &self.memory.evictions;
        let obstacle = match waiting.reason {
            Reason::Evicting if evictions.refusals.is_empty() && evictions.unreadable.is_none() => {
                format!("These pods had not ended: {}.", some_of(remaining.map(ToString::to_string)))
            }
            _ => waiting.message.clone(),
        };
        Reason::DrainTimedOut.because(format!("The drain did not finish in {seconds} s. {obstacle}"))
    }
}

fn evicting() -> Cause {
    Reason::Evicting.because("The node's pods are being evicted.")
}
