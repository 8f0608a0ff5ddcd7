//! A pool's status. The doc comments here become the CRD's descriptions.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::halt::Halt;
use crate::{
    cause::{Cause, Reason},
    image::{Change, Digest, digest_in},
    stored::is_default,
    workload::Baseline,
};

/// The state of the pool's rollout.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolStatus {
    /// The generation that this status describes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed_generation: i64,
    /// The ref's digest, or what its tag resolved to.
    #[serde(skip_serializing_if = "is_default")]
    pub target_digest: Option<String>,
    /// Counts the pool's rollouts. A digest that becomes the target again begins a new one.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "i64")]
    pub rollout_id: RolloutId,
    /// When the digest became the target; image.minAge counts from it.
    #[serde(skip_serializing_if = "is_default")]
    pub target_since: Option<Timestamp>,
    /// When the next window opens, while all are shut.
    #[serde(skip_serializing_if = "is_default")]
    pub next_window_time: Option<Timestamp>,
    /// The target digest's canary.
    #[serde(skip_serializing_if = "is_default")]
    pub canary: Option<CanaryStatus>,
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
    /// The last 50 digests that were good or deployed here. A tag may move back to one without approval.
    #[serde(default, skip_serializing_if = "is_default")]
    pub good_digests: Vec<String>,
    /// The digest that the ref points at, if it failed a check.
    #[serde(skip_serializing_if = "is_default")]
    pub refused: Option<Refusal>,
    /// Which of the pool's digests have a signature that image.verify accepts.
    #[serde(skip_serializing_if = "is_default")]
    pub verified: Option<Verified>,
    /// What the newest digest changes.
    #[serde(skip_serializing_if = "is_default")]
    pub change: Option<Change>,
    /// The nodes that have failed on the target digest, including those that no longer exist.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failures: Vec<NodeFailure>,
    /// Why the target digest is halted. It stays until the digest changes or someone retries.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub halt_reason: Option<Halt>,
    /// The last 100 digests that were halted when they ceased to be the target. Each is halted again if it comes back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier_halts: Vec<EarlierHalt>,
    /// Up to 200 workloads that did not recover from a drain within rollout.recoveryTimeout, and still have not.
    #[serde(default, skip_serializing_if = "is_default")]
    pub degraded_workloads: Vec<DegradedWorkload>,
    /// The last value of the bootc.dev/retry annotation that was acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub observed_retry: Option<String>,
    /// What holds the rollout up or slows it, most important first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waiting_for: Vec<Cause>,
    /// UpToDate, Degraded, Ready, Reconciling and Stalled.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<PoolCondition>,
}

impl PoolStatus {
    pub fn condition(&self, kind: &str) -> Option<&PoolCondition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    /// The digest that is up for a decision: the refused one, or else the target.
    pub fn newest_digest(&self) -> Option<Digest> {
        digest_in(self.refused.as_ref().map(|refused| &refused.digest).or(self.target_digest.as_ref())?)
    }

    /// The digest that waits for approval because it is older.
    pub fn downgrade(&self) -> Option<Digest> {
        digest_in(&self.refused.as_ref().filter(|refused| refused.check == Ground::Downgrade)?.digest)
    }

    /// Why the condition is True, if it is.
    pub fn cause(&self, kind: &str) -> Option<Cause> {
        let condition = self.condition(kind).filter(|condition| condition.status == "True")?;
        Some(Reason::from(condition.reason.as_str()).at_length(&condition.message))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct RolloutId(i64);

impl RolloutId {
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DegradedWorkload {
    #[serde(flatten)]
    pub baseline: Baseline,
    /// The nodes that wait because they hold its other Ready pods. A node is listed under one workload only.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deferred_nodes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct EarlierHalt {
    /// The image's digest.
    pub digest: String,
    /// Its haltReason.
    #[schemars(with = "String")]
    pub reason: Halt,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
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
    /// When it was first counted.
    #[serde(skip_serializing_if = "is_default")]
    pub since: Option<Timestamp>,
    /// The node had not been admitted yet.
    #[serde(default, skip_serializing_if = "is_default")]
    pub joining: bool,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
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

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CanaryStatus {
    /// The UIDs of the Nodes that went first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub nodes: Vec<String>,
    /// Since when they have all been updated and healthy.
    #[serde(skip_serializing_if = "is_default")]
    pub soaking_since: Option<Timestamp>,
    /// Whether the soak is over.
    #[serde(default, skip_serializing_if = "is_default")]
    pub passed: bool,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Refusal {
    pub digest: String,
    /// The image.ref that it came from.
    #[serde(rename = "ref")]
    pub source: String,
    /// Bootable, Architecture, Kubelet, Signature or Downgrade.
    #[schemars(with = "String")]
    pub check: Ground,
    /// What is wrong, and what would clear it.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub enum Ground {
    Bootable,
    Architecture,
    Kubelet,
    Signature,
    Downgrade,
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Verified {
    /// A hash of image.verify as it was then.
    pub signers: String,
    pub digests: Vec<String>,
}
