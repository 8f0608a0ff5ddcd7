//! API objects as plain JSON, the way a user of kubectl sees them.

use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde_json::Value;
use testbed::{GATE_TAINT, NAMESPACE};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Node,
    Pool,
    Claim,
    Crd,
    // In the product's namespace.
    Slot,
    ConfigMap,
    Secret,
    // In `default`.
    Pod,
    Deployment,
    ReplicaSet,
    Job,
    Budget,
}

impl Kind {
    pub fn resource(self) -> ApiResource {
        let (group, version, kind) = match self {
            Self::Node => ("", "v1", "Node"),
            Self::Pool => ("node.bootc.dev", "v1alpha1", "BootcNodePool"),
            Self::Claim => ("karpenter.sh", "v1", "NodeClaim"),
            Self::Crd => ("apiextensions.k8s.io", "v1", "CustomResourceDefinition"),
            Self::Slot => ("coordination.k8s.io", "v1", "Lease"),
            Self::ConfigMap => ("", "v1", "ConfigMap"),
            Self::Secret => ("", "v1", "Secret"),
            Self::Pod => ("", "v1", "Pod"),
            Self::Deployment => ("apps", "v1", "Deployment"),
            Self::ReplicaSet => ("apps", "v1", "ReplicaSet"),
            Self::Job => ("batch", "v1", "Job"),
            Self::Budget => ("policy", "v1", "PodDisruptionBudget"),
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
    }

    pub fn api(self, client: Client) -> Api<DynamicObject> {
        match self {
            Self::Node | Self::Pool | Self::Claim | Self::Crd => Api::all_with(client, &self.resource()),
            Self::Slot | Self::ConfigMap | Self::Secret => Api::namespaced_with(client, NAMESPACE, &self.resource()),
            Self::Pod | Self::Deployment | Self::ReplicaSet | Self::Job | Self::Budget => {
                Api::namespaced_with(client, "default", &self.resource())
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Object(pub Value);

impl From<DynamicObject> for Object {
    fn from(object: DynamicObject) -> Self {
        Self(serde_json::json!(object))
    }
}

impl std::ops::Deref for Object {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl Object {
    pub fn name(&self) -> &str {
        self["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn uid(&self) -> &str {
        self["metadata"]["uid"].as_str().unwrap_or_default()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }

    /// The annotation `bootc.dev/<key>`, or "".
    pub fn ours(&self, key: &str) -> &str {
        self.annotation(&format!("bootc.dev/{key}")).unwrap_or_default()
    }

    pub fn condition(&self, kind: &str) -> &Value {
        self["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|it| it["type"] == kind)
            .unwrap_or(&Value::Null)
    }

    pub fn is_observed(&self) -> bool {
        self["status"]["observedGeneration"] == self["metadata"]["generation"]
    }

    pub fn is_cordoned(&self) -> bool {
        self["spec"]["unschedulable"] == true
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self["spec"]["taints"].as_array().into_iter().flatten().any(|taint| taint["key"] == key)
    }

    pub fn is_gated(&self) -> bool {
        self.has_taint(GATE_TAINT)
    }

    /// What an update or a pool may have left on it.
    pub fn traces(&self) -> Vec<&str> {
        let keys = ["labels", "annotations"]
            .into_iter()
            .filter_map(|part| self["metadata"][part].as_object())
            .flat_map(|map| map.keys());
        let written_by_people = ["bootc.dev/skip", "bootc.dev/retry"];
        let is_ours = |key: &&str| {
            (key.starts_with("bootc.dev/") && !written_by_people.contains(key))
                || ["/do-not-disrupt", "/do-not-repair", "/scale-down-disabled", "-load-balancers"]
                    .iter()
                    .any(|end| key.ends_with(end))
        };
        keys.map(String::as_str).filter(is_ours).chain(self.is_cordoned().then_some("a cordon")).collect()
    }
}
