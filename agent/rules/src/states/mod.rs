//! One file for each state. Its `step` stays in the state, or takes one of its own exits.

pub mod broken;
pub mod drain;
pub mod protect;
pub mod reboot;
pub mod rest;
pub mod restore;
pub mod roll_back;
pub mod unknown;
pub mod verify;
