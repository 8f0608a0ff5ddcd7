//! Rollouts that go well, and the input that they take.

mod bad_input;
mod command_line;
mod daemons;
pub mod evidence;
mod membership;
mod one_update;
mod pace;
mod platforms;
mod pool_api;
mod pull_secrets;
mod pushback;
mod soft_reboot;
mod staging;
mod tags;
