//! Carrying out one step, and taking its result into the world.

use bootc_coordinator_rules::{Memory, Step, Timers, Transition, World, of_pool};
use bootc_k8s::{ApiError, Apis, ownership};
use bootc_model::{claim::Ownership, names, pool::PoolStatus, slot::SlotChange, stored, targets::Targets, time::after};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;
use tracing::info;

use crate::pods;

/// What the leader's steps read and change.
pub struct Writer<'a> {
    pub apis: Apis,
    pub world: World,
    pub memory: Memory,
    /// What has happened and has not been told yet.
    pub transitions: Vec<Transition>,
    pub timers: &'a Timers,
    began: (Timestamp, Instant),
}

impl<'a> Writer<'a> {
    pub fn new(apis: Apis, timers: &'a Timers) -> Self {
        let (world, memory, transitions) = Default::default();
        Self { apis, world, memory, transitions, timers, began: (Timestamp::now(), Instant::now()) }
    }

    /// The time as it would be had nobody set the clock, so that no deadline jumps.
    pub fn now(&self) -> Timestamp {
        after(self.began.0, self.began.1.elapsed())
    }

    pub async fn write(&mut self, step: Step) -> Result<(), ApiError> {
        let now = self.now();
        let Self { apis, world, memory, .. } = self;
        match step {
            Step::ListSlots => {
                world.slots.replace(apis.slots.list().await?);
                world.slots_in_doubt = false;
            }
            Step::CopyCredentials(copies) => match world.copies.only().cloned() {
                Some(secret) if copies.is_empty() => {
                    apis.copies.delete(&secret.id).await?;
                    world.copies.remove(&secret.id.uid);
                }
                Some(secret) => world.copies.put(
                    apis.copies
                        .patch(&secret.id, json!({"data": replacing(json!(secret.data), json!(copies))}))
                        .await?,
                ),
                None => {
                    world.copies.put(apis.copies.create(&object("Secret", names::PULL_SECRETS, json!(copies))).await?)
                }
            },
            Step::Publish(targets) => {
                let mut object = object(
                    "ConfigMap",
                    names::TARGETS_CONFIG_MAP,
                    json!({names::TARGETS_KEY: stored::to_json(&targets)}),
                );
                object["metadata"]["annotations"] = json!({names::NODE_COUNT: world.nodes.count().to_string()});
                let written = match world.targets.only() {
                    Some(map) => apis.targets.patch(&map.id, object).await?,
                    None => apis.targets.create(&object).await?,
                };
                log_excuses(world, &targets);
                world.targets.put(written);
                info!(pools = targets.pools.len(), "published the targets");
            }
            Step::SetFinalizers(pool, finalizers) => {
                let written = apis.pools.patch(&pool, json!({"metadata": {"finalizers": finalizers}})).await?;
                // The answer to removing the last finalizer is the object as it was before.
                if written.deleting { world.pools.remove(&pool.uid) } else { world.pools.put(written) }
            }
            Step::SetStatus(pool, status) => {
                let before = world.pools.get(&pool.uid).map(|pool| pool.status.clone()).unwrap_or_default();
                let written = apis.pools.patch_status(&pool, replacing(json!(before), json!(status))).await?;
                let was_readable = world.pools.get(&pool.uid).is_none_or(|pool| pool.unreadable_status.is_none());
                let pruned = was_readable && written.status != *status;
                world.pools.put(written);
                // A failure that cannot be stored cannot halt anything, so nothing more is granted.
                if pruned {
                    return Err(ApiError::other(
                        "store a pool's status",
                        "the API server drops part of it; apply this release's CRD",
                    ));
                }
                memory.status_written.insert(pool.uid.clone(), now);
                log_changes(&pool.name, &before, &status);
                self.transitions.extend(of_pool(&pool, &before, &status));
            }
            Step::Grant(offer) => {
                // A create that fails may still have landed.
                world.slots_in_doubt = true;
                world.slots.put(apis.slots.create(&offer.lease(self.timers.slot_duration, Timestamp::now())).await?);
                world.slots_in_doubt = false;
                info!(slot = offer.name, node = offer.node, image = %offer.image, "granted");
            }
            Step::ReadHolder(slot) => {
                match apis.nodes.get(&slot.node).await?.filter(|node| node.id.uid == slot.node_uid) {
                    Some(node) => world.nodes.put(node),
                    None => world.nodes.remove(&slot.node_uid),
                }
                memory.holder_read.insert(slot.id.uid.clone(), slot.id.version.clone());
            }
            Step::ConfirmNode(node) => {
                if apis.nodes.get(&node.name).await?.is_none_or(|fresh| fresh.id != node) {
                    return Err(ApiError::outdated(&format!("stand in for the agent of {}", node.name)));
                }
            }
            Step::Excuse(slot, why) => {
                world.slots.put(apis.slots.patch(&slot, SlotChange::Excuse(why).patch(now)).await?)
            }
            Step::ReadWorkloads { scope, baselines, locate } => {
                let found = pods::standings(&apis.client, &baselines, locate).await;
                let now = self.now();
                baselines.iter().zip(found).for_each(|(it, found)| self.memory.note_workload(&scope, it, found, now));
            }
            Step::PollWork { pool, trial, updated, others } => {
                let found = pods::work(&apis.client, &updated, &others).await.map_err(|error| error.to_string());
                let now = self.now();
                self.memory.note_work(pool, trial, found, now);
            }
            Step::Free { slot, why } => {
                apis.slots.delete(&slot.id).await?;
                world.slots.remove(&slot.id.uid);
                memory.note_freed(&slot.node_uid, &why, self.timers, now);
                info!(slot = slot.id.name, node = slot.node, ?why, "freed");
            }
            Step::StandIn { node, ours, why } => {
                if let Ownership::Claim(claim) = ownership(&apis.client, node.claim.as_ref()).await?
                    && let Some(patch) = claim.release()
                {
                    world.claims.put(apis.claims.patch(&claim.id, patch).await?);
                }
                if let Some(patch) = node.patch(&ours) {
                    world.nodes.put(apis.nodes.patch(&node.id, patch).await?);
                }
                info!(node = node.id.name, "standing in for an agent that is gone: {why}");
            }
        }
        Ok(())
    }
}

