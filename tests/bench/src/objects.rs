//! Nodes and pods of the size that they have in a cloud, and the pool.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};
use testbed::Image;

use crate::api;

pub const NODES: &str = "/api/v1/nodes";
pub const PODS: &str = "/api/v1/namespaces/default/pods";
const POOLS: &str = "/apis/node.bootc.dev/v1alpha1/bootcnodepools";

pub fn node_name(index: usize) -> String {
    format!("ip-10-0-{}-{}.region-1.compute.example", index / 250, index % 250)
}

/// A kubelet reports its 50 largest images, which make up most of a Node.
pub fn node(name: &str, boot_id: &str) -> Value {
    let now = bootc_model::time::whole_seconds(Timestamp::now());
    let images = (0..50).map(|index| {
        let repository = format!("123456789012.registry.region-1.example/team-{index}/service");
        json!({"names": [format!("{repository}@sha256:{index:064}"), format!("{repository}:v1.{index}.0")], "sizeBytes": 250_000_000})
    });
    let conditions = ["MemoryPressure", "DiskPressure", "PIDPressure", "Ready"].map(|kind| {
        json!({
            "type": kind, "status": if kind == "Ready" { "True" } else { "False" },
            "reason": format!("Kubelet{kind}"), "message": "kubelet is posting its status",
            "lastHeartbeatTime": now, "lastTransitionTime": now,
        })
    });
    let mut labels = json!({
        "role": "worker", "kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux", "kubernetes.io/hostname": name,
        "node.kubernetes.io/instance-type": "m7.4xlarge",
        "topology.kubernetes.io/region": "region-1", "topology.kubernetes.io/zone": "region-1a",
    });
    (0..18).for_each(|index| labels[format!("cloud.example/instance-trait-{index}")] = json!("a-value"));
    let resources = json!({"cpu": "16", "memory": "64Gi", "pods": "110", "ephemeral-storage": "100Gi"});
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name, "labels": labels, "annotations": {
            "csi.volume.kubernetes.io/nodeid": r#"{"disk.csi.cloud.example":"i-0123456789abcdef0"}"#,
            "node.alpha.kubernetes.io/ttl": "0",
            "volumes.kubernetes.io/controller-managed-attach-detach": "true",
        }},
        "spec": {"providerID": format!("cloud:///region-1a/{name}")},
        "status": {
            "capacity": resources, "allocatable": resources, "conditions": conditions,
            "images": Vec::from_iter(images),
            "addresses": [{"type": "Hostname", "address": name}],
            "nodeInfo": {"architecture": "amd64", "bootID": boot_id, "kubeletVersion": "v1.34.3", "operatingSystem": "linux"},
        },
    })
}

pub async fn create_node(client: &Client, node: &Value) -> Result<Value> {
    let created = api::create(client, NODES, node).await?;
    ensure!(created.to_string().len() >= 10 << 10, "a Node is smaller than 10 KiB");
    Ok(created)
}

pub fn pod(name: &str, node: &str) -> Value {
    let env =
        (0..12).map(|index| json!({"name": format!("SETTING_{index}"), "value": "https://service.team.example:8443"}));
    let probe = json!({"httpGet": {"path": "/healthz", "port": 8080}});
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": {"app.kubernetes.io/name": "web", "pod-template-hash": "5d8f7c9b64"},
            "annotations": {testbed::SAFE_TO_EVICT: "true"},
        },
        "spec": {"nodeName": node, "containers": [{
            "name": "web", "image": "registry.example/team/web:v1.2.3", "env": Vec::from_iter(env),
            "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}},
            "livenessProbe": probe, "readinessProbe": probe,
        }]},
    })
}

/// Creates the pool, or points it at another image.
pub async fn set_pool(client: &Client, image: &Image, max_unavailable: Value) -> Result<()> {
    // Applying asks discovery, which lags the CRD.
    for path in [POOLS, "/apis/node.bootc.dev/v1alpha1"] {
        api::until("the pool's CRD", async || Ok(api::get(client, path).await.is_ok())).await?;
    }
    let pool = json!({
        "apiVersion": "node.bootc.dev/v1alpha1", "kind": "BootcNodePool", "metadata": {"name": "workers"},
        "spec": {
            "nodeSelector": {"matchLabels": {"role": "worker"}},
            "image": {"ref": image.reference()},
            "rollout": {"maxUnavailable": max_unavailable},
        },
    });
    testbed::apply(client, &pool.to_string()).await
}

/// Waits until the pool has this many nodes, of which `updated` run the image and hold no slot.
pub async fn pool_reaches(client: &Client, image: &Image, updated: usize, of: usize) -> Result<()> {
    api::until(&format!("{updated} of {of} nodes to be updated"), async || {
        let status = api::get(client, &format!("{POOLS}/workers")).await?["status"].take();
        ensure!(status["haltReason"].is_null(), "the rollout halted: {status}");
        // A pool with no node deploys nothing.
        let digest = &status[if updated == of && of > 0 { "deployedDigest" } else { "targetDigest" }];
        Ok(*digest == image.digest
            && status["updatedCount"].as_u64().unwrap_or(0) == updated as u64
            && status["nodeCount"].as_u64().unwrap_or(0) == of as u64)
    })
    .await
}

/// Returns once all of the pool's nodes run the image.
pub async fn roll_out(client: &Client, image: &Image, max_unavailable: Value, nodes: usize) -> Result<()> {
    set_pool(client, image, max_unavailable).await?;
    pool_reaches(client, image, nodes, nodes).await
}
