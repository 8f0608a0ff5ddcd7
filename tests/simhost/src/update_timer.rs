//! `bootc-fetch-apply-updates.timer` and its service, which upgrades the host and reboots it.

use std::fs;

use anyhow::{Context, Result};

use crate::state::State;
use crate::store::{Session, Store};
use crate::units::{self, Exec, Service};

pub const TIMER: &str = "bootc-fetch-apply-updates.timer";
pub const SERVICE: &str = "bootc-fetch-apply-updates.service";

/// Reads the service's drop-ins, as systemd does at a boot or a reload and at no other time.
pub fn load(store: &Store, state: &mut State) -> Result<()> {
    state.update_drop_ins.clear();
    for base in ["etc", "run", "usr/lib"] {
        let directory = format!("{base}/systemd/system/{SERVICE}.d");
        for file in fs::read_dir(store.root().join(&directory)).into_iter().flatten() {
            let file = file?;
            let path = format!("/{directory}/{}", file.file_name().display());
            if path.ends_with(".conf") {
                state.update_drop_ins.insert(path, fs::read_to_string(file.path())?);
            }
        }
    }
    Ok(())
}

/// Starts the service, unless a condition fails.
pub fn start(session: &Session) -> Result<()> {
    let state = session.state()?;
    let lines = state.update_drop_ins.values().flat_map(|text| text.lines());
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#') && *line != "[Unit]") {
        let absent = line.strip_prefix("ConditionPathExists=!/").with_context(|| format!("{line} is not simulated"))?;
        if session.store.root().join(absent).exists() {
            return Ok(());
        }
    }
    let args = ["upgrade", "--apply", "--quiet"].map(str::to_owned).into();
    let start = vec![Exec { program: "bootc".to_owned(), args, may_fail: false }];
    // To the promise checker, whatever is not the product is a person.
    units::start(session, SERVICE, Service { start, by_hand: true, ..Service::default() }).map(drop)
}
