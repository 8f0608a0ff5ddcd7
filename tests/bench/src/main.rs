//! `make bench`: what the release binaries cost. `docs/performance.md` gives the method of each figure.

mod api;
mod audit;
mod figures;
mod fleet;
mod host;
mod objects;
mod programs;
mod runs;
mod site;

use std::{path::PathBuf, process::ExitCode, time::Instant};

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::{figures::Figures, programs::Programs};

/// Measures the daemons against a real API server, and prints a table.
#[derive(Parser)]
struct Args {
    /// The directory that has bootc-agent and bootc-coordinator
    #[arg(long, value_name = "DIR")]
    binaries: PathBuf,
    /// Ends with the figures as one line of JSON
    #[arg(long)]
    json: bool,
    /// Makes only these runs; the other figures are null
    #[arg(long, value_delimiter = ',', value_name = "RUNS")]
    only: Vec<Run>,
    /// Divides the large clusters and the idle time by this, for work on the benchmark itself
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=10), conflicts_with = "json")]
    shrink: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Run {
    /// gate_ratio
    Gate,
    /// handoff_ratio
    Handoff,
    /// agent_rss_mib and agent_idle_requests_per_hour
    Idle,
    /// rollout_ratio and writes_per_update
    Rollout,
    /// One agent among 1,000 nodes and 30,000 pods
    Crowd,
    /// cpu_growth_10x and coordinator_rss_mib, then an API outage under 5,000 agents
    Scale,
}

fn main() -> ExitCode {
    if let Some(code) = simhost::dispatch() {
        return code;
    }
    let (args, figures, began) = (Args::parse(), Figures::default(), Instant::now());
    // Agents in memory are tasks of this thread.
    let measured = bootc_daemon::block_on(tokio::task::LocalSet::new().run_until(measure(&args, &figures)));
    figures.note_outcome("set-up", measured);
    if args.shrink > 1 {
        println!("Shrunk {} times: these are not the product's figures.", args.shrink);
    }
    println!("{figures}The runs took {} s.", began.elapsed().as_secs());
    if args.json {
        println!("{}", figures.json());
    }
    if figures.is_complete() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

async fn measure(args: &Args, figures: &Figures) -> Result<()> {
    let (programs, shrink) = (&Programs::link(&args.binaries)?, args.shrink);
    let wanted = |run| args.only.is_empty() || args.only.contains(&run);
    let make = async |run: Run, work: futures::future::LocalBoxFuture<'_, Result<()>>| {
        if wanted(run) {
            let began = Instant::now();
            eprintln!("{run:?}: begun");
            figures.note_outcome(&format!("{run:?}"), work.await);
            eprintln!("{run:?}: ended after {} s", began.elapsed().as_secs());
        }
    };
    make(Run::Gate, Box::pin(runs::gate::run(programs, figures))).await;
    make(Run::Handoff, Box::pin(runs::handoff::run(programs, figures))).await;
    // Idling takes long and costs little, so the rollout goes on beside it.
    let (idling, is_idling) = tokio::sync::oneshot::channel();
    let rollout = async {
        is_idling.await.ok();
        make(Run::Rollout, Box::pin(runs::rollout::run(programs, figures, shrink))).await;
    };
    tokio::join!(make(Run::Idle, Box::pin(runs::idle::run(programs, figures, shrink, idling))), rollout);
    make(Run::Crowd, Box::pin(runs::crowd::run(programs, figures, shrink))).await;
    make(Run::Scale, Box::pin(runs::scale::run(programs, figures, shrink))).await;
    Ok(())
}
