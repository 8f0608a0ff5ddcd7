//! A claim that expires in each phase of an update.

use std::time::Duration;

use jiff::SignedDuration;
use testbed::karpenter::Write;

use crate::{autoscalers::autoscaling::*, support::*};

/// Each is named for the state that it expires in.
const MISLED: [&str; 6] = ["staging", "queued", "draining", "rebooting", "verifying", "joining"];

/// An agent starts no update that expiry could cut short, so these have slow clocks; `warned` has the right time.
/// Every claim is due at once, and Karpenter's deletions are held until each node is in its phase.
#[test]
fn expiry_in_each_phase_leaves_nothing_behind() {
    scenario(Options { settable_clocks: true, ..with_karpenter(&["survivor"]) }, async |s| {
        let karpenter = s.karpenter()?;
        let nodes: Vec<_> = MISLED.into_iter().chain(["warned"]).collect();
        let due: Vec<_> = nodes.iter().map(|node| karpenter.hold(Write::Deletion, node)).collect();
        for &node in &nodes {
            let claim = claim(node).expire_after(Duration::from_secs(1));
            karpenter.join(if node == "joining" { claim.gated() } else { claim }).await?;
        }
        for node in MISLED {
            let machine = s.machine(node)?;
            machine.start_agent().await?;
            machine.agent().context("no agent runs")?.set_clock(SignedDuration::from_mins(-40))?;
        }
        hold_in_each_phase(s).await?;

        let lingering = ["draining", "verifying"].map(|node| karpenter.hold(Write::Taint, node));
        // The slots that come free are not to be taken by a node that is about to go.
        set_cap(s, POOL, 0).await?;
        drop(due);
        ensure_says(&wait_deferred(s, "draining", "Expired").await?, "evicted 1 pod ")?;
        assert_eq!(claim_of(s, "draining").await?.traces(), [""; 0]);
        s.wait_node("verifying", "Verifying", "Expired").await?;
        s.unblock_drain("draining").await?;
        drop(lingering);
        for node in &nodes {
            karpenter.wait_until_gone(node).await?;
        }
        until("every slot to be freed", async || Ok(s.list(Kind::Slot).await?.is_empty())).await?;

        set_cap(s, POOL, 1).await?;
        let pool = s.wait_rolled_out(POOL, &s.push("v2").await?).await?;
        assert_eq!(pool["status"]["nodeCount"], 1);
        let history = s.history().await?;
        assert_eq!(blamed(&history), [""; 0]);
        assert_eq!(MISLED.map(|node| history.reboots(node)), [0, 0, 0, 1, 1, 1]);
        assert_eq!(grants(&history, "warned"), 0);
        s.delete(Kind::Pool, POOL).await?;
        s.wait_gone(Kind::Pool, POOL).await?;
        s.ensure_no_trace().await
    });
}

async fn hold_in_each_phase(s: &Scenario) -> Result<()> {
    for node in ["staging", "queued", "survivor"] {
        hold_pulls(s, node, true)?;
    }
    s.block_drain("draining").await?;
    s.run_pod("evicted", "draining", json!({})).await?;
    for node in ["rebooting", "joining"] {
        hold_boot(s, node)?;
    }
    s.machine("verifying")?.hold_status(true);
    let rollout = json!({"maxUnavailable": 3, "drainTimeoutSeconds": 600, "rebootTimeoutSeconds": 600});
    s.create_pool(&s.push("v2").await?.reference(), json!({"rollout": rollout})).await?;

    s.wait_node("draining", "Draining", "PDBBlocked").await?;
    s.wait_node("verifying", "Verifying", "WaitingForReady").await?;
    for node in ["rebooting", "joining"] {
        wait_off(s, node).await?;
    }
    for node in ["queued", "survivor"] {
        hold_pulls(s, node, false)?;
        s.wait_node(node, "Staged", "WaitingForSlot").await?;
    }
    s.wait_node("warned", "Staged", "ExpiresSoon").await?;
    assert_eq!(s.get(Kind::Node, "staging").await?.ours("phase"), "Staging");
    assert_eq!(s.list(Kind::Slot).await?.len(), 4);
    Ok(())
}
