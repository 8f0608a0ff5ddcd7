//! The command line: `up` runs a testbed, and the other commands ask it to act.

mod control;
mod request;
mod up;

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};

use self::request::Request;
use self::up::Up;

/// A real Kubernetes control plane on loopback, with simulated bootc nodes.
#[derive(Parser)]
#[command(name = "testbed", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a cluster until SIGTERM; writes DIR/kubeconfig and DIR/audit.log, then DIR/ready
    ///
    /// When it stops it writes DIR/history.json, and prints what the promise checker found in it.
    Up(InDir<Up>),
    /// Push an image if it is new, and print repository@digest
    Image(InDir<request::Image>),
    /// Add a node
    Join(InDir<request::Join>),
    /// Look at a node's host, or act on it
    Host(InDir<request::Host>),
    /// Stop or start the coordinator
    Coordinator(InDir<request::Coordinator>),
    /// Swap the agents and the coordinator for those in a directory
    Daemons(InDir<request::Daemons>),
}

#[derive(Args)]
struct InDir<T: Args> {
    /// The testbed's directory
    #[arg(long)]
    dir: PathBuf,
    #[command(flatten)]
    args: T,
}

impl Cli {
    pub fn run(self) -> Result<()> {
        let (dir, request) = match self.command {
            Command::Up(InDir { dir, args }) => return args.run(dir),
            Command::Image(InDir { dir, args }) => (dir, Request::Image(args)),
            Command::Join(InDir { dir, args }) => (dir, Request::Join(args)),
            Command::Host(InDir { dir, args }) => (dir, Request::Host(args)),
            Command::Coordinator(InDir { dir, args }) => (dir, Request::Coordinator(args)),
            Command::Daemons(InDir { dir, args }) => (dir, Request::Daemons(args)),
        };
        if let Some(output) = control::send(&dir, &request)? {
            writeln!(std::io::stdout(), "{}", output.trim_end())?;
        }
        Ok(())
    }
}
