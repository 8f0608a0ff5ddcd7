//! Pools of one node, and what hosts and the history show of a rollout.

use jiff::Timestamp;
use promises::{History, HostEvent};
use simhost::HostEventKind;

use crate::support::*;

/// A node for the pool of this name, which [`create_pool_for`] makes.
pub fn node_in(pool: &str, name: &str) -> NodeSpec {
    NodeSpec::new(name).label("pool", pool)
}

/// A node for a pool of the same name.
pub fn loner(name: &str) -> NodeSpec {
    node_in(name, name)
}

pub fn cluster_of(nodes: impl IntoIterator<Item = NodeSpec>) -> Options {
    Options { nodes: nodes.into_iter().collect(), ..Options::default() }
}

pub async fn create_pool_for(s: &Scenario, pool: &str, reference: &str, extra: Value) -> Result<Object> {
    s.create_named_pool(pool, json!({"pool": pool}), reference, extra).await
}

/// The part of a spec that lets nodes stage, and gives none of them a turn.
pub fn no_slots() -> Value {
    json!({"rollout": {"maxUnavailable": 0}})
}

/// The reference to a Secret in the product's namespace.
pub fn secret_ref(name: &str) -> Value {
    json!({"pullSecretRef": {"name": name, "namespace": NAMESPACE}})
}

/// Creates or replaces a pull secret for the testbed's registry.
pub async fn put_secret(s: &Scenario, name: &str, credentials: &Credentials) -> Result<()> {
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "namespace": NAMESPACE},
        "type": "kubernetes.io/dockerconfigjson",
        "stringData": {".dockerconfigjson": credentials.auth_json(s.registry().address())},
    });
    s.apply(&secret.to_string()).await
}

pub async fn wait_staged(s: &Scenario, node: &str, image: &Image) -> Result<Object> {
    s.wait(Kind::Node, node, "the image to be staged", |node| {
        node.ours("phase") == "Staged" && node.ours("staged-image") == image.reference()
    })
    .await
}

pub async fn wait_message(s: &Scenario, node: &str, text: &str) -> Result<Object> {
    s.wait(Kind::Node, node, &format!("a message with {text:?}"), |node| node.ours("message").contains(text)).await
}

/// Waits until a condition of the pool's present generation has this reason, and `text` in its message.
pub async fn wait_says(s: &Scenario, pool: &str, kind: &str, reason: &str, text: &str) -> Result<Object> {
    s.wait(Kind::Pool, pool, &format!("{kind}={reason} with {text:?}"), |pool| {
        let condition = pool.condition(kind);
        let says = condition["message"].as_str().is_some_and(|message| message.contains(text));
        pool.is_observed() && condition["reason"] == reason && says
    })
    .await
}

/// When the agent ran `bootc <verb>` on its host, each time with the last argument.
pub fn bootc_runs(s: &Scenario, node: &str, verb: &str) -> Result<Vec<(Timestamp, String)>> {
    let events = s.machine(node)?.host().events()?.into_iter();
    let runs = events.filter_map(|event| match event.kind {
        HostEventKind::Command { mut argv, by_hand: false } if argv.starts_with(&["bootc".into(), verb.into()]) => {
            Some((event.at, argv.pop()?))
        }
        _ => None,
    });
    Ok(runs.collect())
}

/// The references that the agent had its host pull, in order.
pub fn pulls(s: &Scenario, node: &str) -> Result<Vec<String>> {
    Ok(bootc_runs(s, node, "switch")?.into_iter().map(|(_, reference)| reference).collect())
}

/// For each boot since the installation's, whether it was soft.
pub fn boots(history: &History, node: &str) -> Vec<bool> {
    let boots = history.host_events(node).filter_map(|(_, event)| match event {
        HostEvent::Booted { soft, .. } => Some(*soft),
        _ => None,
    });
    boots.skip(1).collect()
}

/// Fails if the node was ever offered a slot, cordoned or rebooted by its agent.
pub fn ensure_undisturbed(history: &History, node: &str) -> Result<()> {
    ensure!(history.slots_of(node).next().is_none(), "{node} was offered a slot");
    ensure!(history.node(node).all(|(_, node, _)| node["spec"]["unschedulable"] != true), "{node} was cordoned");
    ensure!(history.reboots(node) == 0, "{node} was rebooted");
    Ok(())
}

/// What a command printed, if it succeeded.
pub async fn output_of(command: &mut tokio::process::Command) -> Result<String> {
    let output = command.output().await?;
    ensure!(output.status.success(), "{:?}: {}", command.as_std(), String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

pub async fn wait_target(s: &Scenario, pool: &str, image: &Image) -> Result<Object> {
    s.wait(Kind::Pool, pool, "its target", |pool| {
        pool.is_observed()
            && pool["status"]["targetDigest"] == image.digest
            && pool.condition("Degraded")["reason"] == "Healthy"
    })
    .await
}
