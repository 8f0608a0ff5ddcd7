//! Which pods a drain evicts, and how it ends when it cannot finish or is no longer wanted.

use jiff::SignedDuration;

use crate::{failures::groups::*, support::*};

#[test]
fn a_drain_that_times_out_gives_the_node_back_and_is_tried_again_later() {
    scenario(groups(&[("stuck", 2), ("budget", 2)]), async |s| {
        bind_lingering_pod(s, "slow", "stuck-1").await?;
        s.wait(Kind::Pod, "slow", "Running", |pod| pod["status"]["phase"] == "Running").await?;
        s.block_drain("budget-1").await?;
        let v2 = s.push("v2").await?;
        for pool in ["stuck", "budget"] {
            roll_out(s, pool, &v2, json!({"rollout": {"drainTimeoutSeconds": 3}})).await?;
        }
        wait_updated(s, "stuck-2", &v2).await?;
        wait_updated(s, "budget-2", &v2).await?;
        wait_said(s, "stuck-1", "DrainTimedOut", &["default/slow"]).await?;
        wait_said(s, "budget-1", "DrainTimedOut", &["default/pinned-budget-1", "disruption budget pinned-budget-1"])
            .await?;
        assert!(s.wait_condition("budget", "Degraded", "NodeDegraded").await?.contains("budget-1 (DrainTimedOut"));
        assert!(s.get(Kind::Pod, "pinned-budget-1").await?["metadata"]["deletionTimestamp"].is_null());

        let history = s.history().await?;
        for node in ["stuck-1", "budget-1"] {
            assert_eq!(history.reboots(node), 0);
            let given_back = uncordoned_at(&history, node)?;
            let (_, restored) =
                versions(&history, node).find(|(at, _)| *at == given_back).context("no such version")?;
            assert!(!is_out_of_load_balancers(&restored));
        }

        let_pod_end(s, "slow").await?;
        s.unblock_drain("budget-1").await?;
        for (pool, node) in [("stuck", "stuck-1"), ("budget", "budget-1")] {
            edit(s, pool, json!({"rollout": {"drainTimeoutSeconds": 600}})).await?;
            assert_eq!(failures(&s.wait_rolled_out(pool, &v2).await?), []);
            let history = s.history().await?;
            let (again, _) = grants(&history, node).pop().context("no grant")?;
            let pause = again.duration_since(uncordoned_at(&history, node)?);
            assert!(pause >= SignedDuration::from_secs(4), "{node} backed off for only {pause:#}");
        }
        Ok(())
    });
}

#[test]
fn a_drain_leaves_daemon_mirror_and_finished_pods_and_a_namesake_elsewhere() {
    scenario(groups(&[("n", 1), ("other", 1)]), async |s| {
        let daemon = run_daemon_pod(s, "n-1").await?;
        let mirror = s.run_pod("mirror", "n-1", json!({"annotations": {"kubernetes.io/config.mirror": "1"}})).await?;
        let finished = s.run_pod("finished", "n-1", json!({})).await?;
        s.patch_status(Kind::Pod, "finished", json!({"phase": "Succeeded"})).await?;
        s.block_drain("n-1").await?;
        let v2 = s.push("v2").await?;
        roll_out(s, "n", &v2, json!({})).await?;
        s.wait_node("n-1", "Draining", "PDBBlocked").await?;

        // The agent sleeps through the pod's move, and wakes with nothing to stop an eviction.
        let agent = s.machine("n-1")?.agent().context("no agent")?;
        agent.signal(Signal::SIGSTOP);
        s.delete(Kind::Pod, "pinned-n-1").await?;
        s.wait_gone(Kind::Pod, "pinned-n-1").await?;
        let namesake = s.run_pod("pinned-n-1", "other-1", json!({})).await?;
        s.unblock_drain("n-1").await?;
        agent.signal(Signal::SIGCONT);
        s.wait_rolled_out("n", &v2).await?;

        for pod in [daemon, mirror, finished, namesake] {
            let now = s.get(Kind::Pod, pod.name()).await?;
            assert!(now.uid() == pod.uid() && now["metadata"]["deletionTimestamp"].is_null(), "{now:?}");
        }
        let history = s.history().await?;
        assert!(history.evictions("n-1").all(|(_, pod)| pod == "default/pinned-n-1"));
        Ok(())
    });
}

