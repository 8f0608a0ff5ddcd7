//! What our protection keeps from consolidation and drift. In each test Karpenter takes an equally empty node.

use testbed::karpenter::NODE_POOL;

use crate::{autoscalers::autoscaling::*, support::*};

const UPDATING: [&str; 3] = ["draining", "rebooting", "verifying"];

/// Holds an empty node in each phase of an update. `witness` is in their NodePool, but in no pool of ours.
async fn hold_in_each_phase(s: &Scenario) -> Result<()> {
    let mut witness = claim("witness");
    witness.node = witness.node.label("role", "witness");
    launch(s, UPDATING.map(claim).into_iter().chain([witness])).await?;
    // A pod that is ending holds our drain, but does not count for Karpenter.
    s.run_pod("slow", "draining", json!({"annotations": {NEVER_TERMINATES: "true"}})).await?;
    hold_boot(s, "rebooting")?;
    s.machine("verifying")?.hold_status(true);
    s.create_pool(&s.push("v2").await?.reference(), json!({"rollout": {"maxUnavailable": 3}})).await?;
    s.wait(Kind::Pod, "slow", "its eviction", |pod| pod["metadata"]["deletionTimestamp"].is_string()).await?;
    wait_off(s, "rebooting").await?;
    s.wait_node("verifying", "Verifying", "WaitingForReady").await.map(drop)
}

/// Opens the budget once every claim has `condition`, and sees each node taken for `reason` only when it is restored.
async fn only_restored_nodes_are_taken(s: &Scenario, condition: &str, reason: &str) -> Result<()> {
    let karpenter = s.karpenter()?;
    for node in karpenter.launched() {
        karpenter.wait_for(&node, condition).await?;
    }
    karpenter.set_budget(NODE_POOL, "100%").await?;
    karpenter.wait_until_gone("witness").await?;
    assert_eq!(disrupted_as(&s.history().await?, reason), [karpenter.claim_name("witness")?].into());

    s.annotate(Kind::Pod, "slow", NEVER_TERMINATES, None).await?;
    s.machine("verifying")?.hold_status(false);
    release_boot(s, "rebooting").await?;
    for node in UPDATING {
        let taken = wait_taken(s, node).await?;
        assert_eq!((taken.ours("phase"), taken.ours("booted-version"), marks(&taken)), ("UpToDate", "v2", vec![]));
    }
    assert_eq!(blamed(&s.history().await?), [""; 0]);
    Ok(())
}

#[test]
fn consolidation_leaves_a_node_alone_from_its_cordon_to_its_restoration() {
    scenario(with_karpenter(&[]), async |s| {
        hold_in_each_phase(s).await?;
        s.karpenter()?.consolidate(NODE_POOL, "0s").await?;
        only_restored_nodes_are_taken(s, "Consolidatable", "Empty").await
    });
}

#[test]
fn drift_leaves_a_node_alone_from_its_cordon_to_its_restoration() {
    scenario(with_karpenter(&[]), async |s| {
        hold_in_each_phase(s).await?;
        s.karpenter()?.drift(NODE_POOL).await?;
        only_restored_nodes_are_taken(s, "Drifted", "Drifted").await
    });
}

#[test]
fn an_empty_canary_is_not_consolidated_until_its_soak_has_ended() {
    scenario(with_karpenter(&[]), async |s| {
        let karpenter = s.karpenter()?;
        launch(s, ["canary", "waiting"].map(claim)).await?;
        hold_pulls(s, "waiting", true)?;
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({"rollout": {"canary": {"nodes": 1, "soak": "1h"}}})).await?;
        s.wait(Kind::Pool, POOL, "the soak", |pool| pool["status"]["canary"]["soakingSince"].is_string()).await?;
        wait_slot_freed(s, "canary").await?;
        hold_pulls(s, "waiting", false)?;

        karpenter.consolidate(NODE_POOL, "0s").await?;
        for node in ["canary", "waiting"] {
            karpenter.wait_for(node, "Consolidatable").await?;
        }
        karpenter.set_budget(NODE_POOL, "100%").await?;
        karpenter.wait_until_gone("waiting").await?;
        assert_eq!(disrupted_as(&s.history().await?, "Empty"), [karpenter.claim_name("waiting")?].into());
        assert!(!s.get(Kind::Node, "canary").await?.is_cordoned());

        s.edit_pool(json!({"rollout": {"canary": {"soak": "1s"}}})).await?;
        s.wait(Kind::Pool, POOL, "the canary to pass", |pool| pool["status"]["canary"]["passed"] == true).await?;
        assert_eq!(marks(&wait_taken(s, "canary").await?), [""; 0]);
        let history = s.history().await?;
        assert_eq!((history.reboots("waiting"), blamed(&history)), (0, vec![]));
        Ok(())
    });
}
