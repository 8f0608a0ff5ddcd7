//! One watch of Nodes and one of pods, shared by all kubelets.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use tokio::sync::Notify;

use crate::sync::lock;

/// What was last seen of each node.
#[derive(Clone, Default)]
pub(crate) struct Cache(Arc<Mutex<HashMap<String, View>>>);

#[derive(Clone, Default)]
pub(crate) struct View {
    /// By UID, like the pods; there is at most one.
    nodes: BTreeMap<String, Arc<Node>>,
    pub(super) pods: BTreeMap<String, Arc<Pod>>,
    /// Tells the node's kubelet to look again.
    pub(super) wake: Arc<Notify>,
}

impl View {
    pub(crate) fn node(&self) -> Option<&Node> {
        self.nodes.values().next().map(Arc::as_ref)
    }
}

impl Cache {
    pub(crate) fn start(runtime: &Handle, client: &Client) -> Self {
        let cache = Self::default();
        runtime.spawn(cache.clone().follow::<Node>(client.clone()));
        runtime.spawn(cache.clone().follow::<Pod>(client.clone()));
        cache
    }

    pub(crate) fn view(&self, node: &str) -> View {
        lock(&self.0).entry(node.to_owned()).or_default().clone()
    }

    async fn follow<K: OnNode>(self, client: Client) {
        let events = watcher(Api::<K>::all(client), watcher::Config::default());
        let mut events = std::pin::pin!(events);
        let mut listed = HashSet::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(object)) => {
                    listed.extend(object.uid());
                    self.update(object, true);
                }
                Ok(Event::InitDone) => {
                    for view in lock(&self.0).values_mut() {
                        K::among(view).retain(|uid, _| listed.contains(uid));
                    }
                }
                Ok(Event::Apply(object)) => self.update(object, true),
                Ok(Event::Delete(object)) => self.update(object, false),
                // A real kubelet does not wait out a watch's backoff to post its status.
                Err(error) => {
                    tracing::warn!("watching {}: {error}", K::plural(&()));
                    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
                }
            }
        }
    }

    fn update<K: OnNode>(&self, object: K, exists: bool) {
        let (Some(node), Some(uid)) = (object.node(), object.uid()) else {
            return;
        };
        let mut views = lock(&self.0);
        let view = views.entry(node).or_default();
        if exists {
            K::among(view).insert(uid, Arc::new(object));
        } else {
            K::among(view).remove(&uid);
        }
        view.wake.notify_one();
    }
}

/// A kind whose objects belong to one node.
trait OnNode: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug + Send + 'static {
    fn node(&self) -> Option<String>;
    fn among(view: &mut View) -> &mut BTreeMap<String, Arc<Self>>;
}

impl OnNode for Node {
    fn node(&self) -> Option<String> {
        self.metadata.name.clone()
    }

    fn among(view: &mut View) -> &mut BTreeMap<String, Arc<Self>> {
        &mut view.nodes
    }
}

impl OnNode for Pod {
    fn node(&self) -> Option<String> {
        self.spec.as_ref()?.node_name.clone()
    }

    fn among(view: &mut View) -> &mut BTreeMap<String, Arc<Self>> {
        &mut view.pods
    }
}
