//! Our view of a BootcNodePool.

mod spec;

use std::time::Duration;

use bootc_shared::{
    api::{Id, View},
    image::{Digest, ImageRef, digest_in},
    labels::Selector,
    names,
    node::retry_value,
    pool::{PoolSpec, PoolStatus, SecretRef},
    raw::Raw,
    targets::Policy,
    text::is_on,
};
use serde::Deserialize;
use serde_json::Value;

use crate::prometheus::Query;

pub const DEFAULT_RECOVERY_TIMEOUT: Duration = Duration::from_secs(600);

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
}

impl Pool {
    /// Whether `bootc.dev/rejected` names the target that the status gives.
    pub fn is_rejected(&self) -> bool {
        self.rejected.iter().any(|digest| self.status.target_digest == Some(digest.to_string()))
    }
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Settings {
    pub selector: Selector,
    /// The ref as typed.
    pub source: String,
    pub image: ImageRef,
    pub also_accept: Vec<Digest>,
    pub pull_secret: Option<SecretRef>,
    pub max_unavailable: Cap,
    pub max_joining: Cap,
    pub count_other_outages: bool,
    pub max_failures: usize,
    pub min_age: Duration,
    pub settle: Duration,
    pub recovery_timeout: Duration,
    pub topology_key: Option<String>,
    pub after: Vec<String>,
    pub canary: Option<Canary>,
    pub needs_approval: bool,
    pub prometheus: Option<Query>,
    pub roll_back_pool: bool,
    pub policy: Policy,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Canary {
    pub nodes: usize,
    pub soak: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Cap {
    Nodes(usize),
    Percent(usize),
}

impl Cap {
    pub fn of(self, nodes: usize) -> usize {
        match self {
            Self::Nodes(cap) => cap,
            Self::Percent(percent) => (nodes * percent).div_ceil(100),
        }
    }
}

/// Spec and status are parsed apart, so that one odd pool cannot break the watch of them all.
impl From<Raw<Value, Value>> for Pool {
    fn from(Raw { metadata, spec, status }: Raw<Value, Value>) -> Self {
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
            settings: PoolSpec::deserialize(spec).map_err(spec::at("spec")).and_then(Settings::try_from),
            status: PoolStatus::deserialize(status).unwrap_or_default(),
            finalizers: metadata.finalizers,
        }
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
