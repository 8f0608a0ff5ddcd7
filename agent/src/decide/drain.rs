//! Emptying the node.

use bootc_shared::{
    report::{Cause, Reason},
    text::some_of,
};

use super::{Action, Pass};

impl Pass<'_> {
    /// Takes a step towards an empty node. The cause says what is still there.
    pub(super) fn drain(&mut self) -> Option<Cause> {
        let Some(pods) = &self.seen.pods else {
            return Some(Reason::Evicting.because("The node's pods have not been read yet."));
        };
        let (staying, leaving): (Vec<_>, Vec<_>) = pods.iter().filter(|pod| !pod.finished).partition(|pod| pod.stays);
        let evictions = &self.memory.evictions;

        let running = || leaving.iter().filter(|pod| !pod.terminating);
        let refusal = running().find_map(|pod| evictions.refusals.get(&pod.id.uid));
        let paced = evictions.tried_at.filter(|_| refusal.is_some());
        if running().next().is_some()
            && paced.is_none_or(|tried| self.clock.elapsed(tried, self.timers.eviction_retry_interval))
        {
            self.act(Action::Evict(running().map(|&pod| pod.clone()).collect()));
        }
        if let Some(refusal) = refusal {
            return Some(refusal.clone());
        }
        if !leaving.is_empty() {
            // Naming them as each one ends would cost a write per pod.
            return Some(Reason::Evicting.because("The node's pods are being evicted."));
        }

        // The Node does not say whose a volume is. One that is unmounted is on its
        // way out; so is any beyond what the pods that stay could account for.
        let volumes = &self.seen.node.volumes;
        let kept: usize = staying.iter().map(|pod| pod.attachable_volumes).sum();
        (volumes.detaching > 0 || volumes.attached > kept)
            .then(|| Reason::WaitingForVolumes.because("Volumes of evicted pods are still attached to the node."))
    }

    /// What a drain that ran out of time was waiting for.
    pub(super) fn drain_timed_out(&self, waiting: &Cause, seconds: u32) -> Cause {
        let remaining = self.seen.pods.iter().flatten().filter(|pod| pod.must_leave());
        let obstacle = match waiting.reason {
            Reason::Evicting if self.memory.evictions.refusals.is_empty() => {
                format!("These pods had not ended: {}.", some_of(remaining.map(ToString::to_string)))
            }
            _ => waiting.message.clone(),
        };
        Reason::DrainTimedOut.because(format!("The drain did not finish in {seconds} s. {obstacle}"))
    }
}
