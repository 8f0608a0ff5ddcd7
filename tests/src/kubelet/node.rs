//! The kubelet's writes about its Node: registration, status and heartbeat.

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, NodeCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};
use simhost::Boot;

use super::Kubelet;

/// The type, status and reason of each condition of a healthy node.
const CONDITIONS: [(&str, &str, &str); 4] = [
    ("MemoryPressure", "False", "KubeletHasSufficientMemory"),
    ("DiskPressure", "False", "KubeletHasNoDiskPressure"),
    ("PIDPressure", "False", "KubeletHasSufficientPID"),
    ("Ready", "True", "KubeletReady"),
];

/// The controller manager lifts these once it has seen that a node is Ready.
const OUTAGE_TAINTS: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

impl Kubelet {
    fn nodes(&self) -> Api<Node> {
        Api::all(self.config.client.clone())
    }

    /// Creates the Node unless it exists.
    pub(super) async fn register(&self, boot: &Boot) -> Result<()> {
        if self.nodes().get_opt(&self.config.name).await?.is_none() {
            let mut node = self.config.node.clone();
            if !self.is_status_held() {
                node.status = Some(serde_json::from_value(self.status(&node, boot))?);
            }
            self.nodes().create(&PostParams::default(), &node).await?;
        }
        self.registered.store(true, std::sync::atomic::Ordering::SeqCst);
        Ok(())
    }

    /// A strategic merge, which leaves other writers' conditions and volumes alone.
    pub(super) async fn post_status(&self, node: &Node, boot: &Boot) -> Result<()> {
        let patch = Patch::Strategic(json!({
            "metadata": {"resourceVersion": node.resource_version()},
            "status": self.status(node, boot),
        }));
        let params = PatchParams::default();
        self.nodes().patch_status(&self.config.name, &params, &patch).await?;
        Ok(())
    }

    fn status(&self, node: &Node, boot: &Boot) -> Value {
        let now = Time(Timestamp::now());
        let conditions = CONDITIONS.map(|(kind, status, reason)| {
            let since = condition(node, kind)
                .filter(|condition| condition.status == status)
                .and_then(|condition| condition.last_transition_time.as_ref());
            json!({
                "type": kind,
                "status": status,
                "reason": reason,
                "message": "posted by a simulated kubelet",
                "lastHeartbeatTime": now,
                "lastTransitionTime": since.unwrap_or(&now),
            })
        });
        let resources = json!({"cpu": "16", "memory": "64Gi", "pods": "110"});
        json!({
            "capacity": resources,
            "allocatable": resources,
            "conditions": conditions,
            "nodeInfo": {
                "architecture": self.config.architecture,
                "bootID": boot.boot_id,
                "kubeletVersion": boot.kubelet_version.as_deref().unwrap_or("v1.34.3"),
                "operatingSystem": "linux",
                "osImage": "Simulated bootc host",
            },
        })
    }

    /// Renews the Lease, which goes when its Node does.
    pub(super) async fn heartbeat(&self) -> Result<()> {
        let name = &self.config.name;
        let Some(owner) = self.view().node().and_then(|node| node.owner_ref(&())) else {
            return Ok(());
        };
        let lease = Patch::Apply(json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": name, "ownerReferences": [owner]},
            "spec": {
                "holderIdentity": name,
                "leaseDurationSeconds": 40,
                "renewTime": MicroTime(Timestamp::now()),
            },
        }));
        Api::<Lease>::namespaced(self.config.client.clone(), "kube-node-lease")
            .patch(name, &PatchParams::apply("kubelet").force(), &lease)
            .await?;
        Ok(())
    }
}

fn condition<'a>(node: &'a Node, kind: &str) -> Option<&'a NodeCondition> {
    let conditions = node.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|condition| condition.type_ == kind)
}

pub(super) fn is_ready(node: &Node) -> bool {
    condition(node, "Ready").is_some_and(|ready| ready.status == "True")
}

pub(super) fn is_ready_since(node: &Node, boot_id: &str) -> bool {
    let info = node.status.as_ref().and_then(|status| status.node_info.as_ref());
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    is_ready(node)
        && info.is_some_and(|info| info.boot_id == boot_id)
        && !taints.any(|taint| OUTAGE_TAINTS.contains(&taint.key.as_str()))
}
