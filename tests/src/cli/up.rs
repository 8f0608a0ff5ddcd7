//! `testbed up`: runs a testbed in the foreground and serves the other commands.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use testbed::{Options, Testbed};
use tokio::signal::unix::{SignalKind, signal};

use super::control;

#[derive(Args)]
pub struct Up {
    /// How many nodes to start with, named node-1 and up
    #[arg(long, default_value_t = 3)]
    nodes: u16,
    /// How many zones the nodes are spread over
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    zones: u16,
    /// Install the NodeClaim CRD, for `join --karpenter`
    #[arg(long)]
    karpenter: bool,
}

impl Up {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, dir: PathBuf) -> Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        // A signal drops the testbed, which stops it, however far it has started.
        tokio::select! {
            outcome = self.serve(dir) => outcome,
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    }

    async fn serve(self, dir: PathBuf) -> Result<()> {
        if self.karpenter {
            bail!("--karpenter is not supported yet");
        }
        let testbed = Testbed::start(Options {
            dir: Some(dir),
            zones: self.zones.into(),
            ..Options::with_nodes(self.nodes.into())
        })
        .await?;
        let listener = control::listen(testbed.dir())?;
        let _ready = ReadyFile::create(testbed.dir().join("ready"))?;
        let kubeconfig = testbed.control_plane().kubeconfig();
        eprintln!("Ready: export KUBECONFIG={}", kubeconfig.display());
        let kubectl = testbed.control_plane().tools().path("kubectl");
        eprintln!("A matching kubectl is {}", kubectl.display());

        let mut commands = FuturesUnordered::new();
        let mut health = tokio::time::interval(Duration::from_secs(1));
        loop {
            tokio::select! {
                connection = listener.accept() => {
                    commands.push(control::answer(connection?.0, &testbed));
                }
                Some(()) = commands.next() => {}
                _ = health.tick() => testbed.control_plane().check()?,
            }
        }
    }
}

/// Exists for as long as the testbed takes commands.
struct ReadyFile(PathBuf);

impl ReadyFile {
    fn create(path: PathBuf) -> Result<Self> {
        fs::write(&path, "")?;
        Ok(Self(path))
    }
}

impl Drop for ReadyFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
