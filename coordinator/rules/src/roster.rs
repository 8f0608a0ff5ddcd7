//! Each pool's nodes, kept from round to round so that only those that have changed are looked at again.

use std::{collections::BTreeSet, sync::Arc};

use bootc_model::{agent_pod::AgentPod, claim::Claim, node::Node};

use super::profile::{Profile, Scope, is_control_plane};
use crate::{cache::Cache, profile::is_unattended, world::World};

/// It only saves time: the plan is the same with a new one, or with one that has followed another world.
#[derive(Default)]
pub struct Roster {
    /// What the rest was worked out from.
    seen: (Cache<Node>, Cache<Claim>, Cache<AgentPod>),
    pools: Vec<(Scope, Vec<Profile>)>,
    /// The name and UID of each Node.
    named: Pairs,
    /// The UIDs of each claim and its Node.
    claimed: Pairs,
    /// The node's name and the UID of each Ready agent pod.
    agents: Pairs,
    /// By UID, as is the next.
    pub(crate) control_planes: BTreeSet<String>,
    pub(crate) unattended: BTreeSet<String>,
}

type Pairs = BTreeSet<(String, String)>;

impl Roster {
    /// In the order of their names.
    pub(crate) fn of(&self, pool_uid: &str) -> &[Profile] {
        self.pools.iter().find(|(scope, _)| scope.pool_uid == pool_uid).map_or(&[], |(_, profiles)| profiles)
    }

    pub(crate) fn follow(&mut self, world: &World, scopes: Vec<Scope>) {
        if !self.pools.iter().map(|(scope, _)| scope).eq(&scopes) {
            *self = Self { pools: scopes.into_iter().map(|scope| (scope, Vec::new())).collect(), ..Self::default() };
        }
        let mut changed = self.seen.0.catch_up(&world.nodes);
        let node = |uid: &String| world.nodes.shared(uid).cloned();
        for claim in self.seen.1.catch_up(&world.claims) {
            changed.extend(paired_with(&self.claimed, &claim.id.uid).filter_map(node));
        }
        for pod in self.seen.2.catch_up(&world.agents) {
            let pair = (pod.node.clone(), pod.id.uid.clone());
            let is_ready = world.agents.get(&pod.id.uid).is_some_and(|now| now.ready && now.node == pod.node);
            _ = if is_ready { self.agents.insert(pair) } else { self.agents.remove(&pair) };
            changed.extend(paired_with(&self.named, &pod.node).filter_map(node));
        }

        // In this order a new list only grows at its end.
        changed.sort_unstable_by(|a, b| key(a).cmp(&key(b)));
        changed.iter().for_each(|node| self.strike(node));
        changed.dedup_by(|a, b| a.id.uid == b.id.uid);
        changed.iter().filter_map(|node| world.nodes.shared(&node.id.uid)).for_each(|node| self.enter(node, world));
    }

    #[cfg(test)]
    pub(crate) fn findings(&self) -> impl std::fmt::Debug + PartialEq {
        (&self.pools, &self.named, &self.claimed, &self.agents, &self.control_planes, &self.unattended)
    }

    fn strike(&mut self, node: &Node) {
        let uid = &node.id.uid;
        for (_, profiles) in &mut self.pools {
            position(profiles, node).map(|index| profiles.remove(index)).ok();
        }
        self.named.remove(&(node.id.name.clone(), uid.clone()));
        node.claim.iter().for_each(|claim| _ = self.claimed.remove(&(claim.uid.clone(), uid.clone())));
        _ = (self.control_planes.remove(uid), self.unattended.remove(uid));
    }

    fn enter(&mut self, node: &Arc<Node>, world: &World) {
        let (uid, has_agent) = (&node.id.uid, paired_with(&self.agents, &node.id.name).next().is_some());
        let selecting: Vec<_> =
            self.pools.iter_mut().filter(|(scope, _)| scope.selector.matches(&node.labels)).collect();
        let contested = selecting.len() > 1;
        for (scope, profiles) in selecting {
            if let Err(index) = position(profiles, node) {
                profiles.insert(index, Profile::new(node, world.claim_of(node), has_agent, scope, contested));
            }
        }
        self.named.insert((node.id.name.clone(), uid.clone()));
        self.claimed.extend(node.claim.iter().map(|claim| (claim.uid.clone(), uid.clone())));
        self.control_planes.extend(is_control_plane(node).then(|| uid.clone()));
        self.unattended.extend(is_unattended(node, has_agent).then(|| uid.clone()));
    }
}

/// Where the node is in a pool's list, or where it belongs.
pub fn position(profiles: &[Profile], node: &Node) -> Result<usize, usize> {
    profiles.binary_search_by(|profile| key(&profile.node).cmp(&key(node)))
}

/// A deleted Node can linger beside its namesake.
fn key(node: &Node) -> (&str, &str) {
    (&node.id.name, &node.id.uid)
}

fn paired_with<'a>(pairs: &'a Pairs, first: &'a str) -> impl Iterator<Item = &'a String> {
    pairs.range((first.to_owned(), String::new())..).take_while(move |pair| pair.0 == first).map(|pair| &pair.1)
}
