//! Which pod is evicted when, how often, and when the evictions stop.

use std::net::TcpListener;

use jiff::Timestamp;

use crate::{failures::groups::*, policy::turns::*, support::*};

#[test]
fn critical_pods_go_last_and_one_that_comes_back_is_evicted_once() {
    let mut options = busy_groups(&[("order", 1), ("tolerant", 1), ("gated", 1)]);
    options.nodes[2] = options.nodes[2].clone().gated();
    scenario(options, async |s| {
        let v2 = s.push("v2").await?;
        futures::try_join!(
            a_critical_pod_outlasts_the_others(s, &v2),
            a_pod_that_tolerates_everything_is_evicted_once(s, "tolerant", &v2),
            a_pod_that_tolerates_everything_is_evicted_once(s, "gated", &v2),
        )?;
        assert!(versions(&s.history().await?, "gated-1").all(|(_, node)| !node.is_cordoned()));
        Ok(())
    });
}

async fn a_critical_pod_outlasts_the_others(s: &Scenario, image: &Image) -> Result<()> {
    let evictable = json!({"annotations": {SAFE_TO_EVICT: "true"}});
    s.run_pod_as("storage", "order-1", evictable, json!({"priorityClassName": "system-node-critical"})).await?;
    let lingers = json!({"annotations": {SAFE_TO_EVICT: "true", NEVER_TERMINATES: "true"}});
    s.run_pod_as("slow", "order-1", lingers, json!({"terminationGracePeriodSeconds": 1})).await?;
    roll_out(s, "order", image, json!({})).await?;
    wait_said(s, "order-1", "Evicting", &["default/slow", "past its grace period"]).await?;

    let ended = Timestamp::now();
    let_pod_end(s, "slow").await?;
    s.wait_rolled_out("order", image).await?;
    let history = s.history().await?;
    let evicted = history.evictions("order-1").find(|(_, pod)| *pod == "default/storage");
    assert!(evicted.context("storage was not evicted")?.0 > ended);
    Ok(())
}

async fn a_pod_that_tolerates_everything_is_evicted_once(s: &Scenario, group: &str, image: &Image) -> Result<()> {
    let (node, labels) = (format!("{group}-1"), json!({"app": group}));
    let pod = json!({
        "nodeSelector": {"group": group},
        "tolerations": [{"operator": "Exists"}],
        "containers": [{"name": "app", "image": "app"}],
    });
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    s.create(Kind::Deployment, json!({"metadata": {"name": group}, "spec": spec})).await?;
    s.wait(Kind::Deployment, group, "its pod", |it| it["status"]["readyReplicas"] == 1).await?;
    roll_out(s, group, image, json!({})).await?;
    s.wait_rolled_out(group, image).await?;
    assert_eq!(s.history().await?.evictions(&node).count(), 1, "{node}");
    Ok(())
}

#[test]
fn a_pause_ends_a_drain_whose_evictions_hang() {
    // The webhook stays out of the API servers that other tests borrow.
    scenario(Options { own_api_server: true, ..groups(&[("n", 1)]) }, async |s| {
        let mute = TcpListener::bind("127.0.0.1:0")?;
        mute.set_nonblocking(true)?;
        let rule =
            json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]});
        let webhook = json!({
            "name": "mute.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": [rule],
            "failurePolicy": "Ignore", "timeoutSeconds": 10,
            "clientConfig": {"url": format!("https://{}", mute.local_addr()?)},
        });
        let configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": "mute"}, "webhooks": [webhook],
        });
        s.apply(&configuration.to_string()).await?;
        for number in 0..20 {
            s.run_pod(&format!("pod-{number}"), "n-1", json!({})).await?;
        }
        roll_out(s, "n", &s.push("v2").await?, json!({})).await?;
        let _call = eventually("an eviction to hang", async || Ok(mute.accept().ok())).await?;

        s.annotate(Kind::Pool, "n", "bootc.dev/paused", Some("true")).await?;
        assert!(!s.wait_node("n-1", "Staged", "Paused").await?.is_cordoned());
        let left = s.list(Kind::Pod).await?.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).count();
        assert!(left >= 12, "only {left} of 20 pods are left");
        Ok(())
    });
}
