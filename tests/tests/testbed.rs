//! The testbed's own behaviour, without the product's daemons.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{DeleteParams, EvictParams, ListParams, Patch, PatchParams, WatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use testbed::{
    ControlPlane, Credentials, GATE_TAINT, ImageSpec, NEVER_TERMINATES, NodeSpec, Options, RegistryAuth, RegistryFault,
    RequestKind, StatusCode, Testbed, service_account_token,
};

async fn one_node(node: NodeSpec) -> Result<Testbed> {
    Testbed::start(Options { nodes: vec![node], agents: false, coordinator: false, ..Options::default() }).await
}

async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let poll = async {
        while !holds().await? {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    };
    let outcome = tokio::time::timeout(Duration::from_secs(60), poll).await;
    outcome.unwrap_or_else(|_| panic!("timed out waiting until {what}"))
}

fn refusal<T>(outcome: kube::Result<T>) -> Option<u16> {
    match outcome {
        Err(kube::Error::Api(status)) => Some(status.code),
        Ok(_) | Err(_) => None,
    }
}

const WORKLOAD: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata:
      labels: {app: web}
      annotations: {testbed.bootc.dev/never-terminates: 'true'}
    spec: {containers: [{name: web, image: web}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}
";

#[tokio::test]
async fn pods_run_count_towards_budgets_and_end() -> Result<()> {
    let testbed = one_node(NodeSpec::new("node-1")).await?;
    let pods = Api::<Pod>::default_namespaced(testbed.client());
    let budgets = Api::<PodDisruptionBudget>::default_namespaced(testbed.client());
    testbed.apply(WORKLOAD).await?;
    eventually("the budget allows an eviction", async || {
        let status = json!(budgets.get("web").await?.status);
        Ok(status["disruptionsAllowed"] == 1)
    })
    .await?;

    let first = pods.list(&ListParams::default()).await?.items[0].name_any();
    pods.evict(&first, &EvictParams::default()).await?;
    eventually("its replacement runs", async || {
        let running = ListParams::default().fields("status.phase=Running");
        Ok(pods.list(&running).await?.items.len() == 3)
    })
    .await?;

    let release = Patch::Merge(json!({"metadata": {"annotations": {NEVER_TERMINATES: null}}}));
    pods.patch(&first, &PatchParams::default(), &release).await?;
    eventually("it is gone", async || Ok(pods.get_opt(&first).await?.is_none())).await
}

#[tokio::test]
async fn a_node_follows_its_machine() -> Result<()> {
    let name = "n.".repeat(126) + "a";
    let testbed = one_node(NodeSpec::new(&name).gated()).await?;
    let nodes = Api::<Node>::all(testbed.client());
    let field = async |pointer: &str| -> Result<Value> {
        let node = json!(nodes.get(&name).await?);
        Ok(node.pointer(pointer).cloned().unwrap_or_default())
    };
    let machine = testbed.machine(&name)?;

    let first_boot = field("/status/nodeInfo/bootID").await?;
    machine.hold_status(true);
    machine.reboot().await?;
    assert_eq!(field("/status/nodeInfo/bootID").await?, first_boot);
    machine.hold_status(false);
    machine.ready().await?;
    assert_ne!(field("/status/nodeInfo/bootID").await?, first_boot);

    let first_uid = field("/metadata/uid").await?;
    nodes.delete(&name, &DeleteParams::default()).await?;
    machine.restart_kubelet().await?;
    assert_ne!(field("/metadata/uid").await?, first_uid);
    assert_eq!(field("/spec/taints/0/key").await?, GATE_TAINT);

    testbed.machines().destroy(&name).await?;
    assert!(machine.power_on().await.is_err());
    testbed.machines().add(NodeSpec::new(&name)).await?.ready().await
}

#[tokio::test]
async fn the_registry_authenticates_fails_and_counts() -> Result<()> {
    let testbed = one_node(NodeSpec::new("node-1")).await?;
    let (registry, machine) = (testbed.registry(), testbed.machine("node-1")?);
    let v2 = ImageSpec::new("v2").multi_arch(&["amd64", "arm64"]);
    let v2 = registry.push(&v2).await?;
    registry.set_tag("stable", &v2).await?;
    assert_eq!(registry.resolve("stable").await?, Some(v2.digest.clone()));
    let pulls =
        async |image: &str| -> Result<bool> { Ok(machine.run(&["bootc", "switch", image]).await?.status.success()) };

    let auth_dir = machine.host().root().join("run/ostree");
    std::fs::create_dir_all(&auth_dir)?;
    for (name, auth) in [("basic", RegistryAuth::Basic as fn(_) -> _), ("token", RegistryAuth::Token)] {
        let image = registry.push(&ImageSpec::new(name)).await?.reference();
        let credentials = Credentials::new("user", name);
        registry.set_auth(auth(credentials.clone()));
        assert!(!pulls(&image).await?, "{name}");
        std::fs::write(auth_dir.join("auth.json"), credentials.auth_json(registry.address()))?;
        assert!(pulls(&image).await?, "{name}");
    }

    registry.set_auth(RegistryAuth::AnonymousToken);
    let stable = registry.tagged("stable");
    registry.fail(RegistryFault::Status(StatusCode::BAD_GATEWAY));
    assert!(!pulls(&stable).await?);

    let blobs = registry.count(RequestKind::Blob);
    registry.fail_only(RequestKind::Blob, RegistryFault::Hang);
    let heal = async {
        eventually("the pull hangs", async || Ok(registry.count(RequestKind::Blob) > blobs)).await?;
        registry.heal();
        Ok(())
    };
    assert!(tokio::try_join!(pulls(&stable), heal)?.0);
    assert!(machine.host().status_json()?.contains(&v2.platforms["amd64"]));
    Ok(())
}

#[tokio::test]
async fn the_api_proxy_keeps_the_identity_and_fails_on_demand() -> Result<()> {
    let testbed = one_node(NodeSpec::new("node-1")).await?;
    let proxy = testbed.new_api_proxy()?;
    let token = service_account_token(&testbed.client(), "bootc-coordinator", None).await?;
    let client = proxy.endpoint().client(Some(&token))?;
    let (nodes, pods) = (Api::<Node>::all(client.clone()), Api::<Pod>::all(client));
    let delete = nodes.delete("node-1", &DeleteParams::default()).await;
    assert_eq!(refusal(delete), Some(403));

    let version = nodes.get("node-1").await?.resource_version().unwrap();
    let mut events = nodes.watch(&WatchParams::default(), &version).await?.boxed();
    let cordon = Patch::Merge(json!({"spec": {"unschedulable": true}}));
    nodes.patch("node-1", &PatchParams::default(), &cordon).await?;
    assert!(events.try_next().await?.is_some());
    proxy.cut_watches();
    tokio::time::timeout(Duration::from_secs(60), events.count()).await?;

    proxy.fail_matching(StatusCode::TOO_MANY_REQUESTS, "/nodes");
    assert_eq!(refusal(nodes.get("node-1").await), Some(429));
    pods.list(&ListParams::default()).await?;
    proxy.heal();
    nodes.get("node-1").await?;
    assert_eq!(proxy.requests().iter().filter(|request| request.refused).count(), 1);

    eventually("the audit log has the write with its result", async || {
        let log = std::fs::read_to_string(testbed.control_plane().audit_log())?;
        let mut events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        Ok(events.any(|event| event["responseObject"]["spec"]["unschedulable"] == true))
    })
    .await
}

#[tokio::test]
async fn an_api_server_comes_back_on_its_port_with_its_data() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let control_plane = ControlPlane::start(dir.path()).await?;
    let client = control_plane.client()?;
    testbed::apply(&client, "{apiVersion: v1, kind: Node, metadata: {name: kept}}").await?;
    let nodes = Api::<Node>::all(client);

    control_plane.stop_api_server();
    assert!(nodes.get("kept").await.is_err());
    control_plane.start_api_server().await?;
    nodes.get("kept").await?;
    Ok(())
}