fn object(kind: &str, name: &str, data: Value) -> Value {
    let labels = json!({"app.kubernetes.io/managed-by": "bootc-coordinator"});
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": labels}, "data": data})
}

/// A merge patch keeps the keys that it does not mention, so those that went are set to null, at any depth.
fn replacing(old: Value, mut new: Value) -> Value {
    if let (Value::Object(old), Value::Object(new)) = (old, &mut new) {
        for (key, old) in old {
            let field = new.entry(key).or_insert(Value::Null);
            *field = replacing(old, field.take());
        }
    }
    new
}

fn log_excuses(world: &World, targets: &Targets) {
    for entry in &targets.pools {
        let is_new = |uid: &&String| world.entry(&entry.uid).is_none_or(|old| !old.excused.contains(uid));
        for node in entry.excused.iter().filter(is_new).filter_map(|uid| world.nodes.get(uid)) {
            tracing::warn!(node = node.id.name, "it ran out of time while the API server was away, and may try again");
        }
    }
}

fn log_changes(pool: &str, before: &PoolStatus, status: &PoolStatus) {
    if before.target_digest != status.target_digest {
        info!(pool, digest = status.target_digest, rollout = %json!(status.rollout_id), "new target");
    }
    for failure in status.failures.iter().filter(|failure| !before.failures.contains(failure)) {
        tracing::warn!(pool, node = failure.name, reason = failure.reason, "a node failed");
    }
    let ready = |status: &PoolStatus| status.condition("Ready").cloned();
    if let Some(now) = ready(status).filter(|now| ready(before).is_none_or(|before| before.reason != now.reason)) {
        info!(pool, reason = now.reason, "{}", now.message);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_that_went_is_removed_at_any_depth() {
        let patch =
            replacing(json!({"a": 1, "canary": {"passed": true}, "gone": {"b": 1}}), json!({"a": 2, "canary": {}}));
        assert_eq!(patch, json!({"a": 2, "canary": {"passed": null}, "gone": null}));
    }
}
