//! The state that a node is in. It is derived from its record and its host, and stored nowhere else.

use bootc_model::{
    cause::Cause,
    operation::{BootIdentity, Operation, Stage},
    slot::Outcome,
    stored::{Stored, Unreadable},
};
use jiff::Timestamp;

use crate::{context::Context, host::Facts};

pub enum State<'a> {
    /// Its record cannot be read.
    Unknown(&'a Unreadable),
    AtRest,
    Protecting(&'a Operation),
    Draining(&'a Operation),
    /// Committed, and still on the boot that it means to leave.
    Rebooting(&'a Operation, &'a Facts),
    /// Committed `since` then, and on another boot than the one that it `left`.
    Verifying {
        operation: &'a Operation,
        left: &'a BootIdentity,
        since: Timestamp,
    },
    RollingBack {
        operation: &'a Operation,
        failed: &'a BootIdentity,
        since: Timestamp,
    },
    Broken {
        operation: &'a Operation,
        left: &'a BootIdentity,
        since: Timestamp,
    },
    Restoring {
        operation: &'a Operation,
        outcome: Outcome,
        cause: &'a Cause,
    },
}

impl<'a> State<'a> {
    pub fn of(cx: Context<'a>) -> Self {
        if let Stored::Unreadable(problem) = &cx.seen.node.ours.record {
            return Self::Unknown(problem);
        }
        let Some(operation) = cx.ours.operation() else { return Self::AtRest };
        match &operation.stage {
            Stage::Protecting => Self::Protecting(operation),
            Stage::Draining => Self::Draining(operation),
            Stage::Committed { boot, at } => match cx.seen.facts().filter(|facts| facts.system.boot == *boot) {
                Some(facts) => Self::Rebooting(operation, facts),
                None => Self::Verifying { operation, left: boot, since: *at },
            },
            Stage::RollingBack { boot, at } => Self::RollingBack { operation, failed: boot, since: *at },
            Stage::Broken { boot, since } => Self::Broken { operation, left: boot, since: *since },
            Stage::Restoring { outcome, cause } => Self::Restoring { operation, outcome: *outcome, cause },
        }
    }
}
