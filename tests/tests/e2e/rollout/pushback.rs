//! Ten nodes and a registry that throttles, fails and recovers.

use std::{collections::BTreeSet, time::Duration};

use jiff::{SignedDuration, Timestamp};
use promises::History;

use crate::{rollout::evidence::*, rollout::pace::most_slots, support::*};

const LOOKUP_INTERVAL: SignedDuration = SignedDuration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(3);
const SPREAD: SignedDuration = SignedDuration::from_secs(8);
/// The testbed's `--staging-backoff`, less the most that jitter takes off.
const FIRST_BACKOFF: SignedDuration = SignedDuration::from_millis(250);

/// When each lookup after `start` began.
fn lookups(s: &Scenario, start: Timestamp) -> Vec<Timestamp> {
    let is_lookup = |request: &RegistryRequest| request.path.ends_with("/manifests/v2") && request.at > start;
    s.registry().requests().into_iter().filter(is_lookup).map(|request| request.at).collect()
}

fn gaps(times: &[Timestamp]) -> impl Iterator<Item = SignedDuration> {
    times.windows(2).map(|pair| pair[1].duration_since(pair[0]))
}

fn pull_times(s: &Scenario, node: &str) -> Result<Vec<Timestamp>> {
    Ok(bootc_runs(s, node, "switch")?.into_iter().map(|(at, _)| at).collect())
}

/// When the node began to wait, and the time that it gave for its pull. One that drew a point near zero gives none.
fn announced_pull(history: &History, node: &str) -> Option<(Timestamp, Timestamp)> {
    let mut reports = history.node(node).map(|(_, node, _)| Object(node.clone()));
    let report = reports.find(|node| node.ours("reason") == "WaitingForSpread")?;
    let start = report.ours("message").split([' ', ',']).find_map(|word| word.parse().ok())?;
    Some((report.ours("since").parse().ok()?, start))
}

#[test]
fn a_registry_that_pushes_back_is_asked_gently_and_costs_no_capacity() {
    // Without an election, so that a starved leader does not start afresh and look the tag up early.
    let coordinator_args =
        vec![format!("--tag-resolution-interval={LOOKUP_INTERVAL:#}"), "--leader-elect=false".into()];
    scenario(Options { coordinator_args, ..Options::with_nodes(10) }, async |s| {
        let nodes: Vec<_> = s.machines().all().iter().map(|machine| machine.name().to_owned()).collect();
        let (v2, registry, start) = (s.push("v2").await?, s.registry(), Timestamp::now());
        registry.fail(RegistryFault::Throttle { retry_after: RETRY_AFTER });
        let rollout = json!({"rollout": {"maxUnavailable": "25%", "stagingSpread": format!("{SPREAD:#}")}});
        s.create_pool(&registry.tagged("v2"), rollout).await?;
        wait_says(s, POOL, "Degraded", "TagResolutionError", "429").await?;
        until("two more lookups", async || Ok(lookups(s, start).len() >= 3)).await?;
        let throttled = lookups(s, start);
        assert!(gaps(&throttled).all(|gap| gap.unsigned_abs() >= RETRY_AFTER), "{throttled:?}");

        registry.fail(RegistryFault::Status(StatusCode::BAD_GATEWAY));
        wait_says(s, POOL, "Degraded", "TagResolutionError", "502").await?;

        // The tag resolves now, but the pulls are turned away.
        registry.fail_only(RequestKind::Blob, RegistryFault::Throttle { retry_after: RETRY_AFTER });
        s.wait(Kind::Pool, POOL, "its target", |pool| pool["status"]["targetDigest"] == v2.digest).await?;
        let resolved = Timestamp::now();
        for node in &nodes {
            s.wait_node(node, "Staging", "StagingFailed").await?;
        }
        registry.fail_only(RequestKind::Blob, RegistryFault::Status(StatusCode::BAD_GATEWAY));
        until("a node's fourth pull", async || {
            nodes.iter().try_fold(false, |found, node| Ok(found || pull_times(s, node)?.len() >= 4))
        })
        .await?;

        let (history, mut points) = (s.history().await?, BTreeSet::new());
        for node in &nodes {
            ensure_undisturbed(&history, node)?;
            let pulls = pull_times(s, node)?;
            let backs_off = gaps(&pulls).enumerate().all(|(failures, gap)| gap >= FIRST_BACKOFF * (1 << failures));
            assert!(backs_off, "{node}: {pulls:?}");
            if let Some((since, start)) = announced_pull(&history, node) {
                assert!(start <= pulls[0] && start <= since + SPREAD, "{node}: {since}, {start}, {pulls:?}");
                points.insert(start.duration_since(since));
            }
        }
        assert!(points.len() > 1, "the pulls were not spread: {points:?}");

        // All ten are let into the queue at once, so that every slot is used.
        s.edit_pool(no_slots()).await?;
        s.wait(Kind::Pool, POOL, "the edit to be seen", Object::is_observed).await?;
        registry.heal();
        wait_says(s, POOL, "UpToDate", "RolloutInProgress", "10 staged").await?;
        s.edit_pool(json!({"rollout": {"maxUnavailable": "25%"}})).await?;
        wait_says(s, POOL, "UpToDate", "AllUpdated", "10/10 updated").await?;
        assert_eq!(most_slots(&s.history().await?), 3);

        let lookups = lookups(s, resolved);
        assert!(gaps(&lookups).all(|gap| gap >= LOOKUP_INTERVAL), "more than the coordinator's own: {lookups:?}");
        Ok(())
    });
}
