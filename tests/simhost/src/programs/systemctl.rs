//! `systemctl show`, `stop`, `reset-failed`, `daemon-reload`, `reboot`, `soft-reboot` and `start reboot.target`.

use anyhow::{Result, bail, ensure};

use super::args::Args;
use super::{Exit, say};
use crate::power;
use crate::process::Process;
use crate::state::Phase;
use crate::store::Session;
use crate::unit_file;
use crate::units::{self, Activity, Outcome, Unit};
use crate::update_timer;

const KUBELET: &str = "kubelet.service";

type Properties = Vec<(&'static str, String)>;

pub fn run(session: &Session, args: &[String]) -> Result<()> {
    let args = Args::parse(
        args,
        &["--property|-p=", "--timestamp=", "--value", "--no-pager", "--quiet|-q", "--job-mode=", "--no-block"],
    )?;
    match args.operands[..] {
        ["show"] => show(&args, manager_properties(session, args.value("--timestamp") == Some("unix"))?),
        ["show", unit] => show(&args, unit_properties(session, unit)?),
        ["stop", unit] => stop(session, unit)?,
        ["reset-failed", unit] => reset_failed(session, unit)?,
        ["daemon-reload"] => session.update(|state| update_timer::load(&session.store, state))?,
        [verb @ ("reboot" | "soft-reboot")] => reboot(session, verb == "soft-reboot", false)?,
        ["start", "reboot.target"] => reboot(session, false, true)?,
        _ => bail!("Unknown command verb or wrong number of arguments in {:?}", args.operands),
    }
    Ok(())
}

/// Properties come in systemd's order, not the caller's, and an unknown one is left out silently.
fn show(args: &Args, properties: Properties) {
    let wanted: Vec<_> = args.values("--property").flat_map(|list| list.split(',')).collect();
    for (name, value) in properties {
        if wanted.is_empty() || wanted.contains(&name) {
            say(if args.has("--value") { value } else { format!("{name}={value}") });
        }
    }
}

fn manager_properties(session: &Session, unix_time: bool) -> Result<Properties> {
    let state = session.state()?;
    let started = if unix_time {
        format!("@{}", state.userspace_started)
    } else {
        jiff::Timestamp::from_second(state.userspace_started)?.strftime("%a %F %T UTC").to_string()
    };
    let system_state = if state.phase == Phase::Up { "running" } else { "stopping" };
    let mut properties = vec![("UserspaceTimestamp", started), ("SystemState", system_state.to_owned())];
    if !session.store.faults()?.no_soft_reboot_counter {
        properties.push(("SoftRebootsCount", state.soft_reboots.to_string()));
    }
    Ok(properties)
}

fn unit_properties(session: &Session, name: &str) -> Result<Properties> {
    let state = session.state()?;
    let unit = state.units.get(name);
    let (active, sub) = match unit {
        Some(unit) => unit.states(),
        None if name == update_timer::TIMER && state.options.update_timer => ("active", "waiting"),
        None if name == KUBELET && state.kubelet_runs() => ("active", "running"),
        None => ("inactive", "dead"),
    };
    let has_file = [update_timer::TIMER, update_timer::SERVICE, KUBELET].contains(&name)
        || unit_file::find(&session.store, name).is_some();
    let load = if unit.is_some() || has_file { "loaded" } else { "not-found" };
    let drop_ins = state.update_drop_ins.keys().filter(|_| name == update_timer::SERVICE);
    let drop_ins = Vec::from_iter(drop_ins.cloned()).join(" ");
    let properties = [
        ("Result", unit.map_or(Outcome::Success, |unit| unit.outcome).name()),
        ("LoadState", load),
        ("ActiveState", active),
        ("SubState", sub),
        ("DropInPaths", &drop_ins),
        ("InvocationID", unit.map_or("", |unit| &unit.invocation)),
    ];
    Ok(properties.map(|(name, value)| (name, value.to_owned())).into())
}

fn stop(session: &Session, name: &str) -> Result<()> {
    let supervisor = session.update(|state| match state.units.get_mut(name) {
        Some(unit) => units::stop(&session.store, name, unit),
        None if unit_file::find(&session.store, name).is_some() => Ok(None),
        None => Err(Exit { code: 5, message: format!("Failed to stop {name}: Unit {name} not loaded.") }.into()),
    })?;
    if let Some(mut supervisor) = supervisor {
        supervisor.wait()?;
    }
    // A second stop may have taken over from ours.
    session.wait_while(|state, _| {
        let stopping = state.units.get(name).filter(|unit| matches!(unit.activity, Activity::Stopping { .. }));
        stopping.and_then(Unit::supervisor).is_some_and(Process::is_alive)
    })
}

fn reset_failed(session: &Session, name: &str) -> Result<()> {
    session.update(|state| {
        let Some(unit) = state.units.get(name) else {
            bail!("Failed to reset failed state of unit {name}: Unit {name} not loaded.");
        };
        if unit.activity == Activity::Failed {
            state.units.remove(name);
        }
        Ok(())
    })
}

pub fn reboot(session: &Session, soft: bool, past_inhibitors: bool) -> Result<()> {
    let faults = session.store.faults()?;
    ensure!(!faults.ignore_reboot, "Call to Reboot failed: Connection timed out");
    ensure!(past_inhibitors || !faults.reboot_inhibited, "Operation inhibited. Please retry after closing inhibitors.");
    session.update(|state| power::request_reboot(&session.store, state, soft, session.by_hand))
}
