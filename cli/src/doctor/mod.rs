//! `kubectl bootc doctor`: checks of the installation.

mod checks;

use bootc_shared::api::{self, ApiError};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    Exit,
    cluster::{Cluster, DAEMON_PODS, explain},
    output::{self, Format, Page, Render, Tone},
    survey::Survey,
};

#[derive(Serialize)]
pub struct Checkup {
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    result: Grade,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Grade {
    Ok,
    Warning,
    Failed,
    Unknown,
}

/// The objects that only the doctor reads, as they come.
pub struct Extras {
    pub crds: Result<Vec<Value>, ApiError>,
    pub pods: Result<Vec<Value>, ApiError>,
    pub bindings: Result<Vec<Value>, ApiError>,
    pub node_pools: Result<Vec<Value>, ApiError>,
}

pub async fn run(cluster: &Cluster, format: Option<Format>) -> anyhow::Result<Exit> {
    let checkup = match Survey::take(cluster).await {
        Err(error) if error.downcast_ref::<ApiError>().is_some_and(|error| error.code == Some(404)) => {
            Checkup { checks: vec![Check { name: "crd", result: Grade::Failed, message: explain(&error) }] }
        }
        survey => Checkup::of(&survey?, &Extras::read(cluster).await),
    };
    output::print(&output::format(&checkup, format)?);
    Ok(if checkup.checks.iter().any(|check| check.result == Grade::Failed) { Exit::Trouble } else { Exit::Done })
}

impl Extras {
    async fn read(cluster: &Cluster) -> Self {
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
    match api::call(format!("list {}", resource.plural), api.list(&params)).await {
        Err(error) if error.code == Some(404) => Ok(Vec::new()),
        listed => Ok(listed?.items.iter().map(|object| json!(object)).collect()),
    }
}

impl Render for Checkup {
    fn render(&self, page: &mut Page) {
        for Check { name, result, message } in &self.checks {
            let (tone, word) = match result {
                Grade::Ok => (Tone::Good, "ok"),
                Grade::Warning => (Tone::Warning, "WARNING"),
                Grade::Failed => (Tone::Bad, "FAILED"),
                Grade::Unknown => (Tone::Plain, "unknown"),
            };
            page.say(0, tone, &format!("[{word}] {name}: {message}"));
        }
    }
}
