//! The stand-in's view of the cluster, which lags as a controller's cache does.

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{DynamicObject, ListParams};
use kube::runtime::reflector::{Store, store::Writer};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;

use super::instance::Instance;
use super::objects::{self, Claim};

pub(super) struct Snapshot {
    nodes: Vec<Arc<Node>>,
    claims: Vec<Arc<Claim>>,
    node_pools: Vec<Arc<DynamicObject>>,
    pub pods: Vec<Arc<Pod>>,
    pub pod_budgets: Vec<Arc<PodDisruptionBudget>>,
}

impl Snapshot {
    pub(super) fn node(&self, instance: &Instance) -> Option<&Node> {
        self.nodes.iter().map(Arc::as_ref).find(|node| instance.is_mine(node))
    }

    pub(super) fn claim(&self, instance: &Instance) -> Option<&Claim> {
        named(&self.claims, &instance.claim_name)
    }

    pub(super) fn node_pool(&self, name: &str) -> Option<&DynamicObject> {
        named(&self.node_pools, name)
    }

    pub(super) fn pods_on(&self, instance: &Instance) -> impl Iterator<Item = &Pod> {
        let is_on =
            |pod: &&Pod| pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()) == Some(instance.node_name());
        self.pods.iter().map(Arc::as_ref).filter(is_on)
    }

    pub(super) fn is_empty(&self, instance: &Instance) -> bool {
        !self.pods_on(instance).any(objects::needs_a_home)
    }
}

fn named<'a>(objects: &'a [Arc<DynamicObject>], name: &str) -> Option<&'a DynamicObject> {
    objects.iter().map(Arc::as_ref).find(|object| object.name_any() == name)
}

pub(super) struct Cache {
    nodes: Followed<Node>,
    claims: Followed<Claim>,
    node_pools: Followed<DynamicObject>,
    pods: Followed<Pod>,
    pod_budgets: Followed<PodDisruptionBudget>,
}

impl Cache {
    pub(super) fn start(client: &Client, tasks: &mut JoinSet<()>) -> Self {
        Self {
            nodes: Followed::start(client, (), tasks),
            claims: Followed::start(client, objects::resource("NodeClaim"), tasks),
            node_pools: Followed::start(client, objects::resource("NodePool"), tasks),
            pods: Followed::start(client, (), tasks),
            pod_budgets: Followed::start(client, (), tasks),
        }
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        Snapshot {
            nodes: self.nodes.store.state(),
            claims: self.claims.store.state(),
            node_pools: self.node_pools.store.state(),
            pods: self.pods.store.state(),
            pod_budgets: self.pod_budgets.store.state(),
        }
    }

    /// A snapshot that holds every write made so far.
    pub(super) async fn fresh_snapshot(&self) -> Result<Snapshot> {
        Ok(Snapshot {
            nodes: self.nodes.list().await?,
            claims: self.claims.list().await?,
            node_pools: self.node_pools.list().await?,
            pods: self.pods.list().await?,
            pod_budgets: self.pod_budgets.list().await?,
        })
    }
}

struct Followed<K: Resource<DynamicType: Eq + Hash> + 'static> {
    api: Api<K>,
    store: Store<K>,
}

impl<K> Followed<K>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
    K::DynamicType: Clone + Eq + Hash + Send + Sync,
{
    fn start(client: &Client, kind: K::DynamicType, tasks: &mut JoinSet<()>) -> Self {
        let api = Api::all_with(client.clone(), &kind);
        let writer = Writer::new(kind);
        let store = writer.as_reader();
        let events = watcher(api.clone(), watcher::Config::default()).default_backoff();
        tasks.spawn(events.reflect(writer).for_each(|event| async {
            if let Err(error) = event {
                tracing::warn!("Karpenter's watch failed: {error}");
            }
        }));
        Self { api, store }
    }

    async fn list(&self) -> Result<Vec<Arc<K>>> {
        let list = self.api.list(&ListParams::default()).await?;
        Ok(list.into_iter().map(Arc::new).collect())
    }
}
