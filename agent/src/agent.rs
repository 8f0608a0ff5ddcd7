//! The running agent: its ways to the cluster and the host, its memory, and its clock.

use std::time::Duration;

use bootc_agent_rules::{Decision, Memory, Seen, Timers, decide, host::HostAction, recall};
use bootc_daemon::Readiness;
use bootc_model::time::after;
use jiff::Timestamp;
use tokio::time::Instant;

use crate::{cluster::Cluster, flags::Flags};

/// A slewed clock drifts by far less than this between two looks.
const CLOCK_STEP: Duration = Duration::from_secs(2);

pub struct Agent<M> {
    pub cluster: Cluster,
    pub host: M,
    pub timers: Timers,
    pub memory: Memory,
    pub last_host_action: Option<HostAction>,
    pub readiness: Readiness,
    pub poll_interval: Duration,
    /// The last time that we looked at the wall clock, by it and by the steady one.
    clocks: (Timestamp, Instant),
}

impl<M> Agent<M> {
    pub fn new(flags: &Flags, cluster: Cluster, host: M, readiness: Readiness) -> Self {
        Self {
            cluster,
            host,
            timers: flags.timers.clone(),
            memory: Memory::default(),
            last_host_action: None,
            readiness,
            poll_interval: flags.bootc_poll_interval,
            clocks: (Timestamp::now(), Instant::now()),
        }
    }

    pub fn decide(&mut self, seen: &Seen) -> Decision {
        self.notice_clock_step();
        self.memory =
            Memory { chance: rand::random(), ..recall(std::mem::take(&mut self.memory), seen, self.clocks.0) };
        decide(seen, &self.memory, &self.timers, self.clocks.0)
    }

    /// Whether the wall clock has been set since we last looked.
    pub fn notice_clock_step(&mut self) -> bool {
        let (wall, steady) = std::mem::replace(&mut self.clocks, (Timestamp::now(), Instant::now()));
        let drift = self.clocks.0.duration_since(after(wall, self.clocks.1 - steady));
        let stepped = drift.unsigned_abs() > CLOCK_STEP;
        if stepped {
            tracing::warn!("the clock was set by {drift:#}; the timeouts start again");
            self.memory.note_clock_step(self.clocks.0);
        }
        stepped
    }
}
