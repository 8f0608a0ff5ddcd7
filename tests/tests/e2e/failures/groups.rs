//! Groups of nodes with a pool each, so that one testbed tells several stories, and questions about their past.

use jiff::Timestamp;
use promises::{History, HostEvent};

use crate::support::*;

const LOAD_BALANCER_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// For each name and size, the nodes `<name>-1` … `<name>-<size>`, labelled `group=<name>`.
pub fn groups(sizes: &[(&str, usize)]) -> Options {
    let nodes = sizes
        .iter()
        .flat_map(|&(name, size)| (1..=size).map(move |i| NodeSpec::new(&format!("{name}-{i}")).label("group", name)));
    Options { nodes: nodes.collect(), ..Options::default() }
}

/// Creates a pool named after the group, with `<group>-1` first in its queue.
pub async fn roll_out(s: &Scenario, group: &str, image: &Image, extra: Value) -> Result<()> {
    let first = format!("{group}-1");
    let mut others = s.machines().all();
    others.retain(|machine| machine.name() != first && machine.name().starts_with(&format!("{group}-")));
    let hold_others = |held| others.iter().try_for_each(|it| it.host().set_faults(|faults| faults.hold_pulls = held));

    hold_others(true)?;
    s.create_named_pool(group, json!({"group": group}), &image.reference(), extra).await?;
    if !others.is_empty() {
        s.wait(Kind::Node, &first, "staging to end", |node| !matches!(node.ours("phase"), "" | "Staging")).await?;
    }
    hold_others(false)
}

pub async fn set_cordon(s: &Scenario, node: &str, cordoned: bool) -> Result<()> {
    s.patch(Kind::Node, node, json!({"spec": {"unschedulable": cordoned}})).await.map(drop)
}

/// Lets a host that `hold_boot` kept off come up.
pub async fn release_boot(s: &Scenario, node: &str) -> Result<()> {
    set_faults(s, node, |faults| faults.hold_boot = false)?;
    s.machine(node)?.power_on().await
}

/// Binds a pod to the node that, once evicted, stays terminating until [`let_pod_end`].
pub async fn bind_lingering_pod(s: &Scenario, name: &str, node: &str) -> Result<()> {
    let spec = json!({"nodeName": node, "containers": [{"name": "app", "image": "app"}]});
    let metadata = json!({"name": name, "annotations": {NEVER_TERMINATES: "true", SAFE_TO_EVICT: "true"}});
    s.create(Kind::Pod, json!({"metadata": metadata, "spec": spec})).await.map(drop)
}

pub async fn let_pod_end(s: &Scenario, name: &str) -> Result<()> {
    s.annotate(Kind::Pod, name, NEVER_TERMINATES, None).await.map(drop)
}

pub async fn set_volumes(s: &Scenario, node: &str, attached: &[&str], in_use: &[&str]) -> Result<()> {
    let attached: Vec<_> = attached.iter().map(|name| json!({"name": name, "devicePath": ""})).collect();
    s.patch_status(Kind::Node, node, json!({"volumesAttached": attached, "volumesInUse": in_use})).await.map(drop)
}

/// What a Node calls the volume of [`run_daemon_pod`].
pub const DAEMON_VOLUME: &str = "kubernetes.io/csi/disk.example^daemon";

/// Runs a DaemonSet's pod, with one volume, on the node.
pub async fn run_daemon_pod(s: &Scenario, node: &str) -> Result<Object> {
    let (modes, size) = (json!(["ReadWriteOnce"]), json!({"storage": "1Gi"}));
    let csi = json!({"driver": "disk.example", "volumeHandle": "daemon"});
    for (kind, name, spec) in [
        ("PersistentVolume", "disk", json!({"accessModes": modes, "capacity": size, "csi": csi})),
        (
            "PersistentVolumeClaim",
            "daemon",
            json!({"accessModes": modes, "resources": {"requests": size}, "volumeName": "disk"}),
        ),
    ] {
        s.apply(&json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}).to_string())
            .await?;
    }
    let labels = json!({"app": "daemon"});
    let pod = json!({
        "nodeName": node,
        "containers": [{"name": "app", "image": "app"}],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "daemon"}}],
    });
    let set = json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": "daemon", "namespace": "default"},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    });
    s.apply(&set.to_string()).await?;
    eventually("the DaemonSet's pod", async || {
        let mut pods = s.list(Kind::Pod).await?.into_iter();
        Ok(pods.find(|pod| pod["metadata"]["labels"]["app"] == "daemon" && pod["status"]["phase"] == "Running"))
    })
    .await
}

