//! The host's files, reached under `--host-root`.

use std::{
    fs,
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use anyhow::Context;
use nix::{
    errno::Errno,
    fcntl::{OFlag, OpenHow, ResolveFlag, openat2},
};

use super::Host;

impl Host {
    pub(super) fn read(&self, path: &str) -> anyhow::Result<Option<String>> {
        let bytes = unless_missing(read_within(&self.flags.host_root, path));
        let bytes = bytes.with_context(|| format!("cannot read /{path} on the host"))?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// A link counts, wherever it leads.
    pub(super) fn exists(&self, path: &str) -> bool {
        self.flags.host_root.join(path).symlink_metadata().is_ok()
    }

    /// Replaces a file in one step, readable by root alone. `None` removes it.
    pub(super) fn write(&self, path: &str, content: Option<&str>) -> anyhow::Result<()> {
        self.replace(path, content, 0o600)
    }

    /// For unit files, which systemd wants everyone to be able to read.
    pub(super) fn write_public(&self, path: &str, content: &str) -> anyhow::Result<()> {
        self.replace(path, Some(content), 0o644)
    }

    fn replace(&self, path: &str, content: Option<&str>, mode: u32) -> anyhow::Result<()> {
        let target = self.flags.host_root.join(path);
        let draft = target.with_extension("bootc-rollout");
        let write = || {
            unless_missing(fs::remove_file(&draft))?;
            let Some(content) = content else { return unless_missing(fs::remove_file(&target)).map(drop) };
            fs::create_dir_all(target.parent().unwrap_or(&target))?;
            let mut file = fs::OpenOptions::new().write(true).create_new(true).mode(mode).open(&draft)?;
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
}

/// A plain read would resolve an absolute symbolic link in our root, not the host's.
fn read_within(root: &Path, path: &str) -> io::Result<Vec<u8>> {
    let how = OpenHow::new().flags(OFlag::O_RDONLY | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_IN_ROOT);
    match openat2(fs::File::open(root)?, path, how) {
        Ok(file) => {
            let mut bytes = Vec::new();
            fs::File::from(file).read_to_end(&mut bytes).map(|_| bytes)
        }
        // Kernels before 5.6 lack the call, and a rename elsewhere can make it give up.
        Err(Errno::ENOSYS | Errno::EPERM | Errno::EAGAIN) => fs::read(root.join(path)),
        Err(error) => Err(error.into()),
    }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_absolute_link_is_followed_on_the_host() {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("config.json"), "the host's").unwrap();
        std::os::unix::fs::symlink("/config.json", root.path().join("auth.json")).unwrap();
        assert_eq!(read_within(root.path(), "auth.json").unwrap(), b"the host's");
    }
}
