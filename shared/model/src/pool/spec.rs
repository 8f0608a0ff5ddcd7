//! The BootcNodePool resource. The doc comments here become the CRD's descriptions.

use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    schema::{self, IntOrString},
    status::PoolStatus,
};
use crate::labels::Selector;

/// The nodes to keep on a bootc image, and how to get them there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    crates(kube_core = "kube_core"),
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
    /// What counts as healthy, beyond Ready.
    pub health: Option<HealthSpec>,
    /// Names that the node waits for, until its annotation hook.bootc.dev/<name> holds the digest.
    pub hooks: Option<HooksSpec>,
    /// How a bad image is taken back.
    pub rollback: Option<RollbackSpec>,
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
    /// A tag must have pointed at a digest this long before nodes reboot into it. Default 0s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::duration")]
    pub min_age: Option<String>,
    /// Hosts pull with their container policy enforced.
    pub require_signature: Option<bool>,
    /// A new digest needs a cosign signature by any one of these before nodes hear of it.
    #[schemars(length(max = 16))]
    pub verify: Option<Vec<VerifySpec>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VerifySpec {
    /// The text of cosign.pub.
    #[schemars(length(max = 8192))]
    pub public_key: Option<String>,
    /// An identity that Sigstore's certificate authority has vouched for.
    pub keyless: Option<KeylessSpec>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeylessSpec {
    /// The OIDC issuer, exactly.
    #[schemars(length(min = 1, max = 1024))]
    pub issuer: String,
    /// A regular expression for the certificate's subject. It must start with ^; end it with $ or a slash.
    #[schemars(length(min = 1, max = 1024))]
    pub subject_reg_exp: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::cap")]
    pub max_unavailable: Option<IntOrString>,
    /// Stops new updates and drains. Staging goes on, and a node that is rebooting finishes.
    pub paused: Option<bool>,
    /// The limit of a drain with its hooks; drain.onTimeout says what follows. Default 1800, or less if only refused pods remain; 0 is no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::seconds")]
    pub drain_timeout_seconds: Option<IntOrString>,
    /// A node that is not verified this long after its reboot has failed. Default 1200; 0 is no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::seconds")]
    pub reboot_timeout_seconds: Option<IntOrString>,
    /// Whether nodes that are NotReady or cordoned for other reasons count as unavailable. Default true.
    pub count_other_outages: Option<bool>,
    /// Each node starts its pull at a random point in this duration, such as `30m`. Default 0s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::duration")]
    pub staging_spread: Option<String>,
    /// A slot is kept this long after a good update. Default 0s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::duration")]
    pub settle: Option<String>,
    /// How long a slot is kept for the workloads that its drain moved to be Ready again. Default 10m; 0s is no wait.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::duration")]
    pub recovery_timeout: Option<String>,
    /// The rollout halts when this many nodes have failed on a digest. Default 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::at_least_one")]
    pub max_failures: Option<IntOrString>,
    /// A node label. Only nodes with the same value of it update at the same time.
    #[schemars(length(max = 317))]
    pub topology_key: Option<String>,
    /// Pools that must be up to date first.
    #[schemars(length(max = 64), inner(length(max = 253)))]
    pub after: Option<Vec<String>>,
    /// A few nodes go first, and must stay healthy for a while.
    pub canary: Option<CanarySpec>,
    /// With Manual, nodes stage and then wait for the annotation bootc.dev/approved to name the digest.
    pub approval: Option<Approval>,
    /// When drains may start. None: any time.
    #[schemars(length(max = 64))]
    pub windows: Option<Vec<WindowSpec>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CanarySpec {
    /// How many nodes go first. Default 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::at_least_one")]
    pub nodes: Option<IntOrString>,
    /// How long they must stay healthy. Default 1h.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::duration")]
    pub soak: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Approval {
    #[default]
    Automatic,
    Manual,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WindowSpec {
    /// The days on which it opens, such as Sat or Fri-Mon. Default: every day.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::days")]
    pub days: Option<Vec<String>>,
    /// When it opens, such as 22:00.
    #[schemars(schema_with = "schema::time_of_day")]
    pub start: String,
    /// When it shuts; a time before the start is on the next day.
    #[schemars(schema_with = "schema::time_of_day")]
    pub end: String,
    /// An IANA time zone, such as Europe/Berlin. Default UTC.
    #[schemars(length(max = 64))]
    pub time_zone: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DrainSpec {
    /// Skip reboots a node with its pods on it, for when they have nowhere else to go. Default Evict.
    pub mode: Option<DrainMode>,
    /// After the drain timeout: Retry gives the node back and queues it again, Fail counts it as failed, and Force reboots over the remaining pods. Default Retry.
    pub on_timeout: Option<OnDrainTimeout>,
    /// A node waits, uncordoned and without a slot, while a disruption budget that lacks Ready pods would refuse one of its own.
    pub wait_for_budgets: Option<bool>,
    /// The time from leaving external load balancers to the first eviction. Default 0s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::duration")]
    pub load_balancer_delay: Option<String>,
    /// While a pod with these labels runs on a node, the node waits, uncordoned and without a slot.
    pub blocking_pods: Option<Selector>,
    /// For a pod that no controller or Job would bring back: Wait holds its node until it is gone, and Evict ends it. Default Wait.
    pub unmanaged_pods: Option<UnmanagedPods>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum UnmanagedPods {
    #[default]
    Wait,
    Evict,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum DrainMode {
    #[default]
    Evict,
    Skip,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum OnDrainTimeout {
    #[default]
    Retry,
    Fail,
    Force,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HealthSpec {
    /// systemd units that must be active after the boot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::unit_names")]
    pub units: Option<Vec<String>>,
    /// Node conditions that must have these statuses after the boot.
    #[schemars(length(max = 32))]
    pub node_conditions: Option<Vec<WantedCondition>>,
    /// A query that holds the rollout while it has any result, or no answer.
    pub prometheus: Option<PrometheusSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WantedCondition {
    /// The condition's type, such as KernelDeadlock.
    #[serde(rename = "type")]
    #[schemars(length(min = 1, max = 316))]
    pub kind: String,
    /// "True", "False" or "Unknown", in quotes.
    #[schemars(length(max = 16))]
    pub status: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PrometheusSpec {
    /// The server's base URL, such as http://prometheus.monitoring:9090.
    #[schemars(length(min = 1, max = 2048))]
    pub url: String,
    /// An instant query that has no result when all is well.
    #[schemars(length(min = 1, max = 8192))]
    pub query: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HooksSpec {
    /// The node waits for these before its cordon.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::hook_names")]
    pub before_drain: Option<Vec<String>>,
    /// The node waits for these before it is restored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::hook_names")]
    pub after_boot: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RollbackSpec {
    /// A node that fails verification goes back to its previous deployment. Default true.
    pub node: Option<bool>,
    /// The host goes back by itself unless the agent confirms the update within the reboot timeout. Default true, unless node is false.
    pub watchdog: Option<bool>,
    /// On a halt, updated nodes return to the last good image. Default false.
    pub pool: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JoinSpec {
    /// How many joining nodes may update at once: a number, or a percentage of the pool. Default 100%.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::cap")]
    pub max_concurrent: Option<IntOrString>,
    /// How long a joining node may wait for its image, such as `30m`. Unset: no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::duration")]
    pub timeout: Option<String>,
    /// After the timeout, Hold keeps the taint and reports the node; Admit lifts it. Default Hold.
    pub on_timeout: Option<OnJoinTimeout>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum OnJoinTimeout {
    #[default]
    Hold,
    Admit,
}
