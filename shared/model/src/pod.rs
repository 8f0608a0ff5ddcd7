//! Our view of a pod.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};

use crate::{
    labels::Labels,
    names,
    object::{Condition, Id, Raw, View, true_condition},
    subject::Subject,
    text::is_on,
    volume::is_disk,
    workload::Workload,
};

/// The priority of `system-cluster-critical`. That of `system-node-critical` is a little higher.
const CRITICAL: i32 = 2_000_000_000;

#[derive(Clone, Debug, Default, PartialEq, Hash, Deserialize)]
#[serde(from = "Raw<RawSpec, RawStatus>")]
pub struct Pod {
    pub id: Id,
    pub namespace: String,
    pub node: String,
    pub labels: Labels,
    pub controller: Controller,
    /// DaemonSet and mirror pods stay through a drain.
    pub stays: bool,
    pub pending: bool,
    pub ready: bool,
    /// It is not Ready because a container keeps failing, or cannot be started.
    pub crashing: bool,
    /// The one of its running containers that started last.
    pub container: Option<Container>,
    pub finished: bool,
    pub terminating: bool,
    /// The end of its grace period, by the API server's clock.
    pub ends_by: Option<Timestamp>,
    pub started: Option<Timestamp>,
    pub do_not_disrupt: Option<String>,
    pub safe_to_evict: Option<bool>,
    /// Its `restartPolicy` is not `Always`.
    pub ends_by_itself: bool,
    /// Its priority, if that is of one of the two system classes.
    pub critical: Option<i32>,
    pub tolerates_cordon: bool,
    pub has_empty_dir: bool,
    /// The names of its PersistentVolumeClaims.
    pub claims: Vec<String>,
    /// How many disks it names without a claim.
    pub inline_disks: usize,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Container {
    /// The end of its ID, which no restart keeps.
    pub id: String,
    /// By its host's clock.
    pub started: Timestamp,
}

/// What would bring a pod back.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Controller {
    None,
    Job { name: String, uid: String, index_failures: u32 },
    Other(Workload),
}

impl Default for Controller {
    fn default() -> Self {
        Self::Other(Workload::default())
    }
}

impl Controller {
    pub fn uid(&self) -> Option<&str> {
        match self {
            Self::None => None,
            Self::Job { uid, .. } | Self::Other(Workload { uid, .. }) => Some(uid),
        }
    }
}

impl Pod {
    /// Whether a drain waits for it to go.
    pub fn must_leave(&self) -> bool {
        !self.stays && !self.finished
    }

    /// Whether a drain would have to evict it.
    pub fn needs_eviction(&self) -> bool {
        self.must_leave() && !self.terminating
    }

    pub fn serves(&self) -> bool {
        self.ready && !self.terminating && !self.finished
    }

    pub fn daemon_set(&self) -> Option<&Workload> {
        if let Controller::Other(owner) = &self.controller {
            (owner.kind == "DaemonSet").then_some(owner)
        } else {
            None
        }
    }

    pub fn subject(&self) -> Option<Subject> {
        Subject::pod(&self.namespace, &self.id.name)
    }

    /// Our daemons need little of a host, so they say nothing about an image.
    pub fn is_ours(&self) -> bool {
        matches!(self.labels.get("app.kubernetes.io/name"), Some("bootc-agent" | "bootc-coordinator"))
    }
}

