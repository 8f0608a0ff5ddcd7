//! A user's terminal in the checkout, with helm, kubectl and our plugin on its PATH.

use std::path::{Path, PathBuf};

use tokio::process::Command;

use crate::support::*;

pub fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

pub struct Shell {
    home: tempfile::TempDir,
    env: Vec<(&'static str, String)>,
}

impl Shell {
    /// One that has only helm, and no cluster.
    pub async fn offline() -> Result<Self> {
        let helm = Tools::helm().await?;
        let path = helm.parent().context("helm is in no directory")?.display().to_string();
        Ok(Self { home: tempfile::tempdir()?, env: vec![("PATH", path)] })
    }

    /// An administrator's of this cluster.
    pub async fn of(s: &Scenario) -> Result<Self> {
        let programs =
            [Tools::helm().await?, s.control_plane().tools().path("kubectl"), env!("CARGO_BIN_EXE_testbed").into()];
        let path = std::env::join_paths(programs.iter().filter_map(|program| program.parent()))?;
        let shell = Self::offline().await?.with("PATH", path.display());
        Ok(shell.with("KUBECONFIG", s.control_plane().kubeconfig().display()))
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.env.push((name, value.to_string()));
        self
    }

    /// Makes `$VALUES` a file of these chart values.
    pub fn with_values(self, values: &Value) -> Result<Self> {
        let file = self.home.path().join("values.json");
        std::fs::write(&file, values.to_string())?;
        Ok(self.with("VALUES", file.display()))
    }

    pub async fn output(&self, script: &str) -> Result<std::process::Output> {
        let mut command = Command::new("/bin/sh");
        command.args(["-euc", script]).current_dir(checkout()).kill_on_drop(true);
        command.env_clear().env("HOME", self.home.path()).envs(self.env.iter().cloned());
        let output = tokio::time::timeout(std::time::Duration::from_secs(240), command.output()).await;
        Ok(output.with_context(|| format!("this hangs: {script}"))??)
    }

    /// The standard output of a script that must succeed.
    pub async fn run(&self, script: &str) -> Result<String> {
        let output = self.output(script).await?;
        ensure!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    /// The standard error of a script that must fail.
    pub async fn refusal(&self, script: &str) -> Result<String> {
        let output = self.output(script).await?;
        ensure!(!output.status.success(), "this succeeded: {script}");
        Ok(String::from_utf8(output.stderr)?)
    }

    /// Runs the first block of commands under a heading of the install page, as it is written there.
    pub async fn follow(&self, heading: &str) -> Result<String> {
        let page = std::fs::read_to_string(checkout().join("docs/install.md"))?;
        let block = || page.split_once(&format!("# {heading}\n"))?.1.split_once("```sh\n")?.1.split_once("```");
        self.run(block().with_context(|| format!("docs/install.md has no commands under {heading}"))?.0).await
    }
}
