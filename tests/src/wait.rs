//! Waiting for a condition, with a deadline.

use std::time::Duration;

use anyhow::{Context, Result};

/// Generous, because several testbeds may be sharing two cores.
const PATIENCE: Duration = Duration::from_secs(240);
const INTERVAL: Duration = Duration::from_millis(50);

/// Polls until `check` gives a value. An error from `check` ends the wait.
pub(crate) async fn value<T, F>(what: &str, mut check: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<Option<T>>>,
{
    let poll = async {
        loop {
            if let Some(value) = check().await? {
                return Ok(value);
            }
            tokio::time::sleep(INTERVAL).await;
        }
    };
    tokio::time::timeout(PATIENCE, poll)
        .await
        .ok()
        .with_context(|| format!("waited {}s for {what}", PATIENCE.as_secs()))?
}

/// Polls until `check` holds. An error from `check` ends the wait.
pub(crate) async fn until(what: &str, mut check: impl FnMut() -> Result<bool>) -> Result<()> {
    value(what, || std::future::ready(check().map(|holds| holds.then_some(())))).await
}
