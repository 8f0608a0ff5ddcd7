//! The command line.

use std::{path::PathBuf, time::Duration};

use bootc_coordinator_rules::Timers;
use bootc_daemon::CommonFlags;
use bootc_model::time::parse_period;
use bootc_registry::{Helper, Mirror};
use clap::ArgAction;

use crate::verify;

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
    #[arg(
        long,
        env = "BOOTC_WATCH_TIMEOUT",
        default_value = "30s",
        value_parser = parse_period,
        value_name = "DURATION"
    )]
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
        value_parser = parse_period,
        value_name = "DURATION"
    )]
    pub tag_resolution_interval: Duration,
    /// The deadline of one lookup
    #[arg(
        long,
        env = "BOOTC_REGISTRY_TIMEOUT",
        default_value = "30s",
        value_parser = parse_period,
        value_name = "DURATION"
    )]
    pub registry_timeout: Duration,
    /// Lets lookups fall back to plain HTTP; hosts follow their own registries.conf
    #[arg(long, env = "BOOTC_ALLOW_INSECURE_REGISTRY", default_value_t = false, action = ArgAction::Set,
        num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    pub allow_insecure_registry: bool,
    /// Where tags are looked up instead, such as `registry.example=mirror.example/cache`; hosts follow their own registries.conf
    #[arg(long, env = "BOOTC_REGISTRY_MIRRORS", value_delimiter = ',', value_name = "FROM=TO")]
    pub registry_mirrors: Vec<Mirror>,
    /// Docker credential helpers, for pools whose Secret has no login, such as `registry.example=ecr-login`
    #[arg(long, env = "BOOTC_CREDENTIAL_HELPERS", value_delimiter = ',', value_name = "REGISTRY=HELPER")]
    pub credential_helpers: Vec<Helper>,
    /// Sigstore's trusted_root.json, for keyless signatures [default: the public instance's, as of this release]
    #[arg(long, env = "BOOTC_SIGSTORE_TRUSTED_ROOT", value_parser = verify::trusted_root, value_name = "PATH")]
    pub sigstore_trusted_root: Option<PathBuf>,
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
        value_parser = parse_period,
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
