//! The lengths of the rules' own waits, which are flags.

use std::time::Duration;

use bootc_model::time::{parse_duration, parse_period};
use clap::{Args, Command, FromArgMatches};

#[derive(Clone, Debug, clap::Args)]
pub struct Timers {
    /// The wait after a failed pull or host command; it doubles up to 64 times this
    #[arg(
        long,
        env = "BOOTC_STAGING_BACKOFF",
        default_value = "5s",
        value_parser = parse_period,
        value_name = "DURATION"
    )]
    pub staging_backoff: Duration,
    /// The wait after a drain that timed out or was interfered with; it doubles up to 64 times this
    #[arg(
        long,
        env = "BOOTC_DRAIN_BACKOFF",
        default_value = "5m",
        value_parser = parse_period,
        value_name = "DURATION"
    )]
    pub drain_backoff: Duration,
    /// How soon a refused eviction is tried again
    #[arg(
        long,
        env = "BOOTC_EVICTION_RETRY_INTERVAL",
        default_value = "5s",
        value_parser = parse_period,
        value_name = "DURATION"
    )]
    pub eviction_retry_interval: Duration,
    /// How long a drain with no timeout of its own goes on while every eviction is refused; it doubles with each try
    #[arg(
        long,
        env = "BOOTC_REFUSAL_PATIENCE",
        default_value = "3m",
        value_parser = parse_period,
        value_name = "DURATION"
    )]
    pub refusal_patience: Duration,
    /// How long a DaemonSet's pod must have run since the reboot to count as Ready again
    #[arg(long, env = "BOOTC_POD_SETTLE", default_value = "5s", value_parser = parse_duration, value_name = "DURATION")]
    pub pod_settle: Duration,
    /// How old the protection from Karpenter must be before a reboot
    #[arg(
        long,
        env = "BOOTC_PROTECTION_SETTLE",
        default_value = "5s",
        value_parser = parse_duration,
        value_name = "DURATION"
    )]
    pub protection_settle: Duration,
    /// How long a node that failed verification stays protected from its autoscaler
    #[arg(
        long,
        env = "BOOTC_RESCUE_GRACE",
        default_value = "10m",
        value_parser = parse_duration,
        value_name = "DURATION"
    )]
    pub rescue_grace: Duration,
}

impl Default for Timers {
    /// The flags' defaults, whatever the environment says.
    fn default() -> Self {
        let flags = Self::augment_args(Command::new("")).mut_args(|flag| flag.env(None)).get_matches_from([""]);
        Self::from_arg_matches(&flags).expect("every timer has a default")
    }
}
