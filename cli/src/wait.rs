//! `kubectl bootc wait`: for pipelines.

use std::time::Duration;

use bootc_model::{
    cause::Reason,
    pool::{Ground, Halt, Pool},
    record::is_new_retry,
    time::parse_duration,
};

use crate::{cluster::Cluster, exit::Exit, find::by_name, output::say};

const POLL: Duration = Duration::from_secs(1);

/// Waits until a pool's present spec is rolled out
///
/// Exits 0 when it is, 3 as soon as the rollout halts, only failed nodes are left or the pool is unusable,
/// and 4 when the time runs out.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  kubectl apply -f pool.yaml && kubectl bootc wait workers --timeout 2h")]
pub struct Flags {
    pool: String,
    /// How long to wait [default: no limit]
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    timeout: Option<Duration>,
}

pub async fn run(cluster: &Cluster, flags: &Flags) -> anyhow::Result<Exit> {
    let began = tokio::time::Instant::now();
    let mut said = None;
    loop {
        match cluster.apis.pools.list().await {
            Ok(pools) => {
                let pool = by_name("pool", &flags.pool, &pools)?;
                // A status that lags in mid-rollout is not worth a line.
                if is_current(pool) || said.is_none() {
                    let line = progress(pool);
                    if said.as_ref() != Some(&line) {
                        say(said.insert(line));
                    }
                }
                if let Some(exit) = outcome(pool) {
                    return Ok(exit);
                }
            }
            // The rollout may be rebooting the very API server that we ask.
            Err(error) if said.is_some() && error.code.is_none_or(|code| code == 429 || code >= 500) => {}
            Err(error) => return Err(error.into()),
        }
        if flags.timeout.is_some_and(|timeout| began.elapsed() >= timeout) {
            say(format!("The time ran out. `kubectl bootc why pool/{}` says what holds it.", flags.pool));
            return Ok(Exit::TimedOut);
        }
        tokio::time::sleep(POLL).await;
    }
}

fn progress(pool: &Pool) -> String {
    match pool.status.condition("Ready") {
        _ if !is_current(pool) => "Waiting for the coordinator to see the pool's latest change.".to_owned(),
        Some(ready) => format!("{}: {}", ready.reason, ready.message),
        None => "No coordinator has seen the pool yet.".to_owned(),
    }
}

/// Annotations do not change the generation, so a retry and a rejection are looked for apart.
fn is_current(pool: &Pool) -> bool {
    let rejection_seen = match &pool.status.halt_reason {
        Some(halt) => pool.is_rejected() || *halt != Halt::Rejected,
        None => !pool.is_rejected(),
    };
    pool.status.observed_generation == pool.generation
        && rejection_seen
        && !is_new_retry(&pool.retry, &pool.status.observed_retry)
}

pub fn outcome(pool: &Pool) -> Option<Exit> {
    let reason = |kind| pool.status.cause(kind).map(|cause| cause.reason);
    if reason("Degraded") == Some(Reason::StatusUnreadable) {
        return Some(Exit::Trouble);
    }
    // A signature or an approval may yet come.
    let refused = pool.status.refused.as_ref().map(|it| !matches!(it.check, Ground::Signature | Ground::Downgrade));
    let trouble = reason("Degraded") == Some(Reason::InvalidSpec)
        || refused == Some(true)
        || reason("Stalled") == Some(Reason::NodeDegraded)
        || pool.status.halt_reason.is_some();
    let done = reason("UpToDate").is_some() && refused.is_none();
    (is_current(pool) && (trouble || done)).then_some(if trouble { Exit::Trouble } else { Exit::Done })
}
