//! One eventful rollout, as Prometheus and `kubectl describe` tell it.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Event;
use kube::Api;
use testbed::karpenter::ClaimSpec;

use crate::{monitoring::monitoring_files::*, monitoring::scraper::Scraper, support::*};

/// `joiner` starts behind the gate, Karpenter takes `doomed` in mid-drain, and the drain of `steady` is retried.
#[test]
fn metrics_and_events_tell_each_thing_that_happens_in_a_rollout_once() {
    let nodes = vec![NodeSpec::new("steady"), NodeSpec::new("joiner").gated()];
    scenario(Options { karpenter: true, nodes, ..Options::default() }, async |s| {
        let prometheus = Scraper::start(s).await?;
        s.karpenter()?.launch(ClaimSpec::new(NodeSpec::new("doomed"))).await?;
        s.karpenter()?.wait_for("doomed", "Initialized").await?;
        for node in ["steady", "doomed"] {
            s.block_drain(node).await?;
        }
        for pod in ["one", "two"] {
            s.run_pod(pod, "doomed", json!({})).await?;
        }
        prometheus.wait(r#"bootc_rollout_nodes_gated{pool=""} == 1"#).await?;

        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({"rollout": {"maxUnavailable": 3}})).await?;
        for query in [
            r#"bootc_rollout_nodes_waiting{pool="workers",reason="PDBBlocked"} == 2"#,
            r#"bootc_rollout_nodes{pool="workers",phase="Draining"} == 2"#,
            r#"bootc_rollout_slots{pool="workers",lane="update"} == 2"#,
            r#"bootc_rollout_step_duration_seconds_count{pool="workers",step="gate"} == 1"#,
            r#"bootcoperator_pool_nodes_total{pool="workers"} == 3"#,
            r#"bootcoperator_pool_nodes_updated{pool="workers"} == 1"#,
            r#"bootcoperator_pool_nodes_updating{pool="workers"} == 2"#,
            r#"bootcoperator_pool_nodes_degraded{pool="workers"} == 0"#,
            r#"bootcoperator_pool_rollout_paused{pool="workers"} == 0"#,
        ] {
            prometheus.wait(query).await?;
        }
        let info = prometheus.wait(r#"bootcoperator_node_booted_image_info{node="joiner",version="v2"} == 1"#).await?;
        assert_eq!(info["pool"], POOL);
        assert_eq!(format!("{}@{}", text(&info["image"]), text(&info["digest"])), v2.reference());

        lose_a_node(s, &prometheus).await?;
        retry_a_drain_across_a_restart(s, &prometheus).await?;
        s.wait_rolled_out(POOL, &v2).await?;
        prometheus.wait(r#"bootc_rollout_pool_condition{pool="workers",type="UpToDate"} == 1"#).await?;
        prometheus.wait(r#"bootc_rollout_step_duration_seconds_count{pool="workers",step="drain"} == 1"#).await?;

        // Over the lives of both coordinators.
        for (counter, total) in [("nodes_lost", 1), ("lost_node_evictions", 2), ("node_failures", 0)] {
            prometheus.wait(&format!("sum(max_over_time(bootc_rollout_{counter}_total[1h])) == {total}")).await?;
        }
        check_events(s).await?;
        check_queries(&prometheus).await?;

        s.delete(Kind::Pool, POOL).await?;
        let its_series = r#"{__name__=~"bootc.*",pool="workers"}"#;
        prometheus.wait(&format!("absent({its_series}) and on () bootc_rollout_leader == 1")).await?;

        // The alerts take a reboot for progress, in either lane.
        let reboots = r#"sum(max_over_time(bootc_rollout_step_duration_seconds_count{step="reboot"}[1h]))"#;
        assert_eq!(prometheus.get("query", &[("query", reboots)]).await?["result"][0]["value"][1], "2", "reboots");
        Ok(())
    });
}

async fn lose_a_node(s: &Scenario, prometheus: &Scraper) -> Result<()> {
    let its_series = r#"bootcoperator_node_booted_image_info{node="doomed"}"#;
    prometheus.wait(its_series).await?;
    for pod in ["one", "two"] {
        s.wait_gone(Kind::Pod, pod).await?;
    }
    s.karpenter()?.interrupt("doomed").await?;
    s.wait_node("doomed", "Staged", "Terminated").await?;
    s.unblock_drain("doomed").await?;
    s.karpenter()?.wait_until_gone("doomed").await?;
    prometheus.wait(r#"bootc_rollout_nodes_lost_total{pool="workers",reason="Terminated"} == 1"#).await?;
    prometheus.wait(r#"bootc_rollout_lost_node_evictions_total{pool="workers",reason="Terminated"} == 2"#).await?;
    prometheus.wait(&format!("absent({its_series}) and on () bootcoperator_pool_nodes_total == 2")).await.map(drop)
}

async fn retry_a_drain_across_a_restart(s: &Scenario, prometheus: &Scraper) -> Result<()> {
    // A drain keeps the timeout that it began with, so the first is ended by an uncordon.
    set_drain_timeout(s, 3).await?;
    s.patch(Kind::Node, "steady", json!({"spec": {"unschedulable": null}})).await?;
    wait_event(s, "steady", "DrainFailed").await?;
    wait_event(s, POOL, "NodeDegraded").await?;
    set_drain_timeout(s, 600).await?;
    s.coordinator().stop().await?;
    let coordinator = s.coordinator().start().await?;
    prometheus.follow(&coordinator)?;
    let instance = coordinator.probe_address();
    prometheus.wait(&format!(r#"bootc_rollout_nodes_waiting{{instance="{instance}",reason="PDBBlocked"}}"#)).await?;
    s.unblock_drain("steady").await
}

async fn set_drain_timeout(s: &Scenario, seconds: u32) -> Result<()> {
    s.edit_pool(json!({"rollout": {"drainTimeoutSeconds": seconds}})).await?;
    s.wait(Kind::Pool, POOL, "its new timeout", Object::is_observed).await.map(drop)
}

/// The reasons of our Events on an object, sorted, each as often as it was told.
async fn reasons(s: &Scenario, name: &str) -> Result<Vec<String>> {
    let params =
        kube::api::ListParams::default().fields(&format!("source=bootc-coordinator,involvedObject.name={name}"));
    let events = Api::<Event>::namespaced(s.client(), "default").list(&params).await?;
    let repeated = |event: Event| vec![event.reason.unwrap_or_default(); event.count.unwrap_or(1) as usize];
    let mut reasons: Vec<_> = events.into_iter().flat_map(repeated).collect();
    reasons.sort();
    Ok(reasons)
}

async fn wait_event(s: &Scenario, name: &str, reason: &str) -> Result<()> {
    let what = format!("the Event {reason} on {name}");
    until(&what, async || Ok(reasons(s, name).await?.iter().any(|told| told == reason))).await
}

async fn check_events(s: &Scenario) -> Result<()> {
    // Events are sent in order, and this is the last.
    wait_event(s, POOL, "RolloutCompleted").await?;
    let steady = ["DrainBlockedByPDB", "DrainFailed", "Draining", "Rebooting", "Staged", "Staging", "Updated"];
    let pool = ["NodeDegraded", "RolloutCompleted", "RolloutStarted"];
    let manual = read(MANUAL)?;
    for (kind, name, expected) in [("node", "steady", &steady[..]), ("bootcnodepool", POOL, &pool)] {
        assert_eq!(reasons(s, name).await?, expected);
        let described = String::from_utf8(s.kubectl().args(["describe", kind, name]).output().await?.stdout)?;
        let (_, events) = described.split_once("\nEvents:").with_context(|| format!("no Events in {described}"))?;
        for reason in expected {
            assert_eq!(events.matches(&format!("  {reason}  ")).count(), 1, "{reason} in {events}");
            assert!(manual.contains(&format!("`{reason}`")), "{MANUAL} lacks {reason}");
        }
    }
    assert_eq!(reasons(s, "joiner").await?.iter().filter(|reason| *reason == "Admitted").count(), 1);
    Ok(())
}

/// Every panel has data, the rules use only metrics that exist, and the manual lists them all.
async fn check_queries(prometheus: &Scraper) -> Result<()> {
    let dashboard: Value = serde_json::from_str(&read(DASHBOARD)?)?;
    let targets: Vec<_> = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"])).collect();
    assert!(!targets.is_empty());
    for target in targets {
        let variables = [("$namespace", ".*"), ("$pool", ".*"), ("$__range", "1h")];
        let query =
            variables.iter().fold(text(&target["expr"]).to_owned(), |query, (from, to)| query.replace(from, to));
        ensure!(prometheus.has_had_data(&query).await?, "no data for {query}");
    }

    let names = prometheus.get("label/__name__/values", &[]).await?;
    let scraped: BTreeSet<_> = items(&names).map(text).filter(|name| name.starts_with("bootc")).collect();
    let (loaded, manual) = (prometheus.get("rules", &[]).await?, read(MANUAL)?);
    assert!(loaded["groups"][0].is_object(), "no rules are loaded");
    for rule in items(&loaded["groups"]).flat_map(|group| items(&group["rules"])) {
        assert!(rule["health"] == "ok", "{rule}");
        let words = text(&rule["query"]).split(|c: char| !c.is_alphanumeric() && c != '_');
        assert!(words.filter(|word| word.starts_with("bootc")).all(|name| scraped.contains(name)), "{rule}");
    }
    for name in scraped {
        let family = ["_bucket", "_sum", "_count"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name);
        assert!(manual.contains(&format!("`{family}`")), "{MANUAL} lacks {family}");
    }
    Ok(())
}
