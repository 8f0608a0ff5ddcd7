//! A host's directory, and how its many processes share it.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::events::{HostEvent, HostEventKind};
use crate::settings::Faults;
use crate::state::State;

/// Set for a person's commands, and for the units that those start.
pub const BY_HAND: &str = "SIMHOST_BY_HAND";

/// Set for what a unit's shell script runs itself.
pub const IN_SCRIPT: &str = "SIMHOST_IN_SCRIPT";

const STATE: &str = "state.json";
const FAULTS: &str = "faults.json";
const EVENTS: &str = "events.jsonl";
const SYSROOT_LOCK: &str = "sysroot.lock";

/// Slow enough for sixty hosts to wait at once on two cores.
const POLL: Duration = Duration::from_millis(100);

/// Files are replaced whole, so readers need no lock; writers take turns under one.
#[derive(Clone, Debug)]
pub struct Store {
    dir: PathBuf,
}

impl Store {
    pub fn create(dir: &Path, exe: &Path, state: &State) -> Result<Self> {
        fs::create_dir_all(dir.join("bin"))?;
        let store = Self { dir: dir.canonicalize()? };
        ensure!(!store.path(STATE).exists(), "a host is installed there already");
        let exe = exe.canonicalize().with_context(|| format!("finding {}", exe.display()))?;
        std::os::unix::fs::symlink(exe, store.exe())?;
        File::create(store.path(EVENTS))?;
        store.write(FAULTS, &Faults::default())?;
        store.write(STATE, state)?;
        Ok(store)
    }

    pub fn open(dir: &Path) -> Result<Self> {
        ensure!(dir.join(STATE).is_file(), "{} is not a simulated host", dir.display());
        Ok(Self { dir: dir.canonicalize()? })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    pub fn exe(&self) -> PathBuf {
        self.path("exe")
    }

    pub fn bin_dir(&self) -> PathBuf {
        self.path("bin")
    }

    pub fn root(&self) -> PathBuf {
        self.path("root")
    }

    /// Writes one of the host's own files; `path` is relative to its root.
    pub fn write_host_file(&self, path: &str, content: &str) -> Result<()> {
        let path = self.root().join(path);
        if let Some(parent) = path.parent() {
            fs::create_dir_all(parent)?;
        }
        fs::write(&path, content).with_context(|| format!("writing {}", path.display()))
    }

    /// `program` with the environment of a process on this host.
    pub fn command(&self, program: &Path, by_hand: bool) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", self.bin_dir()).stdin(Stdio::null());
        if by_hand {
            command.env(BY_HAND, "1");
        }
        command
    }

    pub fn state(&self) -> Result<State> {
        self.read(STATE)
    }

    /// Applies `change` unless it fails, and logs what it did to the deployments.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let _lock = self.lock()?;
        let mut state = self.state()?;
        let before = state.deployments();
        // A switch that was killed could not say that it had ended.
        state.switch.take_if(|switch| !switch.is_alive());
        let value = change(&mut state)?;
        self.write(STATE, &state)?;
        let after = state.deployments();
        if after != before {
            self.log(after)?;
        }
        Ok(value)
    }

    pub fn faults(&self) -> Result<Faults> {
        self.read(FAULTS)
    }

    pub fn set_faults(&self, change: impl FnOnce(&mut Faults)) -> Result<()> {
        let _lock = self.lock()?;
        let mut faults = self.faults()?;
        change(&mut faults);
        self.write(FAULTS, &faults)
    }

    /// Call it within [`Self::update`], whose lock keeps the log in the order of its timestamps.
    pub fn log(&self, kind: HostEventKind) -> Result<()> {
        append_line(&self.path(EVENTS), &HostEvent { at: Timestamp::now(), kind })
    }

    pub fn events_since(&self, offset: u64) -> Result<(Vec<HostEvent>, u64)> {
        // Whoever has seen a change finds its event too.
        drop(self.lock()?);
        read_lines(&self.path(EVENTS), offset)
    }

    /// Dooms every process of the host, and frees the sysroot lock without waiting for them.
    pub fn end_epoch(&self, state: &mut State) -> Result<()> {
        state.epoch += 1;
        state.switch = None;
        Ok(unless_absent(fs::remove_file(self.path(SYSROOT_LOCK)))?)
    }

    fn lock(&self) -> Result<File> {
        self.lock_file("state.lock")
    }

    fn lock_file(&self, name: &str) -> Result<File> {
        let path = self.path(name);
        File::create(&path)
            .and_then(|file| file.lock().map(|()| file))
            .with_context(|| format!("locking {}", path.display()))
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let path = self.path(name);
        let bytes = fs::read(&path).with_context(|| format!("reading {}", path.display()))?;
        serde_json::from_slice(&bytes).with_context(|| format!("parsing {}", path.display()))
    }

    fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let path = self.path(name);
        let draft = path.with_extension("new");
        fs::write(&draft, serde_json::to_vec(value)?)
            .and_then(|()| fs::rename(&draft, &path))
            .with_context(|| format!("writing {}", path.display()))
    }
}

