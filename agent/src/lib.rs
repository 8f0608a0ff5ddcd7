//! `bootc-agent`: keeps the node that it runs on at its pool's image.
//!
//! `run` is the loop, `decide` the rules, and `host` the only code that runs commands. What is
//! public here is for this workspace alone, and is not an API.

mod act;
mod announcement;
mod cluster;
mod decide;
mod evict;
mod flags;
mod freshness;
mod host;
mod inspect;
mod mirror;
mod related;
mod rivals;
mod run;

use std::process::ExitCode;

use bootc_shared::daemon;
use clap::Parser;

use crate::flags::{Command, Flags};

/// For the simulation and the benchmarks.
#[doc(hidden)]
pub mod internal {
    pub use crate::{
        decide::{Action, Memory, Plan, Snapshot, decide, units_to_check},
        flags::{Flags, Timers},
        freshness::{Freshness, needed, needs_pods},
        host::{
            Arming, AuthFiles, AuthText, Deployment, Facts, HostAction, HostView, Machine, Progress, Staging, Status,
            System, Unit, UpdateTimer, Watchdog,
        },
        run::run,
    };
}

#[doc(hidden)]
pub fn main() -> ExitCode {
    let flags = Flags::parse();
    match flags.command {
        Some(Command::Inspect) => inspect::run(&flags.host),
        None => daemon::run(
            &flags.common,
            &flags.health_probe_bind_address,
            daemon::Routes::new(),
            async |readiness, stop| {
                let work = async {
                    let client = daemon::connect(flags.common.kubeconfig.as_deref(), None).await?;
                    run::run(&flags, client, host::Host::new(flags.host.clone()), readiness).await
                };
                // Every step is safe to cut short, and a pull goes on in its own unit.
                tokio::select! {
                    outcome = work => outcome,
                    () = stop => Ok(()),
                }
            },
        ),
    }
}
