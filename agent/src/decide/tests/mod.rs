//! The node's rules, run against a world in memory.

mod freshness;
mod gate;
mod invariants;
mod policy;
mod rig;
mod staging;
mod update;
