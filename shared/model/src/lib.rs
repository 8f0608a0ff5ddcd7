//! The types that the programs share, and their parsing. Nothing here has a client, a runtime or a clock.
//!
//! No item of this workspace is an API; the product's API is in `docs/reference.md`.

pub mod agent_pod;
pub mod budget;
pub mod cause;
pub mod claim;
pub mod entry;
pub mod feature;
pub mod guard;
pub mod image;
pub mod job;
pub mod labels;
pub mod lease;
pub mod names;
pub mod node;
pub mod object;
pub mod operation;
pub mod owned;
pub mod pod;
pub mod policy;
pub mod pool;
pub mod record;
pub mod report;
pub mod secret;
pub mod signal;
pub mod skew;
pub mod slot;
pub mod stored;
pub mod subject;
pub mod targets;
pub mod text;
pub mod time;
pub mod volume;
pub mod watch;
pub mod window;
pub mod workload;
