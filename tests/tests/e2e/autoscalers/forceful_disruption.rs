//! What no annotation can stop: interruption, deletion, repair, and the scale-down of a static NodePool.

use std::time::Duration;

use testbed::karpenter::{Growth, NODE_POOL, NodePoolSpec, Write};

use crate::{autoscalers::autoscaling::*, support::*};

#[test]
fn before_the_commit_a_node_stands_down_says_why_and_holds_up_nobody() {
    scenario(with_karpenter(&[]), async |s| {
        let karpenter = s.karpenter()?;
        let draining = ["interrupted", "reclaimed"];
        launch(s, draining.map(claim)).await?;
        for node in draining {
            s.block_drain(node).await?;
        }
        for pod in ["one", "two"] {
            s.run_pod(pod, "interrupted", json!({})).await?;
        }
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({"rollout": {"maxUnavailable": 2, "maxFailures": 1}})).await?;
        for node in draining {
            s.wait_node(node, "Draining", "PDBBlocked").await?;
        }
        set_cap(s, POOL, 1).await?;
        launch(s, ["queued", "survivor"].map(claim)).await?;
        s.wait_node("queued", "Staged", "WaitingForSlot").await?;

        let ends = [("queued", "evicted 0 pods"), ("interrupted", "evicted 2 pods")];
        let lingering = ends.map(|(name, _)| karpenter.hold(Write::Taint, name));
        s.delete(Kind::Node, "queued").await?;
        karpenter.interrupt("interrupted").await?;
        for (name, evicted) in ends {
            let node = wait_deferred(s, name, "Terminated").await?;
            ensure_says(&node, &karpenter.claim_name(name)?)?;
            ensure_says(&node, evicted)?;
            assert_eq!(claim_of(s, name).await?.traces(), [""; 0], "{name}");
        }

        // This agent has no chance to give its slot back.
        karpenter.reclaim("reclaimed").await?;
        karpenter.wait_until_gone("reclaimed").await?;
        s.wait_node("survivor", "UpToDate", "RunsTarget").await?;

        drop(lingering);
        s.unblock_drain("interrupted").await?;
        for (name, _) in ends {
            karpenter.wait_until_gone(name).await?;
        }
        s.wait_rolled_out(POOL, &v2).await?;
        let history = s.history().await?;
        assert_eq!(blamed(&history), [""; 0]);
        assert_eq!(draining.map(|node| history.reboots(node)), [0; 2]);
        assert_eq!(grants(&history, "queued"), 0);
        Ok(())
    });
}

/// The node that stays down is a spot node with a grace period: neither may pass for an excuse.
#[test]
fn repair_tolerates_a_reboot_but_takes_a_protected_node_that_stays_down_which_counts_as_a_failure() {
    scenario(with_karpenter(&[]), async |s| {
        let karpenter = s.karpenter()?;
        karpenter.repair_after(Duration::from_secs(30))?;
        launch(s, [claim("back"), claim("down").spot().termination_grace_period(Duration::from_secs(3600))]).await?;
        let nodes = ["back", "down"];
        nodes.iter().try_for_each(|node| hold_boot(s, node))?;
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({"rollout": {"maxUnavailable": 2, "maxFailures": 1}})).await?;
        s.wait(Kind::Node, "back", "NotReady", |node| node.condition("Ready")["status"] != "True").await?;
        release_boot(s, "back").await?;

        karpenter.wait_until_gone("down").await?;
        wait_slot_freed(s, "down").await?;
        s.wait_condition(POOL, "Degraded", "RolloutHalted").await?;
        s.wait_node("back", "UpToDate", "RunsTarget").await?;
        let history = s.history().await?;
        assert!(when_taken(&history, "down").is_some_and(|node| is_protected(&node)));
        assert_eq!(when_taken(&history, "back"), None);
        assert_eq!(blamed_nodes(&history), ["down".to_owned()].into());
        Ok(())
    });
}

#[test]
fn the_scale_down_of_a_static_node_pool_takes_a_protected_node_and_the_image_is_not_blamed() {
    scenario(with_karpenter(&[]), async |s| {
        let karpenter = s.karpenter()?;
        let [drained, busy] = ["karpenter-1", "karpenter-2"];
        karpenter.add_node_pool(NodePoolSpec { name: NODE_POOL, growth: Growth::Replicas(2), gated: false }).await?;
        for node in [drained, busy] {
            karpenter.wait_for(node, "Initialized").await?;
        }
        s.run_pod("job", busy, json!({})).await?;
        hold_pulls(s, busy, true)?;
        hold_boot(s, drained)?;
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({"rollout": {"maxFailures": 1}})).await?;
        wait_off(s, drained).await?;

        karpenter.edit_node_pool(NODE_POOL, json!({"replicas": 1})).await?;
        assert!(is_protected(&wait_taken(s, drained).await?));
        karpenter.wait_until_gone(drained).await?;
        wait_slot_freed(s, drained).await?;
        assert_eq!(blamed(&s.history().await?), [""; 0]);
        hold_pulls(s, busy, false)?;
        s.wait_rolled_out(POOL, &v2).await.map(drop)
    });
}
