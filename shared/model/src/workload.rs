//! What owns pods, and whether it has recovered from a drain. The doc comments here become the CRD's descriptions.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{object::Owner, stored::is_default, text::one_line};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Workload {
    /// Its API group and version.
    pub api_version: String,
    /// Its kind, such as Deployment.
    pub kind: String,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
}

impl Workload {
    pub fn of(owner: &Owner, namespace: &str) -> Self {
        Self {
            api_version: owner.api_version.clone(),
            kind: owner.kind.clone(),
            namespace: namespace.to_owned(),
            name: owner.name.clone(),
            uid: owner.uid.clone(),
        }
    }
}

impl std::fmt::Display for Workload {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&one_line(&format!("{} {}/{}", self.kind, self.namespace, self.name), 400))
    }
}

/// A workload as it was before a drain took a Ready pod from it.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Baseline {
    #[serde(flatten)]
    pub workload: Workload,
    /// The UID of that pod's own controller.
    pub controller: String,
    /// How many Ready pods it had before the drain.
    pub ready_before: i32,
    /// Whether those were all that it wanted, and of its present template.
    #[serde(default, skip_serializing_if = "is_default")]
    pub whole: bool,
    /// A hash of that template, for the built-in kinds.
    #[serde(skip_serializing_if = "is_default")]
    pub template: Option<String>,
}

/// A workload as it is now.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Standing {
    pub ready: i32,
    /// Only the built-in kinds tell this and the next two.
    pub wanted: Option<i32>,
    pub whole: bool,
    pub template: Option<String>,
    /// The names of nodes, if its pods were asked for.
    pub ready_on: BTreeSet<String>,
    pub crashing_on: BTreeSet<String>,
}

impl Baseline {
    /// As many as before, or all that it now wants.
    pub fn needs(&self, now: &Standing) -> i32 {
        now.wanted.map_or(self.ready_before, |wanted| wanted.min(self.ready_before))
    }

    pub fn is_met_by(&self, now: &Standing) -> bool {
        now.ready >= self.needs(now) && (!self.whole || now.crashing_on.is_empty())
    }
}
