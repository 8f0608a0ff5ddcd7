//! `sim`: what `make model` and `make soak` run.

use std::{num::NonZero, process::ExitCode, time::Instant};

use clap::Parser;
use sim::{model, soak};

/// Checks the promises over the shipped rules, in a simulated cluster.
#[derive(Parser)]
struct Flags {
    #[command(subcommand)]
    command: Command,
    /// [default: one for each core]
    #[arg(long, global = true)]
    threads: Option<NonZero<usize>>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Visits every state of each scenario
    Model {
        /// The scenarios to check [default: all]
        names: Vec<String>,
    },
    /// Plays one rollout for each seed
    Soak {
        #[arg(long, default_value_t = 100_000)]
        rollouts: u64,
        /// The first seed
        #[arg(long, default_value_t = 0)]
        from: u64,
        /// Skips the seeds that draw more nodes than this
        #[arg(long, default_value_t = 200)]
        most_nodes: usize,
        /// Stops after so many breaches
        #[arg(long, default_value_t = 1)]
        breaches: usize,
        /// Plays this seed alone, and prints its trace
        #[arg(long, conflicts_with_all = ["rollouts", "from", "most_nodes", "breaches"])]
        seed: Option<u64>,
    },
}

fn main() -> ExitCode {
    let flags = Flags::parse();
    let threads = flags.threads.or(std::thread::available_parallelism().ok()).map_or(1, NonZero::get);
    let holds = match flags.command {
        Command::Model { names } => check_models(&names, threads),
        Command::Soak { seed: Some(seed), .. } => {
            let (tally, trace) = soak::replay(seed);
            println!("{trace}");
            tally.breaches.is_empty()
        }
        Command::Soak { rollouts, from, most_nodes, breaches, seed: None } => {
            let began = Instant::now();
            let tally = soak::soak(from..from.saturating_add(rollouts), most_nodes, threads, breaches);
            if let Some(first) = tally.breaches.keys().next() {
                println!("{}\n", soak::replay(*first).1);
            }
            for (seed, breach) in &tally.breaches {
                println!("make soak ARGS='--seed {seed}': {breach}");
            }
            println!("{tally}, in {:.0?}", began.elapsed());
            tally.breaches.is_empty()
        }
    };
    if holds { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn check_models(names: &[String], threads: usize) -> bool {
    let mut scenarios = model::scenarios();
    if let Some(unknown) = names.iter().find(|name| scenarios.iter().all(|scenario| scenario.name != **name)) {
        let known: Vec<_> = scenarios.iter().map(|scenario| scenario.name.as_str()).collect();
        eprintln!("there is no scenario {unknown:?}; there are {}", known.join(", "));
        return false;
    }
    scenarios.retain(|scenario| names.is_empty() || names.contains(&scenario.name));
    println!("{:<28}{:>12}{:>8}{:>9}", "scenario", "states", "depth", "seconds");
    scenarios.iter().all(|scenario| {
        let began = Instant::now();
        let model::Outcome { states, depth, breach } = model::check(scenario, threads);
        println!("{:<28}{states:>12}{depth:>8}{:>9}", scenario.name, began.elapsed().as_secs());
        breach.inspect(|(breach, trace)| println!("{trace}\n{}: {breach}", scenario.name)).is_none()
    })
}
