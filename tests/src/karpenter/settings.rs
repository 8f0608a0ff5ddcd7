//! What the stand-in does of its own accord, and how fast.

use std::time::Duration;

/// Can be changed while the stand-in runs. Brackets give Karpenter's own values.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Whether empty nodes are removed.
    pub consolidate: bool,
    /// Whether a claim that was marked as drifted is replaced, or only carries the condition.
    pub replace_drifted: bool,
    pub repair: Repair,
    /// Loses the next write of `Registered=True`, so that the Node is patched again.
    pub lose_registration: bool,
    /// Between two looks at the cluster (10 s).
    pub pass_interval: Duration,
    /// From `Launched=True` until the machine is switched on.
    pub launch_delay: Duration,
    /// Until an unregistered claim is deleted (15 min).
    pub registration_timeout: Duration,
    /// How long a node must have been empty (0 s).
    pub consolidate_after: Duration,
    /// From choosing an empty node to the second look at it (15 s).
    pub validation_delay: Duration,
    /// For a replacement to be initialized (10 min).
    pub replacement_timeout: Duration,
    /// How long a node may be not Ready before it is repaired (10 to 30 min).
    pub repair_toleration: Duration,
    /// For a node that is repaired by a reboot to be Ready (20 min).
    pub reboot_timeout: Duration,
    /// The least that a drain takes (5 s).
    pub shortest_drain: Duration,
    /// How long past its grace period a terminating pod is waited for (1 min).
    pub stuck_pod_after: Duration,
}

/// What happens to a node that stays not Ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repair {
    Off,
    /// As up to v1.14: the claim is deleted, whatever the annotations and budgets say.
    Forceful,
    /// As from v1.15: `do-not-repair` and the budget hold, and a replacement comes first.
    Replace,
    /// Like `Replace`, but the machine is rebooted in place.
    Reboot,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            consolidate: false,
            replace_drifted: true,
            repair: Repair::Off,
            lose_registration: false,
            pass_interval: Duration::from_millis(100),
            launch_delay: Duration::ZERO,
            registration_timeout: Duration::from_secs(120),
            consolidate_after: Duration::ZERO,
            validation_delay: Duration::from_secs(2),
            replacement_timeout: Duration::from_secs(120),
            repair_toleration: Duration::from_secs(10),
            reboot_timeout: Duration::from_secs(60),
            shortest_drain: Duration::from_millis(500),
            stuck_pod_after: Duration::from_secs(5),
        }
    }
}
