//! Making claims and their machines: on request, as replacements, and for waiting pods.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Api;
use kube::api::{DynamicObject, PostParams};
use serde_json::{Value, json};

use super::controller::Controller;
use super::holds::Point;
use super::instance::{ClaimSpec, Instance, Machine};
use super::objects::{self, FINALIZER, NODE_POOL, UNREGISTERED, is_among, set_condition};
use super::snapshot::Snapshot;
use crate::sync::lock;

pub(super) fn api(controller: &Controller, kind: &str) -> Api<DynamicObject> {
    Api::all_with(controller.client.clone(), &objects::resource(kind))
}

async fn create(controller: &Controller, kind: &str, metadata: Value, spec: Value) -> kube::Result<()> {
    let object = json!({"apiVersion": "karpenter.sh/v1", "kind": kind, "metadata": metadata, "spec": spec});
    let object = serde_json::from_value(object).map_err(kube::Error::SerdeError)?;
    api(controller, kind).create(&PostParams::default(), &object).await.map(drop)
}

fn claim_spec(spec: &ClaimSpec) -> Value {
    let seconds = |span: Duration| format!("{}s", span.as_secs());
    let mut fields = json!({
        "nodeClassRef": {"group": "testbed.bootc.dev", "kind": "SimulatedNodeClass", "name": "default"},
        "requirements": [],
        "taints": spec.taints,
        "startupTaints": spec.startup_taints,
        "expireAfter": spec.expire_after.map_or("Never".to_owned(), seconds),
    });
    if let Some(period) = spec.termination_grace_period {
        fields["terminationGracePeriod"] = seconds(period).into();
    }
    fields
}

pub(super) async fn ensure_node_pool(controller: &Controller, spec: &ClaimSpec) -> Result<()> {
    let template = json!({"template": {"spec": claim_spec(spec)}});
    match create(controller, "NodePool", json!({"name": spec.node_pool}), template).await {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
        answer => answer.with_context(|| format!("creating the NodePool {}", spec.node_pool)),
    }
}

pub(super) async fn has_node_pool(controller: &Controller, spec: &ClaimSpec) -> Result<bool> {
    let pool = api(controller, "NodePool").get_opt(&spec.node_pool).await?;
    Ok(pool.is_some_and(|pool| !objects::is_deleting(&pool)))
}

/// Creates the claim; the loop does the rest.
pub(super) async fn create_claim(controller: &Controller, spec: ClaimSpec) -> Result<Arc<Instance>> {
    let node = &spec.node.name;
    let taken = controller.live().iter().any(|instance| instance.node_name() == node);
    ensure!(!taken, "the node {node} has a NodeClaim already");

    let instance = Arc::new(Instance::new(&controller.client, spec));
    let spec = &instance.spec;
    let metadata = json!({
        "name": instance.claim_name,
        "labels": {NODE_POOL: spec.node_pool},
        "annotations": spec.annotations,
        "finalizers": [FINALIZER],
    });
    let created = create(controller, "NodeClaim", metadata, claim_spec(spec)).await;
    created.with_context(|| format!("creating a NodeClaim for {}", spec.node.name))?;
    lock(&controller.instances).push(instance.clone());
    Ok(instance)
}

/// Creates one more claim like `pattern`, for a node called `karpenter-<n>`.
pub(super) async fn create_copy(controller: &Controller, pattern: &ClaimSpec) -> Result<Arc<Instance>> {
    let mut spec = pattern.clone();
    spec.node.name = format!("karpenter-{}", controller.names.fetch_add(1, Ordering::Relaxed) + 1);
    create_claim(controller, spec).await
}

pub(super) async fn start_machine(controller: &Controller, instance: &Instance) -> Result<()> {
    let launched = |claim: &mut objects::Claim| {
        claim.data["status"]["providerID"] = instance.provider_id.as_str().into();
        set_condition(claim, "Launched", "True", "Launched");
        set_condition(claim, "Registered", "Unknown", "NodeNotFound");
        set_condition(claim, "Initialized", "Unknown", "NodeNotFound");
    };
    instance.edit_status(launched).await?;
    lock(&instance.notes).launched = true;
    controller.pass(Point::Launched, instance).await;
    tokio::time::sleep(controller.settings().launch_delay).await;

    let spec = &instance.spec;
    let mut node = spec.node.clone();
    node.provider_id = Some(instance.provider_id.clone());
    node.taints.push(objects::taint(UNREGISTERED, "NoExecute"));
    if spec.joins_with_startup_taints {
        node.taints.extend(spec.startup_taints.iter().cloned());
    }
    let mut machine = instance.machine.lock().await;
    if *machine == Machine::Ordered {
        let added = controller.machines.add(node).await;
        added.inspect_err(|error| lock(&instance.notes).launch_error = Some(format!("{error:#}")))?;
        *machine = Machine::Running;
    }
    Ok(())
}

/// Whether a pod waits, and this uninitialized node no longer looks like room for it.
pub(super) fn misleads(instance: &Instance, node: &Node, now: &Snapshot) -> bool {
    let spec = &instance.spec;
    let undeclared = objects::taints(node).iter().any(|taint| {
        !(objects::is_transient(taint) || is_among(taint, &spec.startup_taints) || is_among(taint, &spec.taints))
    });
    let cordoned = node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
    (cordoned || undeclared) && now.pods.iter().any(|pod| waits_for_a_node(pod))
}

fn waits_for_a_node(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    objects::needs_a_home(pod) && conditions.any(|c| c.type_ == "PodScheduled" && c.status == "False")
}

pub(super) async fn provision(controller: &Controller, instance: &Instance) -> Result<()> {
    let extra = create_copy(controller, &instance.spec).await?;
    // The copy may mislead in the same way, and the testbed has no limits to stop that.
    lock(&extra.notes).provisioned = true;
    lock(&instance.notes).provisioned = true;
    Ok(())
}

/// Replaces the claims that have gone from a NodePool with a replica count.
pub(super) async fn top_up(controller: &Controller) -> Result<()> {
    let mut replicas = controller.replicas.lock().await;
    for (pool, (wanted, pattern)) in replicas.clone() {
        let counts = |instance: &&Arc<Instance>| instance.spec.node_pool == pool && !lock(&instance.notes).terminating;
        for _ in controller.live().iter().filter(counts).count()..wanted {
            if !has_node_pool(controller, &pattern).await? {
                replicas.remove(&pool);
                break;
            }
            create_copy(controller, &pattern).await?;
        }
    }
    Ok(())
}
