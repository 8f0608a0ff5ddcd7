//! The parts of a pool's spec that agents act on.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    feature::Feature,
    labels::Selector,
    pool::{DrainMode, OnDrainTimeout, UnmanagedPods, WantedCondition},
    stored::is_default,
    window::Window,
};

pub const DEFAULT_DRAIN_TIMEOUT_SECONDS: u32 = 1800;
pub const DEFAULT_REBOOT_TIMEOUT_SECONDS: u32 = 1200;

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Policy {
    pub drain_timeout_seconds: u32,
    pub reboot_timeout_seconds: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub allow_soft_reboot: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub staging_spread_seconds: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub blocking_pods: Option<Selector>,
    #[serde(skip_serializing_if = "is_default")]
    pub join_timeout_seconds: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub admit_on_timeout: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub require_signature: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub windows: Vec<Window>,
    #[serde(skip_serializing_if = "is_default")]
    pub drain_mode: DrainMode,
    #[serde(skip_serializing_if = "is_default")]
    pub on_drain_timeout: OnDrainTimeout,
    #[serde(skip_serializing_if = "is_default")]
    pub wait_for_budgets: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub unmanaged_pods: UnmanagedPods,
    /// A drain in which only refused pods remain ends before its timeout.
    #[serde(skip_serializing_if = "is_default")]
    pub yields_to_refusals: bool,
    /// The coordinator waits for the workloads that a drain has moved, so the drain notes them.
    #[serde(skip_serializing_if = "is_default")]
    pub awaits_recovery: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub load_balancer_delay_seconds: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub units: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub node_conditions: Vec<WantedCondition>,
    #[serde(skip_serializing_if = "is_default")]
    pub before_drain: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub after_boot: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub roll_back_node: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub watchdog: bool,
}

impl Policy {
    /// Skip and Force are the user's word that no pod is to hold a node up.
    pub fn spares_pods(&self) -> bool {
        self.drain_mode == DrainMode::Evict && self.on_drain_timeout != OnDrainTimeout::Force
    }

    pub fn needs(&self) -> Vec<Feature> {
        let wanted = [(self.spares_pods(), Feature::SparedPods), (self.awaits_recovery, Feature::Recovery)];
        wanted.into_iter().filter_map(|(is_wanted, feature)| is_wanted.then_some(feature)).collect()
    }

    pub fn drain_timeout(&self) -> Option<Duration> {
        limit(self.drain_timeout_seconds)
    }

    /// For waits that must end, even if a reboot may take for ever.
    pub fn usual_reboot_timeout(&self) -> Duration {
        self.reboot_timeout().unwrap_or(Duration::from_secs(DEFAULT_REBOOT_TIMEOUT_SECONDS.into()))
    }

    /// The part of a policy that reaches an update in progress.
    pub fn take_timeouts(&mut self, edited: &Self) {
        (self.drain_timeout_seconds, self.reboot_timeout_seconds, self.yields_to_refusals) =
            (edited.drain_timeout_seconds, edited.reboot_timeout_seconds, edited.yields_to_refusals);
    }

    pub fn reboot_timeout(&self) -> Option<Duration> {
        limit(self.reboot_timeout_seconds)
    }
}

fn limit(seconds: u32) -> Option<Duration> {
    (seconds > 0).then(|| Duration::from_secs(seconds.into()))
}
