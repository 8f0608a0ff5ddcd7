//! A pool's policy: when nodes go and in what order, what counts as healthy, and how all that may be spelt.

mod drain_policy;
mod health;
mod holds;
mod order;
mod prometheus;
mod spellings;
pub mod turns;
mod windows;
