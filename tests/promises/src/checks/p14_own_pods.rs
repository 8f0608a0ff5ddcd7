//! P14: the API server grants an agent no eviction of another node's pod.
//!
//! Our agents never ask for one. The tests of the admission policies do, with an agent's token.

use super::Findings;
use crate::timeline::{Eviction, Timeline};

pub fn check(timeline: &Timeline) -> Findings {
    let is_foreign = |Eviction { when, node, pod, granted }: &&Eviction| {
        *granted && timeline.pods.get(pod).is_some_and(|track| track.surely(*when, |pod| pod.node != *node))
    };
    let foreign = timeline.evictions.iter().filter(is_foreign);
    foreign.map(|it| (it.when, format!("{} evicted {}, which ran on another node", it.node, it.pod))).collect()
}
