//! The simulated host's quirks, each seen through its executables.

mod fixture;
mod pulling;
mod rebooting;
mod recordings;
mod registry;
mod staging;
mod status;
mod timers;
mod units;
mod watchdog;
