//! `kubectl bootc`, run as a user runs it.

mod plans;
mod plugin_errors;
mod stuck_rollouts;
mod user;
mod verdicts;
