//! Tells from its effect whether a write that got no answer was carried out.

use serde_json::Value;

use super::watch::{Seen, revision, uid};

pub(super) enum Attempt {
    /// A creation or a merge patch. The daemons patch only a version that they name.
    Write {
        replaces: Option<u64>,
        content: Value,
    },
    Delete {
        uid: String,
    },
}

impl Attempt {
    /// `None` unless the audit `event` has a request's body.
    pub(super) fn of(event: &Value) -> Option<Self> {
        let mut content = event.get("requestObject")?.clone();
        let replaces = match event["verb"].as_str()? {
            "delete" => return Some(Self::Delete { uid: content["preconditions"]["uid"].as_str()?.to_owned() }),
            "create" => None,
            _ => Some(revision(&content)?),
        };
        content.get_mut("metadata")?.as_object_mut()?.remove("resourceVersion");
        Some(Self::Write { replaces, content })
    }

    pub(super) fn led_to(&self, seen: &Seen) -> bool {
        match self {
            Self::Write { replaces, content } => {
                !seen.deleted && seen.replaces == *replaces && has(&seen.object, content)
            }
            Self::Delete { uid: deleted } => seen.deleted && uid(&seen.object) == deleted,
        }
    }
}

/// Whether merging `patch` would change nothing. The API server leaves out what is empty or false.
fn has(value: &Value, patch: &Value) -> bool {
    match patch {
        Value::Object(fields) => fields.iter().all(|(name, field)| has(&value[name], field)),
        Value::Array(items) if items.is_empty() && value.is_null() => true,
        Value::Bool(false) if value.is_null() => true,
        _ => value == patch,
    }
}
