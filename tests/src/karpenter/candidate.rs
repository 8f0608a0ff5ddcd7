//! Which nodes Karpenter may disrupt. It ignores cordons, and the annotations on the claim.

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

use super::controller::Controller;
use super::instance::Instance;
use super::objects::{self, DO_NOT_DISRUPT, is_deleting, is_initialized, is_ready, is_true, says_true};
use super::settings::Repair;
use super::snapshot::Snapshot;
use crate::sync::lock;

/// Whether the node may be consolidated or replaced; `reason` is `Empty` or `Drifted`.
pub(super) fn is_candidate(controller: &Controller, instance: &Instance, view: &Snapshot, reason: &str) -> bool {
    let (Some(claim), Some(node)) = (view.claim(instance), view.node(instance)) else {
        return false;
    };
    let overrides_pods = reason == "Drifted" && instance.spec.termination_grace_period.is_some();
    let blocks = |pod| objects::objects_to_disruption(pod) || is_pinned(pod, view);
    is_initialized(node)
        && !(is_deleting(claim) || is_deleting(node) || is_true(claim, "Rebooting"))
        && !says_true(node, DO_NOT_DISRUPT)
        && (overrides_pods || !view.pods_on(instance).any(blocks))
        && has_budget(controller, instance, view, reason)
}

pub(super) fn needs_repair(controller: &Controller, instance: &Instance, view: &Snapshot) -> bool {
    let settings = controller.settings();
    let (Some(claim), Some(node)) = (view.claim(instance), view.node(instance)) else {
        return false;
    };
    let since = objects::readiness(node).and_then(|ready| ready.last_transition_time.as_ref());
    if is_ready(node) || !since.is_some_and(|since| objects::has_passed(settings.repair_toleration, since.0)) {
        return false;
    }

    let live = controller.live();
    let peers = live.iter().filter(|peer| peer.spec.node_pool == instance.spec.node_pool);
    let nodes: Vec<&Node> = peers.filter_map(|peer| view.node(peer)).collect();
    // When more than a fifth is down, the cause is unlikely to be the machines.
    let few_down = nodes.iter().filter(|node| !is_ready(node)).count() <= nodes.len().div_ceil(5);
    match settings.repair {
        Repair::Off => false,
        Repair::Forceful => few_down,
        Repair::Replace | Repair::Reboot => {
            few_down
                && !is_true(claim, "Rebooting")
                && !says_true(node, "karpenter.sh/do-not-repair")
                && (!is_initialized(node) || has_budget(controller, instance, view, "Unhealthy"))
        }
    }
}

/// Whether a PodDisruptionBudget would refuse the pod's eviction.
fn is_pinned(pod: &Pod, view: &Snapshot) -> bool {
    objects::needs_a_home(pod)
        && view.pod_budgets.iter().any(|budget| {
            let selector = budget.spec.as_ref().and_then(|spec| spec.selector.clone());
            let selector = selector.and_then(|selector| Selector::try_from(selector).ok());
            budget.namespace() == pod.namespace()
                && selector.is_some_and(|selector| selector.matches(pod.labels()))
                && budget.status.as_ref().is_none_or(|status| status.disruptions_allowed == 0)
        })
}

/// Whether the NodePool's budgets, 10% by default, leave room. Their schedules are ignored.
fn has_budget(controller: &Controller, instance: &Instance, view: &Snapshot, reason: &str) -> bool {
    let (mut total, mut used) = (0_usize, 0);
    for peer in controller.live().iter().filter(|peer| peer.spec.node_pool == instance.spec.node_pool) {
        let (Some(claim), Some(node)) = (view.claim(peer), view.node(peer)) else {
            continue;
        };
        if !is_initialized(node) || is_true(claim, "InstanceTerminating") {
            continue;
        }
        total += 1;
        let is_self = peer.claim_name == instance.claim_name;
        let notes = lock(&peer.notes).clone();
        // Were its own outage to count, no node could be repaired under a budget of one.
        let down = !(is_ready(node) || is_self && reason == "Unhealthy");
        used += usize::from(down || is_deleting(claim) || notes.terminating || (notes.chosen && !is_self));
    }

    let pool = view.node_pool(&instance.spec.node_pool);
    let Some(budgets) = pool.and_then(|pool| pool.data["spec"]["disruption"]["budgets"].as_array()) else {
        return used < total.div_ceil(10);
    };
    let limit = |nodes: &str| match nodes.strip_suffix('%') {
        Some(percent) => Some(percent.parse::<usize>().ok()?.checked_mul(total)?.div_ceil(100)),
        None => nodes.parse().ok(),
    };
    budgets
        .iter()
        .filter(|budget| budget["reasons"].as_array().is_none_or(|all| all.iter().any(|r| r == reason)))
        .all(|budget| used < budget["nodes"].as_str().and_then(limit).unwrap_or(0))
}
