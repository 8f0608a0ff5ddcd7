//! Someone who types commands, with kubectl and the plugin on their PATH.

use std::{cell::RefCell, path::Path, time::Duration};

use tokio::process::Command;

use crate::support::*;

pub struct User<'a> {
    s: &'a Scenario,
    /// Collected, so that one run of a long story shows all the wrong output.
    complaints: RefCell<Vec<String>>,
}

impl<'a> User<'a> {
    pub fn of(s: &'a Scenario) -> Self {
        Self { s, complaints: RefCell::default() }
    }

    /// A shell in the testbed's directory, as the cluster's administrator.
    pub fn shell(&self, script: &str) -> Result<Command> {
        let programs = [self.s.control_plane().tools().path("kubectl"), env!("CARGO_BIN_EXE_testbed").into()];
        let system = ["/usr/bin", "/bin"].map(Path::new);
        let path = std::env::join_paths(programs.iter().filter_map(|program| program.parent()).chain(system))?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]).current_dir(self.s.dir()).kill_on_drop(true).stdin(std::process::Stdio::null());
        command.env_clear().env("PATH", path).env("HOME", self.s.dir());
        command.env("KUBECONFIG", self.s.control_plane().kubeconfig());
        Ok(command)
    }

    /// All that the script prints. It must exit with `code` and say each of `words`, in plain text.
    pub async fn run(&self, script: &str, code: i32, words: &[&str]) -> Result<String> {
        let output = tokio::time::timeout(Duration::from_secs(240), self.shell(script)?.output()).await;
        let output = output.with_context(|| format!("this hangs: {script}"))??;
        let text = String::from_utf8([output.stdout, output.stderr].concat())?;
        println!("$ {script}\n{text}");
        self.check(output.status.code() == Some(code), format!("`{script}` ended with {}", output.status));
        self.check(!text.contains('\x1b'), format!("`{script}` sent escape codes into a pipe"));
        for word in words {
            self.check(text.contains(word), format!("`{script}` did not say {word:?}"));
        }
        Ok(text)
    }

    pub async fn bootc(&self, args: &str, code: i32, words: &[&str]) -> Result<String> {
        self.run(&format!("kubectl bootc {args}"), code, words).await
    }

    /// The first command that `why` offers, in an answer that names each culprit.
    pub async fn why(&self, name: &str, culprits: &[&str]) -> Result<String> {
        let answer = self.bootc(&format!("why {name}"), 0, culprits).await?;
        let command = answer.lines().find_map(|line| line.trim_start().strip_prefix("$ "));
        Ok(command.with_context(|| format!("no command in: {answer}"))?.to_owned())
    }

    pub fn check(&self, holds: bool, complaint: impl Into<String>) {
        self.complaints.borrow_mut().extend((!holds).then(|| complaint.into()));
    }

    pub fn verdict(self) -> Result<()> {
        let complaints = self.complaints.into_inner();
        ensure!(complaints.is_empty(), "{}", complaints.join("\n"));
        Ok(())
    }
}
