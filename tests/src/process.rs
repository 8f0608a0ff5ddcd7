//! Child processes that never outlive the testbed.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Condvar, Mutex, mpsc};

use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, getpid, getppid};

use crate::sync::lock;

/// A child in a process group of its own, killed when this is dropped or when
/// the testbed dies. As in a container, its end is the end of its group.
pub(crate) struct Process {
    name: String,
    pid: Pid,
    log: PathBuf,
    exit: Arc<Exit>,
}

/// The child is reaped only under this lock, so while the lock is held and
/// shows no status, the pid cannot be anyone else's.
#[derive(Default)]
struct Exit {
    status: Mutex<Option<ExitStatus>>,
    reaped: Condvar,
}

impl Process {
    /// Starts `command` with its output appended to `log`.
    pub(crate) fn spawn(mut command: Command, log: &Path) -> Result<Self> {
        let program = PathBuf::from(command.get_program());
        let output = File::options()
            .create(true)
            .append(true)
            .open(log)
            .with_context(|| format!("opening {}", log.display()))?;
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).process_group(0);
        die_with_parent(&mut command);

        // The death signal is sent when the spawning *thread* ends, so each
        // child is spawned by the thread that then waits for it.
        let exit = Arc::<Exit>::default();
        let (started, pid) = mpsc::channel();
        let reaper = Arc::clone(&exit);
        std::thread::Builder::new().spawn(move || match command.spawn() {
            Ok(child) => {
                let pid = Pid::from_raw(child.id().cast_signed());
                let _ = started.send(Ok(pid));
                reaper.reap(child, pid);
            }
            Err(error) => drop(started.send(Err(error))),
        })?;
        let pid = pid.recv()?.with_context(|| format!("starting {}", program.display()))?;
        let name = program.file_name().unwrap_or_default().display().to_string();
        Ok(Self { name, pid, log: log.to_owned(), exit })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.pid.as_raw().cast_unsigned()
    }

    pub(crate) fn log(&self) -> &Path {
        &self.log
    }

    pub(crate) fn exit_status(&self) -> Option<ExitStatus> {
        *lock(&self.exit.status)
    }

    /// Fails, quoting the log, if the process has ended.
    pub(crate) fn check(&self) -> Result<()> {
        let Some(status) = self.exit_status() else {
            return Ok(());
        };
        let log = std::fs::read(&self.log).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let last = log.lines().rfind(|line| !line.trim().is_empty());
        bail!("{} ended ({status}); {} ends with: {}", self.name, self.log.display(), last.unwrap_or("nothing"))
    }

    /// Does nothing if the process has ended.
    pub(crate) fn signal(&self, signal: Signal) {
        let status = lock(&self.exit.status);
        if status.is_none() {
            let _ = kill(self.pid, signal);
        }
    }

    /// Returns once the process is gone.
    pub(crate) fn kill(&self) {
        self.signal(Signal::SIGKILL);
        let status = lock(&self.exit.status);
        drop(self.exit.reaped.wait_while(status, |status| status.is_none()));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Exit {
    fn reap(&self, mut child: Child, pid: Pid) {
        let without_reaping = WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
        while waitid(Id::Pid(pid), without_reaping) == Err(Errno::EINTR) {}
        let mut status = lock(&self.status);
        let _ = killpg(pid, Signal::SIGKILL);
        *status = Some(child.wait().unwrap_or_default());
        self.reaped.notify_all();
    }
}

#[expect(unsafe_code, reason = "only the child can set its death signal")]
fn die_with_parent(command: &mut Command) {
    let parent = getpid();
    let arm = move || {
        set_pdeathsig(Signal::SIGKILL)?;
        // The parent may have died before the signal was armed.
        if getppid() == parent { Ok(()) } else { Err(io::Error::from(Errno::ESRCH)) }
    };
    // SAFETY: `arm` makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(arm) };
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, dir: &Path) -> Process {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        Process::spawn(command, &dir.join("log")).unwrap()
    }

    #[test]
    fn a_child_outlives_the_thread_that_asked_for_it_but_not_its_handle() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().to_owned();
        let spawner = std::thread::spawn(move || shell("exec sleep 600", &path));
        let process = spawner.join().unwrap();
        process.check().unwrap();

        let pid = process.pid;
        drop(process);
        assert_eq!(kill(pid, None), Err(Errno::ESRCH));
    }

    #[tokio::test]
    async fn an_exit_is_reported_with_the_last_line_of_the_log() {
        let dir = tempfile::tempdir().unwrap();
        let process = shell("echo starting; echo no such flag >&2; exit 2", dir.path());
        let wait = crate::wait::until("the exit", || process.check().map(|()| false));
        let error = wait.await.unwrap_err().to_string();
        assert!(error.starts_with("sh ended (exit status: 2)"), "{error}");
        assert!(error.ends_with("no such flag"), "{error}");
    }
}
