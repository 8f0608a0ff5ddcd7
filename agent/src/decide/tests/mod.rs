//! The node's rules, run against a world in memory.

mod gate;
mod invariants;
mod rig;
mod staging;
mod update;
