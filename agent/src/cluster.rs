//! Reading this node's part of the cluster, and learning when it changes.
//!
//! Decisions rest on fresh reads alone. The watches only say when to read, so
//! that an idle agent makes no requests and a busy one never acts on a cache.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use bootc_shared::{
    api::{ApiError, Objects, Secret, View},
    budget::Budget,
    claim::{Claim, Ownership},
    names,
    node::Node,
    pod::Pod,
    slot::Slot,
    stored::Stored,
    targets::{Membership, TargetsConfigMap},
};
use futures::StreamExt;
use kube::{Client, runtime::watcher::Event};
use tokio::{
    sync::{Notify, watch},
    task::JoinHandle,
};

use crate::{
    decide::Snapshot,
    host::{AuthText, HostView, Progress},
    rivals::{self, Rivals},
};

pub struct Cluster {
    pub client: Client,
    pub nodes: Objects<Node>,
    pub slots: Objects<Slot>,
    pods: Objects<Pod>,
    targets: Objects<TargetsConfigMap>,
    secrets: Objects<Secret>,
    node_name: String,
    rivals: watch::Receiver<Rivals>,
    /// Notified when something that we read has changed.
    pub changed: Arc<Notify>,
    /// By kind, with the key that says which objects are watched.
    watches: HashMap<&'static str, (String, JoinHandle<()>)>,
}

impl Cluster {
    pub fn new(client: Client, namespace: &str, node_name: &str) -> Self {
        let pods = Objects::all(&client).with_fields(&format!("spec.nodeName={node_name}")).in_pages_of(25);
        let (changed, (found, rivals)) = (Arc::<Notify>::default(), watch::channel(Rivals::new()));
        tokio::spawn(rivals::follow(pods.clone(), found, changed.clone()));
        Self {
            nodes: Objects::all(&client).named(node_name),
            slots: Objects::within(&client, namespace),
            pods,
            rivals,
            targets: Objects::within(&client, namespace).named(names::TARGETS_CONFIG_MAP),
            secrets: Objects::within(&client, namespace).named(names::PULL_SECRETS),
            node_name: node_name.to_owned(),
            changed,
            watches: HashMap::new(),
            client,
        }
    }

    /// Reads everything, and watches what it read. `None` if the Node does not exist.
    pub async fn read(&mut self, host: &HostView) -> Result<Option<Snapshot>, ApiError> {
        self.watch(Some(("", self.nodes.clone())), |node| {
            // A heartbeat matters only to a node that awaits one, after a soft reboot.
            let heartbeat = node.heartbeat.filter(|_| node.record().is_some_and(|record| record.update.is_some()));
            Some(Node { id: Default::default(), heartbeat, ..node })
        });
        self.watch(Some(("", self.targets.clone())), |map| Some(map.targets));
        let Some(node) = self.nodes.get(&self.node_name).await? else { return Ok(None) };
        let targets = self.targets.get(names::TARGETS_CONFIG_MAP).await?.map_or(Stored::Absent, |map| map.targets);

        let member_of = match targets.present().map(|targets| targets.membership(&node.labels)) {
            Some(Membership::Member(pool)) => Some(pool),
            _ => None,
        };
        let pool = member_of.filter(|pool| pool.pull_secret.is_some());
        self.watch(pool.map(|_| ("", self.secrets.clone())), |secret| Some(secret.id.version));
        let credentials = match pool {
            Some(pool) => {
                self.secrets.get(names::PULL_SECRETS).await?.and_then(|mut secret| secret.data.remove(&pool.uid))
            }
            None => None,
        };
        let credentials = credentials.map(|bytes| AuthText(String::from_utf8_lossy(&bytes.0).into_owned()));

        let updating = node.record().is_some_and(|record| record.update.is_some());
        let needs_pods = updating || host.staging.present().is_some_and(|staging| staging.progress == Progress::Staged);
        // A node can be staged for days, and must not read everything whenever any pod comes or goes.
        if updating
            || member_of
                .is_some_and(|pool| pool.policy.blocking_pods.is_some() || pool.policy.wait_for_budgets || pool.alone)
        {
            self.watch(needs_pods.then(|| ("all", self.pods.clone())), |pod| {
                Some(Pod { id: Default::default(), ..pod })
            });
        } else {
            let protected = |pod: Pod| pod.do_not_disrupt.is_some().then(|| Pod { id: Default::default(), ..pod });
            self.watch(needs_pods.then(|| ("protected", self.pods.clone())), protected);
        }
        let pods = if needs_pods { Some(self.pods.list().await?) } else { None };

        let mut budgets = Vec::new();
        if member_of.is_some_and(|pool| pool.alone || pool.policy.wait_for_budgets) {
            let namespaces: BTreeSet<_> =
                pods.iter().flatten().filter(|pod| pod.must_leave()).map(|pod| &pod.namespace).collect();
            for namespace in namespaces {
                budgets.extend(Objects::<Budget>::within(&self.client, namespace).list().await?);
            }
        }

        let claims = node
            .claim
            .as_ref()
            .map(|owner| (owner.name.as_str(), Objects::<Claim>::all(&self.client).named(&owner.name)));
        self.watch(claims, |claim| Some(Claim { id: Default::default(), ..claim }));
        let ownership = Ownership::read(&self.client, node.claim.as_ref()).await;

        // The slot is read last: it is what an action most needs to be sure of.
        let slots = self.slots.clone().with_labels(&format!("{}={}", names::NODE_UID_LABEL, node.id.uid));
        self.watch(Some((&node.id.uid, slots.clone())), |slot| Some(slot.id.version));
        let slots = slots.list().await?;
        let rivals = self.rivals.borrow().clone();
        Ok(Some(Snapshot {
            node,
            ownership,
            targets,
            slots,
            credentials,
            pods,
            budgets,
            active_units: Vec::new(),
            rivals,
            host: host.clone(),
        }))
    }

