//! The objects that a planner decides on, and their watches.

use std::time::Duration;

use bootc_daemon::Readiness;
use bootc_model::{
    agent_pod::AgentPod,
    claim::Claim,
    names,
    node::Node,
    object::View,
    pool::Pool,
    secret::Secret,
    slot::Slot,
    targets::TargetsConfigMap,
    watch::{Change, Event, Watched},
};
use futures::{StreamExt, stream::BoxStream};
use kube::Client;

use crate::{error::ApiError, objects::Objects};

pub struct Apis {
    pub client: Client,
    pub pools: Objects<Pool>,
    pub nodes: Objects<Node>,
    pub claims: Objects<Claim>,
    pub slots: Objects<Slot>,
    pub agents: Objects<AgentPod>,
    pub targets: Objects<TargetsConfigMap>,
    pub copies: Objects<Secret>,
}

/// The parts of readiness that the watches report.
pub const WATCHED: [&str; 7] = [
    Pool::PLURAL,
    Node::PLURAL,
    Claim::PLURAL,
    Slot::PLURAL,
    AgentPod::PLURAL,
    TargetsConfigMap::PLURAL,
    Secret::PLURAL,
];

impl Apis {
    pub fn new(client: &Client, namespace: &str) -> Self {
        Self {
            client: client.clone(),
            pools: Objects::all(client),
            nodes: Objects::all(client),
            claims: Objects::all(client),
            slots: Objects::within(client, namespace).with_labels(names::POOL_UID_LABEL),
            agents: Objects::within(client, namespace).with_labels(names::AGENT_POD_SELECTOR),
            targets: Objects::within(client, namespace).named(names::TARGETS_CONFIG_MAP),
            copies: Objects::within(client, namespace).named(names::PULL_SECRETS),
        }
    }

    pub fn renewed_every(self, period: Duration) -> Self {
        Self {
            client: self.client,
            pools: self.pools.renewed_every(period),
            nodes: self.nodes.renewed_every(period),
            claims: self.claims.renewed_every(period),
            slots: self.slots.renewed_every(period),
            agents: self.agents.renewed_every(period),
            targets: self.targets.renewed_every(period),
            copies: self.copies.renewed_every(period),
        }
    }

    pub fn watches(&self, readiness: &Readiness) -> Vec<BoxStream<'static, Change>> {
        let mut watches = self.public_watches(readiness);
        watches.push(feed(&self.agents, readiness, Change::AgentPod));
        watches.push(feed(&self.copies, readiness, Change::PullSecrets));
        watches
    }

    /// Those that a person who may only look at a rollout can keep.
    pub fn public_watches(&self, readiness: &Readiness) -> Vec<BoxStream<'static, Change>> {
        vec![
            feed(&self.pools, readiness, Change::Pool),
            feed(&self.nodes, readiness, Change::Node),
            feed(&self.claims, readiness, Change::Claim),
            feed(&self.slots, readiness, Change::Slot),
            feed(&self.targets, readiness, Change::Targets),
        ]
    }
}

fn feed<T: View>(
    objects: &Objects<T>,
    readiness: &Readiness,
    kind: fn(Watched<T>) -> Change,
) -> BoxStream<'static, Change> {
    let readiness = readiness.clone();
    let watched = move |event: Result<Event<T>, ApiError>| match event {
        Ok(event) => {
            if matches!(event, Event::InitDone) {
                readiness.recover(T::PLURAL);
            }
            Watched::Event(Box::new(event))
        }
        // No Karpenter here.
        Err(error) if T::PLURAL == Claim::PLURAL && error.code == Some(404) => {
            readiness.recover(T::PLURAL);
            Watched::NotServed
        }
        Err(error) => {
            if error.code != Some(410) {
                readiness.fail(T::PLURAL, error);
            }
            Watched::Broken
        }
    };
    objects.watch().map(watched).map(kind).boxed()
}
