//! Drains that a disruption budget will not let end.

use crate::{failures::groups::*, policy::turns::*, support::*};

#[test]
fn a_drain_that_a_budget_will_not_let_end_costs_little() {
    let mut options = busy_groups(&[("twice", 1), ("primary", 1), ("single", 2)]);
    options.nodes[2].agent_args.push("--refusal-patience=3s".into());
    scenario(options, async |s| {
        let v2 = s.push("v2").await?;
        futures::try_join!(
            a_pod_under_two_budgets_defers_its_node(s, &v2),
            a_budget_that_opens_only_in_a_drain_gets_one(s, &v2),
            a_single_replica_lets_the_others_go_first(s, &v2),
        )
        .map(drop)
    });
}

async fn a_pod_under_two_budgets_defers_its_node(s: &Scenario, image: &Image) -> Result<()> {
    s.run_pod("twice", "twice-1", json!({})).await?;
    for name in ["one", "two"] {
        let spec = json!({"minAvailable": 0, "selector": {"matchLabels": {"app": "twice"}}});
        s.create(Kind::Budget, json!({"metadata": {"name": name}, "spec": spec})).await?;
    }
    roll_out(s, "twice", image, json!({})).await?;
    let node = wait_held(s, "twice-1", image, "DrainImpossible").await?;
    ["one, two", "default/twice"].iter().for_each(|words| assert_says(&node, words));
    s.wait_condition("twice", "Stalled", "DrainImpossible").await?;
    assert!(versions(&s.history().await?, "twice-1").all(|(_, node)| !node.is_cordoned()));

    s.delete(Kind::Budget, "two").await?;
    s.wait_rolled_out("twice", image).await.map(drop)
}

async fn a_budget_that_opens_only_in_a_drain_gets_one(s: &Scenario, image: &Image) -> Result<()> {
    s.block_drain("primary-1").await?;
    roll_out(s, "primary", image, json!({"drain": {"waitForBudgets": true}})).await?;
    s.wait(Kind::Node, "primary-1", "its cordon", Object::is_cordoned).await?;
    s.unblock_drain("primary-1").await?;
    s.wait_rolled_out("primary", image).await.map(drop)
}

async fn a_single_replica_lets_the_others_go_first(s: &Scenario, image: &Image) -> Result<()> {
    s.block_drain("single-1").await?;
    roll_out(s, "single", image, json!({})).await?;
    wait_said(s, "single-1", "DrainTimedOut", &["Every eviction was refused", "default/pinned-single-1"]).await?;
    wait_updated(s, "single-2", image).await?;
    assert_eq!(s.history().await?.reboots("single-1"), 0);
    Ok(())
}
