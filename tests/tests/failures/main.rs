//! Rollouts in which something goes wrong: a node, an image, a drain, a daemon or the API.

#[path = "../support/mod.rs"]
mod support;

mod daemon_outages;
mod draining;
mod groups;
mod halting;
mod last_checks;
mod slot_holders;
mod unavailability;
mod verification;
