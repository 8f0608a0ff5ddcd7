//! A pool's policy: when nodes go and in what order, what counts as healthy, and how all that may be spelt.

#[path = "../failures/groups.rs"]
#[allow(dead_code, reason = "this program uses a part of it")]
mod groups;
#[path = "../support/mod.rs"]
mod support;

mod drain_policy;
mod health;
mod holds;
mod order;
mod prometheus;
mod spellings;
mod turns;
mod windows;
