//! Everything that the coordinator knows.

use std::collections::BTreeMap;

use bootc_model::{
    agent_pod::AgentPod,
    claim::Claim,
    entry::Entry,
    image::{self, PullSecret, Resolved},
    node::Node,
    pool::{Pool, Query, SecretRef},
    secret::Secret,
    skew::Minor,
    slot::Slot,
    targets::TargetsConfigMap,
    watch::{Change, Watched},
};
use jiff::Timestamp;

use crate::cache::Cache;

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
    /// By pool UID, until the pool's status has it.
    pub changes: BTreeMap<String, image::Change>,
    /// The API server's release, once it has been asked. A failure does not erase an answer.
    pub api_server: Option<Result<Minor, String>>,
    /// By pool UID: the last answer to its Prometheus query.
    pub health: BTreeMap<String, QueryResult>,
    /// A slot may exist that `slots` lacks, so nothing is decided until they are listed again.
    pub slots_in_doubt: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lookup {
    /// The last good answer; a failure does not erase it.
    pub resolved: Option<Resolved>,
    /// Whether `resolved` has a signature that the pool accepts, or why not. `None` if none was looked for.
    pub signature: Option<Result<(), String>>,
    pub error: Option<String>,
    pub next: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct QueryResult {
    pub query: Query,
    pub asked: Timestamp,
    /// A sentence, if the rollout may not go on.
    pub problem: Option<String>,
}

/// Something learnt. The strings are pool UIDs.
pub enum Input {
    Watch(Change),
    Secret(SecretRef, Result<PullSecret, String>),
    Lookup(String, Lookup),
    Compared(String, Box<image::Change>),
    ApiServer(Result<Minor, String>),
    Query(String, QueryResult),
}

impl World {
    /// Nothing is decided, and so nothing written, while a watch is broken or listing.
    pub fn is_synced(&self) -> bool {
        let caches = [self.pools.synced, self.nodes.synced, self.claims.synced, self.slots.synced];
        caches.into_iter().all(|synced| synced) && self.agents.synced && self.targets.synced && self.copies.synced
    }

    pub fn apply(&mut self, input: Input) {
        match input {
            Input::Watch(Change::Pool(watched)) => self.pools.follow(watched),
            Input::Watch(Change::Node(watched)) => self.nodes.follow(watched),
            Input::Watch(Change::Claim(watched)) => {
                // Only their first list is waited for, and only until it fails.
                let waited = self.claims.synced || matches!(watched, Watched::Broken);
                self.claims.follow(watched);
                self.claims.synced |= waited;
            }
            Input::Watch(Change::Slot(watched)) => self.slots.follow(watched),
            Input::Watch(Change::AgentPod(watched)) => self.agents.follow(watched),
            Input::Watch(Change::Targets(watched)) => self.targets.follow(watched),
            Input::Watch(Change::PullSecrets(watched)) => self.copies.follow(watched),
            Input::Secret(name, content) => drop(self.secrets.insert(name, content)),
            Input::Lookup(pool, lookup) => drop(self.lookups.insert(pool, lookup)),
            Input::Compared(pool, change) => drop(self.changes.insert(pool, *change)),
            Input::ApiServer(Err(_)) if matches!(self.api_server, Some(Ok(_))) => {}
            Input::ApiServer(answer) => self.api_server = Some(answer),
            Input::Query(pool, result) => drop(self.health.insert(pool, result)),
        }
    }

    pub fn entry(&self, pool_uid: &str) -> Option<&Entry> {
        self.targets.only()?.targets.present()?.pool(pool_uid)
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
