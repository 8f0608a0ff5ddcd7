//! The `ostree admin` commands that act on deployments. None of them touches `/ostree/bootc`.

use anyhow::{Context, Result, bail, ensure};

use super::say;
use crate::power;
use crate::state::State;
use crate::store::Session;

pub fn run(session: &Session, args: &[String]) -> Result<()> {
    let args: Vec<_> = args.iter().map(String::as_str).collect();
    let _sysroot = session.lock_sysroot()?;
    session.update(|state| {
        ensure!(!state.options.not_ostree && !state.options.composefs, "Not currently booted into an OSTree system");
        ensure!(!state.options.read_only, "Remounting /sysroot read-write: Read-only file system");
        match args[..] {
            ["admin", "lock-finalization"] => {
                ensure!(!session.store.faults()?.lock_fails, "Locking finalization: Input/output error");
                set_lock(state, true)
            }
            ["admin", "lock-finalization", "--unlock"] => set_lock(state, false),
            ["admin", "undeploy", index] => {
                undeploy(state, index.parse().with_context(|| format!("Invalid index: {index}"))?)
            }
            ["admin", "prepare-soft-reboot", "--reset"] => power::set_next_root(&session.store, state, None),
            _ => bail!("Unknown command or option in {args:?}"),
        }
    })
}

fn set_lock(state: &mut State, locked: bool) -> Result<()> {
    state.staged.as_mut().context("No staged deployment")?.locked = locked;
    say(if locked {
        "Staged deployment is now finalization locked"
    } else {
        "Staged deployment is now queued to apply on shutdown"
    });
    Ok(())
}

/// `index` counts in boot order, so 0 is the staged deployment only while there is one.
fn undeploy(state: &mut State, index: usize) -> Result<()> {
    enum Role {
        Staged,
        Booted,
        Rollback,
    }
    let order = [
        (Role::Staged, state.staged.is_some()),
        (Role::Rollback, state.rollback_queued),
        (Role::Booted, true),
        (Role::Rollback, state.rollback.is_some() && !state.rollback_queued),
    ];
    match order.into_iter().filter_map(|(role, present)| present.then_some(role)).nth(index) {
        Some(Role::Staged) => state.staged = None,
        Some(Role::Rollback) => (state.rollback, state.rollback_queued) = (None, false),
        Some(Role::Booted) => bail!("Cannot undeploy currently booted deployment {index}"),
        None => bail!("Out of range deployment index {index}"),
    }
    say(format_args!("Deleted deployment {index}"));
    Ok(())
}
