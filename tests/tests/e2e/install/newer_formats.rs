//! Daemons that meet what a newer release wrote, as after a downgrade.

use testbed::NodeSpec;

use crate::support::*;

const TARGETS: &str = "bootc-targets";
const NEWER: &str = r#"{"version":99,"unheardOf":true}"#;

#[test]
fn newer_targets_and_a_newer_record_make_the_daemons_wait_and_say_so() {
    scenario(Options::with_nodes(1), async |s| {
        let (machine, v2) = (s.machine("node-1")?, s.push("v2").await?);
        s.create_pool(&v2.reference(), json!({"rollout": {"paused": true}})).await?;
        s.wait_node("node-1", "Staged", "Paused").await?;

        s.coordinator().stop().await?;
        let ours = s.get(Kind::ConfigMap, TARGETS).await?["data"].clone();
        let newer = s.patch(Kind::ConfigMap, TARGETS, json!({"data": {"targets.json": NEWER}})).await?;
        s.edit_pool(json!({"rollout": {"paused": false}})).await?;
        let coordinator = s.coordinator().start().await?;
        until("the coordinator to object", async || {
            Ok(std::fs::read_to_string(coordinator.log_file())?.contains("version 99, which is newer"))
        })
        .await?;
        assert!(!coordinator.probe("/readyz").await?.is_success());
        let node = s.wait_node("node-1", "Staged", "TargetsUnreadable").await?;
        assert!(node.ours("message").contains("version 99") && node.ours("pool") == POOL, "{node:?}");
        assert_eq!(s.get(Kind::ConfigMap, TARGETS).await?, newer);

        machine.stop_agent().await?;
        let record = s.get(Kind::Node, "node-1").await?.ours("record").to_owned();
        s.annotate(Kind::Node, "node-1", "bootc.dev/record", Some(NEWER)).await?;
        machine.start_agent().await?;
        s.patch(Kind::ConfigMap, TARGETS, json!({"data": ours})).await?;
        let node = s.wait_node("node-1", "Unmanaged", "RecordUnreadable").await?;
        assert!(node.ours("message").contains("Upgrade the agent"), "{node:?}");
        s.wait_condition(POOL, "Degraded", "NodeDegraded").await?;
        assert_eq!(s.get(Kind::Node, "node-1").await?.ours("record"), NEWER);
        assert_eq!(s.history().await?.slots_of("node-1").count(), 0);
        assert!(!s.host_status("node-1")?["staged"].is_null());

        s.annotate(Kind::Node, "node-1", "bootc.dev/record", Some(&record)).await?;
        s.wait_rolled_out(POOL, &v2).await?;
        assert_eq!(s.history().await?.reboots("node-1"), 1);
        Ok(())
    });
}

#[test]
fn what_cannot_be_read_of_one_pool_holds_that_pool_alone() {
    scenario(Options::with_nodes(1), async |s| {
        let v2 = s.push("v2").await?;
        let other = json!({"nodeSelector": {"matchLabels": {"role": "other"}}, "image": {"ref": v2.reference()}});
        s.create(Kind::Pool, json!({"metadata": {"name": "other"}, "spec": other})).await?;
        s.wait_condition("other", "Ready", "NoNodesSelected").await?;
        s.create_pool(&v2.reference(), json!({"rollout": {"paused": true}})).await?;
        s.wait_node("node-1", "Staged", "Paused").await?;

        s.coordinator().stop().await?;
        let targets = s.get(Kind::ConfigMap, TARGETS).await?["data"]["targets.json"].clone();
        let newer = targets.as_str().unwrap().replace(r#""hold":"Paused""#, r#""hold":"UnheardOf""#);
        s.patch(Kind::ConfigMap, TARGETS, json!({"data": {"targets.json": newer}})).await?;
        let node = s.wait_node("node-1", "Staged", "AgentTooOld").await?;
        assert!(node.ours("message").contains("hold"), "{node:?}");
        s.machines().add(NodeSpec::new("node-2").label("role", "other").image("v2").gated()).await?;
        s.wait(Kind::Node, "node-2", "its admission", |node| !node.is_gated()).await?;

        // The API server takes this offset, and we do not.
        let (unreadable, halt) = ("2027-01-01T00:00:00+99:00", "it was tested");
        s.patch_status(Kind::Pool, POOL, json!({"targetSince": unreadable, "haltReason": halt})).await?;
        s.edit_pool(json!({"rollout": {"paused": false}})).await?;
        s.coordinator().start().await?;
        s.wait_condition(POOL, "Stalled", "StatusUnreadable").await?;
        s.wait_rolled_out("other", &v2).await?;
        assert_eq!(s.get(Kind::Pool, POOL).await?["status"]["haltReason"], halt);

        s.patch_status(Kind::Pool, POOL, json!({"targetSince": null})).await?;
        s.wait_condition(POOL, "Stalled", "RolloutHalted").await?;
        assert_eq!(s.history().await?.slots_of("node-1").count(), 0);
        Ok(())
    });
}
