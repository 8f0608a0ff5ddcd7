//! The node's rules, run against a world in memory.

mod drain;
mod failures;
mod freshness;
mod gate;
mod hosts;
mod invariants;
mod policy;
mod reports;
mod rig;
mod slots;
mod staging;
mod update;
mod workloads;
