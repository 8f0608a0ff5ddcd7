//! The host: the only code that runs commands.

mod access;
mod actions;
mod bootc;
mod command;
mod etc;
mod files;
mod handle;
mod machine;
mod systemd;
mod update_timer;
mod watchdog;

pub use handle::Host;
pub use machine::Machine;
