//! A node that stays broken loses its protection, and nothing else.

use jiff::SignedDuration;
use promises::Actor;
use testbed::karpenter::{ClaimSpec, NODE_POOL};

use crate::gate::joining::*;
use crate::support::*;

const NODE: &str = "broken";
const REBOOT_TIMEOUT: i64 = 3;
const GRACE: i64 = 4;

fn is_protected(object: &Object) -> bool {
    ["karpenter.sh/do-not-disrupt", "karpenter.sh/do-not-repair"].iter().any(|key| object.annotation(key).is_some())
}

/// Updates the node to `image`, and checks that `rescuer` lifts its protection and leaves the rest.
async fn break_and_rescue(s: &Scenario, image: &Image, rescuer: Actor) -> Result<()> {
    let spec = json!({"rollout": {"rebootTimeoutSeconds": REBOOT_TIMEOUT}, "rollback": {"node": false}});
    s.create_pool(&image.reference(), spec).await?;
    s.wait(Kind::Pool, POOL, "the failure", |pool| pool["status"]["failures"][0]["name"] == NODE).await?;
    let node = s.wait(Kind::Node, NODE, "its rescue", |node| !is_protected(node)).await?;
    s.wait(Kind::Claim, &s.karpenter()?.claim_name(NODE)?, "its rescue", |claim| !is_protected(claim)).await?;

    assert!(node.is_cordoned());
    let slots = s.list(Kind::Slot).await?;
    assert!(matches!(&slots[..], [slot] if slot["spec"]["holderIdentity"] == NODE), "{slots:?}");
    assert_eq!(s.get(Kind::Pool, POOL).await?["status"]["failures"][0]["name"], NODE);

    let history = s.history().await?;
    let versions = history.node(NODE).map(|(at, node, by)| (at, Object(node.clone()), by));
    let mut since_commit = versions.skip_while(|(_, node, _)| node.ours("phase") != "Rebooting");
    let (committed, ..) = since_commit.next().context("it never rebooted")?;
    let (lifted, _, by) = since_commit.find(|(_, node, _)| !is_protected(node)).context("it was never rescued")?;
    assert_eq!(by, rescuer);
    // The record has whole seconds, and the fence comes a little before the commit.
    let earliest = SignedDuration::from_secs(REBOOT_TIMEOUT + GRACE - 2);
    assert!(lifted.duration_since(committed) >= earliest, "committed at {committed}, rescued at {lifted}");
    Ok(())
}

async fn join(s: &Scenario) -> Result<()> {
    s.karpenter()?.launch(ClaimSpec::new(NodeSpec::new(NODE))).await?;
    s.karpenter()?.wait_for(NODE, "Initialized").await
}

#[test]
fn the_coordinator_rescues_a_node_that_never_comes_back_so_that_karpenter_can_take_it() {
    let coordinator_args = vec!["--agent-gone-after=3s".to_owned(), format!("--rescue-grace={GRACE}s")];
    scenario(Options { karpenter: true, coordinator_args, ..Options::with_nodes(0) }, async |s| {
        let karpenter = s.karpenter()?;
        join(s).await?;
        let bad = s.registry().push(&ImageSpec::new("bad").fault(ImageFault::NoBoot)).await?;
        break_and_rescue(s, &bad, Actor::Coordinator).await?;

        // A node that is not Ready uses one unit of the budget itself.
        karpenter.drift(NODE_POOL).await?;
        karpenter.set_budget(NODE_POOL, "2").await?;
        karpenter.wait_until_gone(NODE).await?;
        until("the slot to be freed", async || Ok(s.list(Kind::Slot).await?.is_empty())).await?;
        let empty = |pool: &Object| pool["status"]["nodeCount"].as_u64().unwrap_or(0) == 0;
        let pool = s.wait(Kind::Pool, POOL, "the node to go", empty).await?;
        assert_eq!(pool["status"]["failures"][0]["name"], NODE);
        assert_eq!(pool.condition("Degraded")["reason"], "RolloutHalted");
        Ok(())
    });
}

/// The coordinator's grace is over at once, but a timer is no evidence that the agent is gone.
#[test]
fn a_live_agent_rescues_its_own_node_and_the_coordinator_keeps_out() {
    let options = Options {
        karpenter: true,
        agent_args: vec![format!("--rescue-grace={GRACE}s")],
        coordinator_args: vec!["--rescue-grace=0s".to_owned(), "--agent-gone-after=5m".to_owned()],
        ..Options::with_nodes(0)
    };
    scenario(options, async |s| {
        join(s).await?;
        s.machine(NODE)?.hold_status(true);
        break_and_rescue(s, &s.push("v2").await?, Actor::Agent).await?;

        let node = s.wait_node(NODE, "Failed", "VerificationTimedOut").await?;
        assert!(node.ours("message").contains("protection is lifted"), "{node:?}");
        assert!(versions_of(&s.history().await?, NODE).iter().all(|(_, by)| *by != Actor::Coordinator));
        Ok(())
    });
}
