//! Runs the shipped image as the shipped DaemonSet on a real node: an emulated guest, joined to a testbed.

mod cluster;
mod disk;
mod guest;
mod images;
mod prepare;
mod recordings;
mod steps;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use clap::builder::FalseyValueParser;
use testbed::{Options, Testbed};
use tokio::signal::unix::{SignalKind, signal};

use crate::guest::Guest;
use crate::images::Images;
use crate::steps::{Run, Step};

const RECORDINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/node/recordings");

const CAST: &str = "\
Real:       the image and its DaemonSet; Debian's kernel, systemd and containerd
            and a kubelet, in a QEMU guest; the coordinator and the control plane.";
const WITH_BOOTC: &str = "Also real:  bootc, ostree and GRUB, on a disk that bootc installed.";
const WITHOUT_BOOTC: &str = "Simulated:  bootc and ostree.";
const NETWORK: &str = "The guest reaches the testbed's API server and registry, and nothing else.";

/// Tests bootc-rollout on a real kernel, systemd, containerd and kubelet, in QEMU.
#[derive(Parser)]
#[command(name = "test-node", version)]
struct Cli {
    /// The OCI archive that `make image` writes
    #[arg(default_value = "target/image/bootc-rollout.tar")]
    image: PathBuf,
    /// A real bootc for the guest, which is never run on this machine. Without it, bootc and ostree are simulated
    #[arg(long, env = "BOOTC")]
    bootc: Option<PathBuf>,
    /// Only these steps, after the node has joined
    #[arg(long, env = "STEPS", value_delimiter = ',')]
    steps: Vec<Step>,
    /// Replace the recordings in tests/node/recordings with this run's
    #[arg(long, env = "RECORD", value_parser = FalseyValueParser::new())]
    record: bool,
    /// Keep the logs and the guest's disk even if all goes well
    #[arg(long, env = "KEEP", value_parser = FalseyValueParser::new())]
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
async fn run(cli: &Cli) -> Result<()> {
    let Cli { image, bootc, steps, record, keep } = cli;
    ensure!(!record || (bootc.is_some() && steps.is_empty()), "recording takes a real bootc, and every step");
    let steps = Step::plan(steps, bootc.is_some())?;
    if let Some(bootc) = bootc {
        ensure!(bootc.is_file(), "BOOTC must name a bootc binary, and {} is not a file", bootc.display());
    }
    prepare::check_programs()?;
    ensure!(image.is_file(), "{} is missing: run `make image`", image.display());
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let dir = tempfile::TempDir::with_prefix("bootc-node-")?;
    println!("{CAST}\n{}\n{NETWORK}", if bootc.is_some() { WITH_BOOTC } else { WITHOUT_BOOTC });
    // However this ends, it drops the guest and the testbed, which stops them.
    let outcome = tokio::select! {
        outcome = test(cli, &steps, dir.path()) => outcome,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("interrupted"),
    };
    if *keep || outcome.is_err() {
        println!("\nThe logs, and the guest's console and disk, are kept in {}", dir.keep().display());
    }
    outcome.inspect(|()| println!("\nAll of it held."))
}

async fn test(cli: &Cli, steps: &[Step], dir: &Path) -> Result<()> {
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
    let access = prepare::access(&testbed).await?;
    let boot = match &cli.bootc {
        Some(bootc) => disk::installed(&testbed, bootc, &access.forwards, &guest_dir).await?,
        None => disk::simulated(&testbed, &guest_dir).await?,
    };
    prepare::push_pod_images(&testbed, &cli.image, &guest_dir).await?;
    let guest = Guest::start(&guest_dir, boot, &access.forwards).await?;
    let images = Images::new(&testbed, cli.bootc.is_some().then_some(guest_dir.as_path()));
    let mut run = Run::new(&testbed, images, guest).await?;
    let outcome = run.steps(&access.kubeconfig, steps).await;
    run.save_logs(&guest_dir.join("journal.log")).await;
    run.recordings.save(&dir.join("recordings"))?;
    outcome?;
    if cli.record {
        run.recordings.save(Path::new(RECORDINGS))?;
    }
    Ok(())
}
