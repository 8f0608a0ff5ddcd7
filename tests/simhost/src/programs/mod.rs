//! The multi-call executable: which program it is, and on which host.

mod args;
mod bootc;
mod journalctl;
mod ostree;
mod rm;
mod systemctl;
mod systemd_run;

use std::env;
use std::fmt::Display;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};

use crate::store::{BY_HAND, Session, Store};
use crate::units;

pub const NAMES: [&str; 6] = ["bootc", "journalctl", "ostree", "rm", "systemctl", "systemd-run"];

/// Acts as the program that `argv[0]` names, or returns `None` if that is none of a host's.
pub fn dispatch() -> Option<ExitCode> {
    let called_as = PathBuf::from(env::args_os().next()?);
    let name = called_as.file_name()?.to_str()?;
    if !NAMES.contains(&name) && name != units::SUPERVISOR {
        return None;
    }
    let Err(error) = run(name, &called_as) else {
        return Some(ExitCode::SUCCESS);
    };
    let prefix = if matches!(name, "bootc" | "ostree") { "error: " } else { "" };
    let _ = writeln!(std::io::stderr(), "{prefix}{error:#}");
    Some(error.downcast_ref::<Exit>().map_or(ExitCode::FAILURE, |exit| exit.code.into()))
}

fn run(name: &str, called_as: &Path) -> Result<()> {
    let args: Vec<_> = env::args_os().skip(1).map(|arg| arg.to_string_lossy().into_owned()).collect();
    let store = find_host(called_as)?;
    let by_hand = env::var_os(BY_HAND).is_some();
    if name == units::SUPERVISOR {
        return units::supervise(store, by_hand, args.first().context("no unit is named")?);
    }
    let session = Session::begin(store, by_hand)?;
    session.log_command([&[name.to_owned()], &args[..]].concat())?;
    match name {
        "bootc" => bootc::run(&session, &args),
        "journalctl" => journalctl::run(&session, &args),
        "ostree" => ostree::run(&session, &args),
        "rm" => rm::run(&session, &args),
        "systemctl" => systemctl::run(&session, &args),
        "systemd-run" => systemd_run::run(&session, &args),
        _ => bail!("{name} is not simulated"),
    }
}

/// The host in whose `bin` the program was found: by its path, or else through `PATH`.
fn find_host(called_as: &Path) -> Result<Store> {
    let named = called_as.parent().filter(|dir| !dir.as_os_str().is_empty());
    let path = env::var_os("PATH").unwrap_or_default();
    named
        .map(Path::to_owned)
        .into_iter()
        .chain(env::split_paths(&path))
        .find_map(|bin| Store::open(&bin.join("..")).ok())
        .context("no simulated host's bin directory is in PATH")
}

/// The path of one of the host's programs.
///
/// Everything that a host runs is found through this, which keeps the real `systemctl`, like any
/// other real program, out of reach.
pub fn resolve(store: &Store, name: &str) -> Result<PathBuf> {
    let path = store.bin_dir().join(name);
    ensure!(NAMES.contains(&name) && path.exists(), "Failed to find executable {name}: No such file or directory");
    Ok(path)
}

/// A failure with an exit code other than 1.
#[derive(Debug)]
struct Exit {
    code: u8,
    message: String,
}

impl Display for Exit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Exit {}

/// Prints a line, and carries on if nobody reads it any more.
fn say(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}
