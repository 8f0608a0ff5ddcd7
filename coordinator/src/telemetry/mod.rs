//! Telling people what happens: Events and metrics. Nothing is decided on them.

mod events;
mod metrics;

pub use events::Events;
pub use metrics::{Metrics, Moment};
