//! What the planner asks the coordinator to do.

use std::collections::BTreeMap;

use bootc_model::{
    image::Digest,
    node::{Node, Ours},
    object::Id,
    pool::PoolStatus,
    slot::{Offer, Outcome, Slot},
    targets::Targets,
    workload::Baseline,
};
use k8s_openapi::ByteString;

#[derive(Clone, Debug)]
pub enum Step {
    ListSlots,
    CopyCredentials(BTreeMap<String, ByteString>),
    Publish(Targets),
    SetFinalizers(Id, Vec<String>),
    SetStatus(Id, Box<PoolStatus>),
    Grant(Offer),
    /// Reads the holder's Node afresh, because two watches give no order between them.
    ReadHolder(Box<Slot>),
    /// Fails unless the Node is still this version, for a write to another object that rests on it.
    ConfirmNode(Id),
    Excuse(Id, Option<String>),
    /// For the slot or pool with the UID `scope`. `locate` asks where their pods are.
    ReadWorkloads {
        scope: String,
        baselines: Vec<Baseline>,
        locate: bool,
    },
    /// Looks for a Ready pod on the `updated` nodes, and failing that for any pod on them or the `others`.
    PollWork {
        pool: String,
        trial: Trial,
        updated: Vec<String>,
        others: Vec<String>,
    },
    Free {
        slot: Box<Slot>,
        why: Freed,
    },
    /// Releases the node's claim, then makes our part of the Node `ours`.
    StandIn {
        node: Box<Node>,
        ours: Box<Ours>,
        why: &'static str,
    },
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Freed {
    Finished(Outcome),
    OfferLapsed,
    OfferWithdrawn,
    NodeGone,
    PoolDeleted,
}

/// What a poll for work is about.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Trial {
    pub digest: Digest,
    /// Every node runs it.
    pub everywhere: bool,
}

/// How the pods that are not ours fare on an image.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Work {
    Ready,
    NoneReady,
    /// Nor on any other node of the pool.
    NoPods,
}
