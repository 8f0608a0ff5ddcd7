//! The command line.

use std::{path::PathBuf, time::Duration};

use bootc_agent_rules::Timers;
use bootc_daemon::CommonFlags;
use bootc_model::{labels::is_subdomain, time::parse_period};

/// Keeps this Kubernetes node on its pool's bootc image.
#[derive(Debug, clap::Parser)]
#[command(name = "bootc-agent", version, subcommand_negates_reqs = true, args_override_self = true)]
pub struct Flags {
    #[command(subcommand)]
    pub command: Option<Command>,
    /// The name of this node
    #[arg(long, env = "NODE_NAME", required = true, value_parser = node_name)]
    pub node_name: Option<String>,
    #[command(flatten)]
    pub common: CommonFlags,
    /// Where /healthz and /readyz are served; 0 for nowhere
    #[arg(long, env = "BOOTC_HEALTH_PROBE_BIND_ADDRESS", default_value = "127.0.0.1:9471", value_name = "ADDRESS")]
    pub health_probe_bind_address: String,
    #[command(flatten)]
    pub host: HostFlags,
    /// How often the host is read when nothing says that it changed
    #[arg(
        long,
        env = "BOOTC_BOOTC_POLL_INTERVAL",
        default_value = "5m",
        value_parser = parse_period,
        value_name = "DURATION"
    )]
    pub bootc_poll_interval: Duration,
    /// How often each watch is renewed, and so how soon a silent one is noticed; at most 290s
    #[arg(
        long,
        env = "BOOTC_WATCH_TIMEOUT",
        default_value = "290s",
        value_parser = parse_period,
        value_name = "DURATION"
    )]
    pub watch_timeout: Duration,
    #[command(flatten)]
    pub timers: Timers,
}

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Prints what the agent makes of this host, as JSON; needs no cluster
    Inspect,
}

#[derive(Clone, Debug, clap::Args)]
pub struct HostFlags {
    /// The mount namespace that commands run in; `none` runs them here, with our PATH
    #[arg(long, env = "BOOTC_HOST_MOUNT_NS", default_value = "/proc/1/ns/mnt", global = true, value_name = "PATH")]
    pub host_mount_ns: PathBuf,
    /// Where the host's files are found
    #[arg(long, env = "BOOTC_HOST_ROOT", default_value = "/proc/1/root", global = true, value_name = "PATH")]
    pub host_root: PathBuf,
    /// The deadline of every command on the host but a pull
    #[arg(
        long,
        env = "BOOTC_HOST_COMMAND_TIMEOUT",
        default_value = "1m",
        global = true,
        value_parser = parse_period,
        value_name = "DURATION"
    )]
    pub host_command_timeout: Duration,
    /// The deadline of a pull
    #[arg(
        long,
        env = "BOOTC_STAGING_TIMEOUT",
        default_value = "1h",
        value_parser = parse_period,
        value_name = "DURATION"
    )]
    pub staging_timeout: Duration,
}

fn node_name(name: &str) -> Result<String, &'static str> {
    is_subdomain(name)
        .then(|| name.to_owned())
        .ok_or("a node's name has up to 253 lowercase letters, digits, `-` and `.`")
}
