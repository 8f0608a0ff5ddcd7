//! Setting one annotation.

use bootc_k8s::{ApiError, Objects};
use bootc_model::object::View;
use serde_json::json;

/// The value does not depend on what else the object says, so only its UID is a precondition.
pub async fn annotate<T: View>(
    objects: &Objects<T>,
    object: &T,
    key: &str,
    value: Option<&str>,
) -> Result<T, ApiError> {
    objects.patch_any_version(object.id(), json!({"metadata": {"annotations": {key: value}}})).await
}
