//! What an update changes. The doc comments on the fields become the CRD's descriptions.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::stored::is_default;

/// Versions by name. A package that is installed in several has them all in one text.
pub type Packages = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    /// The good image that nodes come from, if the pool knows one.
    #[serde(skip_serializing_if = "is_default")]
    pub from_digest: Option<String>,
    /// The target, or the digest that was refused.
    pub to_digest: String,
    /// The platform that was compared.
    #[serde(skip_serializing_if = "is_default")]
    pub architecture: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub from_version: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub to_version: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub from_created: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub to_created: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub from_kernel: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub to_kernel: Option<String>,
    /// What each node downloads: the layers that it does not have.
    #[serde(default)]
    pub pull_bytes: i64,
    /// All layers of the new image.
    #[serde(default)]
    pub total_bytes: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub packages: Option<PackageChanges>,
    /// Why there are no packages.
    #[serde(skip_serializing_if = "is_default")]
    pub packages_unknown: Option<String>,
}

/// In a pool's status, each list has its first 20.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PackageChanges {
    /// SBOM or rechunk.
    pub source: String,
    pub added_count: i64,
    pub removed_count: i64,
    pub changed_count: i64,
    pub added: Vec<PackageChange>,
    pub removed: Vec<PackageChange>,
    pub changed: Vec<PackageChange>,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct PackageChange {
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub from: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub to: Option<String>,
}

impl PackageChanges {
    pub fn between(source: &str, from: &Packages, to: &Packages) -> Self {
        let change = |name: &String| PackageChange {
            name: name.clone(),
            from: from.get(name).cloned(),
            to: to.get(name).cloned(),
        };
        let added = Vec::from_iter(to.keys().filter(|name| !from.contains_key(*name)).map(change));
        let differing = from.keys().filter(|name| from.get(*name) != to.get(*name)).map(change);
        let (removed, changed): (Vec<_>, Vec<_>) = differing.partition(|it| it.to.is_none());
        let [added_count, removed_count, changed_count] = [&added, &removed, &changed].map(|list| list.len() as i64);
        Self { source: source.to_owned(), added_count, removed_count, changed_count, added, removed, changed }
    }
}

impl Change {
    /// As a pool's status has it.
    pub fn abridged(mut self) -> Self {
        for list in self.packages.iter_mut().flat_map(|it| [&mut it.added, &mut it.removed, &mut it.changed]) {
            *list = list.iter().take(20).cloned().collect();
        }
        self
    }
}
