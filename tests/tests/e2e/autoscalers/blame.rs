//! Whether the image is blamed for a node that is taken after its fence.

use std::time::Duration;

use testbed::karpenter::Write;

use crate::{autoscalers::autoscaling::*, autoscalers::written_claims::*, support::*};

#[test]
fn a_spot_interruption_is_not_the_images_fault_but_clears_no_node_that_had_failed() {
    scenario(with_karpenter(&[]), async |s| {
        let karpenter = s.karpenter()?;
        let spot = |node| claim(node).spot();
        // With a grace period, Karpenter gives every deleted claim the annotation that repair uses.
        let graceful = spot("graceful").termination_grace_period(Duration::from_secs(3600));
        let mut failed = spot("failed");
        failed.node = failed.node.label("role", "unlucky");
        launch(s, [spot("down"), graceful, spot("back"), failed]).await?;
        for node in ["down", "graceful"] {
            hold_boot(s, node)?;
        }
        s.run_pod("one", "back", json!({})).await?;
        s.machine("back")?.hold_status(true);
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({"rollout": {"maxUnavailable": 3, "maxFailures": 1}})).await?;
        let bad = s.registry().push(&ImageSpec::new("bad").fault(ImageFault::NoBoot)).await?;
        let impatient = json!({"rollout": {"rebootTimeoutSeconds": 3, "maxFailures": 1}});
        s.create_named_pool("unlucky", json!({"role": "unlucky"}), &bad.reference(), impatient).await?;
        for node in ["down", "graceful"] {
            wait_off(s, node).await?;
        }
        s.wait_node("back", "Verifying", "WaitingForReady").await?;
        s.wait_condition("unlucky", "Degraded", "RolloutHalted").await?;

        let nodes = ["down", "graceful", "back", "failed"];
        let lingering = nodes.map(|node| karpenter.hold(Write::Taint, node));
        for (node, hold) in nodes.iter().zip(&lingering) {
            karpenter.interrupt(node).await?;
            hold.reached().await?;
        }
        assert!(claim_of(s, "graceful").await?.annotation("karpenter.sh/nodeclaim-termination-timestamp").is_some());
        ensure_says(&s.wait_node("back", "Verifying", "Terminated").await?, "evicted 1 pod ")?;
        assert_eq!(s.list(Kind::Slot).await?.len(), 4, "a slot is kept for as long as its Node exists");

        drop(lingering);
        for node in nodes {
            karpenter.wait_until_gone(node).await?;
            wait_slot_freed(s, node).await?;
        }
        assert_eq!(blamed_nodes(&s.history().await?), ["failed".to_owned()].into());
        s.wait_rolled_out(POOL, &v2).await?;
        s.wait_condition("unlucky", "Degraded", "RolloutHalted").await.map(drop)
    });
}

/// Karpenter 1.14 writes none of these reasons, and `handled` has no claim.
#[test]
fn of_the_reasons_that_others_give_only_unhealthy_blames_the_image() {
    let reasons = [("expired", "Expired"), ("interrupted", "SpotInterrupted"), ("unhealthy", "Unhealthy")];
    let nodes = ["expired", "interrupted", "unhealthy", "handled"];
    scenario(with_crds(&nodes), async |s| {
        let mut claims = Vec::new();
        for (node, _) in reasons {
            claims.push(adopt(s, node, json!({"metadata": {"finalizers": [TERMINATION_FINALIZER]}})).await?);
        }
        for node in nodes {
            s.machine(node)?.hold_status(true);
        }
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({"rollout": {"maxUnavailable": 4, "maxFailures": 4}})).await?;
        for node in nodes {
            s.wait_node(node, "Verifying", "WaitingForReady").await?;
        }

        s.taint("handled", "aws-node-termination-handler/spot-itn", Some("NoSchedule")).await?;
        s.wait_node("handled", "Verifying", "AutoscalerSignal").await?;
        for ((node, reason), claim) in reasons.into_iter().zip(&claims) {
            set_condition(s, claim.name(), "DisruptionReason", "True", reason).await?;
            s.delete(Kind::Claim, claim.name()).await?;
            s.wait_node(node, "Verifying", reason).await?;
        }
        for node in nodes {
            s.machines().destroy(node).await?;
            s.delete(Kind::Node, node).await?;
            wait_slot_freed(s, node).await?;
        }
        assert_eq!(blamed(&s.history().await?), ["unhealthy: Unhealthy"]);
        Ok(())
    });
}
