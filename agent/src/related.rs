//! Reading what the node's pods refer to: their budgets, Jobs and volumes. None of it is watched.

use std::collections::BTreeSet;

use bootc_agent_rules::Evictions;
use bootc_k8s::{ApiError, Objects};
use bootc_model::{
    budget::Budget,
    job::Job,
    node::Node,
    object::View,
    pod::{Controller, Pod},
    volume::{Attachment, PersistentVolume, VolumeClaim},
};
use kube::Client;

/// Those of every pod to evict if `all`, and otherwise only of those that have come back.
pub async fn budgets(client: &Client, pods: &[Pod], all: bool, evictions: &Evictions) -> Result<Vec<Budget>, ApiError> {
    let namespaces = BTreeSet::from_iter(
        pods.iter()
            .filter(|pod| pod.needs_eviction() && (all || evictions.is_replacement(pod)))
            .map(|pod| &pod.namespace),
    );
    let mut budgets = Vec::new();
    for namespace in namespaces {
        budgets.extend(Objects::<Budget>::within(client, namespace).list().await?);
    }
    Ok(budgets)
}

pub async fn jobs(client: &Client, node: &Node, pods: &[Pod]) -> Vec<Job> {
    let names = BTreeSet::from_iter(pods.iter().filter_map(|pod| match &pod.controller {
        Controller::Job { name, .. } if pod.needs_eviction() && node.operation().is_some() => {
            Some((&pod.namespace, name))
        }
        _ => None,
    }));
    let mut jobs = Vec::new();
    for (namespace, name) in names {
        jobs.extend(find(Objects::<Job>::within(client, namespace), name).await);
    }
    jobs
}

pub async fn kept_volumes(client: &Client, node: &Node, pods: &[Pod], evictions: &Evictions) -> Vec<Attachment> {
    if node.operation().is_none() || node.volumes.is_empty() {
        return Vec::new();
    }
    let staying =
        Vec::from_iter(pods.iter().filter(|pod| !pod.finished && (pod.stays || evictions.is_replacement(pod))));
    let mut kept = vec![Attachment::Unnamed; staying.iter().map(|pod| pod.inline_disks).sum()];
    let claims =
        BTreeSet::from_iter(staying.iter().flat_map(|pod| pod.claims.iter().map(|name| (&pod.namespace, name))));
    for (namespace, name) in claims {
        let claim = find(Objects::<VolumeClaim>::within(client, namespace), name).await;
        if let Some(volume) = claim.and_then(|claim| claim.spec.volume_name) {
            kept.extend(find(Objects::<PersistentVolume>::all(client), &volume).await.and_then(|it| it.attachment));
        }
    }
    kept
}

/// What cannot be read makes the drain wait, which must not stop the agent from renewing its slot or standing down.
async fn find<T: View>(objects: Objects<T>, name: &str) -> Option<T> {
    objects.get(name).await.inspect_err(|error| tracing::warn!("{error}")).ok().flatten()
}
