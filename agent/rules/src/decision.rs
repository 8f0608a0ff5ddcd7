//! The one thing that the agent does next.

use bootc_model::{
    node::Ours,
    pod::Pod,
    slot::{Slot, SlotChange},
    workload::Workload,
};
use jiff::Timestamp;
use serde_json::Value;

use crate::host::HostAction;

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Decision {
    WriteNode(Box<NodeChange>),
    Run(Effect),
    /// Until something changes, at the latest until this moment. The Node says why already.
    Wait {
        until: Option<Timestamp>,
    },
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct NodeChange {
    pub ours: Ours,
    pub purpose: Purpose,
    /// A webhook that refuses our word must not make the host roll a verified node back.
    pub disarms_if_refused: bool,
}

/// Why the Node is written. A write that has several purposes has the last of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Purpose {
    /// To say how things stand, or to give back what was ours.
    Report,
    Admit,
    /// To begin an operation, or to say how it stands.
    Progress,
    Cordon,
    Commit,
    /// To stop waiting for the pods: by standing down, by failing or by force.
    GiveUp,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Effect {
    Host(HostAction),
    Slot(Box<Slot>, SlotChange),
    PatchClaim(Value),
    /// Reads how these controllers stand, and adds that to the slot.
    NoteWorkloads(Box<Slot>, Vec<Workload>),
    Evict(Vec<Pod>),
    ReadFinalizeLog {
        soft: bool,
    },
}

impl Effect {
    pub(crate) fn on_slot(slot: &Slot, change: SlotChange) -> Self {
        Self::Slot(Box::new(slot.clone()), change)
    }
}

impl From<HostAction> for Option<Effect> {
    fn from(action: HostAction) -> Self {
        Some(Effect::Host(action))
    }
}
