//! P12: a slot is freed as `Updated` only once the node's DaemonSet pods are Ready again, and the workloads that it
//! evicted from have recovered or are reported as degraded.
//!
//! A workload has not recovered while it has fewer Ready pods than before and one that is not Ready.
//!
//! Not checked: a pod that is missing altogether, since what a workload wants is not recorded.

use std::collections::BTreeSet;

use super::Findings;
use crate::objects::{Lane, Slot};
use crate::pods::Pod;
use crate::timeline::Timeline;
use crate::track::Moment;

pub fn check(timeline: &Timeline) -> Findings {
    let mut found = Findings::new();
    for change in timeline.slots.values().flat_map(|track| track.changes()) {
        let freed = change.before.filter(|_| change.by.is_ours() && change.after.is_none());
        let Some(slot) = freed.filter(|slot| slot.outcome() == Some("Updated")) else { continue };
        let now = change.when;
        let Some(pool) = timeline.pools.get(&slot.pool_uid) else { continue };
        let Some((granted, _)) = timeline.grants().find(|(_, offer)| offer.meta.uid == slot.meta.uid) else { continue };
        if timeline.holder(slot, now).is_none() || pool.at(now).is_none_or(|pool| pool.meta.deleting) {
            continue;
        }
        let versions = || pool.until(now).iter().filter_map(|version| version.state.as_ref());
        let waits = slot.lane == Lane::Update && versions().all(|it| it.spec["rollout"]["recoveryTimeout"] != "0s");
        let reported = |uid: &str| versions().any(|pool| pool.degraded.iter().any(|listed| listed == uid));
        let moved = unrecovered(timeline, slot, granted, now).into_iter().filter(|_| waits);
        for pod in idle_daemon_pods(timeline, slot, granted, now).chain(moved) {
            if !pod.controller.as_ref().is_some_and(|(_, uid)| reported(uid)) {
                found.push((now, format!("{} was freed although {} was not Ready again", slot.meta.name, pod.name)));
            }
        }
    }
    found
}

/// Those that have not been Ready since the host booted.
fn idle_daemon_pods<'a>(
    timeline: &'a Timeline,
    slot: &Slot,
    granted: Moment,
    now: Moment,
) -> impl Iterator<Item = &'a Pod> {
    let down = timeline.host_until(&slot.holder, now).iter().rfind(|(_, event)| *event == crate::HostEvent::Down);
    let down = down.map_or(granted, |(when, _)| *when);
    let was_ready =
        |pod: &Pod| pod.node == slot.holder && pod.stays && pod.controller.is_some() && pod.ready && !pod.ours;
    timeline.pods.values().filter(move |track| track.surely(granted, was_ready)).filter_map(move |track| {
        let mut since = track.changes().filter(|change| change.when > down && change.when <= now);
        let recovered = since.any(|change| change.after.is_none_or(|pod| pod.ready));
        track.at(now).filter(|pod| pod.live && !pod.ready && !recovered)
    })
}

/// A pod that is not Ready, of each workload that the holder evicted from and that has been short ever since.
fn unrecovered<'a>(timeline: &'a Timeline, slot: &Slot, granted: Moment, now: Moment) -> Vec<&'a Pod> {
    let during = timeline.evictions.iter().filter(|it| it.node == slot.holder && (granted..now).contains(&it.when));
    let mut seen = BTreeSet::new();
    let short = during.filter(|eviction| eviction.granted).filter_map(|eviction| {
        let track = timeline.pods.get(&eviction.pod).filter(|track| track.surely(granted, |pod| pod.ready))?;
        let controller = track.at(granted).filter(|pod| !pod.ends_by_itself && !pod.ours)?.controller.as_ref()?;
        let is_its = |pod: &Pod| pod.controller.as_ref() == Some(controller);
        let pods = |when| timeline.pods.values().filter_map(move |track| track.at(when)).filter(move |pod| is_its(pod));
        let ready = |when| pods(when).filter(|pod| pod.ready).count();
        let before = ready(granted).min(ready(eviction.when));
        let changes = timeline.pods.values().flat_map(|track| track.changes());
        let mut became_ready = changes.filter(|it| {
            it.when > eviction.when && it.when <= now && it.after.is_some_and(|pod| is_its(pod) && pod.ready)
        });
        let recovered = became_ready.any(|change| ready(change.when) >= before) || ready(now) >= before;
        pods(now).find(|pod| pod.live && !pod.ready).filter(|_| !recovered && seen.insert(controller))
    });
    short.collect()
}
