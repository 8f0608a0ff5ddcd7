//! `kubectl bootc`, run as a user runs it.

#[path = "../support/mod.rs"]
mod support;

mod plugin_errors;
mod stuck_rollouts;
mod user;