    /// Keeps one watch of this kind running, or none. `essence` is what matters of an object, if anything does.
    fn watch<T: View, E: PartialEq + Send + 'static>(
        &mut self,
        wanted: Option<(&str, Objects<T>)>,
        essence: fn(T) -> Option<E>,
    ) {
        let running = self.watches.get(T::PLURAL).filter(|(_, task)| !task.is_finished());
        if running.map(|(key, _)| key.as_str()) == wanted.as_ref().map(|(key, _)| *key) {
            return;
        }
        if let Some((_, task)) = self.watches.remove(T::PLURAL) {
            task.abort();
        }
        if let Some((key, objects)) = wanted {
            let task = tokio::spawn(notify_of_changes(objects, essence, self.changed.clone()));
            self.watches.insert(T::PLURAL, (key.to_owned(), task));
        }
    }
}

async fn notify_of_changes<T: View, E: PartialEq>(
    objects: Objects<T>,
    essence: fn(T) -> Option<E>,
    changed: Arc<Notify>,
) {
    let mut events = std::pin::pin!(objects.watch());
    // `None` after an error, when anything may have happened.
    let mut known: Option<HashMap<String, E>> = None;
    let mut listed = HashMap::new();
    let mut failing = false;
    while let Some(event) = events.next().await {
        let differs = match event {
            Ok(Event::Init) => {
                listed.clear();
                continue;
            }
            Ok(Event::InitApply(object)) => {
                let uid = object.id().uid.clone();
                listed.extend(essence(object).map(|essence| (uid, essence)));
                continue;
            }
            Ok(Event::InitDone) => {
                let differs = known.as_ref() != Some(&listed);
                (known, failing) = (Some(std::mem::take(&mut listed)), false);
                differs
            }
            Ok(Event::Apply(object)) => {
                let (known, uid) = (known.get_or_insert_default(), object.id().uid.clone());
                let before = known.remove(&uid);
                known.extend(essence(object).map(|essence| (uid.clone(), essence)));
                before.as_ref() != known.get(&uid)
            }
            Ok(Event::Delete(object)) => known.get_or_insert_default().remove(&object.id().uid).is_some(),
            // A compacted watch is routine, and the list that follows shows any change.
            Err(error) if error.code == Some(410) => continue,
            // One read finds out what is wrong, and reports it.
            Err(_) => {
                known = None;
                !std::mem::replace(&mut failing, true)
            }
        };
        if differs {
            changed.notify_one();
        }
    }
}
