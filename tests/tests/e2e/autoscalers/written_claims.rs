//! NodeClaims that a test writes itself, for what the Karpenter of the testbed never writes.

use crate::support::*;

pub const TERMINATION_FINALIZER: &str = "karpenter.sh/termination";

const ANY_CLAIM: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: nodeclaims.karpenter.sh}
spec:
  group: karpenter.sh
  scope: Cluster
  names: {kind: NodeClaim, plural: nodeclaims}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
";

/// Karpenter's CRDs with no Karpenter, and these nodes.
pub fn with_crds(nodes: &[&str]) -> Options {
    let nodes = nodes.iter().map(|name| NodeSpec::new(name)).collect();
    Options { karpenter_crds: true, nodes, ..Options::default() }
}

/// Serves the kind with no schema, for claims and edits that Karpenter's own CRD refuses.
pub async fn serve_any_claim(s: &Scenario) -> Result<()> {
    s.apply(ANY_CLAIM).await?;
    until("claims to be served", async || Ok(s.list(Kind::Claim).await.is_ok())).await
}

/// Makes a registered claim the Node's owner.
pub async fn adopt(s: &Scenario, node: &str, mut claim: Value) -> Result<Object> {
    let name = format!("claim-of-{node}");
    claim["metadata"]["name"] = json!(name);
    claim["spec"]["nodeClassRef"] = json!({"group": "example.com", "kind": "OtherNodeClass", "name": "default"});
    claim["spec"]["requirements"] = json!([]);
    let claim = s.create(Kind::Claim, claim).await?;
    s.patch_status(Kind::Claim, &name, json!({"nodeName": node})).await?;
    set_condition(s, &name, "Registered", "True", "Registered").await?;
    set_owner(s, node, &name, claim.uid()).await?;
    Ok(claim)
}

/// The garbage collector deletes a Node whose owner is missing, unless it cannot look up another of its owners.
pub async fn set_owner(s: &Scenario, node: &str, claim: &str, uid: &str) -> Result<()> {
    let owners = json!([
        {"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "name": claim, "uid": uid},
        {"apiVersion": "testbed.bootc.dev/v1", "kind": "Unserved", "name": "anchor", "uid": "anchor"},
    ]);
    s.patch(Kind::Node, node, json!({"metadata": {"ownerReferences": owners}})).await.map(drop)
}

/// Sets one condition of a claim, keeping the others.
pub async fn set_condition(s: &Scenario, claim: &str, kind: &str, status: &str, reason: &str) -> Result<()> {
    let mut conditions =
        s.get(Kind::Claim, claim).await?["status"]["conditions"].as_array().cloned().unwrap_or_default();
    conditions.retain(|condition| condition["type"] != kind);
    let now = format!("{:.0}", jiff::Timestamp::now());
    conditions.push(json!({"type": kind, "status": status, "reason": reason, "lastTransitionTime": now}));
    s.patch_status(Kind::Claim, claim, json!({"conditions": conditions})).await.map(drop)
}
