//! The cluster of one run, as an administrator reaches it: patiently, since the API server may be down.

use std::cell::RefCell;
use std::fmt::Display;
use std::ops::Deref;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::Api;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, PostParams,
};
use serde_json::{Value, json};
use testbed::{ApiProxy, Credentials, Daemon, NAMESPACE, NodeSpec, Options, RegistryAuth, Testbed};
use tokio::time::{sleep, timeout};

pub const NODES: [&str; 3] = ["node-1", "node-2", "node-3"];
pub const POOL: &str = "workers";
pub const LEADER_LEASE: &str = "bootc-coordinator";
pub const TARGETS: &str = "bootc-targets";
/// The tag that the pool follows, and its `afterBoot` hook.
pub const TAG: &str = "stable";
pub const HOOK: &str = "chaos";
/// The values of the label `app` on a pod that the pool waits for, and on one that a budget never lets go.
pub const BLOCKING: &str = "blocking";
pub const PINNED: &str = "pinned";

/// Longer than the longest chain of backoffs and timeouts that the faults of one round can cause.
pub const PATIENCE: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_millis(250);

const AGENT_FLAGS: &[&str] = &["--watch-timeout=10s", "--host-command-timeout=8s", "--staging-timeout=15s"];
const COORDINATOR_FLAGS: &[&str] = &["--watch-timeout=10s", "--leader-lease-duration=8s"];

const WORKLOAD: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 3
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: web, image: web}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec: {maxUnavailable: 2, selector: {matchLabels: {app: web}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: pinned}
spec: {minAvailable: 100, selector: {matchLabels: {app: pinned}}}
";

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Node,
    Pool,
    Lease,
    ConfigMap,
    Secret,
    Pod,
}

pub struct Cluster {
    testbed: Testbed,
    /// Which of the two coordinators leads changes.
    second_coordinator: RefCell<Daemon>,
}

impl Deref for Cluster {
    type Target = Testbed;

    fn deref(&self) -> &Testbed {
        &self.testbed
    }
}

impl Cluster {
    pub async fn start(dir: &Path) -> Result<Self> {
        let flags = |flags: &[&str]| flags.iter().map(|&flag| flag.to_owned()).collect();
        let testbed = Testbed::start(Options {
            dir: Some(dir.to_owned()),
            nodes: NODES.map(NodeSpec::new).into(),
            agent_args: flags(AGENT_FLAGS),
            coordinator_args: flags(COORDINATOR_FLAGS),
            proxy_agents: true,
            proxy_coordinator: true,
            settable_clocks: true,
            ..Options::default()
        })
        .await?;
        testbed.apply(WORKLOAD).await?;
        let second_coordinator = testbed.coordinator().spawn_rival(&[], None)?.into();
        Ok(Self { testbed, second_coordinator })
    }

    /// The pool follows [`TAG`] with a pull secret. `spec` has the rest.
    pub async fn create_pool(&self, mut spec: Value) -> Result<()> {
        let login = Credentials::new("chaos", "a-password");
        let data = json!({".dockerconfigjson": login.auth_json(self.registry().address())});
        let kind = "kubernetes.io/dockerconfigjson";
        self.create(Kind::Secret, json!({"metadata": {"name": "pull"}, "type": kind, "stringData": data})).await?;
        self.registry().set_auth(RegistryAuth::Basic(login));

        spec["nodeSelector"] = json!({"matchLabels": {"role": "worker"}});
        spec["image"] = json!({"ref": self.registry().tagged(TAG)});
        spec["pullSecretRef"] = json!({"name": "pull", "namespace": NAMESPACE});
        // No fault lasts as long as the default timeouts, so one that fires is a mistake, and must show.
        spec["drain"] = json!({"onTimeout": "Fail", "blockingPods": {"matchLabels": {"app": BLOCKING}}});
        spec["hooks"] = json!({"afterBoot": [HOOK]});
        self.create(Kind::Pool, json!({"metadata": {"name": POOL}, "spec": spec})).await
    }

    /// Runs a pod on `node`, under the node's name.
    pub async fn run_pod(&self, node: &str, app: &str) -> Result<()> {
        let spec = json!({"nodeName": node, "containers": [{"name": "app", "image": "app"}]});
        let metadata = json!({"name": node, "labels": {"app": app}, "annotations": {testbed::SAFE_TO_EVICT: "true"}});
        self.create(Kind::Pod, json!({"metadata": metadata, "spec": spec})).await?;
        until("a pod to run", async || Ok(self.get(Kind::Pod, node).await?["status"]["phase"] == "Running")).await
    }

    /// Every daemon's way to the API server.
    pub fn proxies(&self) -> Vec<ApiProxy> {
        let machines = self.machines().all();
        let of_agents = machines.iter().filter_map(|machine| machine.api_proxy());
        of_agents.chain(self.coordinator().api_proxy()).cloned().collect()
    }

    pub async fn agent(&self, node: &str) -> Result<Daemon> {
        eventually("an agent to run", async || Ok(self.machine(node)?.agent())).await
    }

