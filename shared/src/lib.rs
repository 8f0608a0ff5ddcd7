//! The vocabulary that the agent and the coordinator share.
//!
//! These items are public only so that the workspace's programs can use them.
//! They are not an API; the product's API is in `docs/reference.md`.

pub mod api;
pub mod budget;
pub mod claim;
pub mod daemon;
pub mod guard;
pub mod image;
pub mod job;
pub mod labels;
pub mod names;
pub mod node;
pub mod owned;
pub mod pod;
pub mod pool;
pub mod raw;
pub mod record;
pub mod report;
pub mod signal;
pub mod slot;
pub mod stored;
pub mod targets;
pub mod text;
pub mod time;
pub mod volume;
pub mod window;
pub mod workload;
