//! P9: a deferred node holds up nobody, an eligible node gets its turn, and holders are served.
//!
//! This is liveness, of which a finite history shows only part. It is a breach to grant a slot to
//! a node that has been deferred for the whole tolerance; and, for as long as [`PATIENCE`] under a
//! leader that visibly renews its Lease, to leave a finished slot unfreed or an eligible node
//! waiting with the budget free.
//!
//! Not checked: the order of the queue, and the waits of joining nodes, control-plane nodes, nodes
//! that have had an offer before (their backoff is private) and pools with a schedule, a hold,
//! a health query or a degraded workload, and slots that wait for workloads. A coordinator that elects no leader in this cluster is never faulted for
//! slowness.

use jiff::SignedDuration;

use super::Findings;
use super::p03_release::still_needed;
use crate::budget::{Budget, may_be_down};
use crate::objects::{Machine, Pool, digest_of};
use crate::timeline::Timeline;
use crate::track::{Moment, Track};
use crate::{HostEvent, PATIENCE};

/// The longest silence of a daemon that still counts as running.
const SILENCE: SignedDuration = SignedDuration::from_secs(10);
/// Shorter than the tolerance, so that nothing falls between two samples.
const SAMPLE: SignedDuration = SignedDuration::from_secs(1);
/// Fields of `spec.rollout` that make an eligible node wait although the budget is free.
const SCHEDULES: [&str; 6] = ["after", "approval", "canary", "settle", "topologyKey", "windows"];

pub fn check(timeline: &Timeline) -> Findings {
    let mut found = Findings::new();
    for (now, slot) in timeline.grants() {
        // The coordinator may see a window open before the agent does.
        let is_shut = |pool: &Pool| pool.next_window.is_some_and(|opens| now.at < opens);
        let open = !timeline.pools.get(&slot.pool_uid).is_some_and(|pool| pool.surely(now, is_shut));
        let deferred = |node: &Machine| !(node.wants_slot() || (open && node.awaits_window())) || node.skipped();
        if timeline.nodes.get(&slot.holder).is_some_and(|track| track.surely(now, deferred))
            || timeline.surely_signalled(&slot.holder, now)
        {
            found.push((now, format!("{} was granted to {}, which was deferred", slot.meta.name, slot.holder)));
        }
    }
    for (name, track) in &timeline.slots {
        let done = |now| {
            track.surely(now, |slot| {
                let pool = timeline.pools.get(&slot.pool_uid).and_then(|pool| pool.at(now));
                // A machine in its reboot may register again.
                let rebooting = slot.fenced() && slot.outcome().is_none();
                !rebooting
                    && slot.meta.ours("workloads").is_none()
                    && pool.is_some_and(|pool| !is_scheduled(pool))
                    && still_needed(timeline, slot, now).is_none()
            })
        };
        if let Some(now) = outlasts_patience(timeline, done) {
            found.push((now, format!("{name} was not freed within {PATIENCE:#} of its holder's end")));
        }
    }
    for (name, track) in &timeline.nodes {
        if let Some(now) = outlasts_patience(timeline, |now| could_start(timeline, name, track, now)) {
            found.push((now, format!("{name} waited {PATIENCE:#} for a slot with the budget free")));
        }
    }
    found
}

/// The first moment at which `holds` has been true, under a leader, for longer than the patience.
fn outlasts_patience(timeline: &Timeline, holds: impl Fn(Moment) -> bool) -> Option<Moment> {
    let mut now = timeline.span()?.0;
    let mut since = now;
    loop {
        now = timeline.after(now, SAMPLE)?;
        let renewals = &timeline.leader_renewals;
        let renewed = renewals[..renewals.partition_point(|when| *when <= now)].last();
        if renewed.is_none_or(|when| now.is_beyond(*when, SILENCE)) || !holds(now) {
            since = now;
        } else if now.is_beyond(since, PATIENCE) {
            return Some(now);
        }
    }
}

fn is_scheduled(pool: &Pool) -> bool {
    SCHEDULES.iter().any(|field| !pool.spec["rollout"][field].is_null()) || !pool.spec["health"]["prometheus"].is_null()
}

fn could_start(timeline: &Timeline, name: &str, track: &Track<Machine>, now: Moment) -> bool {
    let eligible = |node: &Machine| {
        node.wants_slot()
            && !(node.skipped() || node.gated() || may_be_down(node))
            && !node.meta.labels.keys().any(|key| key.starts_with("node-role.kubernetes.io/"))
    };
    let Some(node) = track.at(now).filter(|_| track.surely(now, eligible)) else {
        return false;
    };
    let mut pools = timeline.pools.values().filter_map(|pool| pool.at(now));
    let Some(pool) = pools.find(|pool| node.pool() == Some(&pool.meta.name)) else {
        return false;
    };
    let desired = node.meta.ours("desired-image").map(digest_of);
    // The agent's polls of its host are the only sign of life that an idle agent gives.
    let agent_runs = (timeline.host_until(name, now).iter().rev())
        .take_while(|(when, _)| !now.is_beyond(*when, SILENCE))
        .any(|(_, event)| matches!(event, HostEvent::Command { by_hand: false, .. }));
    let uid = &pool.meta.uid;

    agent_runs
        && pool.selects(node)
        && !is_scheduled(pool)
        && pool.degraded.is_empty()
        && timeline.target_surely(uid, now, |t| t.hold.is_none() && t.digest() == desired)
        && !timeline.possibly_signalled(name, now)
        && !timeline.grants().any(|(when, s)| when <= now && s.holder == name && Some(s.digest()) == desired)
        && Budget::new(timeline, uid, now).is_some_and(|b| b.possibly_used() < b.lowest_cap())
}
