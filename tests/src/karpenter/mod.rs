//! A stand-in for Karpenter: a controller that makes the same writes in the same order.
//!
//! By itself it launches, registers, initializes, provisions, expires and terminates. It
//! consolidates and repairs only if the [`Settings`] say so, and drifts or interrupts a node only
//! when told to. A test can stop it between any two writes with a [`Hold`].
//!
//! Everything is addressed by the node's name. Unlike Karpenter it simulates no scheduling: only
//! empty nodes are consolidated, and a pending pod alone launches nothing.

mod candidate;
mod controller;
mod disrupt;
mod drain;
mod holds;
mod instance;
mod launch;
mod lifecycle;
mod objects;
mod reboot;
mod settings;
mod snapshot;
mod terminate;

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use kube::api::{DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use tokio::task::JoinSet;

use crate::sync::lock;
use crate::{Machines, manifests, wait};
use controller::Controller;
pub use holds::{Hold, Point};
pub use instance::ClaimSpec;
use instance::Instance;
pub use settings::{Repair, Settings};
use snapshot::Cache;

/// The testbed's own NodeClaim and NodePool CRDs.
pub const CRDS: &str = include_str!("crds.yaml");

/// The running stand-in. It stops when the last clone is dropped.
#[derive(Clone)]
pub struct Karpenter {
    controller: Arc<Controller>,
    _tasks: Arc<JoinSet<()>>,
}

impl Karpenter {
    /// Installs the CRDs in the YAML `crds`, and starts on the current runtime.
    pub(crate) async fn start(client: Client, machines: Machines, crds: &str) -> Result<Self> {
        manifests::apply(&client, crds).await?;
        for kind in ["NodeClaim", "NodePool"] {
            let api: Api<DynamicObject> = Api::all_with(client.clone(), &objects::resource(kind));
            let served = || async { Ok(api.list(&ListParams::default()).await.ok()) };
            wait::value(&format!("the kind {kind} to be served"), served).await?;
        }
        let mut tasks = JoinSet::new();
        let controller = Arc::new(Controller {
            cache: Cache::start(&client, &mut tasks),
            client,
            machines,
            holds: Default::default(),
            settings: Default::default(),
            instances: Default::default(),
            replicas: Default::default(),
            frozen: Default::default(),
            restarts: Default::default(),
            names: Default::default(),
        });
        tasks.spawn(controller.clone().run());
        Ok(Self { controller, _tasks: Arc::new(tasks) })
    }

    pub fn configure(&self, change: impl FnOnce(&mut Settings)) {
        change(&mut lock(&self.controller.settings));
    }

    /// Creates a claim and returns its name. The machine and the Node follow.
    pub async fn launch(&self, spec: ClaimSpec) -> Result<String> {
        launch::ensure_node_pool(&self.controller, &spec).await?;
        Ok(launch::create_claim(&self.controller, spec).await?.claim_name.clone())
    }

    /// Like [`Self::launch`], but returns once the claim is `Registered`.
    pub async fn join(&self, spec: ClaimSpec) -> Result<String> {
        let node = spec.node.name.clone();
        let claim = self.launch(spec).await?;
        if let Err(error) = self.wait_for(&node, "Registered").await {
            let instance = self.instance(&node)?;
            if lock(&instance.notes).launch_error.is_some() {
                instance.delete_claim().await?;
                self.wait_until_gone(&node).await?;
            }
            return Err(error);
        }
        Ok(claim)
    }

    /// Keeps `count` claims in the NodePool of `pattern`, until that is deleted. Those that it
    /// launches are copies called `karpenter-<n>`. It removes none if there are more.
    pub async fn keep_replicas(&self, count: usize, pattern: ClaimSpec) -> Result<()> {
        launch::ensure_node_pool(&self.controller, &pattern).await?;
        self.controller.replicas.lock().await.insert(pattern.node_pool.clone(), (count, pattern));
        Ok(())
    }

    /// Sets how many nodes of an existing NodePool may be disrupted at once, as `"2"` or `"50%"`.
    pub async fn set_budget(&self, node_pool: &str, nodes: &str) -> Result<()> {
        let disruption = json!({"consolidateAfter": "0s", "budgets": [{"nodes": nodes}]});
        let patch = Patch::Merge(json!({"spec": {"disruption": disruption}}));
        self.node_pools().patch(node_pool, &PatchParams::default(), &patch).await?;
        Ok(())
    }

    /// Marks the node's claim as `Drifted`. It is replaced once nothing protects it.
    pub async fn drift(&self, node: &str) -> Result<()> {
        let instance = self.instance(node)?;
        instance.set_true("Drifted", "NodePoolDrifted").await?;
        lock(&instance.notes).drifted = true;
        Ok(())
    }

    /// Deletes the node's claim with no check and no warning, as an interruption notice does.
    pub async fn interrupt(&self, node: &str) -> Result<()> {
        self.instance(node)?.delete_claim().await
    }

    /// An interruption in which the machine dies at once.
    pub async fn reclaim(&self, node: &str) -> Result<()> {
        let instance = self.instance(node)?;
        terminate::destroy_machine(&self.controller, &instance).await?;
        instance.delete_claim().await
    }

    /// Forgets the disruptions under way, and so withdraws their taints and conditions.
    pub fn restart(&self) {
        self.controller.restarts.notify_waiters();
    }

    /// Decides all disruptions from the cluster as it is now, until [`Self::thaw`].
    pub async fn freeze(&self) -> Result<()> {
        let snapshot = self.controller.cache.fresh_snapshot().await?;
        *lock(&self.controller.frozen) = Some(Arc::new(snapshot));
        Ok(())
    }

    pub fn thaw(&self) {
        *lock(&self.controller.frozen) = None;
    }

    /// Holds every node that comes to `point`.
    pub fn hold(&self, point: Point) -> Hold {
        self.controller.holds.place(point, None)
    }

    /// Holds only `node`, which need not exist yet.
    pub fn hold_node(&self, point: Point, node: &str) -> Hold {
        self.controller.holds.place(point, Some(node))
    }

    /// Waits until a condition of the node's claim, such as `Initialized`, is True.
    pub async fn wait_for(&self, node: &str, condition: &str) -> Result<()> {
        let instance = self.instance(node)?;
        let check = || async {
            if let Some(error) = lock(&instance.notes).launch_error.clone() {
                bail!("cannot launch {node}: {error}");
            }
            let claim = instance.claim().await?;
            let claim = claim.with_context(|| format!("the NodeClaim of {node} is gone"))?;
            Ok(objects::is_true(&claim, condition).then_some(()))
        };
        wait::value(&format!("the NodeClaim of {node} to be {condition}"), check).await
    }

    /// Waits until the machine, its Node and its claim are all gone.
    pub async fn wait_until_gone(&self, node: &str) -> Result<()> {
        let instance = self.instance(node)?;
        wait::until(&format!("Karpenter to remove {node}"), || Ok(lock(&instance.notes).terminated)).await
    }

    /// The name of the node's claim, even if both are gone.
    pub fn claim_name(&self, node: &str) -> Result<String> {
        Ok(self.instance(node)?.claim_name.clone())
    }

    /// The names of all the nodes ever launched, oldest first.
    pub fn launched(&self) -> Vec<String> {
        let instances = lock(&self.controller.instances);
        instances.iter().map(|instance| instance.node_name().to_owned()).collect()
    }

    pub fn claims(&self) -> Api<DynamicObject> {
        launch::api(&self.controller, "NodeClaim")
    }

    pub fn node_pools(&self) -> Api<DynamicObject> {
        launch::api(&self.controller, "NodePool")
    }

    fn instance(&self, node: &str) -> Result<Arc<Instance>> {
        let instances = lock(&self.controller.instances);
        let newest = instances.iter().rfind(|instance| instance.node_name() == node);
        newest.cloned().with_context(|| format!("{node} is not one of Karpenter's nodes"))
    }
}
