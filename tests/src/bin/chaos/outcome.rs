//! How a rollout must end, and what a deleted pool may leave.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::cluster::{Cluster, Kind, LEADER_LEASE, NODES, PATIENCE, POOL, TARGETS, name_of, ours, say, within};
use crate::run::Rollout;

pub const OUT_OF_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
pub const PROTECTION: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

/// Under a host's root.
const HOST_FILES: [&str; 11] = [
    "run/bootc-rollout",
    "run/ostree/auth.json",
    "run/reboot-required",
    "run/nextroot",
    "run/bootc-rollout-watchdog.json",
    "var/lib/bootc-rollout",
    "var/lib/bootc-rollout-host/in-pool",
    "etc/systemd/system/bootc-fetch-apply-updates.service.d",
    "etc/systemd/system/bootc-rollout-watchdog.service",
    "etc/systemd/system/bootc-rollout-watchdog.timer",
    "etc/systemd/system/timers.target.wants/bootc-rollout-watchdog.timer",
];
const UNITS: [&str; 4] = ["stage.service", "task.service", "watchdog.service", "watchdog.timer"];

/// Waits until every node runs the image and serves. A failure gets one retry, if the faults can explain it.
pub async fn converge(rollout: &Rollout<'_>, mut may_retry: bool) -> Result<()> {
    let cluster = rollout.cluster;
    let mut retry = Value::Null;
    settle("the rollout did not end", async || {
        let pool = cluster.get(Kind::Pool, POOL).await?;
        let status = &pool["status"];
        let is_current =
            status["targetDigest"] == rollout.image.digest && (retry.is_null() || status["observedRetry"] == retry);
        if is_current && status["failures"].as_array().is_some_and(|failures| !failures.is_empty()) {
            ensure!(std::mem::take(&mut may_retry), "no fault explains these failures: {}", status["failures"]);
            let failed = status["failures"].as_array().into_iter().flatten();
            let failed: Vec<_> = failed.map(|failure| format!("{} {}", failure["name"], failure["reason"])).collect();
            say(format_args!("  Remedy: a new bootc.dev/retry on the pool, for {}", failed.join(", ")));
            retry = json!(Timestamp::now());
            cluster.patch(Kind::Pool, POOL, json!({"metadata": {"annotations": {"bootc.dev/retry": retry}}})).await?;
        }
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let is_ready = conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
        if !is_ready || status["deployedDigest"] != rollout.image.digest {
            return Ok(vec!["the pool is not Ready on the image".to_owned()]);
        }
        let mut wrong = of_an_update(cluster).await?;
        for node in NODES {
            let booted = &host_status(cluster, node)?["booted"]["image"]["imageDigest"];
            wrong.extend((*booted != rollout.image.digest).then(|| format!("{node} runs {booted}")));
        }
        Ok(wrong)
    })
    .await
}

/// Waits until the deleted pool is gone, with all that came of it. The leader Lease and empty targets are the install's.
pub async fn leave_nothing(cluster: &Cluster) -> Result<()> {
    settle("the deleted pool left something", async || {
        if !cluster.get(Kind::Pool, POOL).await?.is_null() {
            return Ok(vec!["the pool itself".to_owned()]);
        }
        let mut left = of_an_update(cluster).await?;
        let targets = cluster.get(Kind::ConfigMap, TARGETS).await?;
        left.extend(targets["data"].to_string().contains(POOL).then(|| "its entry in the targets".to_owned()));
        let copies = cluster.get(Kind::Secret, "bootc-pull-secrets").await?;
        left.extend((!copies.is_null()).then(|| "the copy of its pull secret".to_owned()));
        for node in cluster.list(Kind::Node).await? {
            let maps = ["labels", "annotations"].into_iter().filter_map(|map| node["metadata"][map].as_object());
            let keys = maps.flat_map(|map| map.keys()).filter(|key| key.starts_with("bootc.dev/"));
            left.extend(keys.map(|key| format!("{key} on {}", name_of(&node))));
        }
        for node in NODES {
            let machine = cluster.machine(node)?;
            let files = HOST_FILES.iter().filter(|file| machine.host().root().join(file).symlink_metadata().is_ok());
            left.extend(files.map(|file| format!("/{file} on {node}")));
            for unit in UNITS.map(|unit| format!("bootc-rollout-{unit}")) {
                let shown = machine.run(&["systemctl", "show", "--property=ActiveState", "--value", &unit]).await?;
                left.extend((shown.stdout.trim_ascii() != b"inactive").then(|| format!("{unit} on {node}")));
            }
        }
        Ok(left)
    })
    .await
}

/// Waits until `find` finds nothing wrong.
async fn settle(complaint: &str, mut find: impl AsyncFnMut() -> Result<Vec<String>>) -> Result<()> {
    let mut wrong = Vec::new();
    let settled = within(PATIENCE, async || {
        wrong = find().await?;
        Ok(wrong.is_empty())
    });
    ensure!(settled.await?, "{complaint}: {}", wrong.join("; "));
    Ok(())
}

/// What only an update in progress may have: slots, marks on Nodes and staged images.
async fn of_an_update(cluster: &Cluster) -> Result<Vec<String>> {
    let leases = cluster.list(Kind::Lease).await?;
    let slots = leases.iter().map(name_of).filter(|name| *name != LEADER_LEASE);
    let mut found: Vec<_> = slots.map(|name| format!("the Lease {name}")).collect();
    for node in cluster.list(Kind::Node).await? {
        let name = name_of(&node);
        let staged = (!host_status(cluster, name)?["staged"].is_null()).then_some("a staged image");
        found.extend(marks(&node).into_iter().chain(staged).map(|what| format!("{what} on {name}")));
    }
    Ok(found)
}

/// What an update sets on a Node, and must undo.
pub fn marks(node: &Value) -> Vec<&'static str> {
    let values = [
        ("the cordon", &node["spec"]["unschedulable"]),
        (OUT_OF_BALANCERS, &node["metadata"]["labels"][OUT_OF_BALANCERS]),
        (PROTECTION, &node["metadata"]["annotations"][PROTECTION]),
    ];
    values.into_iter().filter(|(_, value)| !value.is_null()).map(|(mark, _)| mark).collect()
}

fn host_status(cluster: &Cluster, node: &str) -> Result<Value> {
    let text = cluster.machine(node)?.host().status_json()?;
    Ok(serde_json::from_str::<Value>(&text).context("reading a host's status")?["status"].take())
}

/// Where everything stands, for a run that failed.
pub async fn describe(cluster: &Cluster) -> Result<String> {
    let mut lines = vec![format!("pool: {}", cluster.get(Kind::Pool, POOL).await?["status"])];
    for node in cluster.list(Kind::Node).await? {
        let [phase, reason, message] = ["phase", "reason", "message"].map(|key| ours(&node, key));
        lines.push(format!("{}: {phase} {reason}: {message} {:?}", name_of(&node), marks(&node)));
    }
    for lease in cluster.list(Kind::Lease).await? {
        lines.push(format!("{}: {} {}", name_of(&lease), lease["spec"], lease["metadata"]["annotations"]));
    }
    Ok(lines.join("\n"))
}