    /// Both of them. The second is started again if it has ended, which the testbed does for the first.
    pub async fn coordinators(&self) -> Result<[Daemon; 2]> {
        if self.second_coordinator.borrow().exit_status().is_some() {
            self.second_coordinator.replace(self.coordinator().spawn_rival(&[], None)?);
        }
        let second = self.second_coordinator.borrow().clone();
        Ok([self.coordinator().start().await?, second])
    }

    /// The coordinator that the leader Lease names, once that is one which runs.
    pub async fn leader(&self) -> Result<Daemon> {
        eventually("a leader", async || {
            let lease = self.get(Kind::Lease, LEADER_LEASE).await?;
            let Some(identity) = lease["spec"]["holderIdentity"].as_str() else { return Ok(None) };
            for daemon in self.coordinators().await? {
                // The log has its earlier runs too.
                if log_of(&daemon)?.rsplit("starting version=").next().is_some_and(|run| run.contains(identity)) {
                    return Ok(Some(daemon));
                }
            }
            Ok(None)
        })
        .await
    }

    /// Null if there is none.
    pub async fn get(&self, kind: Kind, name: &str) -> Result<Value> {
        Ok(json!(patiently(async || self.api(kind).get(name).await).await?))
    }

    pub async fn list(&self, kind: Kind) -> Result<Vec<Value>> {
        let list = patiently(async || self.api(kind).list(&ListParams::default()).await).await?;
        Ok(list.with_context(|| format!("{kind:?} is not served"))?.iter().map(|object| json!(object)).collect())
    }

    /// False if the object is gone, or is no longer the version that `patch` names.
    pub async fn patch(&self, kind: Kind, name: &str, patch: Value) -> Result<bool> {
        let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
        Ok(patiently(async || self.api(kind).patch(name, &params, &patch).await).await?.is_some())
    }

    /// False if there was none.
    pub async fn delete(&self, kind: Kind, name: &str) -> Result<bool> {
        let at_once = DeleteParams::default().grace_period(0);
        Ok(patiently(async || self.api(kind).delete(name, &at_once).await).await?.is_some())
    }

    async fn create(&self, kind: Kind, mut object: Value) -> Result<()> {
        let resource = kind.resource();
        (object["apiVersion"], object["kind"]) = (json!(resource.api_version), json!(resource.kind));
        self.api(kind).create(&PostParams::default(), &serde_json::from_value(object)?).await?;
        Ok(())
    }

    fn api(&self, kind: Kind) -> Api<DynamicObject> {
        match kind {
            Kind::Node | Kind::Pool => Api::all_with(self.client(), &kind.resource()),
            Kind::Pod => Api::namespaced_with(self.client(), "default", &kind.resource()),
            _ => Api::namespaced_with(self.client(), NAMESPACE, &kind.resource()),
        }
    }
}

impl Kind {
    fn resource(self) -> ApiResource {
        let (group, version, kind) = match self {
            Self::Node => ("", "v1", "Node"),
            Self::Pool => ("node.bootc.dev", "v1alpha1", "BootcNodePool"),
            Self::Lease => ("coordination.k8s.io", "v1", "Lease"),
            Self::ConfigMap => ("", "v1", "ConfigMap"),
            Self::Secret => ("", "v1", "Secret"),
            Self::Pod => ("", "v1", "Pod"),
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
    }
}

/// Repeats `call` through an outage. `None` if its object is missing or has changed.
async fn patiently<T>(call: impl AsyncFn() -> kube::Result<T>) -> Result<Option<T>> {
    eventually("the API server to answer", async || match call().await {
        Ok(answer) => Ok(Some(Some(answer))),
        // While it starts, the API server knows no custom kinds, and names no object in its 404.
        Err(kube::Error::Api(status)) if status.code == 404 => {
            Ok(status.details.is_some_and(|details| !details.name.is_empty()).then_some(None))
        }
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(Some(None)),
        Err(kube::Error::Api(status)) if matches!(status.code, 400 | 422) => Err(anyhow::anyhow!(status.message)),
        Err(_) => Ok(None),
    })
    .await
}

async fn poll<T>(mut check: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    loop {
        if let Some(value) = check().await? {
            return Ok(value);
        }
        sleep(POLL).await;
    }
}

pub async fn eventually<T>(what: &str, check: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    timeout(PATIENCE, poll(check)).await.ok().with_context(|| format!("waited in vain for {what}"))?
}

pub async fn until(what: &str, mut check: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    eventually(what, async || Ok(check().await?.then_some(()))).await
}

/// Whether `check` comes to hold within `limit`.
pub async fn within(limit: Duration, mut check: impl AsyncFnMut() -> Result<bool>) -> Result<bool> {
    let began = Instant::now();
    poll(async || Ok(check().await?.then_some(true).or((began.elapsed() > limit).then_some(false)))).await
}

/// The annotation `bootc.dev/<key>`, or "".
pub fn ours<'a>(object: &'a Value, key: &str) -> &'a str {
    object["metadata"]["annotations"][format!("bootc.dev/{key}")].as_str().unwrap_or_default()
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub fn log_of(daemon: &Daemon) -> Result<String> {
    Ok(String::from_utf8_lossy(&std::fs::read(daemon.log_file())?).into_owned())
}

/// Prints a line with the time, by which it can be found in the logs and in a breach.
pub fn say(line: impl Display) {
    println!("{} {line}", Timestamp::now().strftime("%T"));
}
