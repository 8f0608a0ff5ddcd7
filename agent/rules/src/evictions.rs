//! How the evictions of the current update went. Losing it costs one more eviction, or a longer wait.

use std::collections::{BTreeMap, BTreeSet};

use bootc_model::{cause::Cause, node::Node, pod::Pod};
use jiff::Timestamp;

#[derive(Clone, Debug, Default, Hash)]
pub struct Evictions {
    pub total: u32,
    /// By pod UID.
    pub refusals: BTreeMap<String, Cause>,
    pub tried_at: Option<Timestamp>,
    /// Since when no pod has been evicted, and none has been on its way out.
    pub refused_since: Option<Timestamp>,
    /// Why a workload could not be read, and when.
    pub unreadable: Option<(Cause, Timestamp)>,
    /// By UID, each controller that has lost a pod.
    controllers: BTreeMap<String, Losses>,
}

#[derive(Clone, Debug, Default, Hash)]
struct Losses {
    /// The UIDs of the pods that it had on the node when it lost the first.
    originals: BTreeSet<String>,
    lost_replacement: bool,
}

impl Evictions {
    /// `node` and its `pods` are those that the evictions were decided on.
    pub fn note(&mut self, node: &Node, pods: &[Pod], answers: &[(&Pod, Result<(), Cause>)], now: Timestamp) {
        let evicted = Vec::from_iter(answers.iter().filter(|(_, answer)| answer.is_ok()).map(|(pod, _)| *pod));
        for pod in &evicted {
            let Some(controller) = pod.controller.uid() else { continue };
            let siblings = pods.iter().filter(|other| other.controller.uid() == Some(controller));
            let first =
                || Losses { originals: siblings.map(|other| other.id.uid.clone()).collect(), lost_replacement: false };
            let losses = self.controllers.entry(controller.to_owned()).or_insert_with(first);
            losses.lost_replacement |= !losses.originals.contains(&pod.id.uid);
        }
        self.total = node.operation().map_or(0, |operation| operation.evicted).saturating_add(evicted.len() as u32);
        self.refusals = answers.iter().filter_map(|(pod, it)| Some((pod.id.uid.clone(), it.clone().err()?))).collect();
        self.refused_since = self.refused_since.or(Some(now)).filter(|_| evicted.is_empty());
        self.tried_at = Some(now);
    }

    /// Whether the pod has come to the node since we evicted another of its controller's.
    pub fn is_replacement(&self, pod: &Pod) -> bool {
        self.losses(pod).is_some_and(|losses| !losses.originals.contains(&pod.id.uid))
    }

    /// Whether evicting the pod would only bring another. One that names its node shows that by coming a second time.
    pub fn keeps_coming_back(&self, pod: &Pod, cordoned: bool) -> bool {
        let again = self.losses(pod).is_some_and(|losses| losses.lost_replacement);
        self.is_replacement(pod) && (!cordoned || pod.tolerates_cordon || again)
    }

    fn losses(&self, pod: &Pod) -> Option<&Losses> {
        self.controllers.get(pod.controller.uid()?)
    }
}
