//! Deleting a pool, or all of Karpenter's nodes, in the middle of a rollout.

use std::time::Duration;

use promises::{Actor, History};
use testbed::karpenter::{ClaimSpec, NODE_POOL};

use crate::gate::joining::*;
use crate::support::*;

/// Three of Karpenter's nodes, each held in the state that it is named for.
const MID_ROLLOUT: [&str; 3] = ["draining", "rebooting", "queued"];

async fn hold_mid_rollout(s: &Scenario) -> Result<()> {
    let karpenter = s.karpenter()?;
    for node in MID_ROLLOUT {
        // Or the pod that blocks our drain would block Karpenter's too.
        karpenter.launch(ClaimSpec::new(NodeSpec::new(node)).termination_grace_period(Duration::from_secs(2))).await?;
    }
    for node in MID_ROLLOUT {
        karpenter.wait_for(node, "Initialized").await?;
    }
    s.block_drain("draining").await?;
    hold_boot(s, "rebooting")?;
    hold_pulls(s, "queued", true)?;
    s.create_pool(&s.push("v2").await?.reference(), json!({"rollout": {"maxUnavailable": 2}})).await?;
    s.wait_node("draining", "Draining", "PDBBlocked").await?;
    wait_off(s, "rebooting").await?;
    hold_pulls(s, "queued", false)?;
    s.wait_node("queued", "Staged", "WaitingForSlot").await.map(drop)
}

/// Waits until the deleted pool's status names this node and no other.
async fn wait_only_for(s: &Scenario, node: &str) -> Result<Object> {
    s.wait(Kind::Pool, POOL, &format!("it to wait for {node} alone"), |pool| {
        let ready = pool.condition("Ready");
        ready["reason"] == "Deleting" && ready["message"].as_str().is_some_and(|it| it.ends_with(&format!(": {node}.")))
    })
    .await
}

fn coordinator_wrote(history: &History, node: &str) -> bool {
    history.node(node).any(|(_, _, by)| by == Actor::Coordinator)
}

fn revision(object: &Value) -> Option<u64> {
    object["metadata"]["resourceVersion"].as_str()?.parse().ok()
}

#[test]
fn a_deleted_pool_stops_drains_lets_reboots_finish_and_goes_last() {
    let coordinator_args = vec!["--agent-gone-after=5m".to_owned()];
    scenario(Options { karpenter: true, coordinator_args, ..Options::with_nodes(0) }, async |s| {
        hold_mid_rollout(s).await?;
        s.delete(Kind::Pool, POOL).await?;
        let pool = wait_only_for(s, "rebooting").await?;
        assert_eq!(pool["metadata"]["finalizers"], json!(["bootc.dev/pool-cleanup"]));
        assert_eq!(s.get(Kind::Node, "draining").await?.traces(), [""; 0]);
        assert!(s.get(Kind::Node, "rebooting").await?.is_cordoned());

        release_boot(s, "rebooting").await?;
        s.wait_gone(Kind::Pool, POOL).await?;
        s.ensure_no_trace().await?;
        for claim in s.list(Kind::Claim).await? {
            assert_eq!(claim.traces(), [""; 0], "{}", claim.name());
        }
        assert_eq!([s.booted("draining")?, s.booted("rebooting")?, s.booted("queued")?], ["v1", "v2", "v1"]);
        assert!(s.get(Kind::Pod, "pinned-draining").await?["metadata"]["deletionTimestamp"].is_null());

        let history = s.history().await?;
        assert_eq!(history.slots_of("queued").count(), 0, "a slot was granted after the deletion");
        assert!(!MID_ROLLOUT.iter().any(|node| coordinator_wrote(&history, node)));
        let last_deleted = |kind| history.deletions(kind).filter_map(|(_, object, _)| revision(object)).max();
        assert!(last_deleted(promises::Kind::Lease) < last_deleted(promises::Kind::Pool));
        Ok(())
    });
}

