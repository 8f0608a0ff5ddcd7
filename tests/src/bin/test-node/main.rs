//! Runs the shipped image as the shipped DaemonSet on a real node: an emulated guest, joined to a testbed.

mod cluster;
mod guest;
mod prepare;
mod steps;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use testbed::{Options, Testbed};
use tokio::signal::unix::{SignalKind, signal};

use crate::cluster::Cluster;
use crate::guest::Guest;
use crate::steps::Run;

const CAST: &str = "\
Real:       the image and its DaemonSet; Debian's kernel, systemd and containerd
            and a kubelet, in a QEMU guest; the coordinator and the control plane.
Simulated:  bootc and ostree.
The guest reaches the testbed's API server and registry, and nothing else.";

/// Tests bootc-rollout on a real kernel, systemd, containerd and kubelet, in QEMU.
#[derive(Parser)]
#[command(name = "test-node", version)]
struct Cli {
    /// The OCI archive that `make image` writes
    #[arg(default_value = "target/image/bootc-rollout.tar")]
    image: PathBuf,
    /// Keep the logs and the guest's disk even if all goes well
    #[arg(long)]
    keep: bool,
}

fn main() -> ExitCode {
    match run(&Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("test-node: {error:#}");
            ExitCode::FAILURE
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn run(Cli { image, keep }: &Cli) -> Result<()> {
    prepare::check_programs()?;
    ensure!(image.is_file(), "{} is missing: run `make image`", image.display());
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let dir = tempfile::TempDir::with_prefix("bootc-node-")?;
    println!("{CAST}");
    // However this ends, it drops the guest and the testbed, which stops them.
    let outcome = tokio::select! {
        outcome = test(image, dir.path()) => outcome,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("interrupted"),
    };
    if *keep || outcome.is_err() {
        println!("\nThe logs, and the guest's console and disk, are kept in {}", dir.keep().display());
    }
    outcome.inspect(|()| println!("\nAll of it held."))
}

async fn test(image: &Path, dir: &Path) -> Result<()> {
    let options = Options {
        dir: Some(dir.join("testbed")),
        // The testbed's timers are made for simulated nodes, so these go back to their defaults.
        coordinator_args: ["--offer-timeout=30s", "--slot-duration=60s", "--agent-gone-after=5m", "--rescue-grace=10m"]
            .map(String::from)
            .into(),
        ..Options::with_nodes(0)
    };
    let testbed = Testbed::start(options).await?;
    let guest_dir = dir.join("guest");
    let forwards = prepare::everything(&testbed, image, &guest_dir).await?;
    let mut run = Run::new(Cluster::new(&testbed).await?, Guest::start(&guest_dir, &forwards).await?);
    let outcome = run.all_steps().await;
    run.save_logs(&guest_dir.join("journal.log")).await;
    outcome
}
