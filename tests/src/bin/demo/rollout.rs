//! The main job: six nodes follow a tag two at a time, and Karpenter then launches a stale one for a pod.

use anyhow::Result;
use promises::History;
use testbed::karpenter::{Growth, NodePoolSpec};
use testbed::{FIRST_IMAGE, GATE_TAINT, ImageSpec, NodeSpec, Options, Testbed};

use crate::evidence::{Finding, digests_booted, gated_until_last_boot, most_down, rows};
use crate::live::{Live, Row};
use crate::screen::Screen;
use crate::workload::{self, MIN_AVAILABLE, REPLICAS};

const STATIC_NODES: [&str; 3] = ["node-1", "node-2", "node-3"];
const KARPENTERS_NODES: [&str; 3] = ["karpenter-1", "karpenter-2", "karpenter-3"];
const FLEET: usize = STATIC_NODES.len() + KARPENTERS_NODES.len();
const LATECOMER: &str = "karpenter-4";
const MAX_UNAVAILABLE: usize = 2;
const TAG: &str = "stable";
const NEXT_IMAGE: &str = "v2";

pub fn options() -> Options {
    Options { nodes: STATIC_NODES.map(NodeSpec::new).into(), karpenter: true, ..Options::default() }
}

pub async fn play(testbed: &Testbed, screen: Screen) -> Result<Vec<Finding>> {
    let (registry, karpenter) = (testbed.registry(), testbed.karpenter()?);
    let mut live = Live::new(testbed, screen)?;

    let old = registry.push(&ImageSpec::new(FIRST_IMAGE)).await?;
    registry.set_tag(TAG, &old).await?;
    let pool = pool(&registry.tagged(TAG));
    screen.line("Six nodes, three of them Karpenter's, are in one pool:\n");
    pool.lines().for_each(|line| screen.line(&format!("  {line}")));
    testbed.apply(&pool).await?;
    karpenter.add_node_pool(NodePoolSpec::gated(Growth::Replicas(KARPENTERS_NODES.len()))).await?;
    live.list_once_serving(FLEET, FIRST_IMAGE).await?;
    workload::deploy(testbed).await?;
    screen.line(&format!(
        "\nThey carry a Deployment of {REPLICAS} pods. Its disruption budget keeps {MIN_AVAILABLE} available."
    ));

    let new = registry.push(&ImageSpec::new(NEXT_IMAGE)).await?;
    let story = async {
        screen.heading(&format!("The tag os:{TAG} moves from {FIRST_IMAGE} to {NEXT_IMAGE}"));
        screen.line("Every node stages it while it serves. Only a node with a slot is drained.");
        registry.set_tag(TAG, &new).await?;
        live.show_until_serving(FLEET, NEXT_IMAGE).await?;

        screen.heading(&format!("A pod is pending, and Karpenter launches a node that is still on {FIRST_IMAGE}"));
        screen.line(&format!("It is gated: the taint {GATE_TAINT} keeps work off it."));
        karpenter.add_node_pool(NodePoolSpec { name: "jobs", ..NodePoolSpec::gated(Growth::ForPendingPods) }).await?;
        workload::submit_job(testbed, "jobs").await?;
        live.show_until_serving(FLEET + 1, NEXT_IMAGE).await?;
        karpenter.wait_for(LATECOMER, "Initialized").await?;
        workload::job_started(testbed).await
    };
    let fewest_serving = workload::fewest_serving_during(testbed, story).await?;
    Ok(findings(&testbed.history().await?, [&old.digest, &new.digest], fewest_serving, &karpenter.launched()))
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
  rollout: {{maxUnavailable: {MAX_UNAVAILABLE}}}
"
    )
}

fn findings(history: &History, digests: [&str; 2], fewest_serving: usize, launched: &[String]) -> Vec<Finding> {
    let fleet = [STATIC_NODES, KARPENTERS_NODES].concat();
    let updated = |node: &&str| digests_booted(history, node) == digests && history.reboots(node) == 1;
    let restored = |node: &&str| rows(history, node).last().is_some_and(|row| row.serves(NEXT_IMAGE));
    let protected = |node: &&str| {
        let cordoned: Vec<Row> = rows(history, node).into_iter().filter(|row| row.cordoned).collect();
        !cordoned.is_empty() && cordoned.iter().all(|row| row.protected)
    };
    let most = most_down(history, &fleet);
    let evicted = fleet.iter().any(|node| history.evictions(node).next().is_some());
    let never_cordoned = rows(history, LATECOMER).iter().all(|row| !row.cordoned);
    vec![
        Finding::new(
            fleet.iter().all(updated) && fleet.iter().all(restored),
            format!("all {FLEET} nodes went from {FIRST_IMAGE} to {NEXT_IMAGE} in one reboot each, and serve again"),
        ),
        Finding::new(
            most == MAX_UNAVAILABLE,
            format!("{MAX_UNAVAILABLE} nodes were down together, and never more (most: {most})"),
        ),
        Finding::new(fleet.iter().all(protected), "each was protected from its autoscaler while it was cordoned"),
        Finding::new(
            evicted && fewest_serving >= MIN_AVAILABLE,
            format!("pods were evicted, and {MIN_AVAILABLE} of {REPLICAS} always served (fewest: {fewest_serving})"),
        ),
        Finding::new(
            updated(&LATECOMER) && gated_until_last_boot(history, LATECOMER) && never_cordoned && restored(&LATECOMER),
            format!("{LATECOMER} joined gated on {FIRST_IMAGE}, and was admitted only once it ran {NEXT_IMAGE}"),
        ),
        Finding::new(
            launched.len() == KARPENTERS_NODES.len() + 1,
            "Karpenter waited for that node, and launched no other for the pod",
        ),
    ]
}
