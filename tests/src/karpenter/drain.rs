//! Karpenter's own drain. It leaves pods that tolerate its taint, so the agent runs to the end.

use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, EvictParams, ListParams};
use kube::{Api, ResourceExt};

use super::controller::Controller;
use super::instance::{Instance, Machine, unless_gone};
use super::objects::{self, DEADLINE};

/// Returns once the node is empty, or its machine is gone.
pub(super) async fn run(controller: &Controller, instance: &Instance) -> Result<()> {
    let start = Instant::now();
    let pods: Api<Pod> = Api::all(controller.client.clone());
    let on_node = ListParams::default().fields(&format!("spec.nodeName={}", instance.node_name()));
    while *instance.machine.lock().await == Machine::Running {
        let settings = controller.settings();
        let mut left = pods.list(&on_node).await?.items;
        left.retain(|pod| {
            let grace_ends = pod.metadata.deletion_timestamp.as_ref();
            let stuck = grace_ends.is_some_and(|end| objects::has_passed(settings.stuck_pod_after, end.0));
            !(stuck || objects::has_ended(pod) || objects::is_static(pod) || objects::tolerates_disruption(pod))
        });
        if left.is_empty() && start.elapsed() >= settings.shortest_drain {
            break;
        }
        let claim = instance.claim().await?;
        let deadline = claim.and_then(|claim| claim.annotations().get(DEADLINE)?.parse().ok());
        let turn = left.iter().map(group).min();
        for pod in &left {
            remove(controller, pod, Some(group(pod)) == turn, deadline).await?;
        }
        controller.pause().await;
    }
    Ok(())
}

/// Ordinary pods go before a DaemonSet's, and both before the critical ones.
fn group(pod: &Pod) -> (bool, bool) {
    let class = pod.spec.as_ref().and_then(|spec| spec.priority_class_name.as_deref());
    let critical = matches!(class, Some("system-cluster-critical" | "system-node-critical"));
    (critical, objects::is_owned_by(pod, "DaemonSet"))
}

async fn remove(controller: &Controller, pod: &Pod, its_turn: bool, deadline: Option<Timestamp>) -> Result<()> {
    let api: Api<Pod> = Api::namespaced(controller.client.clone(), &pod.namespace().unwrap_or_default());
    let name = pod.name_any();
    let grace = pod.spec.as_ref().and_then(|spec| spec.termination_grace_period_seconds);
    let grace = Duration::from_secs(grace.unwrap_or_default().unsigned_abs());
    let time_left = deadline.map(|end| Timestamp::now().duration_until(end).try_into().unwrap_or(Duration::ZERO));

    if objects::is_deleting(pod) {
        Ok(())
    } else if let Some(time_left) = time_left.filter(|time_left| *time_left <= grace) {
        // Past the deadline, neither a budget nor an annotation counts.
        let seconds = u32::try_from(time_left.as_secs())?.max(1);
        unless_gone(api.delete(&name, &DeleteParams::default().grace_period(seconds)).await)
    } else if its_turn && !objects::objects_to_disruption(pod) {
        match api.evict(&name, &EvictParams::default()).await {
            Err(kube::Error::Api(status)) if status.code == 429 => Ok(()),
            answer => unless_gone(answer),
        }
    } else {
        Ok(())
    }
}
