//! The guest as the API shows it, and what the test changes there.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use testbed::{GATE_TAINT, NAMESPACE, Testbed};

use crate::guest::{NODE, PATIENCE};

/// A kubelet posts its status about as soon as it starts pods, so a stale Ready
/// is gone too soon to test. This keeps it for as long as the Node has the label.
const FREEZER: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: frozen-status}
spec:
  matchConstraints:
    objectSelector: {matchLabels: {testbed.bootc.dev/frozen: 'true'}}
    resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}]
  validations: [{expression: 'false', message: the test has frozen this status}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: frozen-status}
spec: {policyName: frozen-status, validationActions: [Deny]}
";

/// The guest has no pod network.
const WORKLOAD: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      hostNetwork: true
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      containers: [{name: web, image: 'pause:1'}]
";

const POOL: &str = "workers";

/// The guest's Node; all defaults until it has registered.
#[derive(Debug, Default)]
pub struct Seen {
    pub ready: bool,
    pub heartbeat: Option<Timestamp>,
    pub boot_id: String,
    pub gated: bool,
    pub cordoned: bool,
    pub phase: String,
    pub reason: String,
    pub message: String,
    pub version: String,
}

impl Seen {
    fn of(node: Node) -> Self {
        let (spec, status) = (node.spec.unwrap_or_default(), node.status.unwrap_or_default());
        let annotations = node.metadata.annotations.unwrap_or_default();
        let ours = |key| annotations.get(&format!("bootc.dev/{key}")).cloned().unwrap_or_default();
        let ready = status.conditions.into_iter().flatten().find(|condition| condition.type_ == "Ready");
        Self {
            ready: ready.as_ref().is_some_and(|ready| ready.status == "True"),
            heartbeat: ready.and_then(|ready| ready.last_heartbeat_time).map(|time| time.0),
            boot_id: status.node_info.unwrap_or_default().boot_id,
            gated: spec.taints.iter().flatten().any(|taint| taint.key == GATE_TAINT),
            cordoned: spec.unschedulable == Some(true),
            phase: ours("phase"),
            reason: ours("reason"),
            message: ours("message"),
            version: ours("booted-version"),
        }
    }
}

pub struct Cluster<'a> {
    testbed: &'a Testbed,
}

impl<'a> Cluster<'a> {
    pub async fn new(testbed: &'a Testbed) -> Result<Self> {
        testbed.apply(FREEZER).await?;
        Ok(Self { testbed })
    }

    pub async fn node(&self) -> Result<Seen> {
        Ok(Api::<Node>::all(self.testbed.client()).get_opt(NODE).await?.map(Seen::of).unwrap_or_default())
    }

    pub async fn node_once(&self, what: &str, holds: impl Fn(&Seen) -> bool) -> Result<Seen> {
        match poll(async || Ok(Some(self.node().await?).filter(&holds))).await {
            Ok(seen) => Ok(seen),
            Err(error) => Err(error.context(format!("waiting for {what}; the Node is {:?}", self.node().await?))),
        }
    }

    pub async fn agent_ready(&self) -> Result<()> {
        let pods = Api::<Pod>::namespaced(self.testbed.client(), NAMESPACE);
        let ready = poll(async || {
            let pods = pods.list(&ListParams::default().labels("app.kubernetes.io/name=bootc-agent")).await?;
            let mut containers = pods.items.into_iter().filter_map(|pod| pod.status?.container_statuses).flatten();
            Ok(containers.any(|container| container.ready).then_some(()))
        });
        ready.await.context("waiting for the agent's pod to be ready")
    }

    /// Takes the agent's pod off the node, or lets it come back.
    pub async fn banish_agent(&self, banished: bool) -> Result<()> {
        let selector = json!({"testbed.bootc.dev/nowhere": banished.then_some("true")});
        let patch = Patch::Merge(json!({"spec": {"template": {"spec": {"nodeSelector": selector}}}}));
        let sets = Api::<DaemonSet>::namespaced(self.testbed.client(), NAMESPACE);
        sets.patch("bootc-agent", &PatchParams::default(), &patch).await?;
        Ok(())
    }

