//! NodeClaims that a test makes in order to choose their machines, and following any claim through its life.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::api::{DeleteParams, DynamicObject, PostParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::node_pools::{Growth, NODE_POOL, NodePoolSpec, template};
use super::{Karpenter, is_true};
use crate::{NodeSpec, wait};

/// A NodeClaim to create.
#[derive(Clone, Debug)]
pub struct ClaimSpec {
    /// The machine. Taints given here are the kubelet's, and unknown to Karpenter.
    pub node: NodeSpec,
    /// Created if it does not exist, with [`Growth::Never`].
    pub node_pool: String,
    pub gated: bool,
    pub spot: bool,
    pub expire_after: Option<Duration>,
    pub termination_grace_period: Option<Duration>,
}

impl ClaimSpec {
    /// An on-demand claim in [`NODE_POOL`] that never expires.
    pub fn new(node: NodeSpec) -> Self {
        let node_pool = NODE_POOL.to_owned();
        Self { node, node_pool, gated: false, spot: false, expire_after: None, termination_grace_period: None }
    }

    /// Gives it the product's startup taint.
    #[must_use]
    pub fn gated(self) -> Self {
        Self { gated: true, ..self }
    }

    #[must_use]
    pub fn spot(self) -> Self {
        Self { spot: true, ..self }
    }

    #[must_use]
    pub fn in_node_pool(self, name: &str) -> Self {
        Self { node_pool: name.to_owned(), ..self }
    }

    #[must_use]
    pub fn expire_after(self, age: Duration) -> Self {
        Self { expire_after: Some(age), ..self }
    }

    #[must_use]
    pub fn termination_grace_period(self, period: Duration) -> Self {
        Self { termination_grace_period: Some(period), ..self }
    }

    /// Like those that Karpenter makes, it belongs to its NodePool and has the hash of that template.
    fn object(&self, name: &str, pool: &DynamicObject) -> Value {
        let mut spec = template(self.gated);
        let spans = [("expireAfter", self.expire_after), ("terminationGracePeriod", self.termination_grace_period)];
        for (field, span) in spans {
            if let Some(span) = span {
                spec[field] = json!(format!("{}s", span.as_secs()));
            }
        }
        if self.spot {
            spec["requirements"] = json!([{"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["spot"]}]);
        }
        let mut labels = json!(self.node.labels);
        labels["karpenter.sh/nodepool"] = json!(self.node_pool);
        labels["karpenter.test.sh/testnodeclass"] = spec["nodeClassRef"]["name"].clone();
        let owner =
            json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "name": self.node_pool, "uid": pool.uid()});
        let metadata =
            json!({"name": name, "labels": labels, "annotations": pool.annotations(), "ownerReferences": [owner]});
        json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata, "spec": spec})
    }
}

impl Karpenter {
    /// Creates a claim and returns its name. Karpenter then launches its machine.
    pub async fn launch(&self, spec: ClaimSpec) -> Result<String> {
        let node = &spec.node.name;
        ensure!(self.claim(node).await?.is_none(), "the node {node} has a NodeClaim already");
        let pool = NodePoolSpec { name: &spec.node_pool, growth: Growth::Never, gated: spec.gated };
        let pool = self.add_node_pool(pool).await?;
        let name = format!("{}-{:08x}", spec.node_pool, rand::random::<u32>());
        let claim = serde_json::from_value(spec.object(&name, &pool))?;
        self.cloud.order(&name, spec.node.clone());
        let created = self.claims().create(&PostParams::default(), &claim).await;
        created.with_context(|| format!("creating a NodeClaim for {node}"))?;
        Ok(name)
    }

    /// Like [`Self::launch`], but returns once the claim is `Registered`.
    pub async fn join(&self, spec: ClaimSpec) -> Result<String> {
        let node = spec.node.name.clone();
        let claim = self.launch(spec).await?;
        let registered = self.wait_for(&node, "Registered").await;
        // Karpenter would wait 15 minutes for a machine that has failed to start.
        if self.cloud.failure(&claim).is_some() {
            self.claims().delete(&claim, &DeleteParams::default()).await?;
        }
        registered.map(|()| claim)
    }

    /// Has the cloud take the node's machine back, and returns once the provider has deleted its claim for that.
    pub async fn interrupt(&self, node: &str) -> Result<()> {
        self.cloud.interrupt(&self.claim_name(node)?);
        wait::value(&format!("the NodeClaim of {node} to be deleted"), || async {
            Ok(self.claim(node).await?.is_none_or(|claim| claim.metadata.deletion_timestamp.is_some()).then_some(()))
        })
        .await
    }

    /// An interruption in which the machine dies before anything on it has heard the notice.
    pub async fn reclaim(&self, node: &str) -> Result<()> {
        self.cloud.machines.get(node)?.power_off().await?;
        self.interrupt(node).await?;
        self.cloud.terminate(&self.claim_name(node)?).await.map(drop)
    }

    /// Waits until the node has a claim with a condition, such as `Initialized`, that is True.
    pub async fn wait_for(&self, node: &str, condition: &str) -> Result<()> {
        wait::value(&format!("the NodeClaim of {node} to be {condition}"), || async {
            let Some(name) = self.cloud.claim_of(node) else { return self.check().map(|()| None) };
            if let Some(error) = self.cloud.failure(&name) {
                bail!("cannot launch {node}: {error}");
            }
            let claim = self.claim(node).await?.with_context(|| format!("the NodeClaim of {node} is gone"))?;
            Ok(is_true(&claim, condition).then_some(()))
        })
        .await
    }

    /// Waits until the Node and its claim are gone, and with them the machine.
    pub async fn wait_until_gone(&self, node: &str) -> Result<()> {
        self.claim_name(node)?;
        let nodes = Api::<Node>::all(self.client.clone());
        wait::value(&format!("Karpenter to remove {node}"), || async {
            Ok((self.claim(node).await?.is_none() && nodes.get_opt(node).await?.is_none()).then_some(()))
        })
        .await
    }

    async fn claim(&self, node: &str) -> Result<Option<DynamicObject>> {
        self.check()?;
        let Some(name) = self.cloud.claim_of(node) else { return Ok(None) };
        Ok(self.claims().get_opt(&name).await?)
    }
}
