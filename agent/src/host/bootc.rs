//! Asking bootc for its status, and making up for the versions and backends that misreport it.

use bootc_agent_rules::host::Status;
use bootc_model::{
    cause::{Cause, Reason},
    text::one_line,
};

use super::{Host, command::CommandError};

/// Earlier ones do not mark their changes on `/ostree/bootc`.
const OLDEST: [u32; 3] = [1, 1, 4];
/// The booted digest, and what `rollbackQueued` first said under it.
const BOOT_ORDER_FILE: &str = "run/bootc-rollout/boot-order";

impl Host {
    /// The status as bootc gives it. Changes nothing on the host.
    pub async fn reported_status(&self) -> Result<Status, Cause> {
        self.check_access()
            .map_err(|error| Reason::HostUnreadable.because(format!("Cannot read the host: {error}")))?;
        // A bootc that knows of locks is recent, and is spared the question.
        match self.ask_for_status().await {
            Ok(status) if status.booted.as_ref().is_some_and(|booted| booted.locked.is_none()) => {
                Ok(Status { too_old: self.too_old().await, ..status })
            }
            Err(cause) if cause.reason == Reason::HostUnreadable => Err(self.too_old().await.unwrap_or(cause)),
            other => other,
        }
    }

    /// On composefs, `rollbackQueued` is the opposite of the truth under some boot loaders. A boot begins with none
    /// queued, so what counts is whether the value has changed since.
    pub(super) async fn status(&self) -> Result<Status, Cause> {
        let mut status = self.reported_status().await?;
        if let Some(booted) = status.booted.as_ref().filter(|booted| booted.composefs) {
            status.rollback_queued ^= self
                .first_report(&booted.digest.to_string(), status.rollback_queued)
                .map_err(|error| Reason::HostUnreadable.because(format!("Cannot read the host: {error:#}")))?;
        }
        Ok(status)
    }

    fn first_report(&self, booted: &str, queued: bool) -> anyhow::Result<bool> {
        let first = self.read(BOOT_ORDER_FILE)?.and_then(|text| text.strip_prefix(booted)?.trim().parse().ok());
        if first.is_none() {
            self.write(BOOT_ORDER_FILE, Some(&format!("{booted} {queued}\n")))?;
        }
        Ok(first.unwrap_or(queued))
    }

    async fn ask_for_status(&self) -> Result<Status, Cause> {
        let output =
            self.run("bootc", &["status", "--json", "--format-version", "1"]).await.map_err(|error| match error {
                CommandError::NotFound(_) => {
                    Reason::NotBootcHost.because("The host has no `bootc` program, so it is not a bootc host.")
                }
                CommandError::TimedOut { .. } => {
                    Reason::HostBusy.because(format!("Another bootc command is running on the host: {error}."))
                }
                _ => Reason::HostUnreadable.because(format!("Cannot read the host: {error}")),
            })?;
        // Up to 1.6, a line about waiting for the lock comes first.
        Status::parse(&output[output.find('{').unwrap_or(0)..]).map_err(|error| {
            Reason::HostUnreadable.because(format!("Cannot understand the output of `bootc status`: {error}"))
        })
    }

    async fn too_old(&self) -> Option<Cause> {
        refusal(&self.run("bootc", &["--version"]).await.ok()?)
    }
}

fn refusal(printed: &str) -> Option<Cause> {
    let version = printed.strip_prefix("bootc ")?.split_whitespace().next()?;
    let numbers: Vec<u32> = version.split(['.', '-', '+']).take(3).map(|it| it.parse().ok()).collect::<Option<_>>()?;
    let [major, minor, patch] = OLDEST;
    (numbers[..] < OLDEST[..]).then(|| {
        Reason::BootcTooOld.because(format!(
            "The host has bootc {}, and the oldest that is supported is {major}.{minor}.{patch}. \
             Operation it by hand once, or take it out of the pool.",
            one_line(version, 40)
        ))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn versions_are_compared_by_their_numbers() {
        for (version, refused) in
            [("0.1.16", true), ("1.1.3", true), ("1.1.4", false), ("1.1.10", false), ("1.16.9-2", false), ("?", false)]
        {
            let refusal = super::refusal(&format!("bootc {version}\n"));
            assert_eq!(refusal.is_some_and(|cause| cause.message.contains(version)), refused, "{version}");
        }
    }
}
