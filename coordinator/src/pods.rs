//! Reading other people's pods and workloads. None is watched or kept: a cluster has far too many.

use bootc_coordinator_rules::Work;
use bootc_k8s::{ApiError, Objects, workloads};
use bootc_model::{
    pod::Pod,
    workload::{Baseline, Standing},
};
use futures::StreamExt;
use kube::Client;
use rand::seq::IndexedRandom;

const AT_ONCE: usize = 8;
/// How many updated nodes, and how many others, one look for work asks about.
const SAMPLE: usize = 25;

/// In the order of `baselines`.
pub async fn standings(client: &Client, baselines: &[Baseline], locate: bool) -> Vec<Result<Standing, String>> {
    let reads = Vec::from_iter(baselines.iter().map(|it| workloads::standing(client, &it.workload, locate)));
    futures::stream::iter(reads).buffered(AT_ONCE).map(|found| found.map_err(|error| error.to_string())).collect().await
}

pub async fn work(client: &Client, updated: &[String], others: &[String]) -> Result<Work, ApiError> {
    let sample = |nodes: &[String]| Vec::from_iter(nodes.sample(&mut rand::rng(), SAMPLE).cloned());
    let mut found = Work::NoPods;
    for node in sample(updated) {
        match pods_on(client, &node).await? {
            pods if pods.iter().any(Pod::serves) => return Ok(Work::Ready),
            pods if pods.is_empty() => {}
            _ => found = Work::NoneReady,
        }
    }
    for node in sample(others) {
        if found == Work::NoneReady || !pods_on(client, &node).await?.is_empty() {
            return Ok(Work::NoneReady);
        }
    }
    Ok(found)
}

async fn pods_on(client: &Client, node: &str) -> Result<Vec<Pod>, ApiError> {
    let pods = Objects::<Pod>::all(client).with_fields(&format!("spec.nodeName={node}")).cached();
    pods.list_where(|pod| !pod.is_ours() && !pod.finished).await
}
