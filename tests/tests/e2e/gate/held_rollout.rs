//! The cluster grows while a rollout is paused or halted.

use std::time::Duration;

use testbed::karpenter::{Growth, NodePoolSpec};

use crate::gate::joining::*;
use crate::support::*;

#[test]
fn a_paused_pool_grows_on_its_last_good_image() {
    scenario(cluster_of([NodeSpec::new("node-1").image("v2")]), async |s| {
        let (v2, v3) = (s.push("v2").await?, s.push("v3").await?);
        s.create_pool(&v2.reference(), json!({})).await?;
        s.wait_rolled_out(POOL, &v2).await?;
        s.edit_pool(json!({"image": {"ref": v3.reference()}, "rollout": {"paused": true}})).await?;
        s.wait_node("node-1", "Staged", "Paused").await?;
        assert_eq!(s.get(Kind::Pool, POOL).await?["status"]["lastGoodImage"], v2.reference());

        s.machines().add(NodeSpec::new("stale").gated()).await?;
        s.machines().add(NodeSpec::new("good").image("v2").gated()).await?;
        // Once admitted, they wait for the target with the rest.
        for node in ["stale", "good"] {
            assert!(!s.wait_node(node, "Staged", "Paused").await?.is_gated());
        }
        s.machines().add(NodeSpec::new("ahead").image("v3").gated()).await?;
        wait_admitted(s, "ahead").await?;

        let history = s.history().await?;
        assert_updated_at_the_gate(&history, "stale", "v2");
        assert_admitted_as_it_came(&history, "good", "v2");
        assert_admitted_as_it_came(&history, "ahead", "v3");
        assert_eq!(history.reboots("node-1"), 0);
        Ok(())
    });
}

#[test]
fn a_stale_node_waits_while_a_paused_pool_knows_no_good_image() {
    scenario(cluster_of([NodeSpec::new("stale").gated()]), async |s| {
        s.create_pool(&s.push("v2").await?.reference(), json!({"rollout": {"paused": true}})).await?;
        assert!(s.wait_node("stale", "Staged", "Paused").await?.is_gated());
        let counted = |pool: &Object| pool.condition("UpToDate")["message"].to_string().contains("1 staged");
        let pool = s.wait(Kind::Pool, POOL, "the staged node", counted).await?;
        assert_eq!(pool["status"]["lastGoodImage"], Value::Null);
        assert_eq!(widest_join_lane(&s.history().await?), 0);

        s.edit_pool(json!({"rollout": {"paused": false}})).await?;
        wait_admitted(s, "stale").await?;
        assert_updated_at_the_gate(&s.history().await?, "stale", "v2");
        Ok(())
    });
}

#[test]
fn a_node_that_joins_on_a_halted_image_goes_back_to_the_last_good_one() {
    scenario(Options::with_nodes(1), async |s| {
        let bad = s.registry().push(&ImageSpec::new("bad").fault(ImageFault::FinalizeFails)).await?;
        s.create_pool(&bad.reference(), json!({"rollout": {"maxFailures": 1}})).await?;
        s.wait_condition(POOL, "Degraded", "RolloutHalted").await?;

        s.machines().add(NodeSpec::new("born-bad").image("bad").gated()).await?;
        s.wait(Kind::Node, "born-bad", "admission", |node| !node.is_gated()).await?;
        assert_updated_at_the_gate(&s.history().await?, "born-bad", "v1");
        Ok(())
    });
}

#[test]
fn an_image_that_kills_joining_nodes_halts_although_karpenter_keeps_replacing_them() {
    scenario(Options { karpenter: true, ..Options::with_nodes(1) }, async |s| {
        let karpenter = s.karpenter()?;
        let v1 = s.push("v1").await?;
        s.create_pool(&v1.reference(), json!({})).await?;
        s.wait(Kind::Pool, POOL, "a good image", |pool| pool["status"]["lastGoodImage"] == v1.reference()).await?;
        // Only joining nodes are to try the image.
        s.annotate(Kind::Node, "node-1", "bootc.dev/skip", Some("true")).await?;
        let bad = s.registry().push(&ImageSpec::new("bad").fault(ImageFault::NoBoot)).await?;
        s.edit_pool(json!({"image": {"ref": bad.reference()}})).await?;
        s.wait_node("node-1", "Unmanaged", "Skipped").await?;

        karpenter.repair_after(Duration::from_secs(3))?;
        karpenter.add_node_pool(NodePoolSpec::gated(Growth::Replicas(1))).await?;
        s.wait(Kind::Pool, POOL, "a first failure", |pool| pool["status"]["failures"][0].is_object()).await?;
        let halt = s.wait_condition(POOL, "Degraded", "RolloutHalted").await?;
        assert!(halt.contains("karpenter-1") && halt.contains("karpenter-2"), "{halt}");

        s.wait(Kind::Node, "karpenter-3", "the next replacement", |_| true).await?;
        karpenter.wait_for("karpenter-3", "Initialized").await?;
        s.wait_node("karpenter-3", "Staged", "RolloutHalted").await?;
        let history = s.history().await?;
        let reboots: Vec<_> = karpenter.launched().iter().map(|node| history.reboots(node)).collect();
        assert_eq!(reboots, [1, 1, 0]);
        assert_eq!(lifted_on(&history, "karpenter-3"), ["v1"]);
        Ok(())
    });
}
