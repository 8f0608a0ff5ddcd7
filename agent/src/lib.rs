//! `bootc-agent`: keeps the node that it runs on at its pool's image.
//!
//! `run` is the loop around `bootc_agent_rules::decide`, and `host` the only code that runs commands.

mod act;
mod agent;
mod cluster;
mod evict;
mod flags;
mod host;
mod inspect;
mod published;
mod reflector;
mod related;
mod run;

use std::process::ExitCode;

use bootc_daemon as daemon;
use clap::Parser;

use crate::flags::Command;

/// For the benchmarks.
#[doc(hidden)]
pub use crate::{flags::Flags, host::Machine, run::run};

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
                    let client = bootc_k8s::connect(flags.common.kubeconfig.as_deref(), None).await?;
                    run(&flags, client, host::Host::new(flags.host.clone()), readiness).await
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
