//! Where our protection comes too late for Karpenter's decision, or is taken off.

use testbed::karpenter::{NODE_POOL, Write};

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
        s.create_pool(&s.push("v2").await?.reference(), json!({})).await?;
        s.wait(Kind::Pod, "slow", "its eviction", |pod| pod["metadata"]["deletionTimestamp"].is_string()).await?;

        // A live agent would notice, and stand down.
        s.machine("a")?.stop_agent().await?;
        let deletion = karpenter.hold(Write::Deletion, "a");
        s.patch(Kind::Node, "a", json!({"metadata": {"annotations": {DO_NOT_DISRUPT: null, DO_NOT_REPAIR: null}}}))
            .await?;
        karpenter.drift(NODE_POOL).await?;
        karpenter.set_budget(NODE_POOL, "1").await?;
        deletion.reached().await?;
        let claim = claim_of(s, "a").await?;
        assert_eq!(claim.condition("DisruptionReason")["reason"], "Drifted");
        assert!(is_protected(&claim), "{claim:?}");
        assert_eq!(s.get(Kind::Node, "a").await?.ours("phase"), "Draining");

        s.annotate(Kind::Pod, "slow", NEVER_TERMINATES, None).await?;
        deletion.release();
        karpenter.wait_until_gone("a").await?;
        wait_slot_freed(s, "a").await?;
        let history = s.history().await?;
        assert_eq!((history.reboots("a"), blamed(&history)), (0, vec![]));
        Ok(())
    });
}

#[test]
fn a_node_that_karpenter_is_taking_is_deferred_and_blocks_nobody() {
    scenario(with_karpenter(&["next"]), async |s| {
        let karpenter = s.karpenter()?;
        // Empty, so that only the wait for its protection to settle keeps it from rebooting.
        let mut doomed = claim("doomed");
        doomed.node.agent_args = strings(&["--protection-settle=1h"]);
        launch(s, [doomed]).await?;
        let [taint, reason, deletion] =
            [Write::Taint, Write::Reason, Write::Deletion].map(|write| karpenter.hold(write, "doomed"));
        karpenter.drift(NODE_POOL).await?;
        karpenter.set_budget(NODE_POOL, "1").await?;
        taint.reached().await?;

        // Karpenter has decided, but nothing shows it yet. So far the node does hold up the next.
        hold_pulls(s, "next", true)?;
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({"rollout": {"maxFailures": 1}})).await?;
        assert!(is_protected(&s.wait(Kind::Node, "doomed", "its cordon", Object::is_cordoned).await?));
        hold_pulls(s, "next", false)?;
        s.wait_node("next", "Staged", "WaitingForSlot").await?;
        assert_eq!(grants(&s.history().await?, "next"), 0);

        taint.release();
        wait_deferred(s, "doomed", "AutoscalerSignal").await?;
        reason.release();
        wait_deferred(s, "doomed", "Drifted").await?;
        s.wait_node("next", "UpToDate", "RunsTarget").await?;
        ensure_claims_are_clean(s).await?;

        deletion.release();
        karpenter.wait_until_gone("doomed").await?;
        s.wait_rolled_out(POOL, &v2).await?;
        let history = s.history().await?;
        assert_eq!((history.reboots("doomed"), blamed(&history)), (0, vec![]));
        Ok(())
    });
}

#[test]
fn a_deferred_update_resumes_when_karpenter_relents() {
    scenario(with_karpenter(&[]), async |s| {
        let karpenter = s.karpenter()?;
        launch(s, [claim("spared")]).await?;
        let deletion = karpenter.hold(Write::Deletion, "spared");
        karpenter.drift(NODE_POOL).await?;
        karpenter.set_budget(NODE_POOL, "1").await?;
        deletion.reached().await?;
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({})).await?;
        wait_deferred(s, "spared", "Drifted").await?;

        // A new process has forgotten the disruption, and the budget allows it no other.
        karpenter.stop();
        karpenter.set_budget(NODE_POOL, "0").await?;
        karpenter.start()?;
        s.wait_rolled_out(POOL, &v2).await?;
        assert_eq!(claim_of(s, "spared").await?.condition("Drifted")["status"], "True");
        let history = s.history().await?;
        assert_eq!((history.reboots("spared"), blamed(&history)), (1, vec![]));
        ensure_claims_are_clean(s).await
    });
}
