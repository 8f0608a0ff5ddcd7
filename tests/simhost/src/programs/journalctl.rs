//! `journalctl`, which selects by boot, unit and invocation, and prints bare messages.

use anyhow::{Context, Result, bail, ensure};

use super::args::Args;
use super::say;
use crate::journal;
use crate::state::State;
use crate::store::Session;

pub fn run(session: &Session, args: &[String]) -> Result<()> {
    let args =
        Args::parse(args, &["--no-pager", "--quiet|-q", "--output|-o=", "--lines|-n=", "--boot|-b=", "--unit|-u="])?;
    ensure!(args.value("--output").is_none_or(|mode| mode == "cat"), "only --output=cat is simulated");
    let state = session.state()?;
    let boot = args.value("--boot").map(|offset| boot(&state, offset)).transpose()?;
    let unit = args.value("--unit");
    let invocation = match args.operands[..] {
        [] => None,
        [field] if let Some(id) = field.strip_prefix("_SYSTEMD_INVOCATION_ID=") => Some(id),
        _ => bail!("Failed to add match {:?}: Invalid argument", args.operands),
    };
    let limit = args.value("--lines").map(str::parse).transpose().context("Failed to parse --lines")?;

    let mut lines = journal::read(&session.store)?;
    lines.retain(|line| {
        boot.is_none_or(|boot| line.boot == boot)
            && unit.is_none_or(|unit| line.unit == unit)
            && invocation.is_none_or(|id| line.invocation.as_deref() == Some(id))
    });
    let skipped = limit.map_or(0, |limit| lines.len().saturating_sub(limit));
    lines.iter().skip(skipped).for_each(|line| say(&line.message));
    Ok(())
}

/// The number of the boot that `offset`, which is zero or negative, counts back to.
fn boot(state: &State, offset: &str) -> Result<u32> {
    let offset = offset.parse().with_context(|| format!("Failed to parse boot descriptor '{offset}'"))?;
    let oldest = if state.options.volatile_journal { state.boots } else { 1 };
    let boot = state.boots.checked_add_signed(offset).filter(|boot| (oldest..=state.boots).contains(boot));
    boot.with_context(|| format!("No journal boot entry found for the specified boot ({offset})."))
}
