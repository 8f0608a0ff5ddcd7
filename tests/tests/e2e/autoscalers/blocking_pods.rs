//! Pods that must not be disturbed, and the nodes that wait for them.

use jiff::{SignedDuration, Timestamp};

use crate::{autoscalers::autoscaling::*, support::*};

#[test]
fn a_blocking_pod_defers_its_node_uncordoned_and_without_a_slot() {
    scenario(Options::with_nodes(4), async |s| {
        let annotated = |value| json!({"annotations": {DO_NOT_DISRUPT: value}});
        s.run_pod("forever", "node-1", annotated("true")).await?;
        let timed = s.run_pod("timed", "node-2", annotated("1h30m")).await?;
        s.run_pod("training", "node-3", json!({"labels": {"job": "training"}})).await?;
        for (pod, value) in [("lapsed", "1ms"), ("malformed", "a while"), ("off", "false")] {
            s.run_pod(pod, "node-4", annotated(value)).await?;
        }
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({"drain": {"blockingPods": {"matchLabels": {"job": "training"}}}}))
            .await?;

        s.wait_node("node-4", "UpToDate", "RunsTarget").await?;
        for (node, pod) in [("node-1", "default/forever"), ("node-2", "default/timed"), ("node-3", "default/training")]
        {
            ensure_says(&wait_deferred(s, node, "BlockingPod").await?, pod)?;
            assert_eq!(grants(&s.history().await?, node), 0, "{node}");
        }
        let history = s.history().await?;
        let mut versions = history.node("node-4").map(|(_, node, _)| Object(node.clone()));
        assert!(versions.any(|node| ["default/malformed", "a while"].iter().all(|it| ensure_says(&node, it).is_ok())));

        // The duration counts from the pod's start, and its end needs no event to be noticed.
        set_cap(s, POOL, 3).await?;
        let started: Timestamp = timed["status"]["startTime"].as_str().context("no start time")?.parse()?;
        let seconds = Timestamp::now().duration_since(started).as_secs() + 4;
        s.annotate(Kind::Pod, "timed", DO_NOT_DISRUPT, Some(&format!("{seconds}s"))).await?;
        s.patch(Kind::Pod, "training", json!({"metadata": {"labels": {"job": "done"}}})).await?;

        // A pod may also begin to object in the middle of a drain.
        s.block_drain("node-1").await?;
        s.delete(Kind::Pod, "forever").await?;
        s.wait_node("node-1", "Draining", "PDBBlocked").await?;
        s.annotate(Kind::Pod, "pinned-node-1", DO_NOT_DISRUPT, Some("true")).await?;
        ensure_says(&wait_deferred(s, "node-1", "BlockingPod").await?, "default/pinned-node-1")?;
        s.delete(Kind::Pod, "pinned-node-1").await?;

        s.wait_rolled_out(POOL, &v2).await?;
        let history = s.history().await?;
        let (granted, ..) = history.slots_of("node-2").next().context("node-2 had no slot")?;
        assert!(granted >= started + SignedDuration::from_secs(seconds));
        Ok(())
    });
}

#[test]
fn a_node_that_fails_every_drain_lets_the_others_finish() {
    scenario(Options { agent_args: strings(&["--drain-backoff=1s"]), ..Options::with_nodes(3) }, async |s| {
        s.block_drain("node-1").await?;
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({"rollout": {"maxUnavailable": 0, "drainTimeoutSeconds": 3}})).await?;
        for node in ["node-1", "node-2", "node-3"] {
            s.wait_node(node, "Staged", "WaitingForSlot").await?;
        }
        set_cap(s, POOL, 1).await?;
        for node in ["node-2", "node-3"] {
            s.wait_node(node, "UpToDate", "RunsTarget").await?;
        }
        until("node-1 to get another turn", async || Ok(grants(&s.history().await?, "node-1") >= 2)).await?;
        let history = s.history().await?;
        assert_eq!((history.reboots("node-1"), blamed(&history)), (0, vec![]));
        Ok(())
    });
}