#[test]
fn a_deployment_keeps_its_budget_and_nodes_leave_load_balancers_before_any_eviction() {
    scenario(groups(&[("n", 3)]), async |s| {
        let labels = json!({"app": "web"});
        let spread = json!({
            "maxSkew": 1,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "DoNotSchedule",
            "nodeTaintsPolicy": "Honor",
            "labelSelector": {"matchLabels": labels},
        });
        let pod = json!({"containers": [{"name": "app", "image": "app"}], "topologySpreadConstraints": [spread]});
        // No replacement becomes Ready until the test says so.
        let metadata = json!({"labels": labels, "annotations": {NEVER_READY: "true"}});
        let spec = json!({"replicas": 3, "selector": {"matchLabels": labels}, "template": {"metadata": metadata, "spec": pod}});
        s.create(Kind::Deployment, json!({"metadata": {"name": "web"}, "spec": spec})).await?;
        let spec = json!({"minAvailable": 2, "selector": {"matchLabels": labels}});
        s.create(Kind::Budget, json!({"metadata": {"name": "web"}, "spec": spec})).await?;
        let ready_pods = async || {
            for pod in s.list(Kind::Pod).await?.iter().filter(|pod| pod.annotation(NEVER_READY).is_some()) {
                // It may have been evicted since the list.
                s.annotate(Kind::Pod, pod.name(), NEVER_READY, None).await.ok();
            }
            anyhow::Ok(s.get(Kind::Budget, "web").await?["status"]["currentHealthy"] == 3)
        };
        until("three healthy pods", &ready_pods).await?;

        let v2 = s.push("v2").await?;
        roll_out(s, "n", &v2, json!({"rollout": {"maxUnavailable": 2}})).await?;
        wait_progress(s, "n", &["Drains blocked", "disruption budget web"]).await?;
        let pods = s.list(Kind::Pod).await?;
        let serving = |pod: &&Object| {
            pod.condition("Ready")["status"] == "True" && pod["metadata"]["deletionTimestamp"].is_null()
        };
        assert_eq!(pods.iter().filter(serving).count(), 2);

        until("the rollout to end with three healthy pods", async || {
            Ok(ready_pods().await? && s.get(Kind::Pool, "n").await?["status"]["deployedDigest"] == v2.digest)
        })
        .await?;
        let history = s.history().await?;
        for node in ["n-1", "n-2", "n-3"] {
            let (evicted, _) = history.evictions(node).next().context("no eviction")?;
            let (left, _) =
                versions(&history, node).find(|(_, it)| is_out_of_load_balancers(it)).context("no label")?;
            assert!(left < evicted);
            let rebooting = |(_, it): &(_, Object)| it.ours("reason") == "RebootRequested";
            assert!(versions(&history, node).filter(rebooting).all(|(_, it)| is_out_of_load_balancers(&it)));
            assert!(!is_out_of_load_balancers(&s.get(Kind::Node, node).await?));
        }
        Ok(())
    });
}

#[test]
fn a_node_that_leaves_its_pool_or_loses_it_in_mid_drain_keeps_nothing_of_ours() {
    scenario(groups(&[("left", 1), ("deleted", 1)]), async |s| {
        let v2 = s.push("v2").await?;
        for (pool, node) in [("left", "left-1"), ("deleted", "deleted-1")] {
            s.block_drain(node).await?;
            roll_out(s, pool, &v2, json!({})).await?;
            s.wait_node(node, "Draining", "PDBBlocked").await?;
        }
        s.patch(Kind::Node, "left-1", json!({"metadata": {"labels": {"group": null}}})).await?;
        s.delete(Kind::Pool, "deleted").await?;
        s.wait_gone(Kind::Pool, "deleted").await?;
        assert_eq!(s.get(Kind::Node, "deleted-1").await?.traces(), [""; 0]);

        s.wait(Kind::Node, "left-1", "no trace", |node| node.traces().is_empty()).await?;
        until("the slots to go", async || Ok(s.list(Kind::Slot).await?.is_empty())).await?;
        s.ensure_no_trace().await?;
        let history = s.history().await?;
        assert_eq!([history.reboots("left-1"), history.reboots("deleted-1")], [0, 0]);
        Ok(())
    });
}
