//! P6: the taint is lifted only from a registered node that joined with it, and only on an
//! accepted image or by the pool's join timeout.
//!
//! The image is the one that the host says it booted, not the one that the agent reports.
//! A node that leaves its pool loses the record of its admission, so it may be admitted again.

use super::Findings;
use crate::TOLERANCE;
use crate::objects::{Machine, Target, digest_of};
use crate::timeline::Timeline;
use crate::track::Moment;

const UNREGISTERED: &str = "karpenter.sh/unregistered";

/// What the agent knows of a node's past.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Past {
    Nothing,
    SeenUntainted,
    Admitted,
}

pub fn check(timeline: &Timeline) -> Findings {
    let mut found = Findings::new();
    for (name, track) in &timeline.nodes {
        let mut past = Past::Nothing;
        for change in track.changes() {
            let now = change.when;
            let (Some(before), Some(after)) = (change.before, change.after) else {
                past = Past::Nothing;
                continue;
            };
            if change.by.is_ours() && !after.gated() {
                if before.gated() {
                    if let Some(fault) = fault(timeline, before, past, now) {
                        found.push((now, format!("the gate was lifted from {name}, which {fault}")));
                    }
                    // Until a claim owns the Node, its registration may still bring the taint back.
                    past = if after.claim.is_some() { Past::Admitted } else { Past::SeenUntainted };
                } else if !after.has_taint(UNREGISTERED) {
                    past = past.max(Past::SeenUntainted);
                }
            }
            if after.pool().is_none() {
                past = Past::Nothing;
            }
        }
    }
    found
}

fn fault(timeline: &Timeline, node: &Machine, past: Past, now: Moment) -> Option<String> {
    let name = &node.meta.name;
    let claim = timeline.claim_of(node).and_then(|claim| claim.last_known(now));
    let joined_with_it = match past {
        Past::Nothing => true,
        Past::SeenUntainted => claim.is_some_and(|claim| claim.starts_gated),
        Past::Admitted => false,
    };
    if !joined_with_it && !timeline.tampered_with(name, now) {
        return Some("did not join with it".to_owned());
    }
    // Where there are no claims, nobody is going to register the node.
    let awaits_claim = node.has_taint(UNREGISTERED) && !timeline.claims.is_empty();
    if awaits_claim || claim.is_some_and(|claim| !claim.registered) {
        return Some("was not yet registered".to_owned());
    }

    let recent = timeline.targets.recent(now).into_iter().flatten().flatten();
    let targets: Vec<&Target> = recent.filter(|target| target.selects(node)).collect();
    let born = claim.and_then(|claim| claim.meta.created).or(node.meta.created);
    let age = born.map(|born| (now.at.duration_since(born) + TOLERANCE).as_secs());
    if targets.iter().filter_map(|t| t.admit_after).any(|limit| age.is_none_or(|age| age >= limit)) {
        return None;
    }

    let booted = timeline.deployments(name, now).0?;
    let accepted = |t: &&Target| t.accepts(&booted.digest) || t.accepts(digest_of(&booted.reference));
    (!targets.iter().any(accepted)).then(|| format!("runs {}, not an accepted image", booted.digest))
}