#[test]
fn the_coordinator_cleans_up_for_agents_that_are_gone_but_not_for_a_slow_one() {
    let nodes = [NodeSpec::new("agentless"), NodeSpec::new("slow")];
    scenario(Options { karpenter: true, ..cluster_of(nodes) }, async |s| {
        let claim = s.karpenter()?.join(ClaimSpec::new(NodeSpec::new("dead"))).await?;
        s.karpenter()?.wait_for("dead", "Initialized").await?;
        s.block_drain("dead").await?;
        for node in ["agentless", "slow"] {
            hold_pulls(s, node, true)?;
        }
        s.create_pool(&s.push("v2").await?.reference(), json!({})).await?;
        s.wait_node("dead", "Draining", "PDBBlocked").await?;
        for node in ["agentless", "slow"] {
            hold_pulls(s, node, false)?;
            s.wait_node(node, "Staged", "WaitingForSlot").await?;
        }

        let slow = s.machine("slow")?.agent().context("no agent runs")?;
        slow.signal(Signal::SIGSTOP);
        s.machine("agentless")?.stop_agent().await?;
        s.machine("dead")?.power_off().await?;
        // Settings that keep a node out of rollouts say nothing about its agent.
        s.annotate(Kind::Node, "slow", "bootc.dev/skip", Some("true")).await?;
        s.edit_pool(json!({"rollout": {"paused": true}})).await?;
        s.delete(Kind::Pool, POOL).await?;

        // The slow agent has been silent for longer than either of the others.
        wait_only_for(s, "slow").await?;
        assert_eq!(s.get(Kind::Node, "slow").await?.ours("phase"), "Staged");
        slow.signal(Signal::SIGCONT);
        s.wait_gone(Kind::Pool, POOL).await?;
        assert_eq!(s.get(Kind::Node, "dead").await?.traces(), [""; 0]);
        assert_eq!(s.get(Kind::Claim, &claim).await?.traces(), [""; 0]);
        let history = s.history().await?;
        assert_eq!(["dead", "agentless", "slow"].map(|node| coordinator_wrote(&history, node)), [true, true, false]);

        // The host's part is left to the agent's return.
        assert!(!s.host_status("agentless")?["staged"].is_null());
        s.machine("agentless")?.start_agent().await?;
        s.machine("dead")?.power_on().await?;
        until("the returning agents to clean their hosts", async || Ok(s.ensure_no_trace().await.is_ok())).await?;
        assert_eq!([s.booted("dead")?, s.booted("agentless")?], ["v1", "v1"]);
        Ok(())
    });
}

/// With the coordinator stopped and a host off, a deletion that needed us would never end.
#[test]
fn deleting_every_node_pool_and_claim_needs_nothing_from_us() {
    scenario(Options { karpenter: true, ..Options::with_nodes(0) }, async |s| {
        let karpenter = s.karpenter()?;
        hold_mid_rollout(s).await?;
        s.coordinator().stop().await?;
        karpenter.node_pools().delete(NODE_POOL, &Default::default()).await?;
        karpenter.claims().delete_collection(&Default::default(), &Default::default()).await?;
        for node in MID_ROLLOUT {
            karpenter.wait_until_gone(node).await?;
        }
        assert!(s.list(Kind::Node).await?.is_empty() && s.list(Kind::Claim).await?.is_empty());

        s.coordinator().start().await?;
        until("the slots to be freed", async || Ok(s.list(Kind::Slot).await?.is_empty())).await?;
        s.delete(Kind::Pool, POOL).await?;
        s.wait_gone(Kind::Pool, POOL).await?;
        let history = s.history().await?;
        for (_, object, _) in history.versions(promises::Kind::Node).chain(history.versions(promises::Kind::NodeClaim))
        {
            assert!(!object["metadata"]["finalizers"].to_string().contains("bootc"), "{object}");
        }
        Ok(())
    });
}
