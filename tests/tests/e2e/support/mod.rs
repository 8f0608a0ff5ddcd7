//! What the end-to-end tests share: a scenario that runs under the promise checker, and ways to act and wait in it.

mod objects;
mod steps;

use std::{ops::Deref, time::Duration};

pub use anyhow::{Context, Result, ensure};
use kube::{
    Api,
    api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams},
};
pub use objects::{Kind, Object};
pub use serde_json::{Value, json};
pub use steps::{edit, set_faults, slot_of, wait_off};
pub use testbed::*;

/// The pool that most tests use.
pub const POOL: &str = "workers";
/// Generous, because several testbeds share the machine. Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(180);

pub struct Scenario(Testbed);

impl Deref for Scenario {
    type Target = Testbed;

    fn deref(&self) -> &Testbed {
        &self.0
    }
}

/// Runs `story` on a new testbed, then checks the promises over all that happened.
/// A failure panics, which keeps the testbed's directory.
pub fn scenario(options: Options, story: impl AsyncFnOnce(&Scenario) -> Result<()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let scenario = Scenario(Testbed::start(options).await.unwrap());
        let told = story(&scenario).await;
        let checked = scenario.check_promises().await;
        if let Err(error) = told.and(checked) {
            panic!("{error:#}\n{}\nLogs are in {}", scenario.describe().await, scenario.dir().display());
        }
    });
}

/// Polls until `check` gives a value.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    let poll = async {
        loop {
            if let Some(value) = check().await? {
                return Ok(value);
            }
            tokio::time::sleep(Duration::from_millis(150)).await;
        }
    };
    tokio::time::timeout(PATIENCE, poll).await.ok().with_context(|| format!("waited in vain for {what}"))?
}

pub async fn until(what: &str, mut check: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    eventually(what, async || Ok(check().await?.then_some(()))).await
}

impl Scenario {
    pub fn api(&self, kind: Kind) -> Api<DynamicObject> {
        kind.api(self.client())
    }

    pub async fn find(&self, kind: Kind, name: &str) -> Result<Option<Object>> {
        Ok(self.api(kind).get_opt(name).await?.map(Object::from))
    }

    pub async fn get(&self, kind: Kind, name: &str) -> Result<Object> {
        self.find(kind, name).await?.with_context(|| format!("there is no {kind:?} {name}"))
    }

    pub async fn list(&self, kind: Kind) -> Result<Vec<Object>> {
        let params =
            if kind == Kind::Slot { ListParams::default().labels("bootc.dev/pool-uid") } else { ListParams::default() };
        Ok(self.api(kind).list(&params).await?.items.into_iter().map(Object::from).collect())
    }

    /// Creates an object with strict validation; `apiVersion` and `kind` are filled in.
    pub async fn create(&self, kind: Kind, mut object: Value) -> Result<Object> {
        let resource = kind.resource();
        (object["apiVersion"], object["kind"]) = (json!(resource.api_version), json!(resource.kind));
        let request = kube::core::Request::new(self.api(kind).resource_url())
            .create(&PostParams::default(), object.to_string().into())?;
        let (mut parts, body) = request.into_parts();
        parts.uri = format!("{}&fieldValidation=Strict", parts.uri).parse()?;
        Ok(self.client().request::<DynamicObject>(http::Request::from_parts(parts, body)).await?.into())
    }

    pub async fn patch(&self, kind: Kind, name: &str, patch: Value) -> Result<Object> {
        Ok(self.api(kind).patch(name, &PatchParams::default().validation_strict(), &Patch::Merge(patch)).await?.into())
    }

    pub async fn patch_status(&self, kind: Kind, name: &str, status: Value) -> Result<Object> {
        Ok(self
            .api(kind)
            .patch_status(name, &PatchParams::default(), &Patch::Merge(json!({"status": status})))
            .await?
            .into())
    }

