//! Telling people what happens: Events and metrics. Nothing is decided on them.

mod events;
mod metrics;
mod transitions;

pub use events::{Events, of_pool};
pub use metrics::{Metrics, Moment};
pub use transitions::{Transition, of_node};
