//! `kubectl bootc`, run as a user runs it.

mod plugin_errors;
mod stuck_rollouts;
mod user;
