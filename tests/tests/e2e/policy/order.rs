//! Who may go beside whom: canaries, settling, topology domains and control-plane nodes.

use jiff::{SignedDuration, Timestamp};

use crate::{failures::groups::*, policy::turns::*, support::*};

#[test]
fn canaries_go_first_slots_settle_and_zones_and_control_planes_go_one_at_a_time() {
    let mut options = busy_groups(&[("canary", 2), ("settle", 2), ("zones", 3), ("east", 1), ("west", 1)]);
    for node in &mut options.nodes {
        let (key, value) = match node.name.as_str() {
            "zones-1" | "zones-3" => ("rack", "a"),
            "zones-2" => ("rack", "b"),
            "east-1" | "west-1" => ("node-role.kubernetes.io/control-plane", ""),
            _ => continue,
        };
        node.labels.insert(key.to_owned(), value.to_owned());
    }
    scenario(options, async |s| {
        let v2 = s.push("v2").await?;
        futures::try_join!(
            the_rest_wait_out_the_canarys_soak(s, &v2),
            a_slot_is_kept_while_its_node_settles(s, &v2),
            only_nodes_of_one_domain_are_down_together(s, &v2),
            control_plane_nodes_wait_for_each_other_across_pools(s, &v2),
        )
        .map(drop)
    });
}

async fn the_rest_wait_out_the_canarys_soak(s: &Scenario, image: &Image) -> Result<()> {
    roll_out(s, "canary", image, json!({"rollout": {"maxUnavailable": 2, "canary": {"soak": "1h"}}})).await?;
    let since = wait_soak(s, "canary").await?;
    let pool = wait_progress(s, "canary", &["1/2 updated", "1 staged", "The canary soaks until"]).await?;
    assert_eq!(pool.condition("Ready")["reason"], "WaitingForCanary");
    assert_eq!(pool["status"]["canary"]["nodes"], json!([s.get(Kind::Node, "canary-1").await?.uid()]));
    assert_ne!(pool["status"]["lastGoodImage"], image.reference());

    let soak = Timestamp::now().duration_since(since).as_secs() + 3;
    edit(s, "canary", json!({"rollout": {"canary": {"soak": format!("{soak}s")}}})).await?;
    let pool = s.wait_rolled_out("canary", image).await?;
    assert_eq!(pool["status"]["canary"]["passed"], true);
    assert_eq!(pool["status"]["lastGoodImage"], image.reference());
    assert!(first_grant(&s.history().await?, "canary-2")? >= since + SignedDuration::from_secs(soak));

    // The next digest has proved nothing yet.
    let v3 = s.push("v3").await?;
    edit(s, "canary", json!({"image": {"ref": v3.reference()}, "rollout": {"canary": {"soak": "1h"}}})).await?;
    let pool = wait_progress(s, "canary", &["1/2 updated", "1 staged", "The canary soaks until"]).await?;
    assert!(time(&pool["status"]["canary"]["soakingSince"])? > since && pool["status"]["canary"]["passed"].is_null());
    Ok(())
}

async fn a_slot_is_kept_while_its_node_settles(s: &Scenario, image: &Image) -> Result<()> {
    let settle = SignedDuration::from_secs(5);
    roll_out(s, "settle", image, json!({"rollout": {"settle": format!("{settle:#}")}})).await?;
    s.wait_rolled_out("settle", image).await?;
    let history = s.history().await?;
    assert!(first_grant(&history, "settle-2")? >= uncordoned_at(&history, "settle-1")? + settle);
    Ok(())
}

async fn only_nodes_of_one_domain_are_down_together(s: &Scenario, image: &Image) -> Result<()> {
    s.block_drain("zones-1").await?;
    roll_out(s, "zones", image, json!({"rollout": {"maxUnavailable": 3, "topologyKey": "rack"}})).await?;
    wait_updated(s, "zones-3", image).await?;
    wait_progress(s, "zones", &["1/3 updated", "1 staged"]).await?;
    ensure_no_grant(s, "zones-2").await?;

    s.unblock_drain("zones-1").await?;
    s.wait_rolled_out("zones", image).await?;
    let history = s.history().await?;
    assert!(first_grant(&history, "zones-2")? > uncordoned_at(&history, "zones-1")?);
    Ok(())
}

async fn control_plane_nodes_wait_for_each_other_across_pools(s: &Scenario, image: &Image) -> Result<()> {
    s.block_drain("east-1").await?;
    roll_out(s, "east", image, json!({})).await?;
    s.wait_node("east-1", "Draining", "PDBBlocked").await?;
    roll_out(s, "west", image, json!({})).await?;
    wait_progress(s, "west", &["west-1 (another control-plane node"]).await?;

    s.unblock_drain("east-1").await?;
    s.wait_rolled_out("west", image).await?;
    let history = s.history().await?;
    assert!(first_grant(&history, "west-1")? > uncordoned_at(&history, "east-1")?);
    Ok(())
}
