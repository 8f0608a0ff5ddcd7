//! What the nodes carry: a Deployment under its disruption budget, and a pod that needs a new node.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::runtime::wait::{await_condition, conditions};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use testbed::Testbed;

pub const REPLICAS: usize = 6;
pub const MIN_AVAILABLE: usize = 5;
const PATIENCE: Duration = Duration::from_secs(120);

/// Returns once the budget counts every replica as healthy.
pub async fn deploy(testbed: &Testbed) -> Result<()> {
    let manifests = format!(
        "
apiVersion: apps/v1
kind: Deployment
metadata: {{name: web}}
spec:
  replicas: {REPLICAS}
  selector: {{matchLabels: {{app: web}}}}
  template:
    metadata: {{labels: {{app: web}}}}
    spec:
      containers: [{{name: web, image: web}}]
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {{matchLabels: {{app: web}}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{name: web}}
spec:
  minAvailable: {MIN_AVAILABLE}
  selector: {{matchLabels: {{app: web}}}}
"
    );
    testbed.apply(&manifests).await?;
    let healthy = |budget: Option<&PodDisruptionBudget>| {
        let status = budget.and_then(|budget| budget.status.as_ref());
        status.is_some_and(|status| usize::try_from(status.current_healthy) == Ok(REPLICAS))
    };
    let wait = await_condition(Api::default_namespaced(testbed.client()), "web", healthy);
    tokio::time::timeout(PATIENCE, wait).await.ok().context("waited in vain for the Deployment's pods")??;
    Ok(())
}

/// Creates a pod that only a node of this NodePool can run.
pub async fn submit_job(testbed: &Testbed, node_pool: &str) -> Result<()> {
    let manifest = format!(
        "
apiVersion: v1
kind: Pod
metadata: {{name: job}}
spec:
  nodeSelector: {{karpenter.sh/nodepool: {node_pool}}}
  containers: [{{name: job, image: job}}]
"
    );
    testbed.apply(&manifest).await
}

pub async fn job_started(testbed: &Testbed) -> Result<()> {
    let wait = await_condition(Api::<Pod>::default_namespaced(testbed.client()), "job", conditions::is_pod_running());
    tokio::time::timeout(PATIENCE, wait).await.ok().context("waited in vain for the pending pod to run")??;
    Ok(())
}

/// Runs `story`, and gives the fewest replicas that served at any moment of it.
pub async fn fewest_serving_during(testbed: &Testbed, story: impl Future<Output = Result<()>>) -> Result<usize> {
    let pods = Api::<Pod>::default_namespaced(testbed.client());
    let mut events = watcher(pods, watcher::Config::default().labels("app=web")).default_backoff().boxed();
    let (mut serving, mut listed, mut fewest) = (BTreeSet::new(), false, None::<usize>);
    let mut story = std::pin::pin!(story);
    loop {
        let event = tokio::select! {
            outcome = &mut story => return outcome.and(fewest.context("the Deployment's pods could not be watched")),
            Some(event) = events.next() => event,
        };
        match event {
            Ok(watcher::Event::Init) => (serving, listed) = (BTreeSet::new(), false),
            Ok(watcher::Event::InitDone) => listed = true,
            Ok(watcher::Event::InitApply(pod) | watcher::Event::Apply(pod)) if serves(&pod) => {
                serving.insert(pod.name_any());
            }
            Ok(watcher::Event::InitApply(pod) | watcher::Event::Apply(pod) | watcher::Event::Delete(pod)) => {
                serving.remove(&pod.name_any());
            }
            // The watcher starts again by itself.
            Err(_) => {}
        }
        if listed {
            fewest = Some(fewest.unwrap_or(usize::MAX).min(serving.len()));
        }
    }
}

fn serves(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none() && conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}
