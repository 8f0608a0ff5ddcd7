//! What no annotation can stop: expiry, interruption, repair and garbage collection.

use std::time::Duration;

use testbed::karpenter::{Point, Repair};

use crate::{autoscalers::autoscaling::*, support::*};

#[test]
fn before_the_commit_a_node_stands_down_says_why_and_holds_up_nobody() {
    scenario(with_karpenter(&[]), async |s| {
        let karpenter = s.karpenter()?;
        let draining = ["collected", "expired", "interrupted", "reclaimed"];
        launch(s, draining.map(claim)).await?;
        for node in draining {
            s.block_drain(node).await?;
        }
        for (pod, node) in [("one", "interrupted"), ("two", "interrupted"), ("three", "expired")] {
            s.run_pod(pod, node, json!({})).await?;
        }
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({"rollout": {"maxUnavailable": 4, "maxFailures": 1}})).await?;
        for node in draining {
            s.wait_node(node, "Draining", "PDBBlocked").await?;
        }
        set_cap(s, POOL, 1).await?;
        launch(s, ["queued", "survivor"].map(claim)).await?;
        s.wait_node("queued", "Staged", "WaitingForSlot").await?;

        let dying = karpenter.hold(Point::BothDeleted);
        s.delete(Kind::Node, "queued").await?;
        karpenter.interrupt("interrupted").await?;
        expire(s, "expired").await?;
        set_condition(s, &karpenter.claim_name("collected")?, "DisruptionReason", "True", "GarbageCollected").await?;
        karpenter.interrupt("collected").await?;
        let ends = [
            ("queued", "Terminated", "evicted 0 pods"),
            ("interrupted", "Terminated", "evicted 2 pods"),
            ("expired", "Expired", "evicted 1 pod "),
            ("collected", "GarbageCollected", "evicted 0 pods"),
        ];
        for (name, reason, evicted) in ends {
            let node = wait_deferred(s, name, reason).await?;
            ensure_says(&node, &karpenter.claim_name(name)?)?;
            ensure_says(&node, evicted)?;
            assert_eq!(claim_of(s, name).await?.traces(), [""; 0], "{name}");
        }

        // This agent has no chance to give its slot back.
        let lingering = ends.map(|(name, ..)| karpenter.hold_node(Point::TerminationTainted, name));
        dying.release();
        karpenter.reclaim("reclaimed").await?;
        karpenter.wait_until_gone("reclaimed").await?;
        s.wait_node("survivor", "UpToDate", "RunsTarget").await?;

        drop(lingering);
        for node in draining {
            s.unblock_drain(node).await?;
        }
        for (name, ..) in ends {
            karpenter.wait_until_gone(name).await?;
        }
        s.wait_rolled_out(POOL, &v2).await?;
        let history = s.history().await?;
        assert_eq!(blamed(&history), [""; 0]);
        assert_eq!(draining.map(|node| history.reboots(node)), [0; 4]);
        assert_eq!(grants(&history, "queued"), 0);
        Ok(())
    });
}

#[test]
fn after_the_commit_only_an_expiry_or_a_seen_interruption_clears_the_image() {
    scenario(with_karpenter(&[]), async |s| {
        let karpenter = s.karpenter()?;
        let (down, back) = (["expired-down", "spot", "unexplained"], ["expired-back", "unhealthy"]);
        launch(s, down.into_iter().chain(back).map(claim)).await?;
        for node in down {
            s.machine(node)?.host().set_faults(|faults| faults.hold_boot = true)?;
        }
        for node in back {
            s.run_pod(node, node, json!({})).await?;
            s.machine(node)?.hold_status(true);
        }
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({"rollout": {"maxUnavailable": 5, "maxFailures": 5}})).await?;
        for node in down {
            wait_down(s, node).await?;
        }
        for node in back {
            s.wait_node(node, "Verifying", "WaitingForReady").await?;
        }

        let dying = karpenter.hold(Point::BothDeleted);
        s.taint("spot", "aws-node-termination-handler/spot-itn", Some("NoSchedule")).await?;
        expire(s, "expired-down").await?;
        expire(s, "expired-back").await?;
        set_condition(s, &karpenter.claim_name("unhealthy")?, "DisruptionReason", "True", "Unhealthy").await?;
        for node in ["spot", "unexplained", "unhealthy"] {
            karpenter.interrupt(node).await?;
        }
        for (name, reason) in [("expired-back", "Expired"), ("unhealthy", "Unhealthy")] {
            ensure_says(&s.wait_node(name, "Verifying", reason).await?, "evicted 1 pod ")?;
        }
        assert_eq!(s.list(Kind::Slot).await?.len(), 5, "a slot is kept for as long as its Node exists");

        dying.release();
        for node in down.into_iter().chain(back) {
            karpenter.wait_until_gone(node).await?;
            wait_slot_freed(s, node).await?;
        }
        assert_eq!(blamed(&s.history().await?), ["unexplained: Terminated", "unhealthy: Unhealthy"]);
        Ok(())
    });
}

#[test]
fn a_rebooting_node_is_safe_from_repair_unless_that_is_forceful_which_blames_the_image() {
    let options = Options { coordinator_args: strings(&["--rescue-grace=1h"]), ..with_karpenter(&[]) };
    scenario(options, async |s| {
        let karpenter = s.karpenter()?;
        launch(s, [claim("a"), witness()]).await?;
        s.machine("a")?.host().set_faults(|faults| faults.hold_boot = true)?;
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({"rollout": {"maxFailures": 1}})).await?;
        wait_down(s, "a").await?;
        s.machine("witness")?.power_off().await?;
        s.wait(Kind::Node, "a", "NotReady", |node| node.condition("Ready")["status"] != "True").await?;

        karpenter
            .configure(|settings| (settings.repair, settings.repair_toleration) = (Repair::Replace, Duration::ZERO));
        karpenter.wait_until_gone("witness").await?;
        assert_eq!(disrupted_as(&s.history().await?, "Unhealthy"), [karpenter.claim_name("witness")?].into());

        karpenter.configure(|settings| settings.repair = Repair::Forceful);
        karpenter.wait_until_gone("a").await?;
        wait_slot_freed(s, "a").await?;
        s.wait_condition(POOL, "Degraded", "RolloutHalted").await?;
        assert_eq!(blamed(&s.history().await?), ["a: Terminated"]);
        Ok(())
    });
}

async fn wait_down(s: &Scenario, node: &str) -> Result<()> {
    let machine = s.machine(node)?;
    until(&format!("{node} to go down"), async || Ok(machine.host().power()? == simhost::Power::Off)).await
}
