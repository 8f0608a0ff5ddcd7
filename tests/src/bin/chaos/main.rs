//! Rollouts of the real daemons under faults, judged by the promise checker.
//!
//! A seed gives a `schedule` of rounds, each one rollout under a few of the `faults`. `run` plays them on one
//! `cluster`; a `snare` keeps a node in the phase where its fault is to strike.

mod cluster;
mod faults;
mod outcome;
mod run;
mod schedule;
mod snare;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::{Parser, ValueEnum};
use tokio::signal::unix::{SignalKind, signal};

use crate::faults::Fault;

/// Rolls images out under faults, on a real control plane with simulated nodes.
///
/// Exits with 0 only if every fault took effect, every rollout ended, every promise was kept and nothing was left.
#[derive(Parser)]
#[command(name = "chaos", version)]
struct Cli {
    /// One run for each. A seed picks the policy, and each fault's company, node and phase; timing is not repeatable
    #[arg(long, value_delimiter = ',', default_value = "1")]
    seeds: Vec<u64>,
    /// The faults of each run; name one twice to have it twice [default: each once]
    #[arg(long, value_enum, value_delimiter = ',')]
    faults: Vec<Fault>,
    /// Where a run has its files, in a directory that is kept if it fails
    #[arg(long, default_value = "target/chaos")]
    dir: PathBuf,
}

/// How often each fault took effect.
type Tally = BTreeMap<Fault, usize>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    if let Err(error) = until_interrupted(&Cli::parse()).await {
        eprintln!("chaos: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// However this ends, it drops the testbed, which stops all that it has started.
async fn until_interrupted(cli: &Cli) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        outcome = run_seeds(cli) => outcome,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    }
}

async fn run_seeds(cli: &Cli) -> Result<()> {
    let faults = if cli.faults.is_empty() { Fault::value_variants() } else { &cli.faults };
    let mut tally: Tally = faults.iter().map(|&fault| (fault, 0)).collect();
    for &seed in &cli.seeds {
        let dir = cli.dir.join(format!("seed-{seed}"));
        let outcome = run::run(seed, faults, &dir, &mut tally).await;
        outcome.with_context(|| format!("seed {seed} failed, and its logs are kept in {}", dir.display()))?;
        std::fs::remove_dir_all(&dir).with_context(|| format!("removing {}", dir.display()))?;
    }

    println!("Faults that took effect");
    for (fault, times) in &tally {
        println!("{times:>5}  {fault}");
    }
    println!("{:>5}  in all", tally.values().sum::<usize>());
    let missing: Vec<_> = tally.iter().filter(|(_, times)| **times == 0).map(|(fault, _)| fault.to_string()).collect();
    ensure!(missing.is_empty(), "these faults never took effect: {}", missing.join(", "));
    Ok(())
}
