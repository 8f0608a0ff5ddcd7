//! Reading this node's part of the cluster, and learning when it changes.
//!
//! The watches say when to read, so that an idle agent makes no requests. Only
//! the pods are ever taken from theirs; a decision's `reads` say when that will do.

use std::{sync::Arc, time::Duration};

use bootc_agent_rules::{
    Evictions, Freshness, Seen,
    host::{AuthText, HostView},
    needs_budgets, rivals_among,
};
use bootc_k8s::{ApiError, Objects, ownership};
use bootc_model::{
    claim::{Claim, Ownership},
    entry::Entry,
    names,
    node::Node,
    object::Id,
    owned::Field,
    pod::Pod,
    report::Phase,
    secret::Secret,
    slot::Slot,
    stored::Stored,
    targets::{Membership, Targets},
};
use kube::Client;
use tokio::{sync::Notify, time::Instant};

use crate::{published::PublishedTargets, reflector::Reflector, related};

/// How old a view of the host, or a read, may be for a step that does not need a new one.
pub const RECENT: Duration = Duration::from_secs(2);

pub struct Cluster {
    pub client: Client,
    pub nodes: Objects<Node>,
    pub slots: Objects<Slot>,
    pods: Objects<Pod>,
    targets: Objects<PublishedTargets>,
    secrets: Objects<Secret>,
    node_name: String,
    /// Notified when a watch has moved.
    pub changed: Arc<Notify>,
    reflectors: Reflectors,
    /// What the last read found, of the objects that `Seen` does not keep whole.
    read: (Option<PublishedTargets>, Option<Secret>),
    /// Our last list of the pods, until their watch moves.
    listed_pods: Option<Listed>,
    /// `None` until the pods' watch has worked.
    rivals: Option<Vec<String>>,
}

struct Listed {
    pods: Vec<Pod>,
    /// When it came, if the node was cordoned before and has been since. A new one would be as long on its way.
    since_cordon: Option<Instant>,
}

struct Reflectors {
    node: Reflector<Node>,
    targets: Reflector<PublishedTargets>,
    secret: Reflector<Secret>,
    claim: Reflector<Claim>,
    slots: Reflector<Slot>,
    pods: Reflector<Pod>,
}

impl Cluster {
    pub fn new(client: Client, namespace: &str, node_name: &str, watch_timeout: Duration) -> Self {
        let changed = Arc::default();
        Self {
            nodes: Objects::all(&client).named(node_name),
            slots: Objects::within(&client, namespace),
            pods: Objects::all(&client).with_fields(&format!("spec.nodeName={node_name}")).in_pages_of(25),
            targets: Objects::within(&client, namespace).named(names::TARGETS_CONFIG_MAP),
            secrets: Objects::within(&client, namespace).named(names::PULL_SECRETS),
            node_name: node_name.to_owned(),
            reflectors: Reflectors {
                node: Reflector::new(&changed, watch_timeout),
                targets: Reflector::new(&changed, watch_timeout),
                secret: Reflector::new(&changed, watch_timeout),
                claim: Reflector::new(&changed, watch_timeout),
                slots: Reflector::new(&changed, watch_timeout),
                pods: Reflector::new(&changed, watch_timeout),
            },
            changed,
            read: (None, None),
            listed_pods: None,
            rivals: None,
            client,
        }
    }

