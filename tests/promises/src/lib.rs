//! Checks the promises P1 to P14 over a whole recorded history, not only its end.
//!
//! The checker is pure and shares no code with the product: it knows only the public formats.
//! Each module under `checks` says what its check covers and what it cannot see.
//!
//! # Order and tolerance
//!
//! API writes are ordered by `resourceVersion`, which one etcd counts for all kinds. Host events
//! and evictions are placed among them by the clock, so everything must run on one machine.
//!
//! A daemon acts on reads that are a little old. Where its action races with somebody else's
//! write, it is in the right if any state of the last [`TOLERANCE`] allows the action. The order
//! of its own writes gets no such allowance.

mod actions;
mod budget;
mod checks;
mod history;
mod marks;
mod objects;
mod pods;
mod report;
mod timeline;
mod track;

use jiff::SignedDuration;

pub use history::{Actor, Deployment, Entry, Event, History, HostEvent, Kind};
pub use report::{Breach, Counts, Promise, Report};

/// How old a daemon's view of somebody else's write may be.
pub const TOLERANCE: SignedDuration = SignedDuration::from_secs(3);

/// How long a leading coordinator may leave something undone before that counts as never.
pub const PATIENCE: SignedDuration = SignedDuration::from_secs(45);

/// Checks every promise at every point of `history`.
pub fn check(history: &History) -> Report {
    let timeline = timeline::Timeline::new(history);
    Report::new(&timeline, checks::all(&timeline))
}
