//! Applying YAML, the shipped manifests above all.

use anyhow::{Context, Result};
use kube::api::{DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::discovery::{Scope, pinned_kind};
use kube::{Api, Client, ResourceExt};

const NAMESPACE: &str = include_str!("../../deploy/manifests/00-namespace.yaml");
const RBAC: &str = include_str!("../../deploy/manifests/10-rbac.yaml");
const POLICIES: &str = include_str!("../../deploy/manifests/15-policies.yaml");
const AGENT: &str = include_str!("../../deploy/manifests/20-agent.yaml");
const COORDINATOR: &str = include_str!("../../deploy/manifests/30-coordinator.yaml");

/// Applies each document of `yaml` on the server side, with strict validation.
pub async fn apply(client: &Client, yaml: &str) -> Result<()> {
    for object in parse(yaml)? {
        apply_object(client, &object).await?;
    }
    Ok(())
}

/// Installs the product's namespace, RBAC and admission policies, and the workloads asked for.
pub(crate) async fn install(client: &Client, agents: bool, coordinator: bool) -> Result<()> {
    apply(client, NAMESPACE).await?;
    apply(client, RBAC).await?;
    apply(client, POLICIES).await?;
    if agents {
        apply(client, AGENT).await?;
    }
    if coordinator {
        for mut object in parse(COORDINATOR)? {
            // With a standby, no test would see the coordinator's pod move.
            if let Some(replicas) = object.data.pointer_mut("/spec/replicas") {
                *replicas = 1.into();
            }
            apply_object(client, &object).await?;
        }
    }
    Ok(())
}

fn parse(yaml: &str) -> Result<Vec<DynamicObject>> {
    let documents: Vec<serde_json::Value> = serde_saphyr::from_multiple(yaml)?;
    let objects = documents.into_iter().map(serde_json::from_value);
    Ok(objects.collect::<Result<_, _>>()?)
}

async fn apply_object(client: &Client, object: &DynamicObject) -> Result<()> {
    let name = object.name_any();
    let types = object.types.as_ref();
    let kind = GroupVersionKind::try_from(types.with_context(|| format!("{name} has no kind"))?)?;
    let context = || format!("applying the {} {name}", kind.kind);
    let (resource, capabilities) = pinned_kind(client, &kind).await.with_context(context)?;
    let api: Api<DynamicObject> = match capabilities.scope {
        Scope::Cluster => Api::all_with(client.clone(), &resource),
        Scope::Namespaced => {
            let namespace = object.metadata.namespace.as_deref().unwrap_or("default");
            Api::namespaced_with(client.clone(), namespace, &resource)
        }
    };
    let params = PatchParams::apply("testbed").force().validation_strict();
    let patch = Patch::Apply(object);
    api.patch(&name, &params, &patch).await.with_context(context)?;
    Ok(())
}