    /// Reads everything, and the pods if `wants_pods` says so. `None` if the Node does not exist.
    pub async fn read(
        &mut self,
        host: &HostView,
        freshness: Freshness,
        wants_pods: impl Fn(&Node) -> bool,
        evictions: &Evictions,
    ) -> Result<Option<Seen>, ApiError> {
        // What follows covers every change up to now.
        let Reflectors { node, targets, secret, claim, slots, .. } = &mut self.reflectors;
        _ = (node.has_moved(), targets.has_moved(), secret.has_moved(), claim.has_moved(), slots.has_moved());

        let Some(node) = self.nodes.get(&self.node_name).await? else { return Ok(None) };
        let map = self.targets.get(names::TARGETS_CONFIG_MAP).await?;
        let targets = map.as_ref().map_or(Stored::Absent, |it| it.map.targets.clone());
        let pool = pool_of(&node, &targets);
        let secret = if uses_secret(pool) { self.secrets.get(names::PULL_SECRETS).await? } else { None };
        let credentials = secret.as_ref().zip(pool).and_then(|(secret, pool)| secret.data.get(&pool.uid));
        let credentials = credentials.map(|bytes| AuthText(String::from_utf8_lossy(&bytes.0).into_owned()));
        self.read = (map, secret);

        let watched = self.watched_pods();
        let pods = if wants_pods(&node) { Some(self.read_pods(&node, watched, freshness).await?) } else { None };
        let rivals = self.rivals.clone();
        let (client, listed) = (&self.client, pods.as_deref().unwrap_or_default());
        let budgets = related::budgets(client, listed, needs_budgets(&node, pool), evictions).await?;
        let jobs = related::jobs(client, &node, listed).await;
        let kept_volumes = related::kept_volumes(client, &node, listed, evictions).await;
        let ownership = ownership(&self.client, node.claim.as_ref()).await;
        let ownership = ownership.unwrap_or_else(|error| Ownership::Unknown(error.to_string()));
        // The slot is read last: it is what an action most needs to be sure of.
        let slots = self.read_slots(&node).await?;
        Ok(Some(Seen {
            node,
            ownership,
            targets,
            slots,
            credentials,
            pods,
            budgets,
            jobs,
            kept_volumes,
            active_units: Vec::new(),
            rivals,
            host: host.clone(),
        }))
    }

    /// Watches what was read. Each watch begins with a list, so nothing since that read is missed.
    pub fn watch(&mut self, seen: &Seen) {
        let node = &seen.node;
        // The API server tries every Lease's change on every such watch, and a current node is offered no slot.
        let awaits_slot = node.ours.report.phase != Some(Phase::UpToDate) || !seen.slots.is_empty();
        let slots = awaits_slot.then(|| (node.id.uid.as_str(), self.slots_of(node)));
        let claim = node.claim.as_ref().map(|it| (it.name.as_str(), Objects::all(&self.client).named(&it.name)));
        let reflectors = &mut self.reflectors;
        reflectors.node.follow(Some(("", self.nodes.clone())));
        reflectors.targets.follow(Some(("", self.targets.clone())));
        reflectors.secret.follow(uses_secret(pool_of(node, &seen.targets)).then(|| ("", self.secrets.clone())));
        reflectors.claim.follow(claim);
        reflectors.slots.follow(slots);
        reflectors.pods.follow(Some(("", self.pods.clone().cached())));
    }

    /// Waits until the Node, which did not exist, may.
    pub async fn await_node(&mut self) {
        self.reflectors.node.follow(Some(("", self.nodes.clone())));
        while !self.reflectors.node.shows_change([], Node::eq) {
            self.changed.notified().await;
        }
    }

    /// Whether a watch, other than those of the pods and the targets, has shown something that `seen` lacks.
    pub fn shows_change(&mut self, seen: &Seen) -> bool {
        // A heartbeat matters only to a node that awaits one, after a soft reboot.
        let essence = |node: &Node| Node {
            id: Id::default(),
            heartbeat: node.heartbeat.filter(|_| node.operation().is_some()),
            ..node.clone()
        };
        let (reflectors, (_, secret)) = (&mut self.reflectors, &self.read);
        reflectors.node.shows_change([&seen.node], |shown, seen| essence(shown) == essence(seen))
            || reflectors.secret.shows_change(secret, Secret::eq)
            || reflectors.slots.shows_change(&seen.slots, Slot::eq)
            || reflectors.claim.shows_change(seen.ownership.claim(), |shown, seen| {
                Claim { id: seen.id.clone(), ..shown.clone() } == *seen
            })
    }

    /// If the targets may have changed: how long a node at rest may put off its answer.
    pub fn new_targets(&mut self) -> Option<Duration> {
        let reflector = &mut self.reflectors.targets;
        let changed = reflector.shows_change(&self.read.0, |shown, seen| shown.map.targets == seen.map.targets);
        changed
            .then(|| reflector.objects().iter().flatten().map(|it| it.delay(rand::random())).min().unwrap_or_default())
    }

