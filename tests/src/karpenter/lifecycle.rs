//! Registration and initialization. Each writes the Node first and the claim's status second.

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;

use super::controller::Controller;
use super::holds::Point;
use super::instance::Instance;
use super::objects::{self, Claim, FINALIZER, INITIALIZED, UNREGISTERED, is_among, set_condition};
use crate::sync::lock;

pub(super) async fn register(controller: &Controller, instance: &Instance) -> Result<()> {
    // The cache may not show yet that the last pass has finished.
    let claim = instance.claim().await?;
    let Some(claim) = claim.filter(|claim| !objects::is_true(claim, "Registered")) else {
        return Ok(());
    };
    instance.edit_node(|node| adopt(instance, &claim, node)).await?;
    controller.pass(Point::NodeRegistered, instance).await;
    if std::mem::take(&mut lock(&controller.settings).lose_registration) {
        return Ok(());
    }
    let registered = |claim: &mut Claim| {
        claim.data["status"]["nodeName"] = instance.node_name().into();
        set_condition(claim, "Registered", "True", "Registered");
        set_condition(claim, "Initialized", "Unknown", "StartupTaintsExist");
    };
    instance.edit_status(registered).await
}

/// Repeated until the claim is registered, so it brings back a startup taint that went early.
fn adopt(instance: &Instance, claim: &Claim, node: &mut Node) {
    let owner = OwnerReference {
        api_version: "karpenter.sh/v1".to_owned(),
        kind: "NodeClaim".to_owned(),
        name: claim.name_any(),
        uid: claim.uid().unwrap_or_default(),
        block_owner_deletion: Some(true),
        controller: None,
    };
    if !node.owner_references().contains(&owner) {
        node.owner_references_mut().push(owner);
    }
    if !node.finalizers().iter().any(|finalizer| finalizer == FINALIZER) {
        node.finalizers_mut().push(FINALIZER.to_owned());
    }
    node.annotations_mut().extend(claim.annotations().clone());
    node.labels_mut().extend(claim.labels().clone());
    node.labels_mut().insert("karpenter.sh/registered".to_owned(), "true".to_owned());
    if node.labels().get("karpenter.sh/do-not-sync-taints").is_none_or(|value| value != "true") {
        for taint in instance.spec.taints.iter().chain(&instance.spec.startup_taints) {
            objects::add_taint(node, taint);
        }
    }
    objects::remove_taint(node, UNREGISTERED);
}

/// Whether the node is Ready, with no startup or transient taint left.
pub(super) fn has_started(instance: &Instance, node: &Node) -> bool {
    let holds_back = |taint| objects::is_transient(taint) || is_among(taint, &instance.spec.startup_taints);
    objects::is_ready(node) && !objects::taints(node).iter().any(holds_back)
}

pub(super) async fn initialize(controller: &Controller, instance: &Instance) -> Result<()> {
    let started = instance.node().await?.is_some_and(|node| has_started(instance, &node));
    if !started || instance.claim_is("Initialized").await? {
        return Ok(());
    }
    let label = |node: &mut Node| drop(node.labels_mut().insert(INITIALIZED.to_owned(), "true".to_owned()));
    instance.edit_node(label).await?;
    controller.pass(Point::NodeInitialized, instance).await;
    instance.set_true("Initialized", "Initialized").await
}