pub async fn held_slot(s: &Scenario, node: &str) -> Result<Object> {
    slot_of(s, node).await?.with_context(|| format!("{node} holds no slot"))
}

pub async fn wait_not_ready(s: &Scenario, node: &str) -> Result<()> {
    s.wait(Kind::Node, node, "NotReady", |node| node.condition("Ready")["status"] != "True").await.map(drop)
}

pub async fn wait_updated(s: &Scenario, node: &str, image: &Image) -> Result<Object> {
    let updated = |node: &Object| node.ours("phase") == "UpToDate" && node.ours("booted-image") == image.reference();
    s.wait(Kind::Node, node, "its update", updated).await
}

/// Waits until the pool's account of its progress has all these words.
pub async fn wait_progress(s: &Scenario, pool: &str, words: &[&str]) -> Result<Object> {
    let says = |pool: &Object| {
        let message = pool.condition("UpToDate")["message"].as_str().unwrap_or_default();
        pool.is_observed() && words.iter().all(|word| message.contains(word))
    };
    s.wait(Kind::Pool, pool, &format!("{words:?}"), says).await
}

/// Waits until the node has, at some time, given this reason with all these words.
pub async fn wait_said(s: &Scenario, node: &str, reason: &str, words: &[&str]) -> Result<()> {
    until(&format!("{node} to report {reason} with {words:?}"), async || {
        let says =
            |it: &Object| it.ours("reason") == reason && words.iter().all(|word| it.ours("message").contains(word));
        Ok(versions(&s.history().await?, node).any(|(_, it)| says(&it)))
    })
    .await
}

pub async fn wait_probe(daemon: &Daemon, ready: bool) -> Result<()> {
    daemon.started().await?;
    until(&format!("readiness to be {ready}"), async || Ok(daemon.probe("/readyz").await?.is_success() == ready)).await
}

/// The name and reason of each of the pool's failures.
pub fn failures(pool: &Object) -> Vec<(&str, &str)> {
    let listed = pool["status"]["failures"].as_array().into_iter().flatten();
    listed.filter_map(|failure| failure["name"].as_str().zip(failure["reason"].as_str())).collect()
}

pub fn is_out_of_load_balancers(node: &Object) -> bool {
    node["metadata"]["labels"][LOAD_BALANCER_LABEL] == "true"
}

pub fn versions(history: &History, node: &str) -> impl Iterator<Item = (Timestamp, Object)> {
    history.node(node).map(|(at, node, _)| (at, Object(node.clone())))
}

/// Each slot that the node was granted, as it was created.
pub fn grants(history: &History, node: &str) -> Vec<(Timestamp, Object)> {
    let mut slots: Vec<_> = history.slots_of(node).map(|(at, slot, _)| (at, Object(slot.clone()))).collect();
    slots.dedup_by(|later, earlier| later.1.uid() == earlier.1.uid());
    slots
}

/// When the node's first cordon was lifted.
pub fn uncordoned_at(history: &History, node: &str) -> Result<Timestamp> {
    let mut from_cordon = versions(history, node).skip_while(|(_, node)| !node.is_cordoned());
    Ok(from_cordon.find(|(_, node)| !node.is_cordoned()).with_context(|| format!("{node} was never uncordoned"))?.0)
}

/// When the agent ran a command with this argument.
pub fn commands(history: &History, node: &str, word: &str) -> Vec<Timestamp> {
    let is_word = |arg: &String| arg.trim_end_matches(".target") == word;
    let matching = history
        .host_events(node)
        .filter(|(_, event)| matches!(event, HostEvent::Command { argv, by_hand: false } if argv.iter().any(is_word)));
    matching.map(|(at, _)| at).collect()
}
