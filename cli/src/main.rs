//! `kubectl bootc`: works from the API alone, and explains with the coordinator's own planner.

mod advice;
mod annotate;
mod cleanup;
mod cluster;
mod diff;
mod doctor;
mod exit;
mod find;
mod on_digest;
mod output;
mod plan;
mod registry;
mod release;
mod status;
mod survey;
#[cfg(test)]
mod tests;
mod verbs;
mod wait;
mod why;

use std::process::ExitCode;

use bootc_daemon as daemon;
use bootc_model::text::one_line;
use clap::{CommandFactory, Parser};

use crate::{cluster::ClusterFlags, exit::Exit, output::Format, verbs::Verb};

const EXIT_CODES: &str = "Exit codes:
  0  done
  1  an error
  2  a mistake on the command line
  3  a halt (wait), an invalid spec or a refused image (wait, plan),
     a missing image (plan), or a failed check (doctor)
  4  the time ran out (wait)

Examples:
  kubectl bootc status --watch
  kubectl bootc why node-7
  kubectl bootc wait workers --timeout 2h";

/// Shows what bootc-rollout is doing and why, and steers it.
#[derive(Parser)]
#[command(name = "kubectl-bootc", bin_name = "kubectl bootc", version, after_help = EXIT_CODES)]
struct Flags {
    #[command(subcommand)]
    command: Command,
    /// The format of status, why, plan, diff and doctor
    #[arg(short, long, global = true, value_enum)]
    output: Option<Format>,
    #[command(flatten)]
    cluster: ClusterFlags,
}

#[derive(clap::Subcommand)]
enum Command {
    Status(status::Flags),
    Why(why::Flags),
    Plan(plan::Flags),
    Diff(diff::Flags),
    Wait(wait::Flags),
    #[command(flatten)]
    Annotate(Verb),
    Release(release::Flags),
    /// Checks the installation
    #[command(after_help = "Examples:\n  kubectl bootc doctor")]
    Doctor,
    Cleanup(cleanup::Flags),
    /// Prints a shell's completion script for kubectl-bootc
    #[command(after_help = "Examples:\n  source <(kubectl bootc completion bash)")]
    Completion {
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    match daemon::block_on(run(Flags::parse())) {
        Ok(exit) => ExitCode::from(exit as u8),
        Err(error) => {
            eprintln!("error: {}", one_line(&cluster::explain(&error), 2000));
            ExitCode::FAILURE
        }
    }
}

async fn run(Flags { command, output, cluster }: Flags) -> anyhow::Result<Exit> {
    let connect = async || cluster.connect().await;
    match command {
        Command::Status(flags) => status::run(&connect().await?, &flags, output).await?,
        Command::Why(flags) => why::run(&connect().await?, &flags, output).await?,
        Command::Plan(flags) => return plan::run(&connect().await?, &flags, output).await,
        Command::Diff(flags) => diff::run(&cluster, &flags, output).await?,
        Command::Wait(flags) => return wait::run(&connect().await?, &flags).await,
        Command::Annotate(verb) => verbs::run(&connect().await?, &verb).await?,
        Command::Release(flags) => release::run(&connect().await?, &flags).await?,
        Command::Doctor => return doctor::run(&connect().await?, output).await,
        Command::Cleanup(flags) => cleanup::run(&connect().await?, &flags).await?,
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Flags::command(), "kubectl-bootc", &mut script);
            // For bash, clap takes the hyphen in our name for a subcommand in half of the script.
            output::print(&String::from_utf8_lossy(&script).replace("kubectl__subcmd__bootc", "kubectl__bootc"));
        }
    }
    Ok(Exit::Done)
}
