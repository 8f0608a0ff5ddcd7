//! The log of what happened on a host, which tests and the promise checker read.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// One line of a host's event log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostEvent {
    pub at: Timestamp,
    pub kind: HostEventKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HostEventKind {
    /// A program started. `argv[0]` is its bare name.
    Command {
        argv: Vec<String>,
        by_hand: bool,
    },
    /// The deployments, logged after every change to any of these fields.
    Deployments {
        booted: Option<Deployment>,
        staged: Option<Deployment>,
        staged_locked: bool,
        rollback_queued: bool,
        /// A switch, or the unit around it, still runs.
        switching: bool,
    },
    /// systemd accepted a request to reboot.
    RebootRequested {
        by_hand: bool,
    },
    /// The host finished shutting down, or lost its power.
    Down,
    Booted {
        boot_id: String,
        soft: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deployment {
    /// As it was typed.
    pub reference: String,
    /// Of the platform's manifest, never of an index.
    pub digest: String,
}
