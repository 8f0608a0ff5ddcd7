//! Workloads that do not come back: on a bad image, and on a good one.

use crate::{failures::groups::*, plugin::user::User, policy::turns::*, support::*};

/// Runs one pod on each of the group's nodes. `more` goes into the pods' spec.
async fn run(s: &Scenario, kind: &str, group: &str, nodes: usize, mut more: Value) -> Result<()> {
    let labels = json!({"app": group});
    (more["nodeSelector"], more["containers"]) = (json!({"group": group}), json!([{"name": "app", "image": "app"}]));
    let template = json!({"metadata": {"labels": labels}, "spec": more});
    let mut spec = json!({"selector": {"matchLabels": labels}, "template": template});
    if kind != "DaemonSet" {
        spec["replicas"] = json!(nodes);
    }
    let metadata = json!({"name": group, "namespace": "default"});
    s.apply(&json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec}).to_string()).await?;
    until("its pods", async || Ok(ready(s, group).await? == nodes)).await
}

async fn ready(s: &Scenario, group: &str) -> Result<usize> {
    let serves = |pod: &&Object| {
        let metadata = &pod["metadata"];
        metadata["labels"]["app"] == group
            && metadata["deletionTimestamp"].is_null()
            && pod.condition("Ready")["status"] == "True"
    };
    Ok(s.list(Kind::Pod).await?.iter().filter(serves).count())
}

fn one_per_node(group: &str) -> Value {
    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": group}}});
    json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

fn an_image_that_crashes_pods_is_stopped(kind: &str, reason: &str) {
    scenario(busy_groups(&[("n", 6)]), async |s| {
        run(s, kind, "n", 6, json!({})).await?;
        let bad = s.registry().push(&ImageSpec::new("bad").fault(ImageFault::CrashesPods)).await?;
        let patience = if kind == "DaemonSet" { "rebootTimeoutSeconds" } else { "recoveryTimeout" };
        roll_out(s, "n", &bad, json!({"rollout": {patience: if kind == "DaemonSet" { "15" } else { "8s" }}})).await?;
        s.wait_condition("n", "Degraded", "RolloutHalted").await?;

        // The nodes on which pods crash go back.
        until("the workload to be whole", async || {
            Ok(ready(s, "n").await? == 6 && s.list(Kind::Slot).await?.is_empty())
        })
        .await?;
        let (pool, history) = (s.get(Kind::Pool, "n").await?, s.history().await?);
        assert!(failures(&pool).iter().all(|(_, why)| reason.contains(why)), "{:?}", failures(&pool));
        let reached = (1..=6).filter(|number| history.reboots(&format!("n-{number}")) > 0).count();
        assert!((1..=3).contains(&reached), "it reached {reached} nodes");
        let mut pools = history.versions(promises::Kind::Pool);
        assert!(pools.all(|(_, pool, _)| pool["status"]["lastGoodImage"] != bad.reference()));
        Ok(())
    });
}

#[test]
fn an_image_that_crashes_a_deployments_pods_reaches_at_most_three_of_six_nodes() {
    an_image_that_crashes_pods_is_stopped("Deployment", "WorkloadsNotRecovered");
}

#[test]
fn an_image_that_crashes_a_daemon_sets_pods_reaches_at_most_three_of_six_nodes() {
    // Either daemon may be the first to see the time run out.
    an_image_that_crashes_pods_is_stopped("DaemonSet", "RebootTimedOut VerificationTimedOut RolledBack");
}

#[test]
fn a_good_image_takes_one_replica_at_a_time_and_is_not_blamed_for_a_slow_one() {
    scenario(busy_groups(&[("db", 3), ("slow", 3)]), async |s| {
        let v2 = s.push("v2").await?;
        futures::try_join!(pinned_pods_recover_in_turn(s, &v2), a_slow_pod_defers_its_siblings_node(s, &v2)).map(drop)
    });
}

async fn pinned_pods_recover_in_turn(s: &Scenario, image: &Image) -> Result<()> {
    run(s, "StatefulSet", "db", 3, one_per_node("db")).await?;
    roll_out(s, "db", image, json!({})).await?;
    let pool = s.wait_rolled_out("db", image).await?;
    assert_eq!((ready(s, "db").await?, &pool["status"]["lastGoodImage"]), (3, &json!(image.reference())));
    Ok(())
}

async fn a_slow_pod_defers_its_siblings_node(s: &Scenario, image: &Image) -> Result<()> {
    set_cordon(s, "slow-3", true).await?;
    run(s, "ReplicaSet", "slow", 2, one_per_node("slow")).await?;
    set_cordon(s, "slow-3", false).await?;
    let template = json!({"spec": {"template": {"metadata": {"annotations": {NEVER_READY: "true"}}}}});
    s.patch(Kind::ReplicaSet, "slow", template).await?;
    roll_out(s, "slow", image, json!({"rollout": {"recoveryTimeout": "8s"}})).await?;
    let waiting = s.wait_condition("slow", "Ready", "WaitingForRecovery").await?;
    assert!(waiting.contains("ReplicaSet default/slow (1 of 2 Ready)"), "{waiting}");

    assert!(s.wait_condition("slow", "Stalled", "WorkloadDegraded").await?.contains("slow-2"));
    assert_eq!((s.booted("slow-3")?, failures(&s.get(Kind::Pool, "slow").await?)), ("v2".to_owned(), vec![]));
    ensure_no_grant(s, "slow-2").await?;
    let user = User::of(s);
    user.why("node/slow-2", &["WorkloadDegraded", "ReplicaSet default/slow"]).await?;
    user.verdict()?;

    s.delete(Kind::ReplicaSet, "slow").await?;
    s.wait_rolled_out("slow", image).await.map(drop)
}
