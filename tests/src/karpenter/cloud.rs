//! The cloud's API, which the provider in `tests/karpenter` calls.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::{delete, get, post};
use http::StatusCode;
use k8s_openapi::api::core::v1::Taint;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::holds::{Holds, Request};
use crate::sync::lock;
use crate::{Machines, NodeSpec};

type Answer = Result<(), (StatusCode, String)>;

pub(super) struct Cloud {
    pub(super) machines: Machines,
    /// The machines that tests have described, by the names of their claims.
    orders: Mutex<HashMap<String, NodeSpec>>,
    /// Oldest first, the terminated ones included.
    instances: Mutex<Vec<Instance>>,
    pub(super) holds: Holds,
}

#[derive(Clone, Serialize, Deserialize)]
struct Instance {
    /// That of its claim.
    name: String,
    #[serde(rename = "providerID")]
    provider_id: String,
    labels: BTreeMap<String, String>,
    taints: Vec<Taint>,
    interrupted: bool,
    #[serde(skip)]
    node: String,
    #[serde(skip)]
    stage: Stage,
}

#[derive(Clone, Default, PartialEq)]
enum Stage {
    #[default]
    Booting,
    Failed(String),
    Running,
    Terminated,
}

impl Cloud {
    pub(super) fn new(machines: Machines) -> Self {
        Self { machines, orders: Mutex::default(), instances: Mutex::default(), holds: Holds::default() }
    }

    pub(super) fn router(self: &Arc<Self>) -> Router {
        Router::new()
            .route("/instances", get(list).post(launch))
            .route("/instances/{name}", delete(terminate))
            .route("/writes", post(pass))
            .with_state(self.clone())
    }

    /// Without an order, a claim gets an ordinary worker called `karpenter-<n>`.
    pub(super) fn order(&self, claim: &str, node: NodeSpec) {
        lock(&self.orders).insert(claim.to_owned(), node);
    }

    pub(super) fn launched(&self) -> Vec<String> {
        lock(&self.instances).iter().map(|instance| instance.node.clone()).collect()
    }

    /// A name can come back, so this is its newest claim.
    pub(super) fn claim_of(&self, node: &str) -> Option<String> {
        let ordered = lock(&self.orders).iter().find(|(_, spec)| spec.name == node).map(|(claim, _)| claim.clone());
        ordered.or_else(|| lock(&self.instances).iter().rfind(|it| it.node == node).map(|it| it.name.clone()))
    }

    /// Why the claim's machine did not start.
    pub(super) fn failure(&self, claim: &str) -> Option<String> {
        match self.with(claim, |instance| instance.stage.clone())? {
            Stage::Failed(error) => Some(error),
            _ => None,
        }
    }

    /// Gives notice that the claim's machine is taken back.
    pub(super) fn interrupt(&self, claim: &str) {
        self.with(claim, |instance| instance.interrupted = true);
    }

    /// Says whether there was such an instance. One that is still booting is left for the next call.
    pub(super) async fn terminate(&self, claim: &str) -> anyhow::Result<bool> {
        match self.with(claim, |instance| (instance.node.clone(), instance.stage.clone())) {
            None | Some((_, Stage::Terminated)) => return Ok(false),
            Some((_, Stage::Booting)) => return Ok(true),
            Some((_, Stage::Failed(_))) => {}
            Some((node, Stage::Running)) => self.machines.destroy(&node).await?,
        }
        self.with(claim, |instance| instance.stage = Stage::Terminated);
        Ok(true)
    }

    fn with<T>(&self, claim: &str, action: impl FnOnce(&mut Instance) -> T) -> Option<T> {
        lock(&self.instances).iter_mut().find(|instance| instance.name == claim).map(action)
    }

    async fn boot(self: Arc<Self>, claim: String, node: NodeSpec) {
        let added = self.machines.add(node).await;
        let stage = added.map_or_else(|error| Stage::Failed(format!("{error:#}")), |_| Stage::Running);
        self.with(&claim, |instance| instance.stage = stage);
    }
}

fn parse<T: DeserializeOwned>(body: &str) -> Result<T, (StatusCode, String)> {
    serde_json::from_str(body).map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))
}

async fn list(State(cloud): State<Arc<Cloud>>) -> String {
    let instances = lock(&cloud.instances);
    json!(instances.iter().filter(|instance| instance.stage != Stage::Terminated).collect::<Vec<_>>()).to_string()
}

/// Answers before the machine has booted, and launches only one for a claim.
async fn launch(State(cloud): State<Arc<Cloud>>, body: String) -> Answer {
    let instance: Instance = parse(&body)?;
    let mut instances = lock(&cloud.instances);
    if instances.iter().all(|other| other.name != instance.name) {
        let order = lock(&cloud.orders).remove(&instance.name);
        let mut node = order.unwrap_or_else(|| NodeSpec::new(&format!("karpenter-{}", instances.len() + 1)));
        node.provider_id = Some(instance.provider_id.clone());
        node.labels.extend(instance.labels.clone());
        node.taints.extend(instance.taints.iter().cloned());
        instances.push(Instance { node: node.name.clone(), ..instance.clone() });
        tokio::spawn(cloud.clone().boot(instance.name, node));
    }
    Ok(())
}

/// Karpenter asks again until the instance is gone.
async fn terminate(State(cloud): State<Arc<Cloud>>, Path(claim): Path<String>) -> Answer {
    match cloud.terminate(&claim).await {
        Ok(true) => Ok(()),
        Ok(false) => Err((StatusCode::GONE, String::new())),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}"))),
    }
}

/// Answers once no test holds the write that Karpenter is about to send.
async fn pass(State(cloud): State<Arc<Cloud>>, body: String) -> Answer {
    if let Some((write, object)) = parse::<Request>(&body)?.write() {
        // A claim can expire before its launch.
        let ordered = lock(&cloud.orders).get(&object).map(|node| node.name.clone());
        let node = ordered.or_else(|| cloud.with(&object, |instance| instance.node.clone())).unwrap_or(object);
        cloud.holds.pass(write, &node).await;
    }
    Ok(())
}
