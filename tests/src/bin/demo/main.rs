//! The demo: plays a scenario on a testbed, shows it live, and judges it by its recorded history.

mod bad_image;
mod evidence;
mod live;
mod plugin;
mod refused_image;
mod rollout;
mod screen;
mod workload;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use testbed::{Options, Testbed};
use tokio::signal::unix::{SignalKind, signal};

use crate::evidence::Finding;
use crate::screen::{Screen, Tone};

/// What a shell reports for a program that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

const CAST: &str = "\
Real:       bootc-agent and bootc-coordinator, under their shipped RBAC; the
            kubectl plugin; Karpenter; etcd, the API server, the controller
            manager, the scheduler, a registry.
Simulated:  the hosts (bootc, ostree, systemd), their kubelets and pods, and the
            cloud. Our timers are shortened: a reboot takes about 2 seconds.
Everything listens on 127.0.0.1. This machine's OS is never touched.";

/// Shows bootc-rollout at work on a real control plane with simulated nodes.
///
/// Exits with 0 only if all went as the scenario says and every promise was kept.
#[derive(Parser)]
#[command(name = "demo", version)]
struct Cli {
    /// What to show
    #[arg(value_enum, default_value = "rollout")]
    scenario: Scenario,
}

/// Each has a module, with the testbed that it needs and the story that it plays.
#[derive(Clone, Copy, ValueEnum)]
enum Scenario {
    /// Six nodes follow a tag two at a time, then Karpenter launches a stale one for a pod
    Rollout,
    /// An image kills the kubelet: one node is touched and comes back by itself
    BadImage,
    /// A tag moves to an image that nobody has signed: no node hears of it
    RefusedImage,
}

impl Scenario {
    fn options(self) -> Options {
        match self {
            Self::Rollout => rollout::options(),
            Self::BadImage => bad_image::options(),
            Self::RefusedImage => refused_image::options(),
        }
    }

    async fn play(self, testbed: &Testbed, screen: Screen) -> Result<Vec<Finding>> {
        match self {
            Self::Rollout => rollout::play(testbed, screen).await,
            Self::BadImage => bad_image::play(testbed, screen).await,
            Self::RefusedImage => refused_image::play(testbed, screen).await,
        }
    }
}

fn main() -> ExitCode {
    run(Cli::parse().scenario).unwrap_or_else(|error| {
        eprintln!("demo: {error:#}");
        ExitCode::FAILURE
    })
}

#[tokio::main(flavor = "current_thread")]
async fn run(scenario: Scenario) -> Result<ExitCode> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let screen = Screen::new();
    let dir = tempfile::TempDir::with_prefix("bootc-demo-")?;
    // However this ends, it drops the testbed, which stops all that it has started.
    let outcome = tokio::select! {
        outcome = show(scenario, dir.path(), screen) => Some(outcome),
        _ = interrupt.recv() => None,
        _ = terminate.recv() => None,
    };
    match outcome {
        Some(Ok(())) => {
            screen.toned(Tone::Good, "\nAll of it held. Everything that the demo started is stopped.");
            Ok(ExitCode::SUCCESS)
        }
        Some(Err(error)) => {
            screen.toned(Tone::Bad, &format!("\nThe demo failed. Its logs are kept in {}", dir.keep().display()));
            Err(error)
        }
        None => {
            screen.line("\nInterrupted. Everything that the demo started is stopped.");
            Ok(ExitCode::from(INTERRUPTED))
        }
    }
}

async fn show(scenario: Scenario, dir: &Path, screen: Screen) -> Result<()> {
    screen.toned(Tone::Strong, "bootc-rollout demo\n");
    screen.line(CAST);
    screen.heading("Starting a cluster");
    let testbed = Testbed::start(Options { dir: Some(dir.to_owned()), ..scenario.options() }).await?;
    let played = scenario.play(&testbed, screen).await;

    // The report is printed after a failure too, since it may say why.
    screen.heading("What the promise checker found");
    let report = match testbed.report().await {
        Ok(report) => report,
        Err(error) => return played.and(Err(error)),
    };
    screen.wrapped(&report.to_string());

    let findings = played?;
    screen.heading("What the record of this run shows");
    for Finding { held, claim } in &findings {
        let (tone, verdict) = if *held { (Tone::Good, "yes") } else { (Tone::Bad, "NO ") };
        screen.line(&format!("  {} {claim}", screen.paint(tone, verdict)));
    }
    ensure!(report.holds(), "a promise was broken");
    ensure!(findings.iter().all(|finding| finding.held), "the run did not go as the scenario says");
    Ok(())
}
