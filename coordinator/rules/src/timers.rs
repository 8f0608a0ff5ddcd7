//! The lengths of the rules' own waits, which are flags.

use std::time::Duration;

use bootc_model::time::{parse_duration, parse_period};
use clap::{Args, Command, FromArgMatches};

#[derive(Clone, Debug, clap::Args)]
pub struct Timers {
    /// How long an agent has to accept a slot
    #[arg(
        long,
        env = "BOOTC_OFFER_TIMEOUT",
        default_value = "30s",
        value_parser = parse_period,
        value_name = "DURATION"
    )]
    pub offer_timeout: Duration,
    /// How long a holder may be silent before it is reported as overdue
    #[arg(
        long,
        env = "BOOTC_SLOT_DURATION",
        default_value = "60s",
        value_parser = parse_period,
        value_name = "DURATION"
    )]
    pub slot_duration: Duration,
    /// The wait before a node that declined is offered another slot; it doubles up to 64 times this
    #[arg(
        long,
        env = "BOOTC_DECLINE_BACKOFF",
        default_value = "10s",
        value_parser = parse_period,
        value_name = "DURATION"
    )]
    pub decline_backoff: Duration,
    /// How often a health.prometheus query is repeated during a soak or while it fails, and its deadline
    #[arg(
        long,
        env = "BOOTC_HEALTH_CHECK_INTERVAL",
        default_value = "15s",
        value_parser = parse_period,
        value_name = "DURATION"
    )]
    pub health_check_interval: Duration,
    /// How often the workloads that a rollout waits for are read; each must be found recovered twice in a row
    #[arg(
        long,
        env = "BOOTC_RECOVERY_INTERVAL",
        default_value = "5s",
        value_parser = parse_period,
        value_name = "DURATION"
    )]
    pub recovery_interval: Duration,
    /// How long a Node or its agent's pod must be absent or not Ready before we clean up for the agent
    #[arg(
        long,
        env = "BOOTC_AGENT_GONE_AFTER",
        default_value = "5m",
        value_parser = parse_period,
        value_name = "DURATION"
    )]
    pub agent_gone_after: Duration,
    /// How long a node that is broken in mid-update stays protected from its autoscaler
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
