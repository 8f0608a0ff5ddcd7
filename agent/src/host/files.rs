//! The host's files, reached under `--host-root`.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    time::SystemTime,
};

use anyhow::Context;

use super::Host;

impl Host {
    pub(super) fn read(&self, path: &str) -> anyhow::Result<Option<String>> {
        let bytes = unless_missing(fs::read(self.flags.host_root.join(path)));
        let bytes = bytes.with_context(|| format!("cannot read /{path} on the host"))?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// Replaces a file in one step, readable by root alone. `None` removes it.
    pub(super) fn write(&self, path: &str, content: Option<&str>) -> anyhow::Result<()> {
        let target = self.flags.host_root.join(path);
        let draft = target.with_extension("bootc-rollout");
        let write = || {
            unless_missing(fs::remove_file(&draft))?;
            let Some(content) = content else { return unless_missing(fs::remove_file(&target)).map(drop) };
            fs::create_dir_all(target.parent().unwrap_or(&target))?;
            let mut file = fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
            file.write_all(content.as_bytes())?;
            file.sync_all()?;
            fs::rename(&draft, &target)
        };
        write().with_context(|| format!("cannot write /{path} on the host"))
    }

    /// Removes a directory of ours, unless something is still in it.
    pub(super) fn prune(&self, directory: &str) {
        fs::remove_dir(self.flags.host_root.join(directory)).ok();
    }

    /// When bootc last staged or rolled back. It does not mark a lock or a discard.
    pub fn changed_at(&self) -> Option<SystemTime> {
        fs::metadata(self.flags.host_root.join("ostree/bootc")).and_then(|metadata| metadata.modified()).ok()
    }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
