//! What watches show.

use crate::{
    agent_pod::AgentPod, claim::Claim, node::Node, pool::Pool, secret::Secret, slot::Slot, targets::TargetsConfigMap,
};

#[derive(Clone, Debug)]
pub enum Event<T> {
    Apply(T),
    Delete(T),
    /// A list begins. Whatever it has not shown by `InitDone` is gone.
    Init,
    InitApply(T),
    InitDone,
}

pub enum Watched<T> {
    Event(Box<Event<T>>),
    /// The cluster does not serve the kind, for now.
    NotServed,
    Broken,
}

/// One item from one of the watches that a planner keeps.
pub enum Change {
    Pool(Watched<Pool>),
    Node(Watched<Node>),
    Claim(Watched<Claim>),
    Slot(Watched<Slot>),
    AgentPod(Watched<AgentPod>),
    Targets(Watched<TargetsConfigMap>),
    PullSecrets(Watched<Secret>),
}
