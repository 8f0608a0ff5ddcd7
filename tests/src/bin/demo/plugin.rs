//! The real `kubectl bootc`, which draws all that the demo shows of the cluster.

use std::io::{IsTerminal, stdout};
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use testbed::Testbed;
use tokio::process::{Child, Command};

use crate::screen::{Screen, Tone};

pub struct Plugin {
    program: PathBuf,
    kubeconfig: PathBuf,
    screen: Screen,
}

impl Plugin {
    pub fn new(testbed: &Testbed, screen: Screen) -> Result<Self> {
        let program = std::env::current_exe()?.with_file_name("kubectl-bootc");
        ensure!(program.exists(), "{} is missing; run `make build`", program.display());
        Ok(Self { program, kubeconfig: testbed.control_plane().kubeconfig(), screen })
    }

    /// Prints the status once.
    pub async fn status(&self) -> Result<()> {
        self.show(&["status"]).await
    }

    pub async fn show(&self, args: &[&str]) -> Result<()> {
        let typed = format!("kubectl bootc {}", args.join(" "));
        self.screen.toned(Tone::Strong, &format!("\n$ {typed}"));
        ensure!(self.command(args).status().await?.success(), "{typed} failed");
        Ok(())
    }

    /// Starts the live view, on a terminal only: a pipe would get every frame.
    pub fn watch(&self) -> Result<Option<Child>> {
        let start = || {
            self.screen.toned(Tone::Strong, "\n$ kubectl bootc status --watch");
            self.command(&["status", "--watch"]).spawn().context("starting kubectl bootc")
        };
        stdout().is_terminal().then(start).transpose()
    }

    /// Returns once the pool says that it is rolled out.
    pub async fn wait(&self) -> Result<()> {
        let exit = self.command(&["wait", "workers", "--timeout=1m"]).stdout(Stdio::null()).status().await?;
        ensure!(exit.success(), "kubectl bootc wait ended with {exit}");
        Ok(())
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(args).arg("--kubeconfig").arg(&self.kubeconfig).stdin(Stdio::null()).kill_on_drop(true);
        command
    }
}
