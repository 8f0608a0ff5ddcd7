//! The fleet's rules, run against a world in memory.

mod failures;
mod invariants;
mod policy;
mod queue;
mod recovery;
mod rig;
mod skew;
mod slots;
mod status;
mod targets;
mod vetting;