impl std::fmt::Display for Pod {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.id.name)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawSpec {
    node_name: String,
    restart_policy: String,
    priority: i32,
    tolerations: Vec<RawToleration>,
    volumes: Vec<RawVolume>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawToleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

impl RawToleration {
    fn covers_cordon(&self) -> bool {
        matches!(&*self.effect, "" | "NoSchedule")
            && matches!(&*self.key, "" | "node.kubernetes.io/unschedulable")
            && (self.operator == "Exists" || self.value.is_empty())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawVolume {
    name: String,
    persistent_volume_claim: Option<RawClaim>,
    #[serde(flatten)]
    source: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawClaim {
    claim_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawStatus {
    phase: String,
    start_time: Option<Timestamp>,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<RawContainer>,
    container_statuses: Vec<RawContainer>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawContainer {
    #[serde(rename = "containerID")]
    id: String,
    ready: bool,
    restart_count: u32,
    state: RawState,
    last_state: RawState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawState {
    waiting: Option<RawDetail>,
    running: Option<RawDetail>,
    terminated: Option<RawDetail>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawDetail {
    reason: String,
    exit_code: i32,
    started_at: Option<Timestamp>,
}

impl RawContainer {
    fn crashes(&self) -> bool {
        // A reboot ends every container once, as `Unknown`.
        let failed =
            |state: &RawState| state.terminated.iter().any(|end| end.exit_code != 0 && end.reason != "Unknown");
        match &self.state.waiting {
            Some(wait) => matches!(&*wait.reason, "CrashLoopBackOff" | "RunContainerError" | "CreateContainerError"),
            None => !self.ready && self.restart_count > 1 && (failed(&self.state) || failed(&self.last_state)),
        }
    }

    fn running(&self) -> Option<Container> {
        let id = self.id.get(self.id.len().saturating_sub(12)..).filter(|id| !id.is_empty())?;
        Some(Container { id: id.to_owned(), started: self.state.running.as_ref()?.started_at? })
    }
}

impl From<Raw<RawSpec, RawStatus>> for Pod {
    fn from(Raw { metadata, spec, status }: Raw<RawSpec, RawStatus>) -> Self {
        let (id, note) = (metadata.id(), |key: &str| metadata.annotations.get(key));
        let controller = match metadata.owner_references.iter().find(|owner| owner.controller) {
            None => Controller::None,
            Some(job) if job.api_version == "batch/v1" && job.kind == "Job" => {
                let failures = note("batch.kubernetes.io/job-index-failure-count").and_then(|it| it.parse().ok());
                Controller::Job { name: job.name.clone(), uid: job.uid.clone(), index_failures: failures.unwrap_or(0) }
            }
            Some(other) => Controller::Other(Workload::of(other, &metadata.namespace)),
        };
        let claim = |volume: &RawVolume| match &volume.persistent_volume_claim {
            Some(claim) => Some(claim.claim_name.clone()),
            None => volume.source.contains_key("ephemeral").then(|| format!("{}-{}", id.name, volume.name)),
        };
        Self {
            labels: metadata.labels.iter().collect(),
            controller,
            stays: metadata.owner_references.iter().any(|owner| owner.kind == "DaemonSet")
                || note("kubernetes.io/config.mirror").is_some(),
            pending: status.phase == "Pending",
            ready: true_condition(&status.conditions, "Ready").is_some(),
            crashing: status
                .init_container_statuses
                .iter()
                .chain(&status.container_statuses)
                .any(RawContainer::crashes),
            container: status.container_statuses.iter().filter_map(RawContainer::running).max_by_key(|it| it.started),
            finished: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            terminating: metadata.deletion_timestamp.is_some(),
            ends_by: metadata.deletion_timestamp,
            started: status.start_time,
            do_not_disrupt: note(names::DO_NOT_DISRUPT).cloned(),
            safe_to_evict: note(names::SAFE_TO_EVICT).and_then(safe_to_evict),
            ends_by_itself: matches!(&*spec.restart_policy, "Never" | "OnFailure"),
            critical: Some(spec.priority).filter(|priority| *priority >= CRITICAL),
            tolerates_cordon: spec.tolerations.iter().any(RawToleration::covers_cordon),
            has_empty_dir: spec.volumes.iter().any(|volume| volume.source.contains_key("emptyDir")),
            claims: spec.volumes.iter().filter_map(claim).collect(),
            inline_disks: spec.volumes.iter().filter(|volume| volume.source.keys().any(|key| is_disk(key))).count(),
            id,
            namespace: metadata.namespace,
            node: spec.node_name,
        }
    }
}

/// Only "true" gives a pod up, and any clear "no" keeps it.
fn safe_to_evict(value: &String) -> Option<bool> {
    match &*value.trim().to_ascii_lowercase() {
        "" => None,
        "true" => Some(true),
        "on-completion" => Some(false),
        _ => (!is_on(Some(value))).then_some(false),
    }
}

impl View for Pod {
    const GROUP: &'static str = "";
    const PLURAL: &'static str = "pods";

    fn id(&self) -> &Id {
        &self.id
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(metadata: Value, spec: Value) -> Pod {
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    #[test]
    fn which_tolerations_cover_a_cordon() {
        for (toleration, covers) in [
            (json!({"operator": "Exists"}), true),
            (json!({"operator": "Exists", "effect": "NoSchedule"}), true),
            (json!({"key": "node.kubernetes.io/unschedulable"}), true),
            (json!({"operator": "Exists", "effect": "NoExecute"}), false),
            (json!({"key": "dedicated", "operator": "Exists"}), false),
        ] {
            assert_eq!(pod(json!({}), json!({"tolerations": [toleration]})).tolerates_cordon, covers, "{toleration}");
        }
    }

    #[test]
    fn only_a_controlling_owner_brings_a_pod_back() {
        let owned =
            |controller| json!({"ownerReferences": [{"kind": "ConfigMap", "uid": "u", "controller": controller}]});
        assert_eq!([false, true].map(|it| pod(owned(it), json!({})).controller.uid().is_some()), [false, true]);
    }

    #[test]
    fn a_pods_word_on_eviction_is_read_as_it_was_typed() {
        for (value, safe) in [
            ("true", Some(true)),
            ("False ", Some(false)),
            ("no", Some(false)),
            ("on-completion", Some(false)),
            ("?", None),
        ] {
            assert_eq!(pod(json!({"annotations": {names::SAFE_TO_EVICT: value}}), json!({})).safe_to_evict, safe);
        }
    }

    #[test]
    fn a_crash_is_told_from_a_slow_start_a_failed_pull_and_a_reboot() {
        let waiting = |reason| json!({"state": {"waiting": {"reason": reason}}});
        let again = |count, reason| {
            let last = json!({"terminated": {"exitCode": 255, "reason": reason}});
            json!({"restartCount": count, "state": {"running": {}}, "lastState": last})
        };
        for (container, crashing) in [
            (waiting("CrashLoopBackOff"), true),
            (waiting("CreateContainerError"), true),
            (again(2, "Error"), true),
            (again(1, "Error"), false),
            (again(5, "Unknown"), false),
            (waiting("ImagePullBackOff"), false),
            (waiting("ContainerCreating"), false),
            (waiting("CreateContainerConfigError"), false),
        ] {
            for list in ["containerStatuses", "initContainerStatuses"] {
                let pod: Pod = serde_json::from_value(json!({"metadata": {}, "status": {list: [container]}})).unwrap();
                assert_eq!(pod.crashing, crashing, "{container}");
            }
        }
    }

    #[test]
    fn volumes_are_told_apart() {
        let volumes = json!([
            {"name": "a", "persistentVolumeClaim": {"claimName": "data"}},
            {"name": "b", "ephemeral": {}},
            {"name": "c", "iscsi": {}},
            {"name": "d", "csi": {}},
            {"name": "e", "emptyDir": {}},
        ]);
        let pod = pod(json!({"name": "db"}), json!({"volumes": volumes}));
        assert_eq!((pod.claims, pod.inline_disks, pod.has_empty_dir), (vec!["data".into(), "db-b".into()], 1, true));
    }
}
