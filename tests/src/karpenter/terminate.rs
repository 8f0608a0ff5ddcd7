//! Termination: from a deletion timestamp on the Node or the claim until both are gone.

use anyhow::Result;
use jiff::Timestamp;
use kube::{Resource, ResourceExt};

use super::controller::Controller;
use super::drain;
use super::holds::Point;
use super::instance::{Instance, Machine};
use super::objects::{self, Claim, DEADLINE, DISRUPTED, FINALIZER};
use crate::sync::lock;

pub(super) async fn run(controller: &Controller, instance: &Instance) -> Result<()> {
    lock(&instance.notes).terminating = true;
    instance.delete_claim().await?;
    if let Some(period) = instance.spec.termination_grace_period {
        set_deadline(instance, Timestamp::now().checked_add(period)?).await?;
    }
    instance.delete_node().await?;
    controller.pass(Point::BothDeleted, instance).await;

    let taint = objects::taint(DISRUPTED, "NoSchedule");
    instance.edit_node(|node| objects::add_taint(node, &taint)).await?;
    controller.pass(Point::TerminationTainted, instance).await;
    // An unregistered Node has no finalizer, and is gone already.
    if instance.node().await?.is_some() {
        drain::run(controller, instance).await?;
    }
    controller.pass(Point::TerminationDrained, instance).await;

    instance.set_true("InstanceTerminating", "InstanceTerminating").await?;
    destroy_machine(controller, instance).await?;
    controller.pass(Point::MachineDestroyed, instance).await;

    // A machine that was still starting has made its Node only since.
    instance.delete_node().await?;
    instance.edit_node(release).await?;
    controller.pass(Point::NodeReleased, instance).await;
    // The claim waits for its Node, so anybody's finalizer there blocks both.
    while instance.node().await?.is_some() {
        controller.pause().await;
        // A registration may have been on its way.
        instance.delete_node().await?;
        instance.edit_node(release).await?;
    }
    instance.edit_claim(release).await?;
    lock(&instance.notes).terminated = true;
    Ok(())
}

/// Sets the time by which all pods are deleted, unless there is one.
pub(super) async fn set_deadline(instance: &Instance, deadline: Timestamp) -> Result<()> {
    let annotate = |claim: &mut Claim| {
        claim.annotations_mut().entry(DEADLINE.to_owned()).or_insert_with(|| format!("{deadline:.0}"));
    };
    instance.edit_claim(annotate).await
}

/// The agent gets no notice.
pub(super) async fn destroy_machine(controller: &Controller, instance: &Instance) -> Result<()> {
    let mut machine = instance.machine.lock().await;
    if *machine == Machine::Running {
        controller.machines.destroy(instance.node_name()).await?;
    }
    *machine = Machine::Destroyed;
    Ok(())
}

fn release(object: &mut impl Resource) {
    object.finalizers_mut().retain(|finalizer| finalizer != FINALIZER);
}
