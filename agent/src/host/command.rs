//! Running one command on the host: an argument vector, a clean environment, a deadline.

use std::{fs::File, io, path::Path, process::Stdio, time::Duration};

use bootc_model::text::one_line;
use nix::sched::{CloneFlags, setns};
use tokio::process::Command;

const HOST_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error("the host has no `{0}` program")]
    NotFound(String),
    #[error("`{command}` did not finish within {deadline:?}")]
    TimedOut { command: String, deadline: Duration },
    #[error("`{command}` failed: {output}")]
    Failed { command: String, output: String },
    #[error("cannot enter the host's mount namespace {path} ({source}); the agent must be privileged and run as root")]
    NoNamespace { path: String, source: io::Error },
    #[error("cannot run `{command}`: {source}")]
    NotStarted { command: String, source: io::Error },
}

/// Runs `program` in `mount_namespace`, or here if that is `none`, and returns what it printed.
pub async fn run(
    mount_namespace: &Path,
    program: &str,
    arguments: &[&str],
    deadline: Duration,
) -> Result<String, CommandError> {
    let described = || one_line(&format!("{program} {}", arguments.join(" ")), 120);
    let no_namespace = |source| CommandError::NoNamespace { path: mount_namespace.display().to_string(), source };
    let enters = mount_namespace != Path::new("none");

    let mut command = Command::new(program);
    // With `container` in its environment, bootc reports an empty host and exits 0.
    command.args(arguments).env_clear().stdin(Stdio::null()).kill_on_drop(true);
    if enters {
        enter(command.env("PATH", HOST_PATH), File::open(mount_namespace).map_err(no_namespace)?);
    } else {
        command.env("PATH", std::env::var_os("PATH").unwrap_or_default());
    }

    match tokio::time::timeout(deadline, command.output()).await {
        Ok(Ok(output)) if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        Ok(Ok(output)) => {
            let stderr = one_line(&String::from_utf8_lossy(&output.stderr), 600);
            Err(CommandError::Failed { command: described(), output: format!("{stderr} ({})", output.status) })
        }
        Ok(Err(source)) => Err(match source.kind() {
            io::ErrorKind::NotFound => CommandError::NotFound(program.to_owned()),
            io::ErrorKind::PermissionDenied | io::ErrorKind::InvalidInput if enters => no_namespace(source),
            _ => CommandError::NotStarted { command: described(), source },
        }),
        Err(_) => Err(CommandError::TimedOut { command: described(), deadline }),
    }
}

/// A process with threads cannot change its mount namespace, so the child does
/// it. The program is looked up after that, on the host's file system.
#[expect(unsafe_code)]
fn enter(command: &mut Command, namespace: File) {
    // SAFETY: between fork and exec the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(move || Ok(setns(&namespace, CloneFlags::CLONE_NEWNS)?)) };
}
