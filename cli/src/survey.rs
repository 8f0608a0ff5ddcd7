//! The cluster as it is now, and what the planner makes of it.

use bootc_coordinator_rules::{PoolReport, Turn, World, survey};
use bootc_k8s::Objects;
use bootc_model::{lease::LeaderLease, names::LEADER_LEASE, node::Node, pool::Pool, slot::Slot};
use jiff::Timestamp;

use crate::cluster::Cluster;

pub struct Survey {
    pub world: World,
    pub reports: Vec<PoolReport>,
    pub now: Timestamp,
    /// `None` where we cannot tell: the leader's Lease may be in another cluster.
    pub has_leader: Option<bool>,
    /// Whether we were allowed to see the agents' pods.
    pub sees_agents: bool,
}

impl Survey {
    pub async fn take(cluster: &Cluster) -> anyhow::Result<Self> {
        let (apis, mut world) = (&cluster.apis, World::default());
        world.pools.replace(apis.pools.list().await?);
        world.nodes.replace(apis.nodes.list().await?);
        world.slots.replace(apis.slots.list().await?);
        world.targets.replace(apis.targets.list().await?);
        // These only add detail, so whoever may not read them still gets an answer.
        world.claims.replace(apis.claims.list().await.unwrap_or_default());
        let agents = apis.agents.list().await;
        let sees_agents = agents.is_ok();
        world.agents.replace(agents.unwrap_or_default());
        let lease = Objects::<LeaderLease>::within(&apis.client, &cluster.namespace).get(LEADER_LEASE).await;

        let now = Timestamp::now();
        let has_leader = lease.ok().flatten().map(|lease| lease.is_held_at(now));
        Ok(Self { sees_agents, has_leader, ..Self::of(world, now) })
    }

    pub fn of(mut world: World, now: Timestamp) -> Self {
        Self { reports: survey(&mut world, now), world, now, has_leader: None, sees_agents: false }
    }

    pub fn report(&self, pool: &Pool) -> Option<&PoolReport> {
        self.reports.iter().find(|report| report.uid == pool.id.uid)
    }

    /// The pool's nodes with their turns, by name.
    pub fn members(&self, pool: &Pool) -> Vec<(&Node, &Turn)> {
        let nodes = self.report(pool).into_iter().flat_map(|report| &report.nodes);
        let mut members: Vec<_> = nodes.map(|it| (&*it.node, &it.turn)).collect();
        members.sort_by_key(|(node, _)| &node.id.name);
        members
    }

    pub fn slot_of(&self, node: &Node) -> Option<&Slot> {
        self.world.slots.iter().find(|slot| slot.node_uid == node.id.uid)
    }

    pub fn lacks_agent(&self, node: &Node) -> bool {
        self.sees_agents && !self.world.agents.iter().any(|pod| pod.ready && pod.node == node.id.name)
    }
}
