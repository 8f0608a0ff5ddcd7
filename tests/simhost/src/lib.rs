//! A simulated bootc host: `bootc`, `ostree` and systemd's tools as executables.
//!
//! A [`Host`] is a directory. Its `bin` holds symbolic links to one executable whose `main` calls
//! [`dispatch`], and its `root` holds the files that a real host has under `/`. The programs
//! behave as bootc 1.16 does, quirks included, unless [`HostOptions`] says otherwise. They run nothing outside
//! `bin` but the shell for a timer's script, and reach no registry but one on the loopback interface.

mod etc;
mod events;
mod host;
mod journal;
mod policy;
mod power;
mod process;
mod programs;
mod registry;
mod settings;
mod state;
mod status;
mod store;
mod unit_file;
mod units;
mod update_timer;

pub use events::{Deployment, HostEvent, HostEventKind};
pub use host::Host;
pub use power::{Boot, Power};
pub use programs::dispatch;
pub use settings::{Faults, HostOptions};
pub use store::IN_SCRIPT;
