//! `bootc-coordinator`: decides which digest each pool runs, and which node goes next.
//!
//! `session` wins the right to act, and `run` is the loop around `bootc_coordinator_rules::plan`.

mod crd;
mod flags;
mod images;
mod leader;
mod lookups;
mod outage;
mod pods;
mod prometheus;
mod run;
mod session;
mod telemetry;
mod verify;
mod write;

use std::process::ExitCode;

use bootc_daemon as daemon;
use clap::Parser;

/// For the benchmarks.
#[doc(hidden)]
pub use crate::flags::Flags;

#[doc(hidden)]
pub fn main() -> ExitCode {
    let flags = Flags::parse();
    let metrics = telemetry::Metrics::default();
    daemon::run(&flags.common, &flags.health_probe_bind_address, metrics.routes(), async |readiness, stop| {
        session::run(&flags, &readiness, &metrics, stop).await
    })
}
