//! Repair by a reboot in place, as from Karpenter v1.15.

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use super::controller::Controller;
use super::drain;
use super::holds::Point;
use super::instance::Instance;
use super::objects::{self, Claim, INITIALIZED, clear_condition, set_condition};

const REBOOTING: &str = "karpenter.sh/rebooting";

pub(super) async fn run(controller: &Controller, instance: &Instance) -> Result<()> {
    controller.pass(Point::RepairChosen, instance).await;
    let announce = |claim: &mut Claim| {
        set_condition(claim, "DisruptionReason", "True", "Unhealthy");
        set_condition(claim, "Rebooting", "True", "RebootRequested");
    };
    instance.edit_status(announce).await?;
    controller.pass(Point::RebootAnnounced, instance).await;

    let timeout = controller.settings().reboot_timeout;
    match tokio::time::timeout(timeout, reboot(controller, instance)).await {
        Ok(Ok(())) => Ok(()),
        failure => {
            instance.edit_status(|c| set_condition(c, "Rebooting", "False", "RebootFailed")).await?;
            instance.delete_claim().await?;
            failure?
        }
    }
}

async fn reboot(controller: &Controller, instance: &Instance) -> Result<()> {
    let taint = objects::taint(REBOOTING, "NoSchedule");
    instance.edit_node(|node| objects::add_taint(node, &taint)).await?;
    controller.pass(Point::RebootTainted, instance).await;
    drain::run(controller, instance).await?;
    controller.pass(Point::RebootDrained, instance).await;

    let old_boot = instance.node().await?.as_ref().and_then(boot_id);
    let issue = |claim: &mut Claim| {
        set_condition(claim, "Rebooting", "True", "RebootIssued");
        set_condition(claim, "Initialized", "Unknown", "Rebooting");
    };
    instance.edit_status(issue).await?;
    instance.edit_node(|node| drop(node.labels_mut().remove(INITIALIZED))).await?;
    let machine = controller.machines.get(instance.node_name())?;
    machine.power_off().await?;
    machine.power_on().await?;
    controller.pass(Point::RebootIssued, instance).await;

    until(controller, instance, |node| boot_id(node) != old_boot).await;
    instance.edit_node(|node| objects::remove_taint(node, REBOOTING)).await?;
    controller.pass(Point::RebootUntainted, instance).await;

    until(controller, instance, objects::is_ready).await;
    let finish = |claim: &mut Claim| {
        set_condition(claim, "Rebooting", "False", "RebootSucceeded");
        clear_condition(claim, "DisruptionReason");
    };
    instance.edit_status(finish).await
}

fn boot_id(node: &Node) -> Option<String> {
    Some(node.status.as_ref()?.node_info.as_ref()?.boot_id.clone())
}

/// Waits on the cache, so that the loop cannot go on to choose the node again from an older view.
async fn until(controller: &Controller, instance: &Instance, test: impl Fn(&Node) -> bool) {
    while !controller.cache.snapshot().node(instance).is_some_and(&test) {
        controller.pause().await;
    }
}
