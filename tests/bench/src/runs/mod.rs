//! The measurements. Each has a cluster of its own.

pub mod crowd;
pub mod gate;
pub mod handoff;
pub mod idle;
mod outage;
pub mod rollout;
pub mod scale;
