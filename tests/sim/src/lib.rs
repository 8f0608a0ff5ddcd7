//! Both daemons' shipped rules, in a cluster that is one value and moves one step at a time.
//!
//! `model` takes every order of those steps within small bounds, and `soak` takes random ones
//! in large clusters. `promises` watches each step. `agent` and `coordinator` stand in for the
//! loops around `decide` and `plan`; the real loops are what `make chaos` runs.

mod agent;
mod api;
mod cluster;
mod coordinator;
mod fault;
mod host;
mod image;
mod inject;
mod machine;
pub mod model;
mod operator;
mod promises;
mod setup;
pub mod soak;
#[cfg(test)]
mod tests;
mod workload;

pub use promises::{Breach, Promise};