    /// The agent turns to the rollback deployment only after several pulls have failed.
    pub async fn shorten_backoff(&self) -> Result<()> {
        let agent = json!({"name": "agent", "env": [{"name": "BOOTC_STAGING_BACKOFF", "value": "1s"}]});
        let patch = Patch::Strategic(json!({"spec": {"template": {"spec": {"containers": [agent]}}}}));
        let sets = Api::<DaemonSet>::namespaced(self.testbed.client(), NAMESPACE);
        sets.patch("bootc-agent", &PatchParams::default(), &patch).await?;
        Ok(())
    }

    pub async fn freeze_status(&self, frozen: bool) -> Result<()> {
        let labels = json!({"testbed.bootc.dev/frozen": frozen.then_some("true")});
        let patch = Patch::Merge(json!({"metadata": {"labels": labels}}));
        Api::<Node>::all(self.testbed.client()).patch(NODE, &PatchParams::default(), &patch).await?;
        Ok(())
    }

    pub async fn deploy_workload(&self) -> Result<()> {
        self.testbed.apply(WORKLOAD).await
    }

    /// The names of the workload's pods that are bound to the node.
    pub async fn workload(&self) -> Result<Vec<String>> {
        Ok(self.workload_where(&format!("spec.nodeName={NODE}")).await?.iter().map(Pod::name_any).collect())
    }

    /// Waits for a running pod of the workload, and gives its name.
    pub async fn workload_runs(&self) -> Result<String> {
        let running = poll(async || Ok(self.workload_where("status.phase=Running").await?.first().map(Pod::name_any)));
        running.await.context("waiting for the workload to run")
    }

    async fn workload_where(&self, fields: &str) -> Result<Vec<Pod>> {
        let pods = Api::<Pod>::default_namespaced(self.testbed.client());
        Ok(pods.list(&ListParams::default().labels("app=web").fields(fields)).await?.items)
    }

    pub async fn remove_workload(&self) -> Result<()> {
        Api::<Deployment>::default_namespaced(self.testbed.client()).delete("web", &DeleteParams::default()).await?;
        Ok(())
    }

    /// Makes `reference` the pool's image, with the rest of `spec`.
    pub async fn roll_out(&self, reference: &str, mut spec: Value) -> Result<()> {
        spec["nodeSelector"] = json!({"matchLabels": {"role": "worker"}});
        spec["image"] = json!({"ref": reference});
        let pool = json!({
            "apiVersion": "node.bootc.dev/v1alpha1",
            "kind": "BootcNodePool",
            "metadata": {"name": POOL},
            "spec": spec,
        });
        self.testbed.apply(&pool.to_string()).await
    }

    /// Waits until the pool has deployed `digest`, and so knows it as a good image.
    pub async fn deployed(&self, digest: &str) -> Result<()> {
        let is_it = |pool: DynamicObject| (pool.data["status"]["deployedDigest"] == digest).then_some(());
        poll(async || Ok(is_it(self.pools().get(POOL).await?))).await.context("waiting for the pool's deployedDigest")
    }

    pub async fn reject(&self, digest: &str) -> Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {"bootc.dev/rejected": digest}}}));
        self.pools().patch(POOL, &PatchParams::default(), &patch).await?;
        Ok(())
    }

    pub async fn delete_pool(&self) -> Result<()> {
        self.pools().delete(POOL, &DeleteParams::default()).await?;
        Ok(())
    }

    fn pools(&self) -> Api<DynamicObject> {
        let kind = GroupVersionKind::gvk("node.bootc.dev", "v1alpha1", "BootcNodePool");
        Api::all_with(self.testbed.client(), &ApiResource::from_gvk(&kind))
    }
}

async fn poll<T>(check: impl AsyncFn() -> Result<Option<T>>) -> Result<T> {
    let poll = async {
        loop {
            if let Some(value) = check().await? {
                return Ok(value);
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    };
    tokio::time::timeout(PATIENCE, poll).await?
}
