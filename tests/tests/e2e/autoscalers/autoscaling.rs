//! What the tests about autoscalers share.

use std::collections::BTreeSet;

use promises::History;
use testbed::karpenter::ClaimSpec;

pub use crate::gate::joining::{hold_boot, hold_pulls, release_boot};
use crate::support::*;

pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
pub const DO_NOT_REPAIR: &str = "karpenter.sh/do-not-repair";
pub const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
pub const DISRUPTED: &str = "karpenter.sh/disrupted";

pub fn strings(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}

/// Karpenter, and these nodes, which are not its own.
pub fn with_karpenter(nodes: &[&str]) -> Options {
    Options { karpenter: true, nodes: nodes.iter().map(|name| NodeSpec::new(name)).collect(), ..Options::default() }
}

pub fn claim(node: &str) -> ClaimSpec {
    ClaimSpec::new(NodeSpec::new(node))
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

/// The names of the nodes that a pool has ever listed as failed.
pub fn blamed_nodes(history: &History) -> BTreeSet<String> {
    blamed(history).iter().filter_map(|failure| Some(failure.split_once(':')?.0.to_owned())).collect()
}

/// The Node as it was when Karpenter first tainted or deleted it.
pub fn when_taken(history: &History, node: &str) -> Option<Object> {
    let mut versions = history.node(node).map(|(_, node, _)| Object(node.clone()));
    versions.find(|node| node.has_taint(DISRUPTED) || !node["metadata"]["deletionTimestamp"].is_null())
}

pub async fn wait_taken(s: &Scenario, node: &str) -> Result<Object> {
    let is_taken = |node: &Object| node.has_taint(DISRUPTED);
    until(&format!("Karpenter to take {node}"), async || {
        Ok(s.find(Kind::Node, node).await?.as_ref().is_none_or(is_taken))
    })
    .await?;
    eventually("that to be recorded", async || Ok(when_taken(&s.history().await?, node))).await
}

pub fn is_protected(object: &Object) -> bool {
    [DO_NOT_DISRUPT, DO_NOT_REPAIR].iter().all(|key| object.annotation(key) == Some("true"))
}

/// The names of the claims that Karpenter has announced to disrupt for this reason.
pub fn disrupted_as(history: &History, reason: &str) -> BTreeSet<String> {
    let claims = history.versions(promises::Kind::NodeClaim).map(|(_, claim, _)| Object(claim.clone()));
    let disrupted = claims.filter(|claim| claim.condition("DisruptionReason")["reason"] == reason);
    disrupted.map(|claim| claim.name().to_owned()).collect()
}
