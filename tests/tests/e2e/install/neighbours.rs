//! Moving in from bootc-operator, and sharing a node with other updaters.

use crate::support::*;

const CRD: &str = "bootcnodepools.node.bootc.dev";
const REBOOT_FLAG: &str = "run/reboot-required";

/// Stands for bootc-operator's, of which only the name and the missing revision matter.
const THEIR_CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: bootcnodepools.node.bootc.dev}
spec:
  group: node.bootc.dev
  scope: Cluster
  names: {kind: BootcNodePool, plural: bootcnodepools}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
";

async fn wait_note(s: &Scenario, node: &str, words: &str, present: bool) -> Result<()> {
    let holds = |node: &Object| node.ours("phase") == "Staged" && node.ours("message").contains(words) == present;
    s.wait(Kind::Node, node, &format!("the note on {words} to be {present}"), holds).await.map(drop)
}

#[test]
fn we_wait_for_bootc_operator_to_go_and_name_the_other_updaters_without_setting_them_off() {
    let nodes = ["kured", "flagged"].map(|name| NodeSpec::new(name).label("bootc.dev/managed", "")).to_vec();
    // As in production, so that no poll shows the agent a reboot flag that appears while it is idle.
    let agent_args = vec!["--bootc-poll-interval=5m".to_owned()];
    scenario(Options { nodes, agent_args, coordinator: false, ..Options::default() }, async |s| {
        let flag = |node| anyhow::Ok(s.machine(node)?.host().root().join(REBOOT_FLAG));
        std::fs::write(flag("flagged")?, "")?;
        s.run_pod("kured", "kured", json!({"labels": {"name": "kured"}})).await?;
        let operator = json!({"labels": {"app.kubernetes.io/name": "bootc-operator"}});
        s.run_pod("operator", "kured", operator.clone()).await?;
        s.apply(THEIR_CRD).await?;
        until("pools to be served", async || Ok(s.list(Kind::Pool).await.is_ok())).await?;
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({"rollout": {"paused": true}})).await?;
        let pool = s.patch(Kind::Pool, POOL, json!({"metadata": {"finalizers": ["bootc.dev/pool-cleanup"]}})).await?;

        let coordinator = s.coordinator().start().await?;
        until("the coordinator to object", async || {
            Ok(std::fs::read_to_string(coordinator.log_file())?.contains("still running (operator)"))
        })
        .await?;
        assert!(!coordinator.probe("/readyz").await?.is_success());
        assert_eq!(s.get(Kind::Crd, CRD).await?.ours("crd-revision"), "");
        assert_eq!(s.get(Kind::Pool, POOL).await?, pool);
        assert_eq!(s.find(Kind::ConfigMap, "bootc-targets").await?, None);
        // Its daemon is scheduled by this label.
        assert_eq!(s.get(Kind::Node, "kured").await?.traces(), ["bootc.dev/managed"]);

        s.delete(Kind::Pod, "operator").await?;
        s.wait(Kind::Crd, CRD, "our schema", |crd| !crd.ours("crd-revision").is_empty()).await?;
        wait_note(s, "kured", "managed by kured", true).await?;
        assert!(!flag("kured")?.exists(), "our staging would set kured off");

        s.run_pod("daemon", "flagged", operator).await?;
        wait_note(s, "flagged", "managed by bootc-operator", true).await?;
        s.annotate(Kind::Node, "kured", "machineconfiguration.openshift.io/currentConfig", Some("a")).await?;
        wait_note(s, "kured", "Machine Config Operator", true).await?;
        s.delete(Kind::Pod, "kured").await?;
        wait_note(s, "kured", "managed by kured", false).await?;

        // The finalizer and the label that we inherited go as our own do.
        s.delete(Kind::Pool, POOL).await?;
        s.wait_gone(Kind::Pool, POOL).await?;
        s.ensure_no_trace().await?;
        assert!(flag("flagged")?.exists(), "someone else's request for a reboot was dropped");
        Ok(())
    });
}
