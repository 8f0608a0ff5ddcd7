//! Ways to bring nodes in, to hold them up, and to tell from the history how they were admitted.

use std::collections::BTreeSet;

use promises::{Actor, Event, History};
use testbed::karpenter::ClaimSpec;

use crate::support::*;

/// A testbed with these nodes, and the images `v1` and `v2`.
pub fn cluster_of(nodes: impl IntoIterator<Item = NodeSpec>) -> Options {
    let images = ["v1", "v2"].map(ImageSpec::new).into();
    Options { nodes: nodes.into_iter().collect(), images, ..Options::default() }
}

pub fn gated_claim(node: &str, image: &str) -> ClaimSpec {
    ClaimSpec::new(NodeSpec::new(node).image(image)).gated()
}

/// Starts a Deployment of `replicas` pods, and waits until they run.
pub async fn deploy_web(s: &Scenario, replicas: usize) -> Result<()> {
    let labels = json!({"app": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": "web"}]}});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    s.create(Kind::Deployment, json!({"metadata": {"name": "web"}, "spec": spec})).await?;
    s.wait(Kind::Deployment, "web", "its pods", |web| web["status"]["readyReplicas"] == replicas).await.map(drop)
}

pub async fn set_role(s: &Scenario, node: &str, role: &str) -> Result<()> {
    s.patch(Kind::Node, node, json!({"metadata": {"labels": {"role": role}}})).await.map(drop)
}

pub async fn wait_admitted(s: &Scenario, node: &str) -> Result<Object> {
    s.wait(Kind::Node, node, "admission", |node| !node.is_gated() && node.ours("phase") == "UpToDate").await
}

pub fn hold_pulls(s: &Scenario, node: &str, held: bool) -> Result<()> {
    set_faults(s, node, |faults| faults.hold_pulls = held)
}

/// Keeps the host off once it reboots, until [`release_boot`].
pub fn hold_boot(s: &Scenario, node: &str) -> Result<()> {
    set_faults(s, node, |faults| faults.hold_boot = true)
}

pub async fn release_boot(s: &Scenario, node: &str) -> Result<()> {
    wait_off(s, node).await?;
    let machine = s.machine(node)?;
    machine.host().set_faults(|faults| faults.hold_boot = false)?;
    machine.power_on().await
}

/// The Node's versions, each with its writer.
pub fn versions_of(history: &History, node: &str) -> Vec<(Object, Actor)> {
    history.node(node).map(|(_, node, by)| (Object(node.clone()), by)).collect()
}

/// The image that the Node reported in each write by which we lifted its taint.
pub fn lifted_on(history: &History, node: &str) -> Vec<String> {
    let versions = versions_of(history, node);
    let lifts = versions.windows(2).filter(|pair| pair[0].0.is_gated() && !pair[1].0.is_gated() && pair[1].1.is_ours());
    lifts.map(|pair| pair[1].0.ours("booted-version").to_owned()).collect()
}

/// The lanes, `join` or `slot`, in which the node was offered a slot.
pub fn lanes_of<'a>(history: &'a History, node: &str) -> Vec<&'a str> {
    let names = history.slots_of(node).filter_map(|(_, slot, _)| slot["metadata"]["name"].as_str());
    let mut lanes: Vec<_> = names.filter_map(|name| name.rsplit('-').nth(1)).collect();
    lanes.dedup();
    lanes
}

/// The most join slots that existed at once.
pub fn widest_join_lane(history: &History) -> usize {
    let (mut held, mut widest) = (BTreeSet::new(), 0);
    let name = |slot: &Value| slot["metadata"]["name"].as_str().filter(|it| it.contains("-join-")).map(str::to_owned);
    for entry in &history.entries {
        match &entry.event {
            Event::Applied { kind: promises::Kind::Lease, object, .. } => held.extend(name(object)),
            Event::Deleted { kind: promises::Kind::Lease, object, .. } => {
                held.retain(|slot| Some(slot) != name(object).as_ref());
            }
            _ => {}
        }
        widest = widest.max(held.len());
    }
    widest
}

#[track_caller]
pub fn assert_admitted_as_it_came(history: &History, node: &str, image: &str) {
    assert_eq!(lifted_on(history, node), [image], "{node}");
    assert_eq!((lanes_of(history, node).len(), history.reboots(node)), (0, 0), "{node} took a slot or rebooted");
}

#[track_caller]
pub fn assert_updated_at_the_gate(history: &History, node: &str, image: &str) {
    assert_eq!(lifted_on(history, node), [image], "{node}");
    assert_eq!((lanes_of(history, node), history.reboots(node)), (vec!["join"], 1), "{node}");
    assert!(versions_of(history, node).iter().all(|(node, _)| !node.is_cordoned()), "{node} was cordoned");
    assert_eq!(history.evictions(node).count(), 0, "{node} was drained");
}
