//! API objects as we see them: trimmed as they arrive to what we decide on.

use std::{collections::BTreeMap, fmt::Debug};

use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};

/// Which object this is, and which version of it we saw.
#[derive(Clone, Debug, Default, PartialEq, Hash, Deserialize)]
#[serde(default)]
pub struct Id {
    pub name: String,
    pub uid: String,
    #[serde(rename = "resourceVersion")]
    pub version: String,
}

impl Id {
    /// Kubernetes does not promise that a version is a number.
    pub fn revision(&self) -> Option<u64> {
        self.version.parse().ok()
    }

    /// Whether this is known to be an older version than `other`, of the same object.
    pub fn precedes(&self, other: &Self) -> bool {
        self.revision().zip(other.revision()).is_some_and(|(ours, theirs)| ours < theirs)
    }
}

/// The parts of an object's metadata that we use.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    name: String,
    uid: String,
    resource_version: String,
    pub namespace: String,
    pub generation: i64,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub finalizers: Vec<String>,
    pub owner_references: Vec<Owner>,
}

impl Metadata {
    pub fn id(&self) -> Id {
        Id { name: self.name.clone(), uid: self.uid.clone(), version: self.resource_version.clone() }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub last_heartbeat_time: Option<Timestamp>,
}

/// The condition of this type, if it is True.
pub fn true_condition<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.kind == kind && condition.status == "True")
}

/// Our view of one kind of object: it deserializes from the whole object and
/// keeps only what we decide on.
pub trait View: Clone + Debug + PartialEq + DeserializeOwned + Send + Sync + 'static {
    const GROUP: &'static str;
    const VERSION: &'static str = "v1";
    const PLURAL: &'static str;

    fn id(&self) -> &Id;
}

/// The shape that most objects have on the wire, before a view trims them.
/// `Spec` and `Status` name only the fields that the view reads.
#[derive(Deserialize)]
pub struct Raw<Spec, Status> {
    pub metadata: Metadata,
    #[serde(default)]
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}