    /// Puts what the pods' watch has shown into `seen`. False if that takes a read.
    pub fn catch_up_on_pods(&mut self, seen: &mut Seen) -> bool {
        if !self.reflectors.pods.has_moved() {
            return true;
        }
        self.listed_pods = None;
        let pods = self.watched_pods();
        seen.rivals = self.rivals.clone();
        let Some(before) = &mut seen.pods else { return true };
        let Some(pods) = pods else { return false };
        // Budgets are not watched, and a change among the pods is the best sign of a change in them.
        let alike = |(old, new): (&Pod, &Pod)| Pod { id: new.id.clone(), ..old.clone() } == *new;
        let same = before.len() == pods.len() && before.iter().zip(&pods).all(alike);
        *before = pods;
        same || !needs_budgets(&seen.node, pool_of(&seen.node, &seen.targets))
    }

    /// `None` unless their watch works.
    fn watched_pods(&mut self) -> Option<Vec<Pod>> {
        if self.reflectors.pods.has_moved() {
            self.listed_pods = None;
        }
        let pods = self.reflectors.pods.objects()?;
        self.rivals = Some(rivals_among(&pods));
        Some(self.listed_pods.as_ref().map_or_else(|| in_order(pods), |listed| listed.pods.clone()))
    }

    async fn read_pods(
        &mut self,
        node: &Node,
        watched: Option<Vec<Pod>>,
        freshness: Freshness,
    ) -> Result<Vec<Pod>, ApiError> {
        let cordoned = node.ours.fields.is_on(Field::Cordon);
        let is_recent = self.listed_pods.as_mut().is_some_and(|listed| listed.is_recent(cordoned));
        match watched {
            Some(pods) if freshness <= Freshness::Read => Ok(pods),
            Some(pods) if freshness == Freshness::ReadWithRecentPods && is_recent => Ok(pods),
            _ if freshness <= Freshness::ReadWithCachedPods => Ok(in_order(self.pods.clone().cached().list().await?)),
            _ => {
                let pods = in_order(self.pods.list().await?);
                let since_cordon = cordoned.then(Instant::now);
                Ok(self.listed_pods.insert(Listed { pods, since_cordon }).pods.clone())
            }
        }
    }

    /// A list by label has the API server go through every slot, so one that is in use and alone is asked for by name.
    async fn read_slots(&self, node: &Node) -> Result<Vec<Slot>, ApiError> {
        match (self.reflectors.slots.objects().as_deref(), node.operation()) {
            (Some([only]), Some(operation)) if operation.id.is_of(only) => self.slots_of(node).named(&only.id.name),
            _ => self.slots_of(node),
        }
        .list()
        .await
    }

    fn slots_of(&self, node: &Node) -> Objects<Slot> {
        self.slots.clone().with_labels(&format!("{}={}", names::NODE_UID_LABEL, node.id.uid))
    }
}

impl Listed {
    /// Until a node is cordoned, the scheduler may give it a pod at any moment.
    fn is_recent(&mut self, cordoned: bool) -> bool {
        self.since_cordon.take_if(|came| !cordoned || came.elapsed() >= RECENT);
        self.since_cordon.is_some()
    }
}

fn pool_of<'a>(node: &Node, targets: &'a Stored<Targets>) -> Option<&'a Entry> {
    match targets.present()?.membership(&node.labels) {
        Membership::Member(pool) => Some(pool),
        _ => None,
    }
}

fn uses_secret(pool: Option<&Entry>) -> bool {
    pool.is_some_and(|pool| pool.pull_secret.is_some())
}

/// Reports name the first pod in the way, and must not change with where the pods came from.
fn in_order(mut pods: Vec<Pod>) -> Vec<Pod> {
    pods.sort_unstable_by(|a, b| (&a.namespace, &a.id.name).cmp(&(&b.namespace, &b.id.name)));
    pods
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_recent_only_while_it_is_young_and_the_node_has_stayed_cordoned() {
        let listed =
            |age: Option<Duration>| Listed { pods: Vec::new(), since_cordon: age.map(|age| Instant::now() - age) };
        assert!(!listed(None).is_recent(true) && !listed(Some(RECENT)).is_recent(true));
        let mut young = Listed { pods: Vec::new(), since_cordon: Some(Instant::now() + 100 * RECENT) };
        assert_eq!([true, false, true].map(|cordoned| young.is_recent(cordoned)), [true, false, false]);
    }
}
