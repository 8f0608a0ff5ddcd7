//! A tag moves to an image that kills the kubelet: the canary's host goes back by itself, and the rollout halts.

use anyhow::{Context, Result};
use promises::{History, Kind};
use serde_json::Value;
use testbed::karpenter::{Growth, NodePoolSpec};
use testbed::{FIRST_IMAGE, ImageFault, ImageSpec, Options, Testbed};

use crate::evidence::{Finding, digests_booted, most_down, rolled_back_unattended, rows};
use crate::live::{Live, Row};
use crate::screen::Screen;
use crate::workload::{self, MIN_AVAILABLE, REPLICAS};

const NODES: [&str; 4] = ["karpenter-1", "karpenter-2", "karpenter-3", "karpenter-4"];
const TAG: &str = "stable";
const BAD_IMAGE: &str = "v2";
/// Long enough for Kubernetes to notice that the node is silent.
const REBOOT_TIMEOUT_SECONDS: u32 = 20;

pub fn options() -> Options {
    Options { karpenter: true, ..Options::with_nodes(0) }
}

pub async fn play(testbed: &Testbed, screen: Screen) -> Result<Vec<Finding>> {
    let registry = testbed.registry();
    let mut live = Live::new(testbed, screen)?;

    let good = registry.push(&ImageSpec::new(FIRST_IMAGE)).await?;
    registry.set_tag(TAG, &good).await?;
    let pool = pool(&registry.tagged(TAG));
    screen.line("Four of Karpenter's nodes are in one pool, with a canary of one and the watchdog on:\n");
    pool.lines().for_each(|line| screen.line(&format!("  {line}")));
    testbed.apply(&pool).await?;
    let node_pool = NodePoolSpec { gated: false, ..NodePoolSpec::gated(Growth::Replicas(NODES.len())) };
    testbed.karpenter()?.add_node_pool(node_pool).await?;
    live.list_once_serving(NODES.len(), FIRST_IMAGE).await?;
    workload::deploy(testbed).await?;
    screen.line(&format!(
        "\nThey carry a Deployment of {REPLICAS} pods. Its disruption budget keeps {MIN_AVAILABLE} available."
    ));

    let bad = registry.push(&ImageSpec::new(BAD_IMAGE).fault(ImageFault::NotReady)).await?;
    let story = async {
        screen.heading(&format!("The tag os:{TAG} moves to {BAD_IMAGE}, on which the kubelet does not start"));
        screen.line("Every node stages it while it serves. Only a node with a slot is drained.");
        registry.set_tag(TAG, &bad).await?;
        live.show_until(1, "to reboot", |row| row.phase == "Rebooting").await?;

        screen.heading(&format!("The canary boots {BAD_IMAGE}, where no agent runs to confirm the update"));
        screen.line("Nothing in the cluster can reach it now. But its agent armed a systemd timer");
        screen.line(&format!(
            "before the reboot, and after {REBOOT_TIMEOUT_SECONDS} seconds the host rolls itself back."
        ));
        live.show_until(NODES.len(), "to see the halt", |row| is_back(row) || is_spared(row)).await
    };
    let fewest_serving = workload::fewest_serving_during(testbed, story).await?;

    let history = testbed.history().await?;
    let (_, pool, _) = history.versions(Kind::Pool).last().context("the pool was not recorded")?;
    screen.heading("What the pool says");
    screen.wrapped(degraded(pool)["message"].as_str().unwrap_or_default());
    Ok(findings(&history, pool, [&good.digest, &bad.digest], fewest_serving))
}

fn pool(reference: &str) -> String {
    format!(
        "\
apiVersion: node.bootc.dev/v1alpha1
kind: BootcNodePool
metadata: {{name: workers}}
spec:
  nodeSelector: {{matchLabels: {{role: worker}}}}
  image: {{ref: \"{reference}\"}}
  rollout:
    maxUnavailable: 2
    canary: {{nodes: 1, soak: 1h}}
    rebootTimeoutSeconds: {REBOOT_TIMEOUT_SECONDS}
  rollback: {{watchdog: true}}
"
    )
}

fn is_back(row: &Row) -> bool {
    row.takes_work_on(FIRST_IMAGE) && row.phase == "Failed" && row.reason == "RolledBack"
}

fn is_spared(row: &Row) -> bool {
    row.takes_work_on(FIRST_IMAGE) && row.reason == "RolloutHalted"
}

fn degraded(pool: &Value) -> &Value {
    let mut conditions = pool["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == "Degraded").unwrap_or(&Value::Null)
}

fn findings(history: &History, pool: &Value, [good, bad]: [&str; 2], fewest_serving: usize) -> Vec<Finding> {
    let (touched, spared): (Vec<_>, Vec<_>) = NODES.into_iter().partition(|node| history.reboots(node) > 0);
    let canary = touched.first().copied().unwrap_or("no node");
    let undisturbed = |node: &&str| most_down(history, &[node]) == 0 && history.evictions(node).next().is_none();
    let last_good = pool["status"]["lastGoodImage"].as_str().unwrap_or_default();
    vec![
        Finding::new(
            touched.len() == 1 && spared.iter().all(undisturbed),
            format!("only {canary} was touched; the other {} were never cordoned or rebooted", spared.len()),
        ),
        Finding::new(
            digests_booted(history, canary) == [good, bad, good] && rolled_back_unattended(history, canary),
            format!("it booted {BAD_IMAGE}, and its host went back to {FIRST_IMAGE} by itself, once"),
        ),
        Finding::new(rows(history, canary).last().is_some_and(is_back), "it takes work again, and says why it failed"),
        Finding::new(
            degraded(pool)["reason"] == "RolloutHalted" && last_good.ends_with(good),
            format!("the rollout is halted, and {FIRST_IMAGE} is still the pool's last good image"),
        ),
        Finding::new(
            fewest_serving >= MIN_AVAILABLE,
            format!("{MIN_AVAILABLE} of {REPLICAS} pods always served (fewest: {fewest_serving})"),
        ),
    ]
}
