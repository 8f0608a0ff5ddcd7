//! The shape that most objects have on the wire, before a view trims them.

use serde::Deserialize;

use crate::api::Metadata;

/// `Spec` and `Status` name only the fields that the view reads.
#[derive(Deserialize)]
pub struct Raw<Spec, Status> {
    pub metadata: Metadata,
    #[serde(default)]
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}
