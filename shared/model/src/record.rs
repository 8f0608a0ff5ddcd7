//! What an agent must remember across restarts and reboots, kept on its Node.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    cause::Cause,
    feature::Feature,
    image::Digest,
    operation::{Operation, OperationId},
    owned::Owned,
    slot::Outcome,
};

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// A Node that is re-created from a copy inherits nothing but `owned`.
    pub node_uid: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool_uid: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate: Option<Gate>,
    #[serde(default, skip_serializing_if = "Owned::is_empty")]
    pub owned: Owned,
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "update")]
    pub operation: Option<Box<Operation>>,
    /// How the latest update ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<Ending>,
    /// The images that this node does not try again unasked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<Failure>,
    /// The node's place in the queue, which outlasts a change of target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_since: Option<Timestamp>,
    /// Those of the agent that has put it in the queue.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub features: Vec<Feature>,
    /// Set while the node runs its target, to notice a rollback by hand.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arrived: Option<Arrival>,
    /// The other updaters that have a pod on the node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rivals: Vec<String>,
}

impl Record {
    pub fn failure_on(&self, digest: &Digest) -> Option<&Failure> {
        self.failures.iter().find(|failure| failure.digest == *digest)
    }
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Gate {
    /// The node joined with the taint, and has not been admitted.
    Closed { since: Timestamp },
    /// The node was admitted, and a taint that appears now is not ours to lift.
    /// Unless `registered`, Karpenter may still claim the node and bring the taint.
    Admitted { registered: bool },
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ending {
    #[serde(rename = "slotUid")]
    pub operation: OperationId,
    pub outcome: Outcome,
    /// The pods that we had evicted when an autoscaler took the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evicted: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backoff: Option<DrainBackoff>,
}

/// A node whose drain did not work out stays out of the queue for a while.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DrainBackoff {
    pub cause: Cause,
    pub attempts: u32,
    pub until: Timestamp,
    pub retry: Retry,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Failure {
    pub digest: Digest,
    pub cause: Cause,
    pub retry: Retry,
}

/// The values of `bootc.dev/retry` at some moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Retry {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The coordinator has put the node's failure down to an outage, which asks for one more try.
    #[serde(default, skip_serializing_if = "crate::stored::is_default")]
    pub excused: bool,
}

impl Retry {
    /// Whether someone has asked for a retry since `earlier`.
    pub fn asked_since(&self, earlier: &Self) -> bool {
        is_new_retry(&self.pool, &earlier.pool)
            || is_new_retry(&self.node, &earlier.node)
            || (self.excused && !earlier.excused)
    }
}

/// Removing the annotation, as GitOps may, asks for nothing.
pub fn is_new_retry(value: &Option<String>, earlier: &Option<String>) -> bool {
    value.is_some() && value != earlier
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Arrival {
    pub target: Digest,
    /// The host's rollback deployment at the time.
    pub previous: Digest,
}
