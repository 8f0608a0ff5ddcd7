//! What the doctor reads besides the survey.

use bootc_k8s::{ApiError, call};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use serde_json::{Value, json};

use crate::cluster::{Cluster, DAEMON_PODS};

/// The objects that only the doctor reads, as they come.
pub struct Extras {
    pub crds: Result<Vec<Value>, ApiError>,
    pub pods: Result<Vec<Value>, ApiError>,
    pub bindings: Result<Vec<Value>, ApiError>,
    pub node_pools: Result<Vec<Value>, ApiError>,
}

impl Extras {
    pub async fn read(cluster: &Cluster) -> Self {
        let all = ListParams::default;
        let (our_crd, daemons) =
            (all().fields("metadata.name=bootcnodepools.node.bootc.dev"), all().labels(DAEMON_PODS));
        let admission = "admissionregistration.k8s.io";
        Self {
            crds: list(cluster, None, "apiextensions.k8s.io", "CustomResourceDefinition", our_crd).await,
            pods: list(cluster, Some(&cluster.namespace), "", "Pod", daemons).await,
            bindings: list(cluster, None, admission, "ValidatingAdmissionPolicyBinding", all()).await,
            node_pools: list(cluster, None, "karpenter.sh", "NodePool", all()).await,
        }
    }
}

/// A kind that is not served has no objects.
async fn list(
    cluster: &Cluster,
    namespace: Option<&str>,
    group: &str,
    kind: &str,
    params: ListParams,
) -> Result<Vec<Value>, ApiError> {
    let (client, resource) =
        (cluster.apis.client.clone(), ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind)));
    let api = namespace.map_or(Api::<DynamicObject>::all_with(client.clone(), &resource), |namespace| {
        Api::namespaced_with(client, namespace, &resource)
    });
    match call(format!("list {}", resource.plural), api.list(&params)).await {
        Err(error) if error.code == Some(404) => Ok(Vec::new()),
        listed => Ok(listed?.items.iter().map(|object| json!(object)).collect()),
    }
}
