//! A real Helm release, by the commands in the manual.

use k8s_openapi::api::core::v1::Pod;
use kube::Api;

use crate::{install::shell::*, support::*};

const WORKERS: [&str; 2] = ["node-1", "node-2"];
pub const UPGRADE: &str = "helm upgrade bootc-rollout deploy/chart --namespace bootc-system --reset-then-reuse-values";

/// Waits until one worker's drain is held up and the other has staged, and gives the slot.
async fn wait_mid_rollout(s: &Scenario) -> Result<Object> {
    eventually("a drain that is held up", async || {
        let nodes = s.list(Kind::Node).await?;
        let says = |reason| nodes.iter().any(|node| node.ours("reason") == reason);
        Ok(s.list(Kind::Slot).await?.pop().filter(|_| says("PDBBlocked") && says("WaitingForSlot")))
    })
    .await
}

async fn hold_drains(s: &Scenario) -> Result<()> {
    for node in WORKERS {
        s.wait_gone(Kind::Pod, &format!("pinned-{node}")).await?;
        s.block_drain(node).await?;
    }
    Ok(())
}

/// Waits until the two agents on live nodes and both coordinators run this tag, and nothing else of ours runs there.
async fn wait_upgraded(s: &Scenario, tag: &str) -> Result<()> {
    let pods = Api::<Pod>::namespaced(s.client(), NAMESPACE);
    until("the new pods", async || {
        let pods = pods.list(&Default::default()).await?.items.into_iter().map(|pod| Object(json!(pod)));
        let live: Vec<_> = pods.filter(|pod| pod["spec"]["nodeName"] != "spare").collect();
        let is_new = |pod: &Object| pod["spec"]["containers"][0]["image"].as_str().is_some_and(|it| it.ends_with(tag));
        Ok(live.len() == 4 && live.iter().all(|pod| is_new(pod) && pod.condition("Ready")["status"] == "True"))
    })
    .await
}

#[test]
fn a_release_is_installed_then_upgraded_and_uninstalled_in_mid_rollout() {
    // In no pool. Its gate makes its agent report, which only the last step of the uninstall undoes.
    let spare = NodeSpec::new("spare").label("role", "spare").gated();
    let nodes = NodeSpec::workers(2).into_iter().chain([spare]).collect();
    scenario(Options { nodes, ..Options::default() }.without_product(), async |s| {
        let v2 = s.push("v2").await?;
        let shell = Shell::of(s).await?.with("REGISTRY", s.registry().address()).with("OS_IMAGE", v2.reference());
        hold_drains(s).await?;
        shell.follow("Install the chart").await?;
        shell.follow("Create a pool").await?;
        let (slot, pool) = (wait_mid_rollout(s).await?, s.get(Kind::Pool, POOL).await?);
        s.wait_node("spare", "Unmanaged", "NoPool").await?;

        // A dead node must not hold up the other agents' upgrade.
        s.machine("spare")?.power_off().await?;
        s.wait(Kind::Node, "spare", "its outage", |node| node.has_taint("node.kubernetes.io/unreachable")).await?;
        shell.run(&format!("{UPGRADE} --set image.tag=next")).await?;
        wait_upgraded(s, ":next").await?;
        assert_eq!(wait_mid_rollout(s).await?.uid(), slot.uid());
        s.machine("spare")?.power_on().await?;
        for node in WORKERS {
            s.unblock_drain(node).await?;
        }
        shell.follow("Follow the rollout").await?;
        assert_eq!(s.wait_rolled_out(POOL, &v2).await?.uid(), pool.uid());
        let history = s.history().await?;
        for node in WORKERS {
            assert_eq!((s.booted(node)?.as_str(), history.reboots(node)), ("v2", 1));
        }

        hold_drains(s).await?;
        let v3 = s.push("v3").await?;
        s.patch(Kind::Pool, POOL, json!({"spec": {"image": {"ref": v3.reference()}}})).await?;
        wait_mid_rollout(s).await?;
        shell.follow("Uninstall").await?;

        s.ensure_no_trace().await?;
        let kinds = "namespaces,crds,clusterroles,clusterrolebindings,validatingadmissionpolicies,\
                     validatingadmissionpolicybindings,roles,rolebindings,leases,configmaps,secrets,pods";
        let left = shell.run(&format!("kubectl get {kinds} --all-namespaces --output name")).await?;
        assert!(!left.contains("bootc"), "{left}");
        assert!(s.get(Kind::Node, "spare").await?.is_gated());
        for node in WORKERS {
            assert_eq!(s.booted(node)?, "v2");
            assert!(!s.machine(node)?.host().root().join("run/reboot-required").exists());
        }
        Ok(())
    });
}

#[test]
fn a_release_works_on_a_gated_cluster_with_its_owners_crd_a_mirror_and_a_secret_elsewhere() {
    let nodes = vec![NodeSpec::new("node-1").gated()];
    scenario(Options { nodes, ..Options::default() }.without_product(), async |s| {
        let (registry, login) = (s.registry(), Credentials::new("robot", "password"));
        let v1 = s.push("v1").await?;
        // The registry has nothing under this name, so only the mirror can answer.
        let upstream = format!("{}/upstream/os", registry.address());
        let values = json!({
            "crd": {"install": false},
            "registry": {"mirrors": {&upstream: registry.repository()}},
            "pullSecretNamespaces": ["default"],
        });
        let shell = Shell::of(s).await?.with_values(&values)?.with("LOGIN", login.auth_json(registry.address()));
        shell.run("kubectl create secret generic pull --from-literal \".dockerconfigjson=$LOGIN\"").await?;
        let install = "helm install bootc-rollout deploy/chart -n bootc-system --create-namespace --values $VALUES";
        shell.follow("Managing the CRD yourself").await?;
        let crd = s.list(Kind::Crd).await?;
        shell.run(install).await?;
        let secret = json!({"pullSecretRef": {"name": "pull", "namespace": "default"}});
        s.create_pool(&format!("{upstream}:v1"), secret).await?;
        let pool = s.wait_rolled_out(POOL, &v1).await?;
        let node = s.wait(Kind::Node, "node-1", "its admission", |node| !node.is_gated()).await?;
        assert_eq!(node.ours("desired-image"), format!("{upstream}@{}", v1.digest));
        assert_eq!(pool["metadata"]["generation"], 1);
        assert!(s.find(Kind::Secret, "bootc-pull-secrets").await?.is_some());
        assert_eq!(s.list(Kind::Crd).await?, crd);

        let audit = std::fs::read_to_string(s.control_plane().audit_log())?;
        let events = audit.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let coordinator = format!("system:serviceaccount:{NAMESPACE}:bootc-coordinator");
        for event in events.filter(|event| event["user"]["username"] == coordinator) {
            assert_ne!(event["objectRef"]["resource"], "customresourcedefinitions");
        }
        let rights = shell.run("kubectl get clusterrole bootc-coordinator --output json").await?;
        assert!(!rights.contains("customresourcedefinitions"), "{rights}");

        // Without the documented first step, the pool outlives the release instead of hanging it.
        shell.run("helm uninstall bootc-rollout --namespace bootc-system --wait").await?;
        assert!(s.get(Kind::Pool, POOL).await?["metadata"]["deletionTimestamp"].is_null());
        Ok(())
    });
}
