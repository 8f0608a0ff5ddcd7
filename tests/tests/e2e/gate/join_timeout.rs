//! Joining nodes that cannot update in time: the pool's deadline, and Karpenter's.

use testbed::karpenter::{Growth, NODE_POOL, NodePoolSpec};

use crate::gate::joining::*;
use crate::support::*;

const DISRUPTED: &str = "karpenter.sh/disrupted";
const DOWN: RegistryFault = RegistryFault::Status(StatusCode::SERVICE_UNAVAILABLE);

/// Hosts are installed from the registry too, so these wait outside every pool until it is down.
#[test]
fn with_the_registry_down_a_current_node_is_admitted_and_the_timeout_decides_for_stale_ones() {
    let pools = [
        ("patient", json!({})),
        ("holding", json!({"timeout": "3s"})),
        ("admitting", json!({"timeout": "3s", "onTimeout": "Admit"})),
        ("at-once", json!({"timeout": "0s", "onTimeout": "Admit"})),
        ("not-yet", json!({"timeout": "1h", "onTimeout": "Admit"})),
    ];
    let stale = pools.iter().map(|(name, _)| NodeSpec::new(name));
    let nodes = stale.chain([NodeSpec::new("current").image("v2")]).map(|node| node.label("role", "none").gated());
    scenario(cluster_of(nodes), async |s| {
        let v2 = s.push("v2").await?;
        for (name, join) in &pools {
            s.create_named_pool(name, json!({"role": name}), &v2.reference(), json!({"join": join})).await?;
            s.wait_rolled_out(name, &v2).await?;
        }
        s.registry().fail(DOWN);
        set_role(s, "current", "patient").await?;
        for (name, _) in &pools {
            set_role(s, name, name).await?;
        }

        wait_admitted(s, "current").await?;
        for node in ["admitting", "at-once"] {
            s.wait(Kind::Node, node, "admission by the timeout", |node| !node.is_gated()).await?;
        }
        let explains = |node: &Object| node.ours("reason") == "JoinTimedOut" && node.ours("message").contains("503");
        assert!(s.wait(Kind::Node, "holding", "JoinTimedOut, with the cause", explains).await?.is_gated());
        assert!(s.wait_condition("holding", "Degraded", "NodeDegraded").await?.contains("holding"));
        for node in ["patient", "not-yet"] {
            assert!(s.wait_node(node, "Staging", "StagingFailed").await?.is_gated());
        }

        s.registry().heal();
        for (name, _) in &pools {
            s.wait_node(name, "UpToDate", "RunsTarget").await?;
            assert_eq!(s.booted(name)?, "v2");
        }
        let history = s.history().await?;
        assert_admitted_as_it_came(&history, "current", "v2");
        for node in ["patient", "holding", "not-yet"] {
            assert_updated_at_the_gate(&history, node, "v2");
        }
        // Once admitted, a node is capacity and updates like any other.
        for node in ["admitting", "at-once"] {
            assert_eq!(lifted_on(&history, node), ["v1"], "{node}");
            assert_eq!(lanes_of(&history, node), ["slot"], "{node}");
        }
        Ok(())
    });
}

#[test]
fn a_replacement_that_karpenter_stops_waiting_for_is_still_admitted() {
    scenario(Options { karpenter: true, ..cluster_of([]) }, async |s| {
        let karpenter = s.karpenter()?;
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({})).await?;
        karpenter.add_node_pool(NodePoolSpec::gated(Growth::ForPendingPods)).await?;
        karpenter.launch(gated_claim("old", "v1")).await?;
        karpenter.wait_for("old", "Initialized").await?;
        deploy_web(s, 1).await?;

        // A host is installed by tag, and staged by digest.
        s.registry().fail_only(RequestKind::Manifest, DOWN);
        karpenter.drift(NODE_POOL).await?;
        karpenter.set_budget(NODE_POOL, "1").await?;
        s.wait_node("karpenter-2", "Staging", "StagingFailed").await?;
        assert!(s.get(Kind::Node, "old").await?.has_taint(DISRUPTED));

        // A restart withdraws the disruption, as the end of its 10 minutes would.
        karpenter.stop();
        karpenter.set_budget(NODE_POOL, "0").await?;
        karpenter.start()?;
        s.wait(Kind::Node, "old", "Karpenter to give up", |node| !node.has_taint(DISRUPTED)).await?;
        assert!(s.get(Kind::Node, "karpenter-2").await?.is_gated());

        s.registry().heal();
        karpenter.wait_for("karpenter-2", "Initialized").await?;
        let done = |pool: &Object| pool["status"]["updatedCount"] == 2 && pool.condition("Ready")["status"] == "True";
        s.wait(Kind::Pool, POOL, "both nodes", done).await?;
        assert_eq!(karpenter.launched(), ["old", "karpenter-2"]);
        assert_updated_at_the_gate(&s.history().await?, "karpenter-2", "v2");
        Ok(())
    });
}
