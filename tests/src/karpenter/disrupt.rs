//! Consolidation, drift and repair: choosing a node, committing to it, and taking that back.

use std::time::Instant;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::candidate::{is_candidate, needs_repair};
use super::controller::Controller;
use super::holds::Point;
use super::instance::Instance;
use super::objects::{self, DISRUPTED};
use super::settings::Repair;
use super::snapshot::Snapshot;
use super::{launch, reboot, terminate};
use crate::sync::lock;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Method {
    Consolidation,
    Drift,
    Repair,
}

/// Whether the node has been empty for long enough, protected or not.
pub(super) fn is_consolidatable(controller: &Controller, instance: &Instance, now: &Snapshot) -> bool {
    let settings = controller.settings();
    let empty = now.node(instance).is_some_and(objects::is_initialized) && now.is_empty(instance);
    let mut notes = lock(&instance.notes);
    notes.empty_since = empty.then(|| notes.empty_since.unwrap_or_else(Instant::now));
    settings.consolidate && notes.empty_since.is_some_and(|since| since.elapsed() >= settings.consolidate_after)
}

/// Decides on a disruption, which uses budget until [`carry_out`] returns.
pub(super) fn choose(controller: &Controller, instance: &Instance, view: &Snapshot) -> Option<Method> {
    let settings = controller.settings();
    let notes = lock(&instance.notes).clone();
    let empty =
        view.is_empty(instance) && notes.empty_since.is_some_and(|since| since.elapsed() >= settings.consolidate_after);
    let method = if needs_repair(controller, instance, view) {
        Method::Repair
    } else if settings.consolidate && empty && is_candidate(controller, instance, view, "Empty") {
        Method::Consolidation
    } else if settings.replace_drifted && notes.drifted && is_candidate(controller, instance, view, "Drifted") {
        Method::Drift
    } else {
        return None;
    };
    lock(&instance.notes).chosen = true;
    Some(method)
}

pub(super) async fn carry_out(controller: &Controller, instance: &Instance, method: Method) -> Result<()> {
    let result = if method == Method::Repair && controller.settings().repair == Repair::Reboot {
        // A reboot is recorded on the claim, and so outlasts a restart.
        reboot::run(controller, instance).await
    } else {
        let attempt = tokio::select! {
            attempt = attempt(controller, instance, method) => attempt,
            () = controller.restarts.notified() => Ok(Ending::Withdrawn),
        };
        match attempt {
            Ok(Ending::Dropped) => Ok(()),
            Ok(Ending::Deleted) => {
                lock(&instance.notes).terminating = true;
                Ok(())
            }
            Ok(Ending::Withdrawn) => withdraw(instance).await,
            Err(error) => withdraw(instance).await.and(Err(error)),
        }
    };
    lock(&instance.notes).chosen = false;
    result
}

enum Ending {
    /// Before anything was written.
    Dropped,
    Withdrawn,
    Deleted,
}

async fn attempt(controller: &Controller, instance: &Instance, method: Method) -> Result<Ending> {
    let reason = match method {
        Method::Consolidation => {
            controller.pass(Point::ConsolidationChosen, instance).await;
            tokio::time::sleep(controller.settings().validation_delay).await;
            let view = controller.view();
            if !view.is_empty(instance) || !is_candidate(controller, instance, &view, "Empty") {
                return Ok(Ending::Dropped);
            }
            controller.pass(Point::ConsolidationValidated, instance).await;
            "Empty"
        }
        Method::Drift => {
            controller.pass(Point::DriftChosen, instance).await;
            "Drifted"
        }
        Method::Repair if controller.settings().repair == Repair::Forceful => {
            terminate::set_deadline(instance, Timestamp::now()).await?;
            instance.delete_claim().await?;
            return Ok(Ending::Deleted);
        }
        Method::Repair => {
            controller.pass(Point::RepairChosen, instance).await;
            "Unhealthy"
        }
    };
    let replace = method != Method::Consolidation && !controller.view().is_empty(instance);
    commit(controller, instance, reason, replace).await?;
    Ok(Ending::Deleted)
}

/// From here on, nothing on the node is looked at again.
async fn commit(controller: &Controller, instance: &Instance, reason: &str, replace: bool) -> Result<()> {
    let start = Instant::now();
    let taint = objects::taint(DISRUPTED, "NoSchedule");
    instance.edit_node(|node| objects::add_taint(node, &taint)).await?;
    controller.pass(Point::DisruptionTainted, instance).await;
    instance.set_true("DisruptionReason", reason).await?;
    controller.pass(Point::DisruptionAnnounced, instance).await;
    if replace {
        let replacement = launch::create_copy(controller, &instance.spec).await?;
        let name = replacement.node_name();
        while !replacement.claim_is("Initialized").await? {
            ensure!(replacement.is_alive().await?, "the replacement {name} was lost");
            let timeout = controller.settings().replacement_timeout;
            ensure!(start.elapsed() < timeout, "the replacement {name} was not initialized in time");
            controller.pause().await;
        }
    }
    controller.pass(Point::Replaced, instance).await;
    instance.delete_claim().await
}

async fn withdraw(instance: &Instance) -> Result<()> {
    // On a dying node the taint is the termination's.
    if instance.is_alive().await? {
        instance.edit_node(|node| objects::remove_taint(node, DISRUPTED)).await?;
        instance.edit_status(|claim| objects::clear_condition(claim, "DisruptionReason")).await?;
    }
    Ok(())
}
