//! The small bounds that every change is checked within.

use crate::{model, soak};

#[test]
fn a_few_hundred_rollouts_keep_every_promise() {
    let tally = soak::soak(0..300, 12, 2, 1);
    if let Some(seed) = tally.breaches.keys().next() {
        panic!("{}", soak::replay(*seed).1);
    }
    assert!(tally.rollouts > 280, "{tally}");
    // That one needs a lagging watch at the same moment, which few runs have.
    let mut missing = soak::fault_kinds();
    missing.retain(|kind| !tally.faults.contains_key(kind) && !kind.ends_with("Trickles"));
    assert!(missing.is_empty(), "these never happened: {missing:?}");
}

#[test]
fn a_seed_tells_the_same_story_every_time() {
    let (story, again) = (soak::replay(1).1, soak::replay(1).1);
    assert!(story.contains("asking for a reboot") && story.ends_with("seed 1: no breach"), "{story}");
    assert_eq!(story, again);
}

#[test]
fn the_small_models_keep_every_promise() {
    let scenarios = model::scenarios();
    for name in ["calm-2", "crashes-1", "stale-1", "deferred-2", "bare-pod-1", "crashing-pods-1"] {
        let scenario = scenarios.iter().find(|scenario| scenario.name == name).expect(name);
        if let Some((breach, trace)) = model::check(scenario, 2).breach {
            panic!("{trace}\n{name}: {breach}");
        }
    }
}
