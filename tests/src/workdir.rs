//! The directory that one testbed keeps its files in.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

const LOCK: &str = "testbed.lock";
/// What a run leaves, and the next run in the same directory removes.
const ENTRIES: [&str; 8] =
    ["ready", "control.sock", "kubeconfig", "audit.log", "history.json", "control-plane", "logs", "nodes"];

pub(crate) struct Workdir {
    path: PathBuf,
    _lock: File,
    temporary: Option<TempDir>,
    wanted: AtomicBool,
}

impl Workdir {
    /// Takes `dir` for this testbed alone, or makes a temporary directory.
    pub(crate) fn claim(dir: Option<&Path>) -> Result<Self> {
        let (path, temporary) = match dir {
            Some(dir) => (std::path::absolute(dir)?, None),
            None => {
                let temporary = TempDir::with_prefix("testbed-")?;
                (temporary.path().to_owned(), Some(temporary))
            }
        };
        let lock = take_over(&path).with_context(|| format!("cannot use {}", path.display()))?;
        Ok(Self { path, _lock: lock, temporary, wanted: AtomicBool::default() })
    }

    /// Keeps even a temporary directory, as a panic does.
    pub(crate) fn keep(&self) {
        self.wanted.store(true, Ordering::Relaxed);
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}

fn take_over(dir: &Path) -> Result<File> {
    fs::create_dir_all(dir)?;
    if !dir.join(LOCK).exists()
        && let Some(entry) = ENTRIES.iter().find(|entry| dir.join(entry).exists())
    {
        bail!("it holds `{entry}`, which no testbed made; name another directory");
    }
    let lock = File::create(dir.join(LOCK))?;
    match lock.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => bail!("another testbed is running there"),
        Err(TryLockError::Error(error)) => return Err(error.into()),
    }
    for entry in ENTRIES {
        let path = dir.join(entry);
        let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
        match removed {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(error).with_context(|| format!("removing the old `{entry}`"));
            }
            Ok(()) | Err(_) => {}
        }
    }
    fs::create_dir(dir.join("logs"))?;
    Ok(lock)
}

impl Drop for Workdir {
    fn drop(&mut self) {
        if let Some(temporary) = &mut self.temporary
            && (std::thread::panicking() || *self.wanted.get_mut())
        {
            temporary.disable_cleanup(true);
            eprintln!("The testbed's logs are kept in {}", self.path.display());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(dir: &Path) -> String {
        format!("{:#}", Workdir::claim(Some(dir)).err().unwrap())
    }

    #[test]
    fn a_directory_in_use_is_refused() {
        let first = Workdir::claim(None).unwrap();
        assert!(refusal(first.path()).ends_with("another testbed is running there"));
    }

    #[test]
    fn only_a_testbeds_own_files_are_removed() {
        let dir = tempfile::tempdir().unwrap();
        let kubeconfig = dir.path().join("kubeconfig");
        fs::write(&kubeconfig, "someone's").unwrap();
        assert!(refusal(dir.path()).contains("`kubeconfig`, which no testbed made"));
        assert!(kubeconfig.exists());

        fs::write(dir.path().join(LOCK), "").unwrap();
        Workdir::claim(Some(dir.path())).unwrap();
        assert!(!kubeconfig.exists());
    }
}
