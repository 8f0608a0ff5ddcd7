//! P4: a node is protected while we disrupt it or it is a canary, and we leave alone one that shows a signal.
//!
//! Protection that somebody else removes during the update is not held against the agent, and
//! the host's watchdog can see neither protection nor signals.
//!
//! Not checked: how long the protection had settled, and the grace period of a rescue. Pods are
//! not recorded, so the coordinator's rescue is faulted only if the agent was visibly at work.

use super::Findings;
use crate::actions::{self, Act, Action};
use crate::marks::{CLUSTER_AUTOSCALER, KARPENTER, Mark, PROTECTIONS};
use crate::objects::{Machine, Pool};
use crate::timeline::Timeline;
use crate::track::{Moment, Track};
use crate::{Actor, HostEvent, TOLERANCE};

pub fn check(timeline: &Timeline) -> Findings {
    let mut found = Findings::new();
    for action in actions::all(timeline) {
        if action.act == (Act::RollBack { maybe_watchdog: true }) {
            continue;
        }
        if timeline.surely_signalled(action.node, action.when) {
            found.push((action.when, format!("{action} in spite of an autoscaler's signal")));
        }
        if let Some(missing) = missing_protection(timeline, &action) {
            found.push((action.when, format!("{action} without {missing}")));
        }
    }
    for (name, node) in &timeline.nodes {
        let mut claims: Vec<_> = node.changes().filter_map(|c| c.after?.claim.as_ref()).collect();
        claims.dedup();
        let claims = claims.into_iter().filter_map(|claim| timeline.claims.get(claim));
        for (when, by, before, after) in claims.chain([node]).flat_map(Track::updates) {
            let lifted = PROTECTIONS.into_iter().find(|m| m.is_set(before) && !m.is_set(after));
            if let Some(mark) = lifted.filter(|_| by.is_ours())
                && is_disrupted(timeline, name, node, when)
                && !is_rescue(timeline, name, node, by, when)
            {
                found.push((when, format!("{mark} was lifted before {name} was restored")));
            }
        }
        found.extend(exposed_canaries(timeline, name, node));
    }
    found
}

/// The status follows the targets, so the pool must go on naming the canary for the whole tolerance.
fn exposed_canaries(timeline: &Timeline, name: &str, node: &Track<Machine>) -> Findings {
    let exposures = node.updates().filter(|(when, by, before, after)| {
        let lifted = PROTECTIONS.into_iter().any(|mark| mark.is_set(before) && !mark.is_set(after));
        let is_tried = |pool: &Pool| {
            let runs_target = after.meta.ours("booted-image").is_some_and(|it| it.ends_with(&pool.target_digest));
            runs_target && pool.canaries.contains(&after.meta.uid) && !pool.meta.deleting
        };
        let soaks =
            |later| timeline.pools.values().any(|pool| pool.surely(*when, is_tried) && pool.surely(later, is_tried));
        lifted && by.is_ours() && after.phase() == "UpToDate" && timeline.after(*when, TOLERANCE).is_some_and(soaks)
    });
    exposures.map(|(when, ..)| (when, format!("the canary {name} lost its protection during its soak"))).collect()
}

fn missing_protection(timeline: &Timeline, action: &Action) -> Option<String> {
    let now = action.when;
    let track = timeline.nodes.get(action.node)?;
    let node = track.at(now)?;
    // A Node that was made anew under a running agent never had the protection.
    if track.possibly(now, |earlier| earlier.meta.uid != node.meta.uid) {
        return None;
    }
    let grants = timeline.grants().filter(|(when, slot)| *when <= now && slot.holder == action.node);
    let granted = grants.map(|(when, _)| when).max();
    let lacks = |track: &Track<Machine>, mark: &Mark| {
        let taken_off = mark.last_flip(track, now).is_some_and(|(when, by)| by != Actor::Agent && Some(when) > granted);
        track.at(now).is_some_and(|machine| !mark.is_set(machine)) && !taken_off
    };

    if node.claim.is_none() {
        return lacks(track, &CLUSTER_AUTOSCALER).then(|| CLUSTER_AUTOSCALER.to_string());
    }
    if let Some(mark) = KARPENTER.iter().find(|mark| lacks(track, mark)) {
        return Some(mark.to_string());
    }
    let claim = timeline.claim_of(node).filter(|claim| claim.surely(now, |_| true))?;
    let mark = KARPENTER.iter().find(|mark| lacks(claim, mark))?;
    Some(format!("{mark} on its NodeClaim"))
}

/// Whether our cordon stands, or a committed reboot is still to come.
fn is_disrupted(timeline: &Timeline, name: &str, node: &Track<Machine>, now: Moment) -> bool {
    let (_, staged) = timeline.deployments(name, now);
    let awaits_boot = || {
        let earlier = node.updates().rev().skip_while(|(when, ..)| *when > now);
        let commit = earlier.take_while(|(.., after)| after.phase() == "Rebooting").last();
        commit.is_some_and(|(commit, ..)| {
            !timeline.host_between(name, commit, now).any(|e| matches!(e, HostEvent::Booted { .. }))
        })
    };
    Mark::Cordon.is_ours(node, now) || (staged.is_some() && awaits_boot() && !timeline.possibly_signalled(name, now))
}

fn is_rescue(timeline: &Timeline, name: &str, node: &Track<Machine>, by: Actor, now: Moment) -> bool {
    let broken = node.possibly(now, |node| {
        let blamed = |pool: &Track<Pool>| pool.possibly(now, |pool| pool.failures.contains(&node.meta.uid));
        node.phase() == "Failed" || !node.ready || timeline.pools.values().any(blamed)
    });
    broken || (by == Actor::Coordinator && !agent_at_work(timeline, name, now))
}

/// Whether the agent renewed its slot both within the tolerance and in the same span before that.
fn agent_at_work(timeline: &Timeline, name: &str, now: Moment) -> bool {
    let updates = timeline.slots.values().flat_map(Track::updates);
    let ages: Vec<_> = updates
        .filter(|(when, by, _, slot)| *when <= now && *by == Actor::Agent && slot.holder == name)
        .map(|(when, ..)| now.at.duration_since(when.at))
        .collect();
    ages.iter().any(|age| *age <= TOLERANCE) && ages.iter().any(|age| *age > TOLERANCE && *age <= TOLERANCE * 2)
}
