//! Our view of a BootcNodePool.

use serde::Deserialize;
use serde_json::Value;

use super::{settings::Settings, spec::PoolSpec, status::PoolStatus, validation::at};
use crate::{
    image::{Digest, digest_in},
    names,
    node::retry_value,
    object::{Id, Raw, View},
    text::{is_on, one_line},
};

#[derive(Clone, Debug, PartialEq, Hash, Deserialize)]
#[serde(from = "Raw<Value, Value>")]
pub struct Pool {
    pub id: Id,
    pub generation: i64,
    pub deleting: bool,
    pub finalizers: Vec<String>,
    /// By its spec or by its annotation.
    pub paused: bool,
    pub paused_by_annotation: bool,
    pub retry: Option<String>,
    pub approved: Option<Digest>,
    pub rejected: Vec<Digest>,
    pub expedited: Option<Digest>,
    /// The error names the field, its value and what would be right.
    pub settings: Result<Settings, String>,
    pub status: PoolStatus,
    /// Why it cannot be read. `status` then has only its generation and its conditions.
    pub unreadable_status: Option<String>,
}

impl Pool {
    /// Whether `bootc.dev/rejected` names the target that the status gives.
    pub fn is_rejected(&self) -> bool {
        self.rejected.iter().any(|digest| self.status.target_digest == Some(digest.to_string()))
    }
}

/// Spec and status are parsed apart, so that one odd pool cannot break the watch of them all.
impl From<Raw<Value, Value>> for Pool {
    fn from(Raw { metadata, spec, status }: Raw<Value, Value>) -> Self {
        let parsed = Option::<PoolStatus>::deserialize(&status);
        let digest = |key| metadata.annotations.get(key).and_then(|value| digest_in(value));
        Self {
            id: metadata.id(),
            generation: metadata.generation,
            deleting: metadata.deletion_timestamp.is_some(),
            paused: spec["rollout"]["paused"] == true || is_on(metadata.annotations.get(names::PAUSED)),
            paused_by_annotation: is_on(metadata.annotations.get(names::PAUSED)),
            retry: retry_value(&metadata),
            approved: digest(names::APPROVED),
            rejected: metadata.annotations.get(names::REJECTED).map(|list| digests_in(list)).unwrap_or_default(),
            expedited: digest(names::EXPEDITE),
            settings: settings(spec),
            unreadable_status: parsed.as_ref().err().map(|error| one_line(&error.to_string(), 300)),
            status: parsed.map(Option::unwrap_or_default).unwrap_or_else(|_| PoolStatus {
                observed_generation: status["observedGeneration"].as_i64().unwrap_or_default(),
                conditions: Vec::deserialize(&status["conditions"]).unwrap_or_default(),
                ..PoolStatus::default()
            }),
            finalizers: metadata.finalizers,
        }
    }
}

/// A newer CRD has fields that we would otherwise ignore, and one may be there to keep nodes safe.
fn settings(spec: Value) -> Result<Settings, String> {
    let mut unknown = None;
    let note = |path: serde_ignored::Path| unknown = Some(one_line(&path.to_string().replace(".?", ""), 200));
    let spec: PoolSpec = serde_ignored::deserialize(spec, note).map_err(at("spec"))?;
    match unknown {
        Some(field) => Err(format!("{field}: this release has no such field; remove it, or upgrade")),
        None => spec.try_into(),
    }
}

fn digests_in(list: &str) -> Vec<Digest> {
    list.split(|c: char| c == ',' || c.is_whitespace()).filter_map(digest_in).collect()
}

impl View for Pool {
    const GROUP: &'static str = "node.bootc.dev";
    const VERSION: &'static str = "v1alpha1";
    const PLURAL: &'static str = "bootcnodepools";

    fn id(&self) -> &Id {
        &self.id
    }
}
