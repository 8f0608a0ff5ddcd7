//! What the tests about autoscalers share.

use std::collections::BTreeSet;

use promises::History;
use testbed::karpenter::ClaimSpec;

use crate::support::*;

pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
pub const DO_NOT_REPAIR: &str = "karpenter.sh/do-not-repair";
pub const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
pub const TERMINATION_FINALIZER: &str = "karpenter.sh/termination";

pub fn strings(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}

/// The stand-in, and these nodes, which are not its own.
pub fn with_karpenter(nodes: &[&str]) -> Options {
    Options { karpenter: true, nodes: nodes.iter().map(|name| NodeSpec::new(name)).collect(), ..Options::default() }
}

pub fn claim(node: &str) -> ClaimSpec {
    ClaimSpec::new(NodeSpec::new(node))
}

/// A node that no pool selects. Karpenter's taking it shows that it had the chance to take others.
pub fn witness() -> ClaimSpec {
    ClaimSpec { node_pool: "witness".to_owned(), ..ClaimSpec::new(NodeSpec::new("witness").label("role", "witness")) }
}

/// Returns once all of them are initialized.
pub async fn launch(s: &Scenario, claims: impl IntoIterator<Item = ClaimSpec>) -> Result<()> {
    let mut nodes = Vec::new();
    for claim in claims {
        nodes.push(claim.node.name.clone());
        s.karpenter()?.launch(claim).await?;
    }
    for node in nodes {
        s.karpenter()?.wait_for(&node, "Initialized").await?;
    }
    Ok(())
}

pub async fn claim_name(s: &Scenario, node: &str) -> Result<String> {
    let node = s.get(Kind::Node, node).await?;
    Ok(node["metadata"]["ownerReferences"][0]["name"].as_str().context("the Node has no owner")?.to_owned())
}

pub async fn claim_of(s: &Scenario, node: &str) -> Result<Object> {
    s.get(Kind::Claim, &claim_name(s, node).await?).await
}

/// Makes a registered claim the Node's owner. The stand-in leaves such a claim alone.
pub async fn adopt(s: &Scenario, node: &str, mut claim: Value) -> Result<Object> {
    let name = format!("claim-of-{node}");
    claim["metadata"]["name"] = json!(name);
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

/// No update starts on a claim that could expire during it, so time is made to pass by shortening the claim's life.
pub async fn expire(s: &Scenario, node: &str) -> Result<()> {
    let claim = s.karpenter()?.claim_name(node)?;
    s.patch(Kind::Claim, &claim, json!({"spec": {"expireAfter": "0s"}})).await.map(drop)
}

/// Returns once the coordinator has planned with the new cap.
pub async fn set_cap(s: &Scenario, pool: &str, cap: u32) -> Result<()> {
    s.patch(Kind::Pool, pool, json!({"spec": {"rollout": {"maxUnavailable": cap}}})).await?;
    s.wait(Kind::Pool, pool, "its new cap", Object::is_observed).await.map(drop)
}

pub async fn wait_slot_freed(s: &Scenario, node: &str) -> Result<()> {
    until(&format!("the slot of {node} to be freed"), async || Ok(slot_of(s, node).await?.is_none())).await
}

/// Waits until the node gives this reason and has no slot, and checks that nothing of an update is on it.
pub async fn wait_deferred(s: &Scenario, name: &str, reason: &str) -> Result<Object> {
    s.wait_node(name, "Staged", reason).await?;
    wait_slot_freed(s, name).await?;
    let node = s.get(Kind::Node, name).await?;
    ensure!(node.ours("reason") == reason && marks(&node).is_empty(), "{name} is not deferred: {node:?}");
    Ok(node)
}

/// The cordon, the exclusion from load balancers and the protections that it has.
pub fn marks(object: &Object) -> Vec<&str> {
    object.traces().into_iter().filter(|trace| !trace.starts_with("bootc.dev/")).collect()
}

pub fn ensure_says(node: &Object, words: &str) -> Result<()> {
    let message = node.ours("message");
    ensure!(message.contains(words), "{} says {message:?}, without {words:?}", node.name());
    Ok(())
}

pub async fn ensure_claims_are_clean(s: &Scenario) -> Result<()> {
    for claim in s.list(Kind::Claim).await? {
        ensure!(claim.traces().is_empty(), "{} still has {:?}", claim.name(), claim.traces());
    }
    Ok(())
}

/// How many slots the node has been offered.
pub fn grants(history: &History, node: &str) -> usize {
    history.slots_of(node).map(|(_, slot, _)| slot["metadata"]["uid"].as_str()).collect::<BTreeSet<_>>().len()
}

/// Every failure that a pool has ever listed, as `node: reason`.
pub fn blamed(history: &History) -> Vec<String> {
    let lists = history.versions(promises::Kind::Pool).filter_map(|(_, pool, _)| pool["status"]["failures"].as_array());
    let describe = |failure: &Value| ["name", "reason"].map(|key| failure[key].as_str().unwrap_or_default()).join(": ");
    lists.flatten().map(describe).collect::<BTreeSet<_>>().into_iter().collect()
}

/// The names of the claims that Karpenter has announced to disrupt for this reason.
pub fn disrupted_as(history: &History, reason: &str) -> BTreeSet<String> {
    let claims = history.versions(promises::Kind::NodeClaim).map(|(_, claim, _)| Object(claim.clone()));
    let disrupted = claims.filter(|claim| claim.condition("DisruptionReason")["reason"] == reason);
    disrupted.map(|claim| claim.name().to_owned()).collect()
}
