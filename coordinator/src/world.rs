//! Everything that the coordinator knows, and the watches that keep it so.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bootc_shared::{
    api::{ApiError, Condition, Id, Objects, Secret, View, true_condition},
    claim::Claim,
    daemon::Readiness,
    names,
    node::Node,
    pool::SecretRef,
    slot::Slot,
    targets::TargetsConfigMap,
};
use futures::{StreamExt, stream::BoxStream};
use kube::{Client, runtime::watcher::Event};
use serde::Deserialize;

use crate::{
    cache::Cache,
    lookups::Lookup,
    pool::Pool,
    prometheus::Health,
    registry::PullSecret,
    telemetry::{self, Transition},
};

#[derive(Clone, Default)]
pub struct World {
    pub pools: Cache<Pool>,
    pub nodes: Cache<Node>,
    /// Best effort: it orders the queue and clears images. Agents read their claim for themselves.
    pub claims: Cache<Claim>,
    pub slots: Cache<Slot>,
    pub agents: Cache<AgentPod>,
    pub targets: Cache<TargetsConfigMap>,
    /// Our copy of the pools' credentials.
    pub copies: Cache<Secret>,
    /// The Secrets that pools name, once they have been read.
    pub secrets: BTreeMap<SecretRef, Result<PullSecret, String>>,
    /// By pool UID, once the registry has been asked about the pool's present ref.
    pub lookups: BTreeMap<String, Lookup>,
    /// By pool UID: the last answer to its Prometheus query, and the pools with one under way.
    pub health: BTreeMap<String, Health>,
    pub asking: BTreeSet<String>,
    /// A slot may exist that `slots` lacks, so nothing is decided until they are listed again.
    pub slots_in_doubt: bool,
    /// What has happened and has not been told yet.
    pub transitions: Vec<Transition>,
}

/// Something learnt, to be applied to the world.
pub type News = Box<dyn FnOnce(&mut World) + Send>;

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

    pub fn watches(&self, readiness: &Readiness) -> Vec<BoxStream<'static, News>> {
        let mut watches = self.public_watches(readiness);
        watches.push(feed(&self.agents, readiness, |world| &mut world.agents, |_, _| {}));
        watches.push(feed(&self.copies, readiness, |world| &mut world.copies, |_, _| {}));
        watches
    }

    /// Those that a person who may only look at a rollout can keep.
    pub fn public_watches(&self, readiness: &Readiness) -> Vec<BoxStream<'static, News>> {
        vec![
            feed(&self.pools, readiness, |world| &mut world.pools, |_, _| {}),
            feed(&self.nodes, readiness, |world| &mut world.nodes, World::note_transitions),
            feed(&self.claims, readiness, |world| &mut world.claims, |_, _| {}),
            feed(&self.slots, readiness, |world| &mut world.slots, |_, _| {}),
            feed(&self.targets, readiness, |world| &mut world.targets, |_, _| {}),
        ]
    }
}

fn feed<T: View>(
    objects: &Objects<T>,
    readiness: &Readiness,
    cache: fn(&mut World) -> &mut Cache<T>,
    before: fn(&mut World, &Event<T>),
) -> BoxStream<'static, News> {
    let readiness = readiness.clone();
    let to_news = move |event: Result<Event<T>, ApiError>| -> News {
        let optional = T::PLURAL == Claim::PLURAL;
        match &event {
            Ok(Event::InitDone) => readiness.recover(T::PLURAL),
            // No Karpenter here, for now.
            Err(error) if optional && error.code == Some(404) => readiness.recover(T::PLURAL),
            Err(error) if error.code != Some(410) => readiness.fail(T::PLURAL, error),
            _ => {}
        }
        Box::new(move |world| {
            if let Ok(event) = &event {
                before(world, event);
            }
            let cache = cache(world);
            let synced_once = cache.synced;
            match event {
                Ok(event) => cache.apply(event),
                Err(error) if optional && error.code == Some(404) => cache.replace(Vec::new()),
                Err(_) => cache.synced = optional,
            }
            cache.synced |= optional && synced_once;
        })
    };
    objects.watch().map(to_news).boxed()
}

impl World {
    /// Nothing is decided, and so nothing written, while a watch is broken or listing.
    pub fn is_synced(&self) -> bool {
        let caches = [self.pools.synced, self.nodes.synced, self.claims.synced, self.slots.synced];
        caches.into_iter().all(|synced| synced) && self.agents.synced && self.targets.synced && self.copies.synced
    }

    /// Each change is looked at here, because a turn may see only the last of several.
    fn note_transitions(&mut self, event: &Event<Node>) {
        let (before, after) = match event {
            Event::Apply(node) | Event::InitApply(node) if self.nodes.is_newer(node) => {
                (self.nodes.get(&node.id.uid), Some(node))
            }
            Event::Delete(node) => (Some(node), None),
            _ => return,
        };
        let transitions =
            before.map(|before| telemetry::of_node(before, after, self.claim_of(before), jiff::Timestamp::now()));
        self.transitions.extend(transitions.into_iter().flatten());
    }

    pub fn claim_of(&self, node: &Node) -> Option<&Claim> {
        self.claims.last_seen(&node.claim.as_ref()?.uid)
    }

    /// Deleted objects are kept only while they can tell why a node went.
    pub fn forget_departed(&mut self) {
        let Self { slots, nodes, claims, .. } = self;
        nodes.forget_departed(|uid| slots.iter().any(|slot| slot.node_uid == uid));
        let holders = || slots.iter().filter_map(|slot| nodes.last_seen(&slot.node_uid)).chain(nodes.iter());
        claims.forget_departed(|uid| holders().any(|node| node.claim.as_ref().is_some_and(|claim| claim.uid == uid)));
        self.health.retain(|uid, _| self.pools.get(uid).is_some());
        self.slots.forget_departed(|_| false);
        self.pools.forget_departed(|_| false);
        self.agents.forget_departed(|_| false);
        self.targets.forget_departed(|_| false);
        self.copies.forget_departed(|_| false);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Deserialize)]
#[serde(from = "RawPod")]
pub struct AgentPod {
    pub id: Id,
    pub node: String,
    pub ready: bool,
}

#[derive(Deserialize)]
struct RawPod {
    metadata: Id,
    #[serde(default)]
    spec: RawSpec,
    #[serde(default)]
    status: RawStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawSpec {
    node_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawStatus {
    conditions: Vec<Condition>,
}

impl From<RawPod> for AgentPod {
    fn from(RawPod { metadata, spec, status }: RawPod) -> Self {
        Self { id: metadata, node: spec.node_name, ready: true_condition(&status.conditions, "Ready").is_some() }
    }
}

impl View for AgentPod {
    const GROUP: &'static str = "";
    const PLURAL: &'static str = "pods";

    fn id(&self) -> &Id {
        &self.id
    }
}
