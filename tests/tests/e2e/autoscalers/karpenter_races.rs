//! Our protection against Karpenter's own decisions: where it wins, and where it comes too late.

use testbed::karpenter::Point;

use crate::{autoscalers::autoscaling::*, support::*};

/// The annotations stay on the claim, where Karpenter does not look for them.
#[test]
fn karpenter_reaps_a_draining_node_once_its_protection_is_taken_off() {
    let options = Options { coordinator_args: strings(&["--rescue-grace=1h"]), ..with_karpenter(&[]) };
    scenario(options, async |s| {
        let karpenter = s.karpenter()?;
        launch(s, [claim("a")]).await?;
        // A pod that is ending holds our drain, but leaves the node empty in Karpenter's eyes.
        s.run_pod("slow", "a", json!({"annotations": {NEVER_TERMINATES: "true"}})).await?;
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({})).await?;
        s.wait_node("a", "Draining", "Evicting").await?;
        karpenter.configure(|settings| settings.consolidate = true);
        karpenter.wait_for("a", "Consolidatable").await?;
        consolidate_a_witness(s).await?;

        // A live agent would notice, and stand down.
        s.machine("a")?.stop_agent().await?;
        let announced = karpenter.hold_node(Point::DisruptionAnnounced, "a");
        s.patch(Kind::Node, "a", json!({"metadata": {"annotations": {DO_NOT_DISRUPT: null, DO_NOT_REPAIR: null}}}))
            .await?;
        announced.reached().await?;
        let claim = claim_of(s, "a").await?;
        assert_eq!(claim.condition("DisruptionReason")["reason"], "Empty");
        assert_eq!(claim.annotation(DO_NOT_DISRUPT), Some("true"));
        assert_eq!(s.get(Kind::Node, "a").await?.ours("phase"), "Draining");

        s.annotate(Kind::Pod, "slow", NEVER_TERMINATES, None).await?;
        announced.release();
        karpenter.wait_until_gone("a").await?;
        wait_slot_freed(s, "a").await?;
        let history = s.history().await?;
        assert_eq!((history.reboots("a"), blamed(&history)), (0, vec![]));
        Ok(())
    });
}

#[test]
fn protection_before_the_second_look_saves_a_node_until_it_is_released() {
    scenario(with_karpenter(&[]), async |s| {
        let karpenter = s.karpenter()?;
        launch(s, [claim("a")]).await?;
        let chosen = karpenter.hold_node(Point::ConsolidationChosen, "a");
        karpenter.configure(|settings| settings.consolidate = true);
        chosen.reached().await?;

        let machine = s.machine("a")?;
        machine.hold_status(true);
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({})).await?;
        s.wait_node("a", "Verifying", "WaitingForReady").await?;
        chosen.release();
        consolidate_a_witness(s).await?;

        machine.hold_status(false);
        karpenter.wait_until_gone("a").await?;
        wait_slot_freed(s, "a").await?;
        let history = s.history().await?;
        assert!(disrupted_as(&history, "Empty").contains(&karpenter.claim_name("a")?));
        assert_eq!(history.phases("a").last(), Some(&"UpToDate"));
        assert_eq!(blamed(&history), [""; 0]);
        Ok(())
    });
}

#[test]
fn protection_after_the_choice_for_drift_is_too_late_and_the_update_resumes_if_karpenter_relents() {
    scenario(with_karpenter(&[]), async |s| {
        let karpenter = s.karpenter()?;
        // Empty, so that only the wait for its protection to settle keeps it from rebooting.
        let mut doomed = claim("doomed");
        doomed.node.agent_args = strings(&["--protection-settle=1h"]);
        launch(s, [doomed, claim("spared")]).await?;
        karpenter.set_budget("default", "100%").await?;
        let nodes = ["doomed", "spared"];
        let chosen = nodes.map(|node| karpenter.hold_node(Point::DriftChosen, node));
        for (node, hold) in nodes.iter().zip(&chosen) {
            karpenter.drift(node).await?;
            hold.reached().await?;
        }
        karpenter.configure(|settings| settings.replace_drifted = false);
        s.block_drain("spared").await?;
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({"rollout": {"maxUnavailable": 2}})).await?;
        s.wait(Kind::Node, "doomed", "its cordon", Object::is_cordoned).await?;
        s.wait_node("spared", "Draining", "PDBBlocked").await?;

        let tainted = karpenter.hold(Point::DisruptionTainted);
        let [doomed, spared] = nodes.map(|node| karpenter.hold_node(Point::DisruptionAnnounced, node));
        drop(chosen);
        for node in nodes {
            wait_deferred(s, node, "AutoscalerSignal").await?;
        }
        tainted.release();
        for node in nodes {
            wait_deferred(s, node, "Drifted").await?;
        }
        doomed.release();
        karpenter.wait_until_gone("doomed").await?;

        karpenter.restart();
        s.wait_node("spared", "Draining", "PDBBlocked").await?;
        spared.release();
        s.unblock_drain("spared").await?;
        s.wait_rolled_out(POOL, &v2).await?;
        let history = s.history().await?;
        assert_eq!((nodes.map(|node| history.reboots(node)), blamed(&history)), ([0, 1], vec![]));
        ensure_claims_are_clean(s).await
    });
}

/// Lets a whole consolidation go by, and checks that it took no other node.
async fn consolidate_a_witness(s: &Scenario) -> Result<()> {
    let claim = s.karpenter()?.launch(witness()).await?;
    s.karpenter()?.wait_until_gone("witness").await?;
    assert_eq!(disrupted_as(&s.history().await?, "Empty"), [claim].into());
    Ok(())
}
