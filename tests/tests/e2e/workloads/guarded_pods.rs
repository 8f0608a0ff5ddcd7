//! Pods that nothing would bring back.

use crate::{failures::groups::*, policy::turns::*, support::*};

#[test]
fn a_default_pool_ends_no_pod_that_nothing_would_bring_back() {
    scenario(busy_groups(&[("bare", 2), ("job", 1)]), async |s| {
        let v2 = s.push("v2").await?;
        futures::try_join!(a_bare_or_marked_pod_defers_its_node(s, &v2), a_last_try_is_awaited(s, &v2)).map(drop)
    });
}

async fn a_bare_or_marked_pod_defers_its_node(s: &Scenario, image: &Image) -> Result<()> {
    s.run_pod_as("bare", "bare-1", json!({}), json!({})).await?;
    s.run_pod_as("marked", "bare-1", json!({"annotations": {SAFE_TO_EVICT: "false"}}), json!({})).await?;
    roll_out(s, "bare", image, json!({})).await?;
    assert_says(&wait_held(s, "bare-1", image, "UnmanagedPod").await?, "default/bare");
    wait_updated(s, "bare-2", image).await?;
    assert!(s.wait_condition("bare", "Stalled", "UnmanagedPod").await?.contains("default/bare"));

    edit(s, "bare", json!({"drain": {"unmanagedPods": "Evict"}})).await?;
    wait_said(s, "bare-1", "UnmanagedPod", &["default/marked"]).await?;
    ensure_no_grant(s, "bare-1").await?;
    s.annotate(Kind::Pod, "marked", SAFE_TO_EVICT, Some("true")).await?;
    s.wait_rolled_out("bare", image).await.map(drop)
}

/// No controller of Jobs runs here, so the test makes their pods.
async fn run_job(s: &Scenario, name: &str, retries: u32) -> Result<()> {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "app", "image": "app"}]});
    let spec = json!({"backoffLimit": retries, "template": {"spec": pod}});
    let job = s.create(Kind::Job, json!({"metadata": {"name": name}, "spec": spec})).await?;
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job.uid(), "controller": true});
    s.run_pod_as(name, "job-1", json!({"ownerReferences": [owner]}), pod).await.map(drop)
}

async fn a_last_try_is_awaited(s: &Scenario, image: &Image) -> Result<()> {
    run_job(s, "again", 1).await?;
    run_job(s, "once", 0).await?;
    roll_out(s, "job", image, json!({})).await?;
    let node = s.wait_node("job-1", "Draining", "WaitingForJobs").await?;
    assert_says(&node, "default/once");
    assert!(node.is_cordoned() && s.history().await?.evictions("job-1").next().is_none());

    s.patch_status(Kind::Pod, "once", json!({"phase": "Succeeded"})).await?;
    s.wait_rolled_out("job", image).await?;
    assert_eq!(Vec::from_iter(s.history().await?.evictions("job-1").map(|(_, pod)| pod)), ["default/again"]);
    Ok(())
}
