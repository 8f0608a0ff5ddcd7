//! P5: we undo only what we did, to what it was, and touch nothing else on a Node or claim.
//! An answer to a hook is ours to remove, and never to give.
//!
//! No tolerance applies, since every such write carries the version that it was decided on.
//! That the undoing happens at all is checked by P3 and P10.

use std::collections::BTreeSet;

use super::Findings;
use crate::marks::{self, Mark};
use crate::objects::{MANAGED, Machine, Strings, is_gate, is_report};
use crate::timeline::Timeline;
use crate::track::Track;

pub fn check(timeline: &Timeline) -> Findings {
    let mut found = Findings::new();
    for (name, track) in timeline.nodes.iter().chain(&timeline.claims) {
        for mark in marks::ALL {
            found.extend(wrong_undos(name, track, mark));
        }
        for (when, _, before, after) in track.updates().filter(|(_, by, ..)| by.is_ours()) {
            if let Some(key) = foreign_change(before, after) {
                found.push((when, format!("we changed {key} on {name}, which is not ours")));
            }
        }
    }
    found
}

fn wrong_undos(name: &str, track: &Track<Machine>, mark: Mark) -> Findings {
    let mut found = Findings::new();
    // There are several once somebody has removed the mark and we have set it again.
    let mut replaced = Vec::new();
    for change in track.changes() {
        let (Some(before), Some(after)) = (change.before, change.after) else {
            replaced.clear();
            // An object that is made anew from a copy brings along our record of what we set.
            if change.after.is_some_and(|copy| copy.meta.ours("record").is_some()) {
                replaced.push(None);
            }
            continue;
        };
        if !change.by.is_ours() {
            continue;
        }
        let (old, new) = (mark.value(before), mark.value(after));
        if old == new {
            let update_over = before.in_flight() && !after.in_flight();
            if update_over && !mark.is_set(after) {
                replaced.clear();
            }
        } else if mark.is_set(after) {
            replaced.push(old);
        } else {
            let fault = if replaced.is_empty() || !mark.is_set(before) {
                Some("the value was somebody else's")
            } else {
                (!replaced.contains(&new)).then_some("that is not what it was before")
            };
            if let Some(fault) = fault {
                let [old, new] = [old, new].map(|value| value.unwrap_or("unset"));
                found.push((change.when, format!("we changed {mark} on {name} from {old} to {new}, but {fault}")));
            }
            replaced.clear();
        }
    }
    found
}

fn foreign_change<'a>(before: &'a Machine, after: &'a Machine) -> Option<&'a str> {
    let labels = differing(&before.meta.labels, &after.meta.labels).filter(|key| *key != MANAGED);
    let annotations = differing(&before.meta.annotations, &after.meta.annotations).filter(|key| !is_report(key));
    let annotations =
        annotations.filter(|key| !key.starts_with("hook.bootc.dev/") || after.meta.annotations.contains_key(*key));
    let [old, new] = [before, after].map(|machine| machine.taints.iter().collect::<BTreeSet<_>>());
    let removed = old.difference(&new).filter(|(key, effect)| !is_gate(key, effect));
    let taint = removed.chain(new.difference(&old)).next().map(|(key, _)| key.as_str());
    labels.chain(annotations).find(|key| marks::ALL.iter().all(|mark| mark.key() != *key)).or(taint)
}

fn differing<'a>(old: &'a Strings, new: &'a Strings) -> impl Iterator<Item = &'a str> {
    let keys = old.keys().chain(new.keys());
    keys.filter(|key| old.get(*key) != new.get(*key)).map(String::as_str)
}
