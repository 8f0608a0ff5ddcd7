//! P1: no cordon, drain or reboot without the node's slot, and a commit is not taken back.
//!
//! An eviction needs an accepted slot, a cordon one outside the join lane, the commit a fenced
//! one, and a reboot needs the commit. After the commit they may be repeated without a Lease,
//! and only a signal or the loss of the staged image excuses giving up. The watchdog's rollback needs
//! only the commit of the update that it takes back.
//!
//! Not checked: how lately the agent renewed a slot that it does hold, and that a committed update
//! ends at all, since its host may be dead.

use super::Findings;
use crate::HostEvent;
use crate::actions::{self, Act, committed, held_slots};
use crate::objects::Lane;
use crate::timeline::Timeline;

pub fn check(timeline: &Timeline) -> Findings {
    let mut found = abandoned_commits(timeline);
    for action in actions::all(timeline) {
        let (node, now) = (action.node, action.when);
        let slots = held_slots(timeline, node, now);
        let lacks = match action.act {
            Act::Evict { .. } => (slots.is_empty() && !committed(timeline, node, now)).then_some("an accepted slot"),
            Act::Cordon => {
                let allowed = slots.iter().any(|slot| slot.lane == Lane::Update) || committed(timeline, node, now);
                (!allowed).then_some("an accepted slot outside the join lane")
            }
            Act::Commit => (!slots.iter().any(|slot| slot.fenced())).then_some("a fenced slot"),
            Act::RollBack { maybe_watchdog: true } => None,
            Act::Reboot | Act::RollBack { .. } => (!committed(timeline, node, now)).then_some("a commit"),
        };
        if let Some(what) = lacks {
            found.push((now, format!("{action} without {what}")));
        }
    }
    found
}

fn abandoned_commits(timeline: &Timeline) -> Findings {
    let mut found = Findings::new();
    for (name, track) in &timeline.nodes {
        let mut commit = None;
        for (when, by, before, after) in track.updates() {
            match (before.phase(), after.phase(), commit) {
                ("Rebooting", "Rebooting", _) => {}
                (_, "Rebooting", _) => commit = Some(when),
                ("Rebooting", phase @ ("Staging" | "Staged" | "UpToDate"), Some(commit)) => {
                    let mut since = timeline.host_between(name, commit, when);
                    let booted = since.any(|event| matches!(event, HostEvent::Booted { .. }));
                    let (_, staged) = timeline.deployments(name, when);
                    if by.is_ours()
                        && !booted
                        && staged.is_some()
                        && !timeline.possibly_signalled(name, when)
                        && !timeline.tampered_with(name, when)
                    {
                        found.push((when, format!("{name} went from its commit to {phase} without a boot")));
                    }
                }
                _ => {}
            }
        }
    }
    found
}
