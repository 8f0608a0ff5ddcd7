//! The nodes that Karpenter launches for pending pods.

use testbed::karpenter::{Growth, NODE_POOL, NodePoolSpec};

use crate::gate::joining::*;
use crate::support::*;

const LABEL: &str = "karpenter.sh/nodepool";

/// Creates a NodePool and a pod of the same name that needs it. Gives the node that Karpenter registers for the pod.
async fn provision(s: &Scenario, name: &str, gated: bool) -> Result<String> {
    s.karpenter()?.add_node_pool(NodePoolSpec { name, growth: Growth::ForPendingPods, gated }).await?;
    let spec = json!({"nodeSelector": {LABEL: name}, "containers": [{"name": "app", "image": "app"}]});
    s.create(Kind::Pod, json!({"metadata": {"name": name, "annotations": {SAFE_TO_EVICT: "true"}}, "spec": spec}))
        .await?;
    eventually(&format!("a node of the NodePool {name}"), async || {
        let claims = s.list(Kind::Claim).await?;
        let claim = claims.iter().find(|claim| claim["metadata"]["labels"][LABEL] == name);
        Ok(claim.and_then(|claim| claim["status"]["nodeName"].as_str()).map(str::to_owned))
    })
    .await
}

async fn wait_running(s: &Scenario, pod: &str, node: &str) -> Result<()> {
    let pod = s.wait(Kind::Pod, pod, "Running", |pod| pod["status"]["phase"] == "Running").await?;
    assert_eq!(pod["spec"]["nodeName"], node);
    Ok(())
}

#[test]
fn a_pending_pod_gets_a_stale_node_that_is_updated_admitted_and_only_then_initialized() {
    scenario(Options { karpenter: true, ..cluster_of([]) }, async |s| {
        let karpenter = s.karpenter()?;
        let v2 = s.push("v2").await?;
        s.create_named_pool(POOL, json!({LABEL: NODE_POOL}), &v2.reference(), json!({"rollout": {"paused": true}}))
            .await?;
        let node = provision(s, NODE_POOL, true).await?;
        s.wait_node(&node, "Staged", "Paused").await?;

        // Without the taint, the same pod runs on the old image.
        let ungated = provision(s, "ungated", false).await?;
        wait_running(s, "ungated", &ungated).await?;
        karpenter.wait_for(&ungated, "Initialized").await?;
        assert_eq!(s.booted(&ungated)?, "v1");
        let claim = s.get(Kind::Claim, &karpenter.claim_name(&node)?).await?;
        assert_eq!(claim.condition("Initialized")["reason"], "StartupTaintsExist");
        assert_eq!(s.get(Kind::Pod, NODE_POOL).await?["spec"]["nodeName"], Value::Null);

        s.edit_pool(json!({"rollout": {"paused": false}})).await?;
        karpenter.wait_for(&node, "Initialized").await?;
        wait_running(s, NODE_POOL, &node).await?;
        let history = s.history().await?;
        assert_updated_at_the_gate(&history, &node, "v2");
        assert!(versions_of(&history, &node)[0].0.has_taint("karpenter.sh/unregistered"));
        assert_eq!(karpenter.launched(), [node, ungated], "Karpenter was misled into launching more");
        Ok(())
    });
}
