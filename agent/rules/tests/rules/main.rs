//! The node's rules, run against a world in memory.

mod diagram;
mod drain;
mod edges;
mod failures;
mod freshness;
mod gate;
mod hosts;
mod invariants;
mod policy;
mod reports;
mod rig;
mod skew;
mod slots;
mod staging;
mod update;
mod workloads;
