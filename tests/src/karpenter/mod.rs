//! Karpenter itself, with the cloud provider of `tests/karpenter`. Its instances are the testbed's machines.
//!
//! It runs on its own timers: it looks for nodes to disrupt every 10 s, checks a consolidation again after 15 s, and
//! drains for at least 5 s. Tests steer it as an administrator or a cloud would, and can delay a write with a [`Hold`].
//! Claims are addressed by their node's name.

mod claims;
mod cloud;
mod holds;
mod node_pools;

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::runtime::Handle;

pub use self::claims::ClaimSpec;
use self::cloud::Cloud;
pub use self::holds::{Hold, Write};
pub use self::node_pools::{Growth, NODE_POOL, NodePoolSpec};
use crate::process::Process;
use crate::sync::lock;
use crate::{ControlPlane, Machines, manifests, net, tools, wait};

const FLAGS: &[&str] =
    &["--feature-gates=NodeRepair=true,StaticCapacity=true", "--disable-cluster-state-observability=true"];

/// The group, version and kind of the provider's node class, and the name of its one object.
const CLASS: [&str; 4] = ["karpenter.test.sh", "v1alpha1", "TestNodeClass", "default"];

/// Karpenter and its cloud. Dropping it ends the process.
pub struct Karpenter {
    client: Client,
    cloud: Arc<Cloud>,
    program: PathBuf,
    args: Mutex<Vec<String>>,
    log: PathBuf,
    process: Mutex<Option<Process>>,
}

/// Installs the CRDs that come with Karpenter, and waits until their kinds are served.
pub async fn install_crds(client: &Client) -> Result<()> {
    let crds = tokio::fs::read_to_string(tools::karpenter().await?.join("crds.yaml")).await?;
    manifests::apply(client, &crds).await?;
    let [group, version, class, _] = CLASS;
    for api in [api(client, "NodeClaim"), api(client, "NodePool"), api_of(client, group, version, class)] {
        let served = || async { Ok(api.list(&ListParams::default()).await.ok()) };
        wait::value(&format!("{} to be served", api.resource_url()), served).await?;
    }
    Ok(())
}

fn api(client: &Client, kind: &str) -> Api<DynamicObject> {
    api_of(client, "karpenter.sh", "v1", kind)
}

fn api_of(client: &Client, group: &str, version: &str, kind: &str) -> Api<DynamicObject> {
    Api::all_with(client.clone(), &ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)))
}

fn is_true(object: &DynamicObject, condition: &str) -> bool {
    let mut conditions = object.data["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|it| it["type"] == condition && it["status"] == "True")
}

fn class_reference() -> Value {
    let [group, _, kind, name] = CLASS;
    json!({"group": group, "kind": kind, "name": name})
}

/// A real provider has a controller that finds its class ready.
async fn create_class(client: &Client) -> Result<()> {
    let [group, version, kind, name] = CLASS;
    let class = json!({"apiVersion": format!("{group}/{version}"), "kind": kind, "metadata": {"name": name}});
    let api = api_of(client, group, version, kind);
    api.create(&Default::default(), &serde_json::from_value(class)?).await?;
    let now = format!("{:.0}", jiff::Timestamp::now());
    let ready = json!({"type": "Ready", "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": now});
    api.patch_status(name, &PatchParams::default(), &Patch::Merge(json!({"status": {"conditions": [ready]}}))).await?;
    Ok(())
}

impl Karpenter {
    /// Installs the CRDs and starts the process. Its cloud is served on `runtime`.
    pub(crate) async fn install(
        runtime: &Handle,
        control_plane: &ControlPlane,
        machines: Machines,
        log: PathBuf,
    ) -> Result<Self> {
        let client = control_plane.client()?;
        install_crds(&client).await?;
        create_class(&client).await?;
        let cloud = Arc::new(Cloud::new(machines));
        let port = net::serve(runtime, cloud.router())?.port();
        let args = [format!("--kubeconfig={}", control_plane.kubeconfig().display()), format!("--cloud-port={port}")];
        let program = tools::karpenter().await?.join("karpenter");
        let this = Self { client, cloud, program, args: Mutex::new(args.into()), log, process: Mutex::default() };
        this.start()?;
        Ok(this)
    }

    /// Starts the process unless it runs. It withdraws the taints and conditions of disruptions that it has forgotten.
    pub fn start(&self) -> Result<()> {
        let mut process = lock(&self.process);
        if process.is_none() {
            let mut command = Command::new(&self.program);
            command.env_clear().env("GOMAXPROCS", "1").args(FLAGS).args(&*lock(&self.args));
            *process = Some(Process::spawn(command, &self.log)?);
        }
        Ok(())
    }

    /// Kills the process. The writes that were held are lost.
    pub fn stop(&self) {
        lock(&self.process).take();
    }

    /// Fails, quoting its log, if the process has ended by itself.
    pub fn check(&self) -> Result<()> {
        lock(&self.process).iter().try_for_each(Process::check)
    }

    /// Restarts it to repair nodes that have been not Ready for so long, in place of 10 minutes.
    pub fn repair_after(&self, toleration: Duration) -> Result<()> {
        lock(&self.args).push(format!("--repair-toleration={}ms", toleration.as_millis()));
        self.stop();
        self.start()
    }

    /// Delays this write about `node`, which need not exist yet.
    pub fn hold(&self, write: Write, node: &str) -> Hold {
        self.cloud.holds.place(write, node)
    }

    /// The names of all the nodes ever launched, oldest first.
    pub fn launched(&self) -> Vec<String> {
        self.cloud.launched()
    }

    /// The name of the node's claim, even if both are gone.
    pub fn claim_name(&self, node: &str) -> Result<String> {
        self.cloud.claim_of(node).with_context(|| format!("{node} is not one of Karpenter's nodes"))
    }

    pub fn claims(&self) -> Api<DynamicObject> {
        api(&self.client, "NodeClaim")
    }

    pub fn node_pools(&self) -> Api<DynamicObject> {
        api(&self.client, "NodePool")
    }
}
