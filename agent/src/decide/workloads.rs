//! What ran on the node before its update: the pods that must come back to it, and the workloads that it moves.

use std::collections::BTreeSet;

use bootc_shared::{
    pod::{Controller, Pod},
    record::{DaemonPod, Stage, Update},
    report::{Cause, Reason},
};

use super::{Action, Pass};

fn revision(pod: &Pod) -> &str {
    pod.labels.get("controller-revision-hash").unwrap_or_default()
}

fn is_of(noted: &DaemonPod, pod: &Pod) -> bool {
    !pod.terminating && pod.daemon_set().is_some_and(|owner| owner.uid == noted.owner)
}

impl Pass<'_> {
    /// The DaemonSets' pods that are Ready now, and those of `earlier` that are not.
    pub(super) fn daemon_pods(&self, earlier: &[DaemonPod]) -> Vec<DaemonPod> {
        let ready = self.seen.pods.iter().flatten().filter(|pod| pod.serves() && !pod.is_ours());
        let mut noted = Vec::from_iter(ready.filter_map(|pod| {
            let (owner, container) = (pod.daemon_set()?.uid.clone(), pod.container.as_ref()?.id.clone());
            Some(DaemonPod { owner, revision: revision(pod).to_owned(), container, missing: None })
        }));
        let unready = Vec::from_iter(earlier.iter().filter(|old| noted.iter().all(|new| new.owner != old.owner)));
        noted.extend(unready.into_iter().cloned());
        noted
    }

    /// The last look at them before the reboot.
    pub(super) fn settle_daemon_pods(&self, update: &mut Update) {
        // They may need an evicted pod, which has no other node to go to. The coordinator waits for them instead.
        let stranded = update.evicted > 0 && self.is_alone();
        update.daemon_pods = if stranded { Vec::new() } else { self.daemon_pods(&update.daemon_pods) };
    }

    /// Why the node does not do its work again yet.
    pub(super) fn missing_daemon_pod(&mut self, update: &mut Update) -> Option<Cause> {
        let causes = Vec::from_iter(update.daemon_pods.iter_mut().filter_map(|noted| self.await_daemon_pod(noted)));
        causes.into_iter().next()
    }

    fn await_daemon_pod(&mut self, noted: &mut DaemonPod) -> Option<Cause> {
        let Some(pods) = &self.seen.pods else {
            return Some(Reason::WaitingForPods.because("The node's pods have not been read yet."));
        };
        let pods = Vec::from_iter(pods.iter().filter(|pod| is_of(noted, pod)));
        // A shutdown may end a pod, and its DaemonSet makes no other until this taint is lifted.
        let barred = self.seen.node.taints.iter().any(|taint| taint.key == "node.kubernetes.io/not-ready");
        let since = noted.missing.filter(|since| *since <= self.clock.now).unwrap_or(self.clock.now);
        noted.missing = (pods.is_empty() && !barred).then_some(since);
        let Some(pod) = pods.first() else {
            let unwanted = !barred && self.clock.elapsed(since, 6 * self.timers.pod_settle);
            return (!unwanted)
                .then(|| Reason::WaitingForPods.because("The node waits for a DaemonSet to replace its pod."));
        };
        // One from a new template says nothing about the image.
        let works = pods.iter().any(|pod| revision(pod) != noted.revision || self.works_since_boot(pod, noted));
        (!works).then(|| {
            Reason::WaitingForPods.because(format!(
                "The node waits for pod {pod}, of a DaemonSet, which was Ready before the update and is not yet again."
            ))
        })
    }

    /// A container that has no probe is Ready from its start until it crashes, so it must have run for a while.
    fn works_since_boot(&mut self, pod: &Pod, noted: &DaemonPod) -> bool {
        let restarted = pod.container.as_ref().filter(|container| pod.serves() && container.id != noted.container);
        restarted
            .is_some_and(|it| it.started > self.clock.now || self.clock.elapsed(it.started, self.timers.pod_settle))
    }

    /// Has the slot say how each workload stood before it loses a Ready pod. `meanwhile` is the cause until it does.
    pub(super) fn note_workloads(&mut self, update: &Update, meanwhile: Cause) -> Option<Cause> {
        let slot = self.slot_of(update).filter(|_| update.policy.awaits_recovery && update.stage == Stage::Draining)?;
        let is_lost = |pod: &&Pod| pod.must_leave() || (pod.daemon_set().is_some() && self.is_alone());
        // Nothing need replace a pod that ends by itself.
        let lost = self
            .seen
            .pods
            .iter()
            .flatten()
            .filter(is_lost)
            .filter(|pod| pod.serves() && !pod.ends_by_itself && !pod.is_ours());
        let unnoted = BTreeSet::from_iter(lost.filter_map(|pod| match &pod.controller {
            Controller::Other(owner) if slot.workloads.iter().all(|noted| noted.controller != owner.uid) => Some(owner),
            _ => None,
        }));
        if unnoted.is_empty() {
            return None;
        }
        let unreadable = self.memory.evictions.unreadable.as_ref();
        if unreadable.is_none_or(|(_, tried)| self.clock.elapsed(*tried, self.timers.eviction_retry_interval)) {
            self.act(Action::NoteWorkloads(Box::new(slot.clone()), unnoted.into_iter().cloned().collect()));
        }
        Some(unreadable.map_or(meanwhile, |(cause, _)| cause.clone()))
    }

    fn is_alone(&self) -> bool {
        self.pool().is_some_and(|pool| pool.alone)
    }
}
