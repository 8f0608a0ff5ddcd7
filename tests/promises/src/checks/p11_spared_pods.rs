//! P11: a drain ends no pod that has no controller or is marked not to be evicted, unless the pool says so.
//!
//! Neither by an eviction, nor by the commit of an admitted node that still runs it.
//!
//! Not checked: the pods of Jobs, which are not recorded.

use super::Findings;
use crate::actions::{self, Act};
use crate::objects::Pool;
use crate::pods::Pod;
use crate::timeline::Timeline;

pub fn check(timeline: &Timeline) -> Findings {
    let mut found = Findings::new();
    for action in actions::all(timeline) {
        let (node, now) = (action.node, action.when);
        let Some(pool) = timeline.pool_of(node, now) else { continue };
        // An update keeps the policy that it began with.
        let began = timeline.grants().filter(|(when, slot)| *when <= now && slot.holder == node).map(|it| it.0).max();
        let spares =
            |pod: &Pod| [began.unwrap_or(now), now].iter().all(|when| pool.surely(*when, |it| spares(it, pod)));
        let ends = |pod: &Pod| match action.act {
            Act::Evict { pod: name } => pod.name == name,
            Act::Commit => timeline.node(node, now).is_some_and(|node| !node.gated()),
            _ => false,
        };
        for (name, track) in &timeline.pods {
            if track.surely(now, |pod| pod.node == node && ends(pod) && spares(pod)) {
                found.push((now, format!("{action}, although {name} is to be spared")));
            }
        }
    }
    found
}

fn spares(pool: &Pool, pod: &Pod) -> bool {
    let drain = &pool.spec["drain"];
    let unmanaged = pod.controller.is_none() && pod.safe_to_evict != "true" && drain["unmanagedPods"] != "Evict";
    let overruled = drain["mode"] == "Skip" || drain["onTimeout"] == "Force";
    pod.live && !pod.stays && !overruled && (unmanaged || pod.safe_to_evict == "false")
}
