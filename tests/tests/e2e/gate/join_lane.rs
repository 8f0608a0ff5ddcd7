//! How many stale nodes update at the gate at once, beside the ordinary rollout.

use crate::gate::joining::*;
use crate::support::*;

const BURST: usize = 50;

/// Waits until `holders` nodes are rebooting and `waiting` ones queue, and names the former.
async fn lane_settles(s: &Scenario, holders: usize, waiting: usize) -> Result<Vec<String>> {
    let counts = format!("{waiting} staged, {holders} rebooting");
    let counted = |pool: &Object| pool.condition("UpToDate")["message"].as_str().is_some_and(|it| it.contains(&counts));
    s.wait(Kind::Pool, POOL, &counts, counted).await?;
    eventually("the holders to reboot", async || {
        let nodes = s.list(Kind::Node).await?;
        let rebooting = nodes.iter().filter(|node| node.ours("phase") == "Rebooting");
        let names: Vec<_> = rebooting.map(|node| node.name().to_owned()).collect();
        Ok((names.len() == holders).then_some(names))
    })
    .await
}

#[test]
fn the_lane_is_one_wide_until_the_target_is_verified_then_as_wide_as_the_pool_says() {
    let nodes = NodeSpec::workers(4);
    scenario(cluster_of(nodes.iter().cloned().map(NodeSpec::gated)), async |s| {
        for node in &nodes {
            hold_boot(s, &node.name)?;
        }
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({"join": {"maxConcurrent": 2}})).await?;

        // Each stage is the number of nodes in the lane, and of those that wait for it.
        for (holders, waiting, widest) in [(1, 3, 1), (2, 1, 2), (1, 0, 2)] {
            let rebooting = lane_settles(s, holders, waiting).await?;
            assert_eq!(widest_join_lane(&s.history().await?), widest);
            for node in &rebooting {
                release_boot(s, node).await?;
                wait_admitted(s, node).await?;
            }
        }
        s.wait_rolled_out(POOL, &v2).await?;
        let history = s.history().await?;
        assert_eq!(widest_join_lane(&history), 2);
        nodes.iter().for_each(|node| assert_updated_at_the_gate(&history, &node.name, "v2"));
        Ok(())
    });
}

#[test]
fn a_burst_of_stale_nodes_updates_while_a_drain_waits_for_their_capacity() {
    // Fifty agents that poll and renew at the testbed's pace would be most of the load.
    let agent_args = vec!["--bootc-poll-interval=5m".to_owned()];
    let coordinator_args = vec!["--slot-duration=60s".to_owned(), "--offer-timeout=30s".to_owned()];
    scenario(Options { karpenter: true, agent_args, coordinator_args, ..Options::with_nodes(1) }, async |s| {
        let karpenter = s.karpenter()?;
        s.ensure_company().await?;
        deploy_web(s, 2).await?;
        let budget = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}});
        s.create(Kind::Budget, json!({"metadata": {"name": "web"}, "spec": budget})).await?;
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({})).await?;
        s.wait(Kind::Deployment, "web", "a pod with nowhere to go", |web| web["status"]["readyReplicas"] == 1).await?;
        s.wait_node("node-1", "Draining", "PDBBlocked").await?;

        let burst: Vec<_> = (1..=BURST).map(|i| format!("burst-{i}")).collect();
        for node in &burst {
            karpenter.launch(gated_claim(node, "v1")).await?;
        }
        // From here on Karpenter may launch a node for the pending pod, should these not look like room for it.
        karpenter.edit_node_pool(karpenter::NODE_POOL, json!({"limits": null})).await?;
        for node in &burst {
            karpenter.wait_for(node, "Initialized").await?;
        }
        let pool = s.wait_rolled_out(POOL, &v2).await?;
        assert_eq!(pool["status"]["updatedCount"], BURST + 1);
        assert_eq!(karpenter.launched().len(), BURST, "Karpenter was misled into launching more");

        let history = s.history().await?;
        burst.iter().for_each(|node| assert_updated_at_the_gate(&history, node, "v2"));
        assert!(widest_join_lane(&history) > 1, "the burst went one by one");
        assert_eq!((lanes_of(&history, "node-1"), history.reboots("node-1")), (vec!["slot"], 1));
        Ok(())
    });
}
