//! What the loop asks of a host.

use std::time::SystemTime;

use bootc_agent_rules::host::{HostAction, HostView};

/// The benchmarks have thousands in memory.
#[expect(async_fn_in_trait, reason = "the loop runs on one thread")]
pub trait Machine {
    async fn observe(&self) -> HostView;
    /// When bootc last staged or rolled back. It does not mark a lock or a discard.
    fn changed_at(&self) -> Option<SystemTime>;
    fn has_reboot_flag(&self) -> bool;
    /// Those of `units` that are active. One whose state cannot be read is not.
    async fn active_units(&self, units: &[String]) -> Vec<String>;
    /// Why the last boot did not finalize its update, as far as the journal knows.
    async fn finalize_log(&self, soft: bool) -> String;
    async fn perform(&self, action: &HostAction) -> anyhow::Result<()>;
}
