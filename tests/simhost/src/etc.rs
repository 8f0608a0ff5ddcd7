//! `/etc`, of which every deployment has its own copy.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::state::Entry;
use crate::store::{Store, unless_absent};

/// The copies that are put aside.
#[derive(Clone, Copy)]
pub enum Saved<'a> {
    /// What the host was installed with, and what a transient `/etc` starts from.
    Installed,
    Of(&'a Entry),
}

pub fn save(store: &Store, copy: Saved) -> Result<()> {
    replace(&path(store, copy), &store.root().join("etc")).context("saving /etc")
}

pub fn restore(store: &Store, copy: Saved) -> Result<()> {
    replace(&store.root().join("etc"), &path(store, copy)).context("restoring /etc")
}

fn path(store: &Store, copy: Saved) -> PathBuf {
    store.path("saved-etc").join(match copy {
        Saved::Installed => "installed".to_owned(),
        Saved::Of(entry) => entry.serial.to_string(),
    })
}

fn replace(target: &Path, source: &Path) -> Result<()> {
    unless_absent(fs::remove_dir_all(target))?;
    fs::create_dir_all(target)?;
    for child in fs::read_dir(source)? {
        let child = child?;
        let (kind, target) = (child.file_type()?, target.join(child.file_name()));
        if kind.is_dir() {
            replace(&target, &child.path())?;
        } else if kind.is_symlink() {
            std::os::unix::fs::symlink(fs::read_link(child.path())?, target)?;
        } else {
            fs::copy(child.path(), target)?;
        }
    }
    Ok(())
}
