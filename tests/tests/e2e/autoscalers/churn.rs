//! A rollout on a cluster whose nodes keep coming and going.

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use testbed::karpenter::{ClaimSpec, Growth, NODE_POOL, NodePoolSpec};

use crate::{autoscalers::autoscaling::*, support::*};

const ROUNDS: usize = 4;

const WORKLOAD: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 3
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: web}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: web}}}
";

/// `CHURN_SEED` picks another story. A seed fixes the choices, but not the timing.
#[test]
fn a_rollout_converges_while_nodes_are_launched_interrupted_and_consolidated() {
    let seed = std::env::var("CHURN_SEED").map_or(1, |seed| seed.parse().expect("CHURN_SEED is a number"));
    println!("CHURN_SEED={seed}");
    let mut random = StdRng::seed_from_u64(seed);
    // On a busy machine Karpenter's cache can lag by more than the testbed's usual second.
    let options = Options { agent_args: strings(&["--protection-settle=3s"]), ..with_karpenter(&[]) };
    scenario(options, async |s| {
        let karpenter = s.karpenter()?;
        karpenter.add_node_pool(NodePoolSpec::gated(Growth::ForPendingPods)).await?;
        launch(s, ["a", "b", "c"].map(claim)).await?;
        s.apply(WORKLOAD).await?;
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({"rollout": {"maxUnavailable": 2}})).await?;
        karpenter.consolidate(NODE_POOL, "0s").await?;
        karpenter.set_budget(NODE_POOL, "100%").await?;

        // Every round brings a stale node, so the rollout lasts as long as the churn.
        for round in 0..ROUNDS {
            let newcomer = claim(&format!("new-{round}"));
            karpenter.join(if random.random() { newcomer.gated() } else { newcomer }).await?;
            let phase = *["Staged", "Draining", "Rebooting", "Verifying"].choose(&mut random).context("no phase")?;
            if let Some(victim) = next_in_phase(s, phase).await? {
                karpenter.interrupt(&victim).await?;
            }
        }
        // No pod of the workload tolerates its taint, so there is an empty node however the rounds went.
        karpenter.join(ClaimSpec::new(NodeSpec::new("spare").taint("example.com/reserved"))).await?;
        until("a node to be consolidated", async || Ok(!disrupted_as(&s.history().await?, "Empty").is_empty())).await?;
        karpenter.set_budget(NODE_POOL, "0").await?;

        until("the cluster to settle on the new image", async || has_settled(s).await).await?;
        s.wait_rolled_out(POOL, &v2).await?;
        for machine in s.machines().all() {
            assert_eq!(s.booted(machine.name())?, "v2", "{}", machine.name());
        }
        ensure_claims_are_clean(s).await?;
        let history = s.history().await?;
        assert_eq!(blamed(&history), [""; 0]);
        for node in karpenter.launched() {
            assert!(history.reboots(&node) <= 1, "{node}");
        }

        s.delete(Kind::Pool, POOL).await?;
        s.wait_gone(Kind::Pool, POOL).await?;
        s.ensure_no_trace().await
    });
}

/// Waits for a node in this phase. If the rollout catches up first, any node will do.
async fn next_in_phase(s: &Scenario, phase: &str) -> Result<Option<String>> {
    eventually(&format!("a node that is {phase}"), async || {
        let mut nodes = s.list(Kind::Node).await?;
        nodes.retain(|node| node["metadata"]["deletionTimestamp"].is_null());
        let caught_up = nodes.iter().all(|node| node.ours("phase") == "UpToDate");
        let found = nodes.iter().find(|node| caught_up || node.ours("phase") == phase);
        Ok((caught_up || found.is_some()).then(|| found.map(|node| node.name().to_owned())))
    })
    .await
}

async fn has_settled(s: &Scenario) -> Result<bool> {
    let (nodes, claims) = (s.list(Kind::Node).await?, s.list(Kind::Claim).await?);
    let serves = |node: &Object| node.ours("phase") == "UpToDate" && !node.is_gated() && !node.has_taint(DISRUPTED);
    let stays = |claim: &Object| claim["metadata"]["deletionTimestamp"].is_null();
    Ok(s.get(Kind::Deployment, "web").await?["status"]["availableReplicas"] == 3
        && nodes.len() == claims.len()
        && nodes.iter().all(serves)
        && claims.iter().all(stays)
        && s.list(Kind::Slot).await?.is_empty())
}
