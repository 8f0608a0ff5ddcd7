//! Our view of a pod.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};

use crate::{
    api::{Id, View},
    labels::Labels,
    names,
    raw::Raw,
};

/// The volume sources that are never attached to a node.
const LOCAL_SOURCES: [&str; 8] =
    ["configMap", "downwardAPI", "emptyDir", "hostPath", "image", "nfs", "projected", "secret"];

#[derive(Clone, Debug, Default, PartialEq, Hash, Deserialize)]
#[serde(from = "Raw<RawSpec, RawStatus>")]
pub struct Pod {
    pub id: Id,
    pub namespace: String,
    pub node: String,
    pub labels: Labels,
    /// DaemonSet and mirror pods stay through a drain.
    pub stays: bool,
    pub finished: bool,
    pub terminating: bool,
    pub started: Option<Timestamp>,
    pub do_not_disrupt: Option<String>,
    pub has_empty_dir: bool,
    /// How many of its volumes could be attached to the node.
    pub attachable_volumes: usize,
}

impl Pod {
    /// Whether a drain waits for it to go.
    pub fn must_leave(&self) -> bool {
        !self.stays && !self.finished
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
    volumes: Vec<BTreeMap<String, IgnoredAny>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawStatus {
    phase: String,
    start_time: Option<Timestamp>,
}

impl From<Raw<RawSpec, RawStatus>> for Pod {
    fn from(Raw { metadata, spec, status }: Raw<RawSpec, RawStatus>) -> Self {
        let is_local = |volume: &&BTreeMap<String, _>| LOCAL_SOURCES.iter().any(|source| volume.contains_key(*source));
        Self {
            id: metadata.id(),
            labels: metadata.labels.iter().collect(),
            stays: metadata.owner_references.iter().any(|owner| owner.kind == "DaemonSet")
                || metadata.annotations.contains_key("kubernetes.io/config.mirror"),
            finished: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            terminating: metadata.deletion_timestamp.is_some(),
            started: status.start_time,
            do_not_disrupt: metadata.annotations.get(names::DO_NOT_DISRUPT).cloned(),
            has_empty_dir: spec.volumes.iter().any(|volume| volume.contains_key("emptyDir")),
            attachable_volumes: spec.volumes.iter().filter(|volume| !is_local(volume)).count(),
            namespace: metadata.namespace,
            node: spec.node_name,
        }
    }
}

impl View for Pod {
    const GROUP: &'static str = "";
    const PLURAL: &'static str = "pods";

    fn id(&self) -> &Id {
        &self.id
    }
}
