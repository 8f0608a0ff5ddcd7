//! Karpenter's names, and reading and changing them on Nodes, claims and pods.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, NodeCondition, Pod, Taint};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

pub const FINALIZER: &str = "karpenter.sh/termination";
pub const NODE_POOL: &str = "karpenter.sh/nodepool";
pub const INITIALIZED: &str = "karpenter.sh/initialized";
pub const UNREGISTERED: &str = "karpenter.sh/unregistered";
pub const DISRUPTED: &str = "karpenter.sh/disrupted";
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
pub const DEADLINE: &str = "karpenter.sh/nodeclaim-termination-timestamp";

pub type Claim = DynamicObject;

pub fn resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("karpenter.sh", "v1", kind))
}

pub fn is_deleting(object: &impl Resource) -> bool {
    object.meta().deletion_timestamp.is_some()
}

/// Only this exact string counts.
pub fn says_true(object: &impl Resource, annotation: &str) -> bool {
    object.annotations().get(annotation).is_some_and(|value| value == "true")
}

/// Whether `span` has passed since `start`.
pub fn has_passed(span: Duration, start: Timestamp) -> bool {
    start.checked_add(span).is_ok_and(|end| end <= Timestamp::now())
}

/// A duration in the claim's spec; `None` if it is absent, `Never` or malformed.
pub fn duration(claim: &Claim, field: &str) -> Option<Duration> {
    humantime::parse_duration(claim.data["spec"][field].as_str()?).ok()
}

fn conditions(claim: &Claim) -> impl Iterator<Item = &Value> {
    claim.data["status"]["conditions"].as_array().into_iter().flatten()
}

pub fn is_true(claim: &Claim, kind: &str) -> bool {
    conditions(claim).any(|c| c["type"] == kind && c["status"] == "True")
}

pub fn clear_condition(claim: &mut Claim, kind: &str) {
    let others = conditions(claim).filter(|c| c["type"] != kind).cloned().collect();
    claim.data["status"]["conditions"] = others;
}

pub fn set_condition(claim: &mut Claim, kind: &str, status: &str, reason: &str) {
    let same = conditions(claim).find(|c| c["type"] == kind && c["status"] == status);
    let now = || json!(format!("{:.0}", Timestamp::now()));
    let since = same.map_or_else(now, |c| c["lastTransitionTime"].clone());
    let condition =
        json!({"type": kind, "status": status, "reason": reason, "message": "", "lastTransitionTime": since});
    let others = conditions(claim).filter(|c| c["type"] != kind).cloned();
    claim.data["status"]["conditions"] = others.chain([condition]).collect();
}

pub fn taint(key: &str, effect: &str) -> Taint {
    Taint { key: key.to_owned(), effect: effect.to_owned(), ..Taint::default() }
}

pub fn taints(node: &Node) -> &[Taint] {
    node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default()
}

/// Taints match on key and effect, never on value.
pub fn is_among(taint: &Taint, taints: &[Taint]) -> bool {
    taints.iter().any(|other| other.key == taint.key && other.effect == taint.effect)
}

pub fn add_taint(node: &mut Node, taint: &Taint) {
    if !is_among(taint, taints(node)) {
        node.spec.get_or_insert_default().taints.get_or_insert_default().push(taint.clone());
    }
}

pub fn remove_taint(node: &mut Node, key: &str) {
    if let Some(taints) = node.spec.as_mut().and_then(|spec| spec.taints.as_mut()) {
        taints.retain(|taint| taint.key != key);
    }
}

/// Whether Karpenter expects the taint to go by itself from a new node.
pub fn is_transient(taint: &Taint) -> bool {
    match taint.key.as_str() {
        "node.kubernetes.io/not-ready" | "node.cloudprovider.kubernetes.io/uninitialized" | UNREGISTERED => true,
        "node.kubernetes.io/unreachable" => taint.effect == "NoSchedule",
        key => key.starts_with("readiness.k8s.io/"),
    }
}

pub fn readiness(node: &Node) -> Option<&NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|c| c.type_ == "Ready")
}

pub fn is_ready(node: &Node) -> bool {
    readiness(node).is_some_and(|ready| ready.status == "True")
}

pub fn is_initialized(node: &Node) -> bool {
    node.labels().contains_key(INITIALIZED)
}

pub fn has_ended(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    matches!(phase, Some("Succeeded" | "Failed"))
}

pub fn is_owned_by(pod: &Pod, kind: &str) -> bool {
    pod.owner_references().iter().any(|owner| owner.kind == kind)
}

pub fn is_static(pod: &Pod) -> bool {
    is_owned_by(pod, "Node") || pod.annotations().contains_key("kubernetes.io/config.mirror")
}

/// Whether the pod keeps a node from being empty.
pub fn needs_a_home(pod: &Pod) -> bool {
    !(has_ended(pod) || is_deleting(pod) || is_static(pod) || is_owned_by(pod, "DaemonSet"))
}

/// Whether the pod's `do-not-disrupt` is in force: `true`, or a duration from its start.
pub fn objects_to_disruption(pod: &Pod) -> bool {
    let Some(value) = pod.annotations().get(DO_NOT_DISRUPT) else {
        return false;
    };
    let start = pod.status.as_ref().and_then(|status| status.start_time.as_ref());
    let unexpired = |span| start.is_none_or(|start| !has_passed(span, start.0));
    !has_ended(pod) && !is_deleting(pod) && (value == "true" || humantime::parse_duration(value).is_ok_and(unexpired))
}

/// Whether a drain leaves the pod running, as it does the agent's.
pub fn tolerates_disruption(pod: &Pod) -> bool {
    let mut tolerations = pod.spec.iter().flat_map(|spec| spec.tolerations.iter().flatten());
    tolerations.any(|toleration| {
        let key = toleration.key.as_deref().unwrap_or_default();
        let effect = toleration.effect.as_deref().unwrap_or_default();
        matches!(key, "" | DISRUPTED) && matches!(effect, "" | "NoSchedule")
    })
}
