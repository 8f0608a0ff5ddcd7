//! The command line.

use std::{path::PathBuf, time::Duration};

use bootc_shared::daemon::{CommonFlags, duration, period};
use clap::ArgAction;

use crate::registry::Mirror;

/// Resolves each BootcNodePool's image, and hands out the slots in which nodes update.
#[derive(Debug, clap::Parser)]
#[command(name = "bootc-coordinator", version, args_override_self = true)]
pub struct Flags {
    #[command(flatten)]
    pub common: CommonFlags,
    /// Where /healthz, /readyz and /metrics are served; `:PORT` for every address, 0 for nowhere
    #[arg(long, env = "BOOTC_HEALTH_PROBE_BIND_ADDRESS", default_value = "127.0.0.1:8081", value_name = "ADDRESS")]
    pub health_probe_bind_address: String,
    /// Namespaces, besides our own, whose Secrets a pool may name
    #[arg(long, env = "BOOTC_PULL_SECRET_NAMESPACES", value_delimiter = ',', value_name = "NAMESPACES")]
    pub pull_secret_namespaces: Vec<String>,
    /// Installs and upgrades the CRD; turn it off to manage the CRD yourself
    #[arg(long, env = "BOOTC_INSTALL_CRD", default_value_t = true, action = ArgAction::Set,
        num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    pub install_crd: bool,
    /// How often each watch is renewed, and so how soon a silent one is noticed; at most 290s
    #[arg(long, env = "BOOTC_WATCH_TIMEOUT", default_value = "30s", value_parser = period, value_name = "DURATION")]
    pub watch_timeout: Duration,
    #[command(flatten)]
    pub registry: RegistryFlags,
    #[command(flatten)]
    pub election: ElectionFlags,
    #[command(flatten)]
    pub timers: Timers,
}

#[derive(Clone, Debug, clap::Args)]
pub struct RegistryFlags {
    /// How often each pool's tag is looked up
    #[arg(
        long,
        env = "BOOTC_TAG_RESOLUTION_INTERVAL",
        default_value = "5m",
        value_parser = period,
        value_name = "DURATION"
    )]
    pub tag_resolution_interval: Duration,
    /// The deadline of one lookup
    #[arg(long, env = "BOOTC_REGISTRY_TIMEOUT", default_value = "30s", value_parser = period, value_name = "DURATION")]
    pub registry_timeout: Duration,
    /// Lets lookups fall back to plain HTTP; hosts follow their own registries.conf
    #[arg(long, env = "BOOTC_ALLOW_INSECURE_REGISTRY", default_value_t = false, action = ArgAction::Set,
        num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    pub allow_insecure_registry: bool,
    /// Where tags are looked up instead, such as `registry.example=mirror.example/cache`; hosts follow their own registries.conf
    #[arg(long, env = "BOOTC_REGISTRY_MIRRORS", value_delimiter = ',', value_name = "FROM=TO")]
    pub registry_mirrors: Vec<Mirror>,
}

#[derive(Debug, clap::Args)]
pub struct ElectionFlags {
    /// Acts only while it holds the leader Lease
    #[arg(long, env = "BOOTC_LEADER_ELECT", default_value_t = true, action = ArgAction::Set,
        num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    pub leader_elect: bool,
    /// How long a silent leader is waited for
    #[arg(
        long,
        env = "BOOTC_LEADER_LEASE_DURATION",
        default_value = "15s",
        value_parser = period,
        value_name = "DURATION"
    )]
    pub leader_lease_duration: Duration,
    /// The cluster that holds the leader Lease, or `in-cluster` for the pod's own [default: the managed cluster]
    #[arg(long, env = "BOOTC_LEADER_ELECTION_KUBECONFIG", value_name = "PATH")]
    pub leader_election_kubeconfig: Option<PathBuf>,
    /// The namespace of the leader Lease [default: --namespace]
    #[arg(long, env = "BOOTC_LEADER_ELECTION_NAMESPACE", value_name = "NAMESPACE")]
    pub leader_election_namespace: Option<String>,
}

#[derive(Clone, Debug, clap::Args)]
pub struct Timers {
    /// How long an agent has to accept a slot
    #[arg(long, env = "BOOTC_OFFER_TIMEOUT", default_value = "30s", value_parser = period, value_name = "DURATION")]
    pub offer_timeout: Duration,
    /// How long a holder may be silent before it is reported as overdue
    #[arg(long, env = "BOOTC_SLOT_DURATION", default_value = "60s", value_parser = period, value_name = "DURATION")]
    pub slot_duration: Duration,
    /// The wait before a node that declined is offered another slot; it doubles up to 64 times this
    #[arg(long, env = "BOOTC_DECLINE_BACKOFF", default_value = "10s", value_parser = period, value_name = "DURATION")]
    pub decline_backoff: Duration,
    /// How often a health.prometheus query is repeated during a soak or while it fails, and its deadline
    #[arg(
        long,
        env = "BOOTC_HEALTH_CHECK_INTERVAL",
        default_value = "15s",
        value_parser = period,
        value_name = "DURATION"
    )]
    pub health_check_interval: Duration,
    /// How often the workloads that a rollout waits for are read; each must be found recovered twice in a row
    #[arg(long, env = "BOOTC_RECOVERY_INTERVAL", default_value = "5s", value_parser = period, value_name = "DURATION")]
    pub recovery_interval: Duration,
    /// How long a Node or its agent's pod must be absent or not Ready before we clean up for the agent
    #[arg(long, env = "BOOTC_AGENT_GONE_AFTER", default_value = "5m", value_parser = period, value_name = "DURATION")]
    pub agent_gone_after: Duration,
    /// How long a node that is broken in mid-update stays protected from its autoscaler
    #[arg(long, env = "BOOTC_RESCUE_GRACE", default_value = "10m", value_parser = duration, value_name = "DURATION")]
    pub rescue_grace: Duration,
}
