//! The host's systemd: our transient units, the boot's identity and the journal.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use bootc_agent_rules::host::{System, Unit};
use bootc_model::{operation::BootIdentity, text::one_line};
use jiff::Timestamp;

use super::{Host, command::CommandError};

const TASK_UNIT: &str = "bootc-rollout-task.service";

impl Host {
    pub(super) async fn system(&self) -> anyhow::Result<System> {
        let mut shown =
            self.show(&["--property=SoftRebootsCount,UserspaceTimestamp,SystemState", "--timestamp=unix"]).await;
        if let Err(error) = &shown
            && let Some(CommandError::Failed { output, .. }) = error.downcast_ref()
            && (output.contains("timestamp") || output.contains("unix"))
        {
            // Too old for that option, and so too old for soft reboots.
            shown = self.show(&["--property=SystemState"]).await;
        }
        let shown = shown?;
        let id = self
            .read("proc/sys/kernel/random/boot_id")?
            .context("there is no boot ID under --host-root, which must be the host's root with its /proc mounted")?;
        let started = shown.get("UserspaceTimestamp").and_then(|time| time.strip_prefix('@')?.parse().ok());
        Ok(System {
            boot: BootIdentity {
                id: id.trim().to_owned(),
                soft_reboots: shown.get("SoftRebootsCount").and_then(|count| count.parse().ok()),
            },
            started: started.and_then(|second| Timestamp::from_second(second).ok()),
            stopping: shown.get("SystemState").is_some_and(|state| state == "stopping"),
        })
    }

    pub(super) async fn unit(&self, name: &str) -> anyhow::Result<Unit> {
        let shown = self.show(&["--property=LoadState,ActiveState,SubState,Result,InvocationID", "--", name]).await?;
        let property = |key: &str| shown.get(key).map_or("", String::as_str);
        Ok(match property("ActiveState") {
            "inactive" => Unit::Absent,
            "active" => Unit::Succeeded,
            "failed" => {
                // The unit's journal holds the lines of earlier runs too.
                let log = self.journal(&[&format!("_SYSTEMD_INVOCATION_ID={}", property("InvocationID"))]).await;
                Unit::Failed { log: format!("{log} ({})", property("Result")) }
            }
            "" => bail!("systemctl gave no state for {name}"),
            _ => Unit::Running,
        })
    }

    /// Starts `command` as a unit that outlives the agent, and does not count against its memory.
    pub(super) async fn start_unit(
        &self,
        name: &str,
        options: &[&str],
        command: &[&str],
        seconds: u64,
    ) -> anyhow::Result<()> {
        let (unit, timeout) = (format!("--unit={name}"), format!("--property=TimeoutStartSec={}", seconds.max(1)));
        let common = ["--quiet", &unit, "--description=bootc-rollout", "--property=Type=oneshot", &timeout];
        self.run("systemd-run", &[&common, options, &["--"], command].concat()).await?;
        Ok(())
    }

    /// Runs a short command that changes the host. Under SELinux, bootc gets
    /// the rights for that only when systemd starts it.
    pub(super) async fn run_task(&self, command: &[&str]) -> anyhow::Result<()> {
        self.clear_unit(TASK_UNIT).await?;
        let started = self.start_unit(TASK_UNIT, &[], command, self.flags.host_command_timeout.as_secs()).await;
        if started.is_err() {
            let unit = self.unit(TASK_UNIT).await?;
            self.clear_unit(TASK_UNIT).await?;
            if let Unit::Failed { log } = unit {
                bail!("`{}` failed: {log}", command.join(" "));
            }
        }
        started
    }

    /// Stops a unit and makes systemd forget it.
    pub(super) async fn clear_unit(&self, name: &str) -> anyhow::Result<()> {
        // Either command fails if the unit goes away first, so the state after them is the judge.
        let mut last = Ok(String::new());
        for verb in ["stop", "reset-failed"] {
            if self.unit(name).await? == Unit::Absent {
                return Ok(());
            }
            last = last.and(self.run("systemctl", &[verb, "--", name]).await);
        }
        if self.unit(name).await? != Unit::Absent {
            last?;
            bail!("{name} is still there after it was stopped");
        }
        Ok(())
    }

    /// The end of the matching journal lines; empty if there are none or they cannot be read.
    pub(super) async fn journal(&self, matches: &[&str]) -> String {
        let options = ["--no-pager", "--quiet", "--output=cat", "--lines=20"];
        let lines = self.run("journalctl", &[&options, matches].concat()).await.unwrap_or_default();
        gist(&lines)
    }

    pub(super) async fn show(&self, arguments: &[&str]) -> anyhow::Result<BTreeMap<String, String>> {
        let output = self.run("systemctl", &[&["show"], arguments].concat()).await?;
        Ok(output
            .lines()
            .filter_map(|line| line.split_once('='))
            .map(|(key, value)| (key.into(), value.into()))
            .collect())
    }
}

/// The last lines that a unit's command printed, which hold its cause.
fn gist(journal: &str) -> String {
    let is_systemds = |line: &str| {
        ["Start", "Stopp", "Finished ", "Failed to start "].iter().any(|start| line.starts_with(start))
            || line.contains(".service: ")
    };
    // Our unit tries to lock however the switch has ended.
    let is_the_locks = |line: &str| line == "error: No staged deployment" || line.ends_with(" finalization locked");
    let lines: Vec<_> = journal.lines().filter(|line| !is_systemds(line) && !is_the_locks(line)).collect();
    let text = lines[lines.len().saturating_sub(5)..].join(" ");
    let start = text.char_indices().rev().nth(600).map_or(0, |(index, _)| index);
    one_line(&text[start..], 601)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_gist_of_a_journal_is_what_the_command_said() {
        let journal = "Stopping a.service - A...\nerror: No space left\na.service: Failed with result \
                       'exit-code'.\nStaged deployment is now finalization locked\nStopped a.service - A.\n";
        assert_eq!(super::gist(journal), "error: No space left");
    }
}