    /// Sets an annotation, or removes it with `None`.
    pub async fn annotate(&self, kind: Kind, name: &str, key: &str, value: Option<&str>) -> Result<Object> {
        self.patch(kind, name, json!({"metadata": {"annotations": {key: value}}})).await
    }

    pub async fn delete(&self, kind: Kind, name: &str) -> Result<()> {
        Ok(self.api(kind).delete(name, &DeleteParams::default()).await.map(drop)?)
    }

    /// Adds a taint with this effect, or removes it with `None`, keeping the others.
    pub async fn taint(&self, node: &str, key: &str, effect: Option<&str>) -> Result<()> {
        until("a taint to be written", async || {
            let before = self.get(Kind::Node, node).await?;
            let mut taints = before["spec"]["taints"].as_array().cloned().unwrap_or_default();
            taints.retain(|taint| taint["key"] != key);
            taints.extend(effect.map(|effect| json!({"key": key, "effect": effect})));
            let version = &before["metadata"]["resourceVersion"];
            let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"taints": taints}});
            match self.api(Kind::Node).patch(node, &PatchParams::default(), &Patch::Merge(patch)).await {
                Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
                answer => Ok(answer.map(|_| true)?),
            }
        })
        .await
    }

    pub async fn wait(&self, kind: Kind, name: &str, what: &str, holds: impl Fn(&Object) -> bool) -> Result<Object> {
        eventually(&format!("{kind:?} {name}: {what}"), async || Ok(self.find(kind, name).await?.filter(&holds))).await
    }

    pub async fn wait_gone(&self, kind: Kind, name: &str) -> Result<()> {
        until(&format!("{kind:?} {name} to go"), async || Ok(self.find(kind, name).await?.is_none())).await
    }

    /// Waits until the node reports this phase and reason.
    pub async fn wait_node(&self, name: &str, phase: &str, reason: &str) -> Result<Object> {
        self.wait(Kind::Node, name, &format!("{phase}/{reason}"), |node| {
            node.ours("phase") == phase && node.ours("reason") == reason
        })
        .await
    }

    /// Waits until the pool's present generation has this reason on a condition, and returns its message.
    pub async fn wait_condition(&self, pool: &str, kind: &str, reason: &str) -> Result<String> {
        let holds = |pool: &Object| pool.is_observed() && pool.condition(kind)["reason"] == reason;
        let pool = self.wait(Kind::Pool, pool, &format!("{kind}={reason}"), holds).await?;
        Ok(pool.condition(kind)["message"].as_str().unwrap_or_default().to_owned())
    }

    pub async fn wait_rolled_out(&self, pool: &str, image: &Image) -> Result<Object> {
        let is_empty = |pool: &Object| pool.condition("Ready")["reason"] == "NoNodesSelected";
        self.wait(Kind::Pool, pool, "the rollout to end", |pool| {
            pool.is_observed()
                && pool.condition("UpToDate")["status"] == "True"
                && pool["status"][if is_empty(pool) { "targetDigest" } else { "deployedDigest" }] == image.digest
        })
        .await
    }

    pub async fn push(&self, name: &str) -> Result<Image> {
        self.registry().push(&ImageSpec::new(name)).await
    }

    /// Creates [`POOL`] for every worker; `extra` is merged into its spec.
    pub async fn create_pool(&self, reference: &str, extra: Value) -> Result<Object> {
        self.create_named_pool(POOL, json!({"role": "worker"}), reference, extra).await
    }

    pub async fn create_named_pool(
        &self,
        name: &str,
        labels: Value,
        reference: &str,
        mut extra: Value,
    ) -> Result<Object> {
        extra["nodeSelector"]["matchLabels"] = labels;
        extra["image"]["ref"] = json!(reference);
        self.create(Kind::Pool, json!({"metadata": {"name": name}, "spec": extra})).await
    }

    pub async fn edit_pool(&self, spec: Value) -> Result<Object> {
        edit(self, POOL, spec).await
    }

    /// Runs a bare pod that may be evicted, labelled `app=<name>`, on a node. `metadata` may add annotations and more.
    pub async fn run_pod(&self, name: &str, node: &str, mut metadata: Value) -> Result<Object> {
        metadata["annotations"][SAFE_TO_EVICT] = json!("true");
        self.run_pod_as(name, node, metadata, json!({})).await
    }

    /// The same, with no word on eviction, and with more in its spec.
    pub async fn run_pod_as(&self, name: &str, node: &str, mut metadata: Value, mut spec: Value) -> Result<Object> {
        (metadata["name"], metadata["labels"]["app"]) = (json!(name), json!(name));
        (spec["nodeName"], spec["containers"]) = (json!(node), json!([{"name": "app", "image": "app"}]));
        self.create(Kind::Pod, json!({"metadata": metadata, "spec": spec})).await?;
        self.wait(Kind::Pod, name, "Running", |pod| pod["status"]["phase"] == "Running").await
    }

    /// A cluster's only node refuses a drain that a budget forbids, so this adds an idle Node in no pool.
    pub async fn ensure_company(&self) -> Result<()> {
        if self.list(Kind::Node).await?.len() == 1 {
            self.create(Kind::Node, json!({"metadata": {"name": "bystander"}})).await?;
        }
        Ok(())
    }

    /// Holds the node's drain with a pod whose budget allows no eviction, until [`Self::unblock_drain`].
    pub async fn block_drain(&self, node: &str) -> Result<()> {
        self.ensure_company().await?;
        let name = format!("pinned-{node}");
        self.run_pod(&name, node, json!({})).await?;
        let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": name}}});
        self.create(Kind::Budget, json!({"metadata": {"name": name}, "spec": spec})).await?;
        self.wait(Kind::Budget, &name, "its pod", |budget| budget["status"]["currentHealthy"] == 1).await.map(drop)
    }

    pub async fn unblock_drain(&self, node: &str) -> Result<()> {
        self.delete(Kind::Budget, &format!("pinned-{node}")).await
    }

    /// The `status` of the host's `bootc status --json`.
    pub fn host_status(&self, node: &str) -> Result<Value> {
        Ok(serde_json::from_str::<Value>(&self.machine(node)?.host().status_json()?)?["status"].take())
    }

    /// The name of the image that the host has booted, such as `v1`.
    pub fn booted(&self, node: &str) -> Result<String> {
        Ok(self.host_status(node)?["booted"]["image"]["version"].as_str().context("no version")?.to_owned())
    }

    /// Fails if a Node, a Lease or a host that is up still has anything of ours.
    pub async fn ensure_no_trace(&self) -> Result<()> {
        for node in self.list(Kind::Node).await? {
            ensure!(node.traces().is_empty(), "{} still has {:?}", node.name(), node.traces());
        }
        ensure!(self.list(Kind::Slot).await?.is_empty(), "a slot is left");
        for machine in self.machines().all() {
            if matches!(machine.host().power()?, simhost::Power::Up(_)) {
                ensure!(
                    self.host_status(machine.name())?["staged"].is_null(),
                    "{} has an image staged",
                    machine.name()
                );
                ensure!(!machine.host().root().join("run/bootc-rollout").exists(), "{} has our state", machine.name());
            }
        }
        Ok(())
    }

    async fn describe(&self) -> String {
        let mut lines = Vec::new();
        for pool in self.list(Kind::Pool).await.unwrap_or_default() {
            lines.push(format!(
                "pool {}: {} / {}",
                pool.name(),
                pool.condition("UpToDate")["message"],
                pool.condition("Degraded")["message"]
            ));
        }
        for node in self.list(Kind::Node).await.unwrap_or_default() {
            lines.push(format!(
                "{}: {} {}: {}",
                node.name(),
                node.ours("phase"),
                node.ours("reason"),
                node.ours("message")
            ));
        }
        for slot in self.list(Kind::Slot).await.unwrap_or_default() {
            lines.push(format!("slot {}: {} {}", slot.name(), slot["spec"], slot["metadata"]["annotations"]));
        }
        lines.join("\n")
    }
}
