//! The journal: what units printed, and what systemd said about them.

use std::fs::File;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::store::{Store, append_line, read_lines};

const FILE: &str = "journal.jsonl";

#[derive(Serialize, Deserialize)]
pub struct Line {
    /// [`crate::state::State::boots`] at the time; a soft reboot starts no new boot.
    pub boot: u32,
    pub unit: String,
    /// `_SYSTEMD_INVOCATION_ID`, which systemd's own remarks about a unit lack.
    pub invocation: Option<String>,
    pub message: String,
}

pub fn write(store: &Store, boot: u32, unit: &str, invocation: Option<&str>, message: &str) -> Result<()> {
    let line =
        Line { boot, unit: unit.to_owned(), invocation: invocation.map(str::to_owned), message: message.to_owned() };
    append_line(&store.path(FILE), &line)
}

pub fn read(store: &Store) -> Result<Vec<Line>> {
    Ok(read_lines(&store.path(FILE), 0)?.0)
}

pub fn clear(store: &Store) -> Result<()> {
    File::create(store.path(FILE))?;
    Ok(())
}
