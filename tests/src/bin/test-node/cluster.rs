//! The guest as the API shows it, and what the test changes there.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Api;
use kube::api::{ListParams, Patch, PatchParams};
use serde_json::{Value, json};
use testbed::{GATE_TAINT, Image, ImageSpec, NAMESPACE, Testbed};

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

    pub async fn freeze_status(&self, frozen: bool) -> Result<()> {
        let labels = json!({"testbed.bootc.dev/frozen": frozen.then_some("true")});
        let patch = Patch::Merge(json!({"metadata": {"labels": labels}}));
        Api::<Node>::all(self.testbed.client()).patch(NODE, &PatchParams::default(), &patch).await?;
        Ok(())
    }

    /// Pushes an image and makes it the pool's, with the rest of `spec`.
    pub async fn roll_out(&self, image: ImageSpec, mut spec: Value) -> Result<Image> {
        let image = self.testbed.registry().push(&image).await?;
        spec["nodeSelector"] = json!({"matchLabels": {"role": "worker"}});
        spec["image"] = json!({"ref": image.reference()});
        let pool = json!({
            "apiVersion": "node.bootc.dev/v1alpha1",
            "kind": "BootcNodePool",
            "metadata": {"name": "workers"},
            "spec": spec,
        });
        self.testbed.apply(&pool.to_string()).await?;
        Ok(image)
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
