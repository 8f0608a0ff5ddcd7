//! Creating NodePools, and the edits with which an administrator has Karpenter disrupt their nodes.

use anyhow::{Context, Result};
use kube::ResourceExt;
use kube::api::{DynamicObject, Patch, PatchParams, PostParams};
use serde_json::{Value, json};

use super::{Karpenter, class_reference, is_true};
use crate::names::GATE_TAINT;
use crate::wait;

/// The NodePool of a claim that names no other.
pub const NODE_POOL: &str = "default";
const HASH: &str = "karpenter.sh/nodepool-hash";

/// When Karpenter launches nodes of its own accord. They boot [`FIRST_IMAGE`](crate::FIRST_IMAGE).
#[derive(Clone, Copy, Debug)]
pub enum Growth {
    Never,
    ForPendingPods,
    /// A static NodePool.
    Replicas(usize),
}

/// A NodePool of workers that never expire. Its budget is 0, and it is not consolidated.
#[derive(Clone, Copy, Debug)]
pub struct NodePoolSpec<'a> {
    pub name: &'a str,
    pub growth: Growth,
    /// Whether it has the product's startup taint.
    pub gated: bool,
}

impl NodePoolSpec<'_> {
    /// [`NODE_POOL`], with the startup taint.
    pub fn gated(growth: Growth) -> Self {
        Self { name: NODE_POOL, growth, gated: true }
    }

    fn object(self) -> Value {
        let mut spec = json!({
            "template": {"metadata": {"labels": {"role": "worker"}}, "spec": template(self.gated)},
            "disruption": {"consolidateAfter": "Never", "budgets": [{"nodes": "0"}]},
        });
        match self.growth {
            Growth::Never => spec["limits"] = json!({"cpu": 0}),
            Growth::ForPendingPods => {}
            Growth::Replicas(count) => spec["replicas"] = json!(count),
        }
        json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": self.name}, "spec": spec})
    }
}

/// The spec of a claim.
pub(super) fn template(gated: bool) -> Value {
    let taints = Vec::from_iter(gated.then(|| json!({"key": GATE_TAINT, "effect": "NoSchedule"})));
    json!({"nodeClassRef": class_reference(), "requirements": [], "startupTaints": taints, "expireAfter": "Never"})
}

impl Karpenter {
    /// Creates the NodePool unless one has its name, and returns it once Karpenter has accepted it.
    pub async fn add_node_pool(&self, spec: NodePoolSpec<'_>) -> Result<DynamicObject> {
        match self.node_pools().create(&PostParams::default(), &serde_json::from_value(spec.object())?).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => {}
            answer => drop(answer.with_context(|| format!("creating the NodePool {}", spec.name))?),
        }
        wait::value(&format!("the NodePool {} to be Ready", spec.name), || async {
            self.check()?;
            let pool = self.node_pools().get(spec.name).await?;
            Ok(Some(pool).filter(|pool| is_true(pool, "Ready") && pool.annotations().contains_key(HASH)))
        })
        .await
    }

    /// Merges `spec` into that of the NodePool.
    pub async fn edit_node_pool(&self, name: &str, spec: Value) -> Result<()> {
        let (params, patch) = (PatchParams::default().validation_strict(), Patch::Merge(json!({"spec": spec})));
        self.node_pools().patch(name, &params, &patch).await.with_context(|| format!("editing the NodePool {name}"))?;
        Ok(())
    }

    /// Sets how many of its nodes may be disrupted at once, as `"2"` or `"50%"`.
    pub async fn set_budget(&self, node_pool: &str, nodes: &str) -> Result<()> {
        self.edit_node_pool(node_pool, json!({"disruption": {"budgets": [{"nodes": nodes}]}})).await
    }

    /// Makes its nodes `Consolidatable` once they have been empty for `after`. They go as the budget allows.
    pub async fn consolidate(&self, node_pool: &str, after: &str) -> Result<()> {
        let disruption = json!({"consolidationPolicy": "WhenEmpty", "consolidateAfter": after});
        self.edit_node_pool(node_pool, json!({"disruption": disruption})).await
    }

    /// Changes its template, which makes the nodes that it has `Drifted`. They go as the budget allows.
    pub async fn drift(&self, node_pool: &str) -> Result<()> {
        let annotations = json!({"testbed.bootc.dev/edited": jiff::Timestamp::now()});
        self.edit_node_pool(node_pool, json!({"template": {"metadata": {"annotations": annotations}}})).await
    }
}
