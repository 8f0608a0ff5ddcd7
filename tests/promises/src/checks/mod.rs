//! One check for each promise.

mod p01_slot;
mod p02_cap;
mod p03_release;
mod p04_protection;
mod p05_undo;
mod p06_gate;
mod p07_lock;
mod p08_failures;
mod p09_progress;
mod p10_removal;
mod p11_spared_pods;
mod p12_recovery;
mod p13_verdicts;
mod p14_own_pods;

use crate::timeline::Timeline;
use crate::track::Moment;
use crate::{Breach, Promise};

/// When a promise was broken, and how.
type Findings = Vec<(Moment, String)>;

pub fn all(timeline: &Timeline) -> Vec<Breach> {
    let findings = [
        (Promise::P1, p01_slot::check(timeline)),
        (Promise::P2, p02_cap::check(timeline)),
        (Promise::P3, p03_release::check(timeline)),
        (Promise::P4, p04_protection::check(timeline)),
        (Promise::P5, p05_undo::check(timeline)),
        (Promise::P6, p06_gate::check(timeline)),
        (Promise::P7, p07_lock::check(timeline)),
        (Promise::P8, p08_failures::check(timeline)),
        (Promise::P9, p09_progress::check(timeline)),
        (Promise::P10, p10_removal::check(timeline)),
        (Promise::P11, p11_spared_pods::check(timeline)),
        (Promise::P12, p12_recovery::check(timeline)),
        (Promise::P13, p13_verdicts::check(timeline)),
        (Promise::P14, p14_own_pods::check(timeline)),
    ];
    let mut breaches = Vec::new();
    for (promise, found) in findings {
        breaches.extend(found.into_iter().map(|(when, message)| Breach { promise, at: when.at, message }));
    }
    breaches
}
