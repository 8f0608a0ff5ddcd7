//! Rollouts in which something goes wrong: a node, an image, a drain, a daemon or the API.

mod blameless;
mod daemon_outages;
mod draining;
pub mod groups;
mod halting;
mod last_checks;
mod slot_holders;
mod unavailability;
mod verification;
