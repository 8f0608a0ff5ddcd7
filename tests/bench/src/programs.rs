//! The programs under measurement, and what the kernel says of their processes.

use std::{fs, os::unix::fs::symlink, path::Path, time::Duration};

use anyhow::{Context, Result};
use clap::CommandFactory;
use tempfile::TempDir;
use testbed::{Daemon, Options};

pub struct Programs {
    dir: TempDir,
    /// These put back the shipped timers, which the testbed shortens.
    pub agent_args: Vec<String>,
    pub coordinator_args: Vec<String>,
}

impl Programs {
    pub fn link(binaries: &Path) -> Result<Self> {
        let dir = TempDir::with_prefix("bench-")?;
        for name in ["bootc-agent", "bootc-coordinator"] {
            let program = binaries.join(name).canonicalize();
            symlink(
                program.with_context(|| format!("finding {name} in {}", binaries.display()))?,
                dir.path().join(name),
            )?;
        }
        // This program acts as a simulated host's commands too.
        symlink(std::env::current_exe()?, dir.path().join("testbed"))?;
        Ok(Self {
            dir,
            agent_args: shipped_timers::<bootc_agent::Flags>(),
            coordinator_args: shipped_timers::<bootc_coordinator::Flags>(),
        })
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn testbed(&self, nodes: usize) -> Options {
        Options {
            bin_dir: Some(self.dir().to_owned()),
            agent_args: self.agent_args.clone(),
            coordinator_args: self.coordinator_args.clone(),
            ..Options::with_nodes(nodes)
        }
    }
}

fn shipped_timers<Flags: CommandFactory>() -> Vec<String> {
    let command = Flags::command();
    let timers = command.get_arguments().filter(|arg| arg.get_value_names().is_some_and(|names| names == ["DURATION"]));
    timers
        .filter_map(|arg| Some(format!("--{}={}", arg.get_long()?, arg.get_default_values().first()?.to_str()?)))
        .collect()
}

/// A line of its `/proc/PID/status`, such as `VmRSS`, in MiB.
pub fn memory(daemon: &Daemon, field: &str) -> Result<f64> {
    daemon.check()?;
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.pid()))?;
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse::<f64>().ok());
    Ok(kib.with_context(|| format!("the kernel gives no {field}"))? / 1024.0)
}

/// The processor time of its threads. `/proc/PID/stat` would count it only in hundredths of a second.
pub fn cpu(daemon: &Daemon) -> Result<Duration> {
    daemon.check()?;
    let of_thread = |thread: std::io::Result<fs::DirEntry>| {
        let stat = fs::read_to_string(thread?.path().join("schedstat"))?;
        Ok(Duration::from_nanos(stat.split(' ').next().unwrap_or_default().parse()?))
    };
    fs::read_dir(format!("/proc/{}/task", daemon.pid()))?.map(of_thread).sum()
}

/// How many files this process may open.
pub fn file_limit() -> Result<usize> {
    let limits = fs::read_to_string("/proc/self/limits")?;
    let soft =
        limits.lines().find_map(|line| line.strip_prefix("Max open files")?.split_whitespace().next()?.parse().ok());
    soft.context("the kernel gives no limit on open files")
}
