//! What the agent knows only by having been running. Losing it costs a retry, never safety.

use std::time::Duration;

use bootc_model::{
    record::Gate,
    time::{after, doubled},
};
use jiff::Timestamp;

use super::Evictions;
use crate::{host::HostAction, timers::Timers};

#[derive(Clone, Debug, Default, Hash)]
pub struct Memory {
    /// A random number, for jitter.
    pub chance: u16,
    /// The gate of the Node with this UID, for a node in no pool, which has no record.
    pub gate: Option<(String, Gate)>,
    /// The last host action, if it failed.
    pub host_retry: Option<HostRetry>,
    pub evictions: Evictions,
    /// Not every host's status tells.
    pub unlocked: bool,
    pub reboot_asked_at: Option<Timestamp>,
    pub finalize_log: Option<String>,
    /// When the wall clock was last set, by its new time.
    pub clock_set_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Hash)]
pub struct HostRetry {
    pub error: String,
    pub attempts: u32,
    pub until: Timestamp,
}

impl Memory {
    pub fn note_host_action(
        &mut self,
        action: &HostAction,
        outcome: Result<(), String>,
        timers: &Timers,
        now: Timestamp,
    ) {
        match (&outcome, action) {
            (Ok(()), HostAction::Unlock { .. }) => self.unlocked = true,
            (Ok(()), HostAction::Reboot { .. }) => self.reboot_asked_at = Some(now),
            _ => {}
        }
        let attempts = self.host_retry.as_ref().map_or(1, |retry| retry.attempts.saturating_add(1));
        let until = after(now, self.jittered(doubled(timers.staging_backoff, attempts)));
        self.host_retry = outcome.err().map(|error| HostRetry { error, attempts, until });
    }

    /// Nothing that was timed by the old clock may fire a timeout, or put one off.
    pub fn note_clock_step(&mut self, now: Timestamp) {
        let retry = self.host_retry.as_mut().map(|retry| &mut retry.until);
        let (tried, refused) = (self.evictions.tried_at.as_mut(), self.evictions.refused_since.as_mut());
        let unreadable = self.evictions.unreadable.as_mut().map(|(_, tried)| tried);
        for time in [retry, tried, refused, unreadable, self.reboot_asked_at.as_mut()].into_iter().flatten() {
            *time = now;
        }
        self.clock_set_at = Some(now);
    }

    /// Between a half and one and a half of `wait`.
    pub(crate) fn jittered(&self, wait: Duration) -> Duration {
        wait.mul_f64(0.5 + f64::from(self.chance) / 65536.0)
    }
}
