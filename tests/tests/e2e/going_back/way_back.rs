//! What the tests of going back share: questions about a host's past, and about where it ended.

use promises::{History, HostEvent};

use crate::{failures::groups::*, support::*};

pub const WATCHDOG_UNITS: [&str; 2] = ["bootc-rollout-watchdog.timer", "bootc-rollout-watchdog.service"];

/// How many times the host ran the toggle `bootc rollback`.
pub fn toggles(history: &History, node: &str) -> usize {
    let is_toggle = |event: &_| matches!(event, HostEvent::Command { argv, .. } if argv == &["bootc", "rollback"]);
    history.host_events(node).filter(|(_, event)| is_toggle(event)).count()
}

pub fn was_disturbed(history: &History, node: &str) -> bool {
    history.reboots(node) > 0 || versions(history, node).any(|(_, node)| node.is_cordoned())
}

/// Waits until the pool is halted for a reason with these words.
pub async fn wait_halted(s: &Scenario, pool: &str, why: &str) -> Result<Object> {
    let halted = |pool: &Object| {
        pool["status"]["haltReason"].as_str().is_some_and(|reason| reason.contains(why))
            && pool.condition("Stalled")["status"] == "True"
    };
    s.wait(Kind::Pool, pool, &format!("a halt with {why:?}"), halted).await
}

/// Waits until the node gives this reason on the first image, with neither cordon nor slot.
pub async fn wait_back_in_service(s: &Scenario, name: &str, reason: &str) -> Result<Object> {
    let is_back = |node: &Object| {
        matches!(node.ours("phase"), "Failed" | "UpToDate") && node.ours("reason") == reason && !node.is_cordoned()
    };
    let node = s.wait(Kind::Node, name, &format!("{reason}, in service"), is_back).await?;
    until(&format!("the slot of {name} to be freed"), async || Ok(slot_of(s, name).await?.is_none())).await?;
    ensure!(s.booted(name)? == FIRST_IMAGE, "{name} runs {}", s.booted(name)?);
    Ok(node)
}

pub async fn is_active(s: &Scenario, node: &str, unit: &str) -> Result<bool> {
    let shown = s.machine(node)?.run(&["systemctl", "show", "--value", "--property=ActiveState", unit]).await?;
    Ok(shown.stdout != b"inactive\n")
}

pub async fn ensure_no_watchdog(s: &Scenario, node: &str) -> Result<()> {
    let root = s.machine(node)?.host().root();
    for file in ["var/lib/bootc-rollout", "run/bootc-rollout-watchdog.json"] {
        ensure!(!root.join(file).exists(), "{node} has /{file}");
    }
    for unit in WATCHDOG_UNITS {
        for directory in ["etc/systemd/system", "etc/systemd/system/timers.target.wants"] {
            ensure!(root.join(directory).join(unit).symlink_metadata().is_err(), "{node} has /{directory}/{unit}");
        }
        ensure!(!is_active(s, node, unit).await?, "{unit} is active on {node}");
    }
    Ok(())
}
