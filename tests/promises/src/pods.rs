//! A pod, read down to what the promises speak of.

use serde_json::Value;

use crate::objects::{is_true, items, text};

pub struct Pod {
    /// `namespace/name`.
    pub name: String,
    pub node: String,
    /// The kind and UID of its controller.
    pub controller: Option<(String, String)>,
    pub ours: bool,
    /// Neither terminating nor finished.
    pub live: bool,
    pub ready: bool,
    pub stays: bool,
    pub ends_by_itself: bool,
    pub safe_to_evict: String,
}

impl Pod {
    pub fn read(object: &Value) -> Self {
        let (meta, spec) = (&object["metadata"], &object["spec"]);
        let owners = items(&meta["ownerReferences"]);
        let finished = matches!(object["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
        let live = meta["deletionTimestamp"].is_null() && !finished;
        let controller = owners.iter().find(|owner| owner["controller"] == true);
        Self {
            name: format!("{}/{}", text(&meta["namespace"]), text(&meta["name"])),
            node: text(&spec["nodeName"]),
            controller: controller.map(|owner| (text(&owner["kind"]), text(&owner["uid"]))),
            ours: text(&meta["labels"]["app.kubernetes.io/name"]).starts_with("bootc-"),
            live,
            ready: live && is_true(object, "Ready"),
            stays: owners.iter().any(|owner| owner["kind"] == "DaemonSet")
                || meta["annotations"]["kubernetes.io/config.mirror"].is_string(),
            ends_by_itself: matches!(spec["restartPolicy"].as_str(), Some("Never" | "OnFailure")),
            safe_to_evict: text(&meta["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"]),
        }
    }
}
