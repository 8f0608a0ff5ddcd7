//! Our view of a Secret.

use std::{collections::BTreeMap, fmt::Debug};

use k8s_openapi::ByteString;
use serde::Deserialize;

use crate::object::{Id, View};

/// Its values never appear in `Debug` output.
#[derive(Clone, PartialEq, Deserialize)]
pub struct Secret {
    #[serde(rename = "metadata")]
    pub id: Id,
    #[serde(default)]
    pub data: BTreeMap<String, ByteString>,
}

impl Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Secret").field("id", &self.id).finish_non_exhaustive()
    }
}

impl std::hash::Hash for Secret {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl View for Secret {
    const GROUP: &'static str = "";
    const PLURAL: &'static str = "secrets";

    fn id(&self) -> &Id {
        &self.id
    }
}
