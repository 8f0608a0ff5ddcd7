//! Nodes that enter a pool, leave it, sit it out or are claimed twice.

use crate::{rollout::evidence::*, support::*};

async fn label(s: &Scenario, node: &str, key: &str, value: Option<&str>) -> Result<Object> {
    s.patch(Kind::Node, node, json!({"metadata": {"labels": {key: value}}})).await
}

#[test]
fn a_node_is_adopted_while_it_matches_and_released_even_in_mid_drain() {
    scenario(Options::with_nodes(1), async |s| {
        let (v1, v2) = (s.push("v1").await?, s.push("v2").await?);
        s.block_drain("node-1").await?;
        create_pool_for(s, POOL, &v2.reference(), json!({})).await?;
        s.wait_rolled_out(POOL, &v2).await?;
        s.ensure_no_trace().await?;

        label(s, "node-1", "pool", Some(POOL)).await?;
        let node = s.wait_node("node-1", "Draining", "PDBBlocked").await?;
        assert!(node.is_cordoned());
        assert_eq!(node["metadata"]["labels"]["bootc.dev/managed"], "");
        assert_eq!(
            ["pool", "booted-version", "booted-image", "desired-image", "staged-image"].map(|key| node.ours(key)),
            [POOL, "v1", &v1.reference(), &v2.reference(), &v2.reference()]
        );

        label(s, "node-1", "pool", None).await?;
        s.wait(Kind::Node, "node-1", "its release", |node| node.traces().is_empty()).await?;
        until("the slot to be freed", async || Ok(s.list(Kind::Slot).await?.is_empty())).await?;
        s.ensure_no_trace().await?;
        assert_eq!(s.get(Kind::Pod, "pinned-node-1").await?["metadata"]["deletionTimestamp"], Value::Null);
        assert_eq!(s.history().await?.reboots("node-1"), 0);
        Ok(())
    });
}

#[test]
fn a_skipped_node_sits_the_rollout_out_until_the_annotation_goes() {
    scenario(Options::with_nodes(2), async |s| {
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), no_slots()).await?;
        wait_staged(s, "node-1", &v2).await?;
        s.annotate(Kind::Node, "node-1", "bootc.dev/skip", Some("true")).await?;
        wait_message(s, "node-1", "bootc.dev/skip").await?;
        wait_says(s, POOL, "UpToDate", "RolloutInProgress", "1 skipped").await?;

        s.edit_pool(json!({"rollout": null})).await?;
        s.wait_rolled_out(POOL, &v2).await?;
        assert_eq!(s.booted("node-2")?, "v2");
        ensure_undisturbed(&s.history().await?, "node-1")?;
        until("node-1 to have nothing staged", async || Ok(s.host_status("node-1")?["staged"].is_null())).await?;

        s.annotate(Kind::Node, "node-1", "bootc.dev/skip", None).await?;
        wait_says(s, POOL, "UpToDate", "AllUpdated", "2/2 updated").await?;
        assert_eq!(s.booted("node-1")?, "v2");
        Ok(())
    });
}

#[test]
fn a_node_in_two_pools_is_left_alone_until_one_lets_go() {
    let nodes = [
        NodeSpec::new("contested").label("red", "yes").label("blue", "yes"),
        NodeSpec::new("red").label("red", "yes"),
        NodeSpec::new("blue").label("blue", "yes"),
    ];
    scenario(cluster_of(nodes), async |s| {
        let (v2, v3) = (s.push("v2").await?, s.push("v3").await?);
        s.create_named_pool("red", json!({"red": "yes"}), &v2.reference(), no_slots()).await?;
        wait_staged(s, "contested", &v2).await?;
        s.create_named_pool("blue", json!({"blue": "yes"}), &v3.reference(), json!({})).await?;
        let node = s.wait_node("contested", "Unmanaged", "NodeConflict").await?;
        assert!(["red", "blue"].iter().all(|pool| node.ours("message").contains(pool)), "{node:?}");
        assert_eq!(s.host_status("contested")?["staged"], Value::Null);

        edit(s, "red", json!({"rollout": null})).await?;
        for pool in ["red", "blue"] {
            wait_says(s, pool, "Degraded", "NodeConflict", "contested").await?;
            wait_says(s, pool, "UpToDate", "RolloutInProgress", "1/2 updated").await?;
        }
        ensure_undisturbed(&s.history().await?, "contested")?;

        label(s, "contested", "red", None).await?;
        for (pool, image) in [("red", &v2), ("blue", &v3)] {
            s.wait_rolled_out(pool, image).await?;
            s.wait_condition(pool, "Degraded", "Healthy").await?;
        }
        assert_eq!(s.get(Kind::Node, "contested").await?.ours("pool"), "blue");
        assert_eq!([s.booted("red")?, s.booted("blue")?, s.booted("contested")?], ["v2", "v3", "v3"]);
        Ok(())
    });
}
