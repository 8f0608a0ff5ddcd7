//! `bootc-coordinator`: decides which digest each pool runs, and which node goes next.
//!
//! `session` wins the right to act, `run` is the loop, and `plan` the rules. What is
//! public here is for this workspace alone, and is not an API.

mod cache;
mod crd;
mod flags;
mod leader;
mod lookups;
mod outage;
mod plan;
mod pods;
mod pool;
mod prometheus;
mod registry;
mod run;
mod session;
mod survey;
mod telemetry;
mod world;
mod write;

use std::process::ExitCode;

use bootc_shared::daemon;
use clap::Parser;

#[doc(hidden)]
pub use crate::{
    flags::RegistryFlags,
    leader::LeaderLease,
    plan::{PoolView, Verdict, Wait},
    pool::Pool,
    registry::{Login, LookupError, PullSecret, Registry, Resolved},
    world::{Apis, News, World},
};

/// For the simulation.
#[doc(hidden)]
pub mod internal {
    pub use crate::{
        cache::Cache,
        flags::{Flags, Timers},
        lookups::Lookup,
        plan::{Freed, Memory, Plan, Roster, Step, Work, plan},
        prometheus::Health,
        registry::Resolved,
        world::AgentPod,
    };
}

#[doc(hidden)]
pub fn main() -> ExitCode {
    let flags = flags::Flags::parse();
    let metrics = telemetry::Metrics::default();
    daemon::run(&flags.common, &flags.health_probe_bind_address, metrics.routes(), async |readiness, stop| {
        session::run(&flags, &readiness, &metrics, stop).await
    })
}
