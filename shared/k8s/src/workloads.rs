//! Reading a workload. The built-in kinds say how many of their pods are Ready; any other is counted by its pods.

use bootc_model::{
    labels::is_subdomain,
    object::Raw,
    pod::{Controller, Pod},
    workload::{Baseline, Standing, Workload},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{
    Client,
    api::GetParams,
    core::{Request, Selector},
};
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{ApiError, Objects, call};

const BUILT_IN: [&str; 4] = ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"];

type Set = Raw<RawSpec, RawStatus>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawSpec {
    replicas: Option<i32>,
    selector: LabelSelector,
    template: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawStatus {
    observed_generation: i64,
    desired_number_scheduled: i32,
    #[serde(alias = "numberReady")]
    ready_replicas: i32,
    #[serde(alias = "updatedNumberScheduled")]
    updated_replicas: i32,
}

/// That of the top owner of the pods that `controller` controls.
pub async fn baseline(client: &Client, controller: &Workload) -> Result<Baseline, ApiError> {
    let mut workload = controller.clone();
    let mut foreign = false;
    if is_built_in(controller) && controller.kind == "ReplicaSet" {
        let owners = get(client, controller).await?.map(|set| set.metadata.owner_references).unwrap_or_default();
        match owners.iter().find(|owner| owner.controller).map(|owner| Workload::of(owner, &controller.namespace)) {
            Some(owner) if is_built_in(&owner) => workload = owner,
            owner => foreign = owner.is_some(),
        }
    }
    let Standing { ready, whole, template, .. } = standing(client, &workload, false).await?;
    let template = template.filter(|_| !foreign);
    Ok(Baseline { workload, controller: controller.uid.clone(), ready_before: ready, whole, template })
}

/// `locate` asks where its pods are, which takes a list of them.
pub async fn standing(client: &Client, workload: &Workload, locate: bool) -> Result<Standing, ApiError> {
    let gone = Standing { wanted: Some(0), ..Standing::default() };
    if !is_subdomain(&workload.namespace) {
        return Ok(gone);
    }
    let pods = Objects::<Pod>::within(client, &workload.namespace);
    if !is_built_in(workload) {
        let pods = pods.list_where(|pod| pod.controller.uid() == Some(&workload.uid)).await?;
        let ready = pods.iter().filter(|pod| pod.serves()).count().try_into().unwrap_or(i32::MAX);
        return Ok(Standing { ready, ..located(&pods) });
    }
    let Some(Raw { metadata, spec, status }) = get(client, workload).await? else { return Ok(gone) };
    let (ready, wanted) = (status.ready_replicas, spec.replicas.unwrap_or(status.desired_number_scheduled));
    let rolled_out = workload.kind == "ReplicaSet" || status.updated_replicas >= wanted;
    let selector = Selector::try_from(spec.selector).ok().filter(|_| locate && ready < wanted);
    let pods = match selector {
        Some(selector) => pods.with_labels(&selector.to_string()).list_where(|pod| owns(workload, pod)).await?,
        None => Vec::new(),
    };
    Ok(Standing {
        ready,
        wanted: Some(wanted),
        whole: ready >= wanted && rolled_out && status.observed_generation == metadata.generation,
        template: Some(format!("{:.16}", format!("{:x}", Sha256::digest(spec.template.to_string())))),
        ..located(&pods)
    })
}

/// A selector may match the pods of others too.
fn owns(workload: &Workload, pod: &Pod) -> bool {
    let Controller::Other(owner) = &pod.controller else { return false };
    let deployment = owner.name.rsplit_once('-').filter(|_| owner.kind == "ReplicaSet").map(|(name, _)| name);
    owner.uid == workload.uid || (workload.kind == "Deployment" && deployment == Some(&workload.name))
}

fn located(pods: &[Pod]) -> Standing {
    let nodes = |such: fn(&&Pod) -> bool| pods.iter().filter(such).map(|pod| pod.node.clone()).collect();
    Standing {
        ready_on: nodes(|pod| pod.serves()),
        crashing_on: nodes(|pod| pod.crashing && !pod.terminating),
        ..Standing::default()
    }
}

fn is_built_in(workload: &Workload) -> bool {
    workload.api_version == "apps/v1" && BUILT_IN.contains(&workload.kind.as_str())
}

/// `None` if it is gone, or going.
async fn get(client: &Client, workload: &Workload) -> Result<Option<Set>, ApiError> {
    // The names may be an agent's word, and go into a URL.
    if !(is_subdomain(&workload.namespace) && is_subdomain(&workload.name)) {
        return Ok(None);
    }
    let path = format!("/apis/apps/v1/namespaces/{}/{}s", workload.namespace, workload.kind.to_lowercase());
    let request = async {
        let request = Request::new(path).get(&workload.name, &GetParams::default());
        client.request::<Set>(request.map_err(kube::Error::BuildRequest)?).await
    };
    match call(format!("read {workload}"), request).await {
        Err(error) if error.code == Some(404) => Ok(None),
        Err(error) => Err(error),
        Ok(set) => {
            Ok(Some(set).filter(|it| it.metadata.id().uid == workload.uid && it.metadata.deletion_timestamp.is_none()))
        }
    }
}