/// The host as one of its processes sees it.
///
/// A shutdown kills the processes of units. It doesn't know the others, so for them every call
/// here fails from then on: they change nothing more, and exit.
pub struct Session {
    pub store: Store,
    pub by_hand: bool,
    epoch: u64,
}

impl Session {
    pub fn begin(store: Store, by_hand: bool) -> Result<Self> {
        let state = store.state()?;
        ensure!(!state.is_off(), "the host is off");
        Ok(Self { store, by_hand, epoch: state.epoch })
    }

    pub fn log_command(&self, argv: Vec<String>) -> Result<()> {
        let _lock = self.store.lock()?;
        self.store.log(HostEventKind::Command { argv, by_hand: self.by_hand })
    }

    pub fn state(&self) -> Result<State> {
        let state = self.store.state()?;
        self.check(&state)?;
        Ok(state)
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        self.store.update(|state| {
            self.check(state)?;
            change(state)
        })
    }

    /// Waits without limit for the sysroot lock, which is held until the file is dropped.
    pub fn lock_sysroot(&self) -> Result<File> {
        let lock = self.store.lock_file(SYSROOT_LOCK)?;
        self.state()?;
        Ok(lock)
    }

    pub fn is_sysroot_locked(&self) -> bool {
        File::open(self.store.path(SYSROOT_LOCK)).is_ok_and(|file| file.try_lock().is_err())
    }

    pub fn wait_while(&self, holds: impl Fn(&State, &Faults) -> bool) -> Result<()> {
        while holds(&self.state()?, &self.store.faults()?) {
            std::thread::sleep(POLL);
        }
        Ok(())
    }

    fn check(&self, state: &State) -> Result<()> {
        ensure!(state.epoch == self.epoch, "the host has shut down");
        Ok(())
    }
}

/// Appends one line of JSON in one write, so that the lines of two processes don't mix.
pub fn append_line(path: &Path, value: &impl Serialize) -> Result<()> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    OpenOptions::new()
        .create(true)
        .append(true)
        .open(path)
        .and_then(|mut file| file.write_all(&line))
        .with_context(|| format!("appending to {}", path.display()))
}

/// The whole lines from byte `offset` on, and the offset after them.
pub fn read_lines<T: DeserializeOwned>(path: &Path, mut offset: u64) -> Result<(Vec<T>, u64)> {
    let context = || format!("reading {}", path.display());
    let mut reader = BufReader::new(File::open(path).with_context(context)?);
    reader.seek(SeekFrom::Start(offset))?;
    let (mut values, mut line) = (Vec::new(), Vec::new());
    while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
        values.push(serde_json::from_slice(&line).with_context(context)?);
        offset += line.len() as u64;
        line.clear();
    }
    Ok((values, offset))
}

/// The result of a removal, for which nothing to remove is no failure.
pub fn unless_absent(removal: io::Result<()>) -> io::Result<()> {
    match removal {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
