//! What a real bootc said of itself through a run. The simulated host's tests replay it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::{Value, json};

use crate::guest::Guest;
use crate::images::Os;

/// Something that happens to the host. In a command, `{name}` stands for that image's reference.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Event {
    Pushed(Os),
    RegistryUp(bool),
    Ran(String),
    Failed(String),
}

#[derive(Default)]
pub struct Recordings {
    /// Since the last recording.
    events: Vec<Event>,
    taken: Vec<(&'static str, Value)>,
}

impl Recordings {
    pub fn note(&mut self, event: Event) {
        self.events.push(event);
    }

    pub async fn take(&mut self, name: &'static str, guest: &mut Guest) -> Result<()> {
        let status = guest.run("bootc status --json --format-version 1").await?;
        let status: Value = serde_json::from_str(&status).with_context(|| format!("bootc status printed {status}"))?;
        let (flag, _) = guest.attempt("test -e /run/reboot-required").await?;
        let after = std::mem::take(&mut self.events);
        self.taken.push((name, json!({"after": after, "rebootRequired": flag, "status": status})));
        Ok(())
    }

    /// Replaces `dir` with one file for each, numbered in order.
    pub fn save(&self, dir: &Path) -> Result<()> {
        if dir.exists() {
            fs::remove_dir_all(dir)?;
        }
        fs::create_dir(dir)?;
        for (number, (name, recording)) in (1..).zip(&self.taken) {
            fs::write(dir.join(format!("{number:02}-{name}.json")), format!("{recording:#}\n"))?;
        }
        Ok(())
    }
}
