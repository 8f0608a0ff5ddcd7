//! `kubectl bootc`: works from the API alone.

mod cleanup;
mod cluster;

use std::process::ExitCode;

use bootc_shared::{daemon, text::one_line};
use clap::Parser;

use crate::cluster::ClusterFlags;

/// Inspects and operates bootc-rollout.
#[derive(Parser)]
#[command(name = "kubectl-bootc", bin_name = "kubectl bootc", version)]
struct Flags {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    cluster: ClusterFlags,
}

#[derive(clap::Subcommand)]
enum Command {
    Cleanup(cleanup::Flags),
}

fn main() -> ExitCode {
    let flags = Flags::parse();
    let outcome = daemon::block_on(async {
        let cluster = flags.cluster.connect().await?;
        match &flags.command {
            Command::Cleanup(flags) => cleanup::run(&cluster, flags).await,
        }
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", one_line(&format!("{error:#}"), 2000));
            ExitCode::FAILURE
        }
    }
}

/// Prints a line of text from the cluster. A reader that has gone away is no reason to stop halfway.
fn say(line: impl AsRef<str>) {
    use std::io::Write;
    writeln!(std::io::stdout(), "{}", one_line(line.as_ref(), 2000)).ok();
}
