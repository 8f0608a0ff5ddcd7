//! A process that can be found again from another one, without mistaking a reused PID for it.

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pid: u32,
    /// In clock ticks since this machine booted.
    started: u64,
}

struct Stat {
    started: u64,
    zombie: bool,
}

impl Process {
    pub fn find(pid: u32) -> Result<Self> {
        let stat = stat(pid).with_context(|| format!("reading /proc/{pid}/stat"))?;
        Ok(Self { pid, started: stat.started })
    }

    pub fn current() -> Result<Self> {
        Self::find(std::process::id())
    }

    pub fn is_alive(self) -> bool {
        stat(self.pid).is_some_and(|stat| stat.started == self.started && !stat.zombie)
    }

    /// Kills the process group that this process leads.
    pub fn kill_group(self) -> Result<()> {
        if !self.is_alive() {
            return Ok(());
        }
        match killpg(Pid::from_raw(self.pid.try_into()?), Signal::SIGKILL) {
            Ok(()) | Err(Errno::ESRCH) => Ok(()),
            Err(error) => Err(error).with_context(|| format!("killing group {}", self.pid)),
        }
    }
}

fn stat(pid: u32) -> Option<Stat> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The second field is the program's name in parentheses, and may itself hold anything.
    let mut fields = text.rsplit_once(')')?.1.split_whitespace();
    let zombie = fields.next()? == "Z";
    let started = fields.nth(18)?.parse().ok()?;
    Some(Stat { started, zombie })
}
