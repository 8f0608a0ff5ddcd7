//! What a person with kubectl can do to the objects that are the product's.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Evidence, Scene};
use crate::cluster::{Kind, LEADER_LEASE, TARGETS, eventually, name_of, ours, say};
use crate::outcome::{OUT_OF_BALANCERS, PROTECTION, marks};

const RECORD: &str = "bootc.dev/record";
const GARBAGE: [&str; 3] = ["", r#"{"version":1,"nodeUid":"#, r#"{"version":1,"pools":7}"#];

async fn slot_of(scene: &Scene<'_>) -> Result<Option<String>> {
    let leases = scene.cluster.list(Kind::Lease).await?;
    Ok(leases.iter().find(|lease| lease["spec"]["holderIdentity"] == scene.node).map(|it| name_of(it).to_owned()))
}

async fn delete(scene: &Scene<'_>, kind: Kind, name: &str) -> Evidence {
    Ok(scene.cluster.delete(kind, name).await?.then(|| format!("{name} was deleted")))
}

async fn damage(scene: &Scene<'_>, kind: Kind, name: &str, patch: Value) -> Evidence {
    Ok(scene.cluster.patch(kind, name, patch.clone()).await?.then(|| format!("{name} was patched with {patch}")))
}

pub async fn delete_slot(scene: &Scene<'_>) -> Evidence {
    let Some(slot) = slot_of(scene).await? else { return Ok(None) };
    delete(scene, Kind::Lease, &slot).await
}

pub async fn damage_slot(scene: &Scene<'_>) -> Evidence {
    let Some(slot) = slot_of(scene).await? else { return Ok(None) };
    let patch = scene.pick(&[
        json!({"metadata": {"annotations": {"bootc.dev/image": "garbage"}}}),
        json!({"metadata": {"annotations": {"bootc.dev/outcome": "Updated"}}}),
        json!({"metadata": {"annotations": null}}),
        json!({"metadata": {"labels": {"bootc.dev/node-uid": "garbage"}}}),
        json!({"metadata": {"labels": {"bootc.dev/pool-uid": "garbage"}}}),
        json!({"spec": {"holderIdentity": "garbage"}}),
        json!({"spec": null}),
    ]);
    damage(scene, Kind::Lease, &slot, patch).await
}

/// Nobody finds the Lease any more, but it keeps its name, and so stops every grant.
pub async fn unlabel_slot(scene: &Scene<'_>) -> Evidence {
    let Some(slot) = slot_of(scene).await? else { return Ok(None) };
    let damaged = damage(scene, Kind::Lease, &slot, json!({"metadata": {"labels": null}})).await?;
    scene.release().await?;
    between_updates(scene).await?;
    say(format_args!("  Remedy: deleting the Lease {slot}, which has no labels"));
    scene.cluster.delete(Kind::Lease, &slot).await?;
    Ok(damaged)
}

pub async fn delete_leader_lease(scene: &Scene<'_>) -> Evidence {
    delete(scene, Kind::Lease, LEADER_LEASE).await
}

pub async fn damage_leader_lease(scene: &Scene<'_>) -> Evidence {
    let patch = scene.pick(&[json!({"spec": {"holderIdentity": "garbage"}}), json!({"spec": null})]);
    damage(scene, Kind::Lease, LEADER_LEASE, patch).await
}

pub async fn delete_targets(scene: &Scene<'_>) -> Evidence {
    delete(scene, Kind::ConfigMap, TARGETS).await
}

pub async fn damage_targets(scene: &Scene<'_>) -> Evidence {
    damage(scene, Kind::ConfigMap, TARGETS, json!({"data": {"targets.json": scene.pick(&GARBAGE)}})).await
}

pub async fn damage_record(scene: &Scene<'_>) -> Evidence {
    let patch = json!({"metadata": {"annotations": {RECORD: scene.pick(&GARBAGE)}}});
    let damaged = damage(scene, Kind::Node, scene.node, patch).await?;
    let reported = scene.node_says(&["RecordUnreadable"]).await?;
    say(format_args!("  Remedy: deleting the damaged record of {}", scene.node));
    delete_record(scene).await?;
    Ok(damaged.filter(|_| reported))
}

/// With its record the agent forgets what it set on the Node, which a person then has to undo.
pub async fn delete_record(scene: &Scene<'_>) -> Evidence {
    let Scene { cluster, node: name, .. } = scene;
    let deleted = damage(scene, Kind::Node, name, json!({"metadata": {"annotations": {RECORD: null}}})).await?;
    scene.release().await?;
    loop {
        let node = between_updates(scene).await?;
        let version = &node["metadata"]["resourceVersion"];
        let metadata =
            json!({"resourceVersion": version, "labels": {OUT_OF_BALANCERS: null}, "annotations": {PROTECTION: null}});
        if marks(&node).is_empty() {
            return Ok(deleted);
        }
        if cluster.patch(Kind::Node, name, json!({"metadata": metadata, "spec": {"unschedulable": null}})).await? {
            say(format_args!("  Remedy: removing from {name} {}", marks(&node).join(", ")));
            return Ok(deleted);
        }
    }
}

async fn between_updates(scene: &Scene<'_>) -> Result<Value> {
    eventually("a node's update to end", async || {
        let node = scene.cluster.get(Kind::Node, scene.node).await?;
        Ok(Some(node).filter(|node| !["Draining", "Rebooting", "Verifying"].contains(&ours(node, "phase"))))
    })
    .await
}
