//! The fleet's rules, run against a world in memory.

mod events;
mod failures;
mod forecast;
mod good_images;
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
mod world;
