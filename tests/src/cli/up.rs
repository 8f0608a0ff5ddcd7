//! `testbed up`: runs a testbed in the foreground and serves the other commands.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use testbed::karpenter::{Growth, Karpenter, NODE_POOL, NodePoolSpec};
use testbed::{Options, Testbed};
use tokio::signal::unix::{SignalKind, signal};

use super::control;

/// Long enough for a node that has just joined to be given pods.
const DISRUPT_AFTER: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Up {
    /// How many nodes to start with, named node-1 and up
    #[arg(long, default_value_t = 3)]
    nodes: u16,
    /// How many zones the nodes are spread over
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    zones: u16,
    /// Run Karpenter, with a gated NodePool `default` for pending pods and for `join --karpenter`
    #[arg(long)]
    karpenter: bool,
    /// Let Karpenter remove its nodes once they have been empty or not Ready for 10 s
    #[arg(long, requires = "karpenter")]
    disrupt: bool,
    /// Run the bootc-agent and the bootc-coordinator that are in this directory
    #[arg(long, value_name = "DIR")]
    daemons: Option<PathBuf>,
}

impl Up {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, dir: PathBuf) -> Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut stop = async || {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        // A signal drops the testbed, which stops it, however far it has started.
        let testbed = tokio::select! {
            testbed = self.start(dir) => testbed?,
            () = stop() => return Ok(()),
        };
        tokio::select! {
            outcome = Self::serve(&testbed) => outcome?,
            () = stop() => {}
        }
        // A second signal does not wait for the report.
        tokio::select! {
            report = testbed.report() => Ok(write!(std::io::stdout(), "{}", report?)?),
            () = stop() => Ok(()),
        }
    }

    async fn start(self, dir: PathBuf) -> Result<Testbed> {
        let testbed = Testbed::start(Options {
            dir: Some(dir),
            zones: self.zones.into(),
            karpenter: self.karpenter,
            daemons: self.daemons,
            ..Options::with_nodes(self.nodes.into())
        })
        .await?;
        if self.karpenter {
            testbed.karpenter()?.add_node_pool(NodePoolSpec::gated(Growth::ForPendingPods)).await?;
        }
        if self.disrupt {
            let karpenter = testbed.karpenter()?;
            karpenter.consolidate(NODE_POOL, &format!("{}s", DISRUPT_AFTER.as_secs())).await?;
            karpenter.set_budget(NODE_POOL, "10%").await?;
            karpenter.repair_after(DISRUPT_AFTER)?;
        }
        Ok(testbed)
    }

    async fn serve(testbed: &Testbed) -> Result<()> {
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
                    commands.push(control::answer(connection?.0, testbed));
                }
                Some(()) = commands.next() => {}
                _ = health.tick() => {
                    testbed.control_plane().check()?;
                    testbed.karpenter().ok().map(Karpenter::check).transpose()?;
                }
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
