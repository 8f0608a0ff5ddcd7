//! The BootcNodePool resource. The doc comments here become the CRD's descriptions.

use jiff::Timestamp;
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{labels::Selector, targets::is_default};

/// The nodes to keep on a bootc image, and how to get them there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "node.bootc.dev",
    version = "v1alpha1",
    kind = "BootcNodePool",
    shortname = "bnp",
    status = "PoolStatus",
    doc = "A group of nodes, and the bootc image that they should run.",
    printcolumn = r#"{"name":"Nodes","type":"integer","jsonPath":".status.nodeCount"}"#,
    printcolumn = r#"{"name":"Updated","type":"integer","jsonPath":".status.updatedCount"}"#,
    printcolumn = r#"{"name":"Updating","type":"integer","jsonPath":".status.updatingCount"}"#,
    printcolumn = r#"{"name":"Degraded","type":"integer","jsonPath":".status.degradedCount"}"#,
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct PoolSpec {
    /// The pool's nodes. `{}` selects every node. A node that two pools select is left alone.
    pub node_selector: Selector,
    /// The OS image.
    pub image: ImageSpec,
    /// A kubernetes.io/dockerconfigjson Secret, for tag lookups and for the hosts' pulls.
    pub pull_secret_ref: Option<SecretRef>,
    /// How nodes reboot.
    pub disruption: Option<DisruptionSpec>,
    /// The pace of a rollout.
    pub rollout: Option<RolloutSpec>,
    /// How nodes are emptied.
    pub drain: Option<DrainSpec>,
    /// How nodes that join with the bootc.dev/os-not-ready taint are admitted.
    pub join: Option<JoinSpec>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImageSpec {
    /// A fully qualified reference with a tag, a digest or both; the digest wins.
    #[serde(rename = "ref")]
    #[schemars(length(min = 1))]
    pub reference: String,
    /// With a digest ref: other digests of the same OS. A node that runs one is up to date.
    #[schemars(length(max = 64))]
    pub also_accept: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// The Secret's name.
    #[schemars(length(min = 1))]
    pub name: String,
    /// The coordinator's namespace, or one of its --pull-secret-namespaces.
    #[schemars(length(min = 1))]
    pub namespace: String,
}

impl std::fmt::Display for SecretRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DisruptionSpec {
    /// AllowSoftReboot restarts only userspace where host and image allow it.
    #[serde(default)]
    pub reboot_policy: RebootPolicy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum RebootPolicy {
    #[default]
    RebootOnly,
    AllowSoftReboot,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutSpec {
    /// How many nodes may be down at once: a number, or a percentage of the admitted nodes, rounded up. Default 1.
    pub max_unavailable: Option<IntOrString>,
    /// Stops new updates and drains. Staging goes on, and a node that is rebooting finishes.
    pub paused: Option<bool>,
    /// After this long a drain gives the node back and queues it again. Default 1800; 0 is no limit.
    #[schemars(range(min = 0))]
    pub drain_timeout_seconds: Option<i32>,
    /// A node that is not verified this long after its reboot has failed. Default 1200; 0 is no limit.
    #[schemars(range(min = 0))]
    pub reboot_timeout_seconds: Option<i32>,
    /// Whether nodes that are NotReady or cordoned for other reasons count as unavailable. Default true.
    pub count_other_outages: Option<bool>,
    /// Each node starts its pull at a random point in this duration, such as `30m`. Default 0s.
    pub staging_spread: Option<String>,
    /// The rollout halts when this many nodes have failed on a digest. Default 2.
    #[schemars(range(min = 1))]
    pub max_failures: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DrainSpec {
    /// While a pod with these labels runs on a node, the node waits, uncordoned and without a slot.
    pub blocking_pods: Option<Selector>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JoinSpec {
    /// How many joining nodes may update at once: a number, or a percentage of the pool. Default 100%.
    pub max_concurrent: Option<IntOrString>,
    /// How long a joining node may wait for its image, such as `30m`. Unset: no limit.
    pub timeout: Option<String>,
    /// After the timeout, Hold keeps the taint and reports the node; Admit lifts it. Default Hold.
    pub on_timeout: Option<OnJoinTimeout>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum OnJoinTimeout {
    Hold,
    Admit,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum IntOrString {
    Int(i64),
    String(String),
}

impl JsonSchema for IntOrString {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "IntOrString".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true})
    }
}

/// The state of the pool's rollout.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolStatus {
    /// The generation that this status describes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed_generation: i64,
    /// The ref's digest, or what its tag resolved to.
    #[serde(skip_serializing_if = "is_default")]
    pub target_digest: Option<String>,
    /// When the tag is next looked up.
    #[serde(skip_serializing_if = "is_default")]
    pub next_tag_resolution_time: Option<Timestamp>,
    /// The last digest that every node ran.
    #[serde(skip_serializing_if = "is_default")]
    pub deployed_digest: Option<String>,
    /// Whether the target differs from the deployed digest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub update_available: bool,
    /// The nodes that the pool selects.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_count: i32,
    /// Those that run the target.
    #[serde(default, skip_serializing_if = "is_default")]
    pub updated_count: i32,
    /// Those on their way to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub updating_count: i32,
    /// Those that have failed or need a person.
    #[serde(default, skip_serializing_if = "is_default")]
    pub degraded_count: i32,
    /// The newest image known to work. While the rollout is held, joining nodes are admitted on it.
    #[serde(skip_serializing_if = "is_default")]
    pub last_good_image: Option<String>,
    /// The good image before that one.
    #[serde(skip_serializing_if = "is_default")]
    pub previous_good_image: Option<String>,
    /// The nodes that have failed on the target digest, including those that no longer exist.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failures: Vec<NodeFailure>,
    /// Why the target digest is halted. It stays until the digest changes or someone retries.
    #[serde(skip_serializing_if = "is_default")]
    pub halt_reason: Option<String>,
    /// The last value of the bootc.dev/retry annotation that was acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub observed_retry: Option<String>,
    /// UpToDate, Degraded, Ready, Reconciling and Stalled.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<PoolCondition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeFailure {
    /// The Node's UID.
    pub uid: String,
    /// The Node's name.
    pub name: String,
    /// What went wrong, in CamelCase.
    pub reason: String,
    /// The Node's bootc.dev/retry annotation when it failed.
    #[serde(skip_serializing_if = "is_default")]
    pub retry: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolCondition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Timestamp,
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed_generation: i64,
}
