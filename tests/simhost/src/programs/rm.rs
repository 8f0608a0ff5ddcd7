//! `rm -f`, on the host's files and no others.

use std::path::{Component, Path};

use anyhow::{Result, bail, ensure};

use crate::store::Session;

pub fn run(session: &Session, args: &[String]) -> Result<()> {
    let [force, paths @ ..] = args else { bail!("rm: missing operand") };
    ensure!(force == "-f", "rm: only -f is simulated");
    for path in paths {
        let inside = Path::new(path).strip_prefix("/")?;
        ensure!(inside.components().all(|part| matches!(part, Component::Normal(_))), "rm: {path} is not a plain path");
        match std::fs::remove_file(session.store.root().join(inside)) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => bail!("rm: cannot remove {path}: {error}"),
            _ => {}
        }
    }
    Ok(())
}
