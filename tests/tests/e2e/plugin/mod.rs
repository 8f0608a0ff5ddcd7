//! `kubectl bootc`, run as a user runs it.

mod plans;
mod plugin_errors;
mod stuck_rollouts;
pub mod user;
mod verdicts;
