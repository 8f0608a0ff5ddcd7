//! The unit files on a host: its enabled timers, and the services that they start.
//!
//! Whatever is not simulated is an error, so that a shipped unit cannot rely on it unnoticed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::store::Store;
use crate::units::{Exec, Kind, Service};

/// This machine's own shell, which finds programs only in the host's `bin`.
pub const SHELL: &str = "/bin/sh";

/// An earlier one overrides a later one.
const DIRECTORIES: [&str; 2] = ["etc/systemd/system", "usr/lib/systemd/system"];
const WITHOUT_EFFECT: [&str; 4] =
    ["[Unit]Description", "[Unit]Documentation", "[Timer]AccuracySec", "[Install]WantedBy"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnitFile {
    pub name: String,
    /// `ConditionFileNotEmpty=`.
    needs_content_in: Option<PathBuf>,
    pub service: Service,
}

impl UnitFile {
    pub fn condition_holds(&self) -> bool {
        let has_content = |path| fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() > 0);
        self.needs_content_in.as_ref().is_none_or(has_content)
    }
}

pub fn find(store: &Store, name: &str) -> Option<PathBuf> {
    DIRECTORIES.iter().map(|directory| store.root().join(directory).join(name)).find(|path| path.is_file())
}

/// The timers that `timers.target` wants. Like systemd, it goes by a link's name and not by its target.
pub fn enabled_timers(store: &Store) -> Result<Vec<UnitFile>> {
    let mut names = BTreeSet::new();
    for directory in DIRECTORIES {
        for link in fs::read_dir(store.root().join(directory).join("timers.target.wants")).into_iter().flatten() {
            let link = link?;
            if link.file_type()?.is_symlink() {
                names.insert(link.file_name().to_string_lossy().into_owned());
            }
        }
    }
    names.iter().filter(|name| find(store, name).is_some()).map(|name| load(store, name)).collect()
}

fn load(store: &Store, name: &str) -> Result<UnitFile> {
    let read = || {
        let mut keys = parse(&fs::read_to_string(find(store, name).context("it has no file")?)?)?;
        let condition = keys.remove("[Unit]ConditionFileNotEmpty");
        let service = match name.strip_suffix(".timer") {
            Some(stem) => timer(&mut keys, load(store, &format!("{stem}.service"))?)?,
            None => simple_service(store, &mut keys)?,
        };
        if let Some(key) = keys.keys().find(|key| !WITHOUT_EFFECT.contains(&key.as_str())) {
            bail!("{key} is not simulated");
        }
        let needs_content_in = condition.map(|path| under_root(store, &path)).transpose()?;
        Ok(UnitFile { name: name.to_owned(), needs_content_in, service })
    };
    read().with_context(|| format!("loading the unit {name}"))
}

/// Values by `[Section]Key`.
type Keys = BTreeMap<String, String>;

fn parse(text: &str) -> Result<Keys> {
    let (mut keys, mut section) = (Keys::new(), "");
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with(['#', ';'])) {
        if line.starts_with('[') {
            section = line;
            continue;
        }
        let (key, value) = line.split_once('=').with_context(|| format!("{line:?} is not an assignment"))?;
        let earlier = keys.insert(format!("{section}{}", key.trim()), value.trim().to_owned());
        ensure!(earlier.is_none(), "a second {key} is not simulated");
    }
    Ok(keys)
}

fn timer(keys: &mut Keys, starts: UnitFile) -> Result<Service> {
    let span = keys.remove("[Timer]OnActiveSec").context("a timer without OnActiveSec is not simulated")?;
    let seconds = span.strip_suffix('s').unwrap_or(&span).parse();
    let delay = Duration::from_secs(seconds.with_context(|| format!("OnActiveSec={span} is not simulated"))?);
    Ok(Service { kind: Kind::Timer { delay, starts: Box::new(starts) }, remain_after_exit: true, ..Service::default() })
}

fn simple_service(store: &Store, keys: &mut Keys) -> Result<Service> {
    let directory = under_root(store, keys.remove("[Service]WorkingDirectory").as_deref().unwrap_or("/"))?;
    let line = keys.remove("[Service]ExecStart").context("it has no ExecStart")?;
    ensure!(!line.contains(['"', '\'', '\\', '$', '%']), "quoting and expansion in ExecStart are not simulated");
    let [SHELL, script] = line.split_whitespace().collect::<Vec<_>>()[..] else {
        bail!("ExecStart={line} is not simulated; only `{SHELL} ./script` is");
    };
    ensure!(script.strip_prefix("./").is_some_and(|name| !name.contains('/')), "{script} is not in its directory");
    let start = vec![Exec { program: SHELL.to_owned(), args: vec![script.to_owned()], may_fail: false }];
    Ok(Service { kind: Kind::Simple { directory }, start, ..Service::default() })
}

pub fn under_root(store: &Store, path: &str) -> Result<PathBuf> {
    let inside = path.strip_prefix('/').filter(|inside| !inside.starts_with('/') && !inside.contains(".."));
    Ok(store.root().join(inside.with_context(|| format!("{path} is not a plain absolute path"))?))
}

/// The shell is real and has no root of its own, so an edit that named `systemctl` by its path
/// would reach this machine's. This catches that slip; it is no sandbox.
pub fn check_script(path: &Path) -> Result<()> {
    let text = fs::read_to_string(path).with_context(|| format!("reading {}", path.display()))?;
    let mut code = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    match code.find(|line| line.contains("bin/") || line.contains("PATH")) {
        Some(line) => bail!("a script must find its programs through the PATH that it is given: {line}"),
        None => Ok(()),
    }
}
