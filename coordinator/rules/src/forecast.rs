//! The planner, run on a world that has not come about: how `kubectl bootc plan` looks ahead.

use std::collections::BTreeMap;

use bootc_model::{
    cause::Reason,
    feature::Feature,
    image::{Digest, Resolved, Target},
    names::POOL_FINALIZER,
    node::Node,
    object::Id,
    owned::Field,
    pool::{Ground, Pool, PoolStatus, Refusal, fingerprint},
    record::{Gate, Record},
    report::Phase,
    stored::Stored,
};
use jiff::Timestamp;

use crate::{
    report::{NodeReport, PoolReport, Turn},
    survey::{self, reports},
    world::{Lookup, World},
};

/// Puts `pool` in place of its namesake, as if it had been applied.
pub fn suppose(world: &mut World, mut pool: Pool) {
    let existing = world.pools.iter().find(|other| other.id.name == pool.id.name).cloned();
    pool.id = match &existing {
        Some(existing) => existing.id.clone(),
        None => Id { uid: format!("new-{}", pool.id.name), ..pool.id },
    };
    pool.finalizers = vec![POOL_FINALIZER.to_owned()];
    if let Some(existing) = existing {
        pool.paused |= existing.paused_by_annotation;
        pool.unreadable_status = existing.unreadable_status;
        (pool.status, pool.retry, pool.approved, pool.rejected, pool.expedited) =
            (existing.status, existing.retry, existing.approved, existing.rejected, existing.expedited);
    }
    world.pools.put(pool);
}

/// Takes `answers`, by pool name, for what the registries say. A tag that neither they nor the coordinator have
/// resolved is taken to be an image that no node runs. Returns the names of the pools that have such a tag.
pub fn suppose_answers(world: &mut World, answers: &BTreeMap<String, Resolved>, now: Timestamp) -> Vec<String> {
    survey::survey(world, now);
    let mut unresolved = Vec::new();
    for pool in world.pools.iter() {
        let Ok(settings) = &pool.settings else { continue };
        let refused = pool.status.refused.as_ref().filter(|refused| refused.source == settings.source);
        let answer = answers.get(&pool.id.name);
        // Only the coordinator checks signatures, and its verdict is for the signers that it knew.
        let stands = |refused: &Refusal| match refused.check {
            Ground::Signature => {
                pool.status.verified.as_ref().is_some_and(|it| it.signers == fingerprint(&settings.signers))
                    && answer.is_none_or(|it| it.digest.to_string() == refused.digest)
            }
            _ => answer.is_none(),
        };
        if refused.is_some_and(stands) {
            continue;
        }
        let published = world.lookups.get(&pool.id.uid).and_then(|lookup| lookup.resolved.clone());
        let known = answer.cloned().or(published).or(settings.image.digest.clone().map(Resolved::from));
        unresolved.extend(known.is_none().then(|| pool.id.name.clone()));
        let resolved =
            known.or_else(|| format!("sha256:{}", "0".repeat(64)).parse::<Digest>().ok().map(Resolved::from));
        world.lookups.insert(pool.id.uid.clone(), Lookup { resolved, signature: Some(Ok(())), ..Lookup::default() });
    }
    unresolved
}

/// The pool as it is, then the first `most` waves in which the planner would update
/// its nodes if every pull had ended and nothing held it. This uses the world up.
pub fn waves(mut world: World, pool_uid: &str, most: usize, now: Timestamp) -> Option<(PoolReport, Vec<Vec<String>>)> {
    let report = reports(&world, now).into_iter().find(|report| report.uid == pool_uid)?;
    let goal = report.way_back.clone().or(report.target.clone());
    let (Some(target), Some(mut pool)) = (goal, world.pools.get(pool_uid).cloned()) else {
        return Some((report, Vec::new()));
    };
    // The way back lasts only as long as the halt.
    if report.way_back.is_none() {
        let digest = Some(target.digest().to_string());
        let canary = pool.status.canary.clone().filter(|_| pool.status.target_digest == digest);
        let PoolStatus { refused, good_digests, .. } = pool.status;
        pool.status = PoolStatus { canary, target_digest: digest, refused, good_digests, ..PoolStatus::default() };
        (pool.rejected, pool.approved) = (Vec::new(), Some(target.digest().clone()));
    }
    (pool.paused, pool.expedited) = (false, Some(target.digest().clone()));
    if let Ok(settings) = &mut pool.settings {
        (settings.after, settings.prometheus, settings.pull_secret, settings.signers) = Default::default();
    }
    world.slots.replace(Vec::new());
    for NodeReport { node, .. } in &report.nodes {
        let uid = &node.id.uid;
        edit_node(&mut world, uid, |node| stage(node, pool_uid, &target));
    }

    let mut waves = Vec::new();
    while waves.len() < most {
        world.pools.put(pool.clone());
        let turns = reports(&world, now).into_iter().find(|report| report.uid == pool_uid)?.nodes;
        let granted = turns.iter().filter(|it| matches!(it.turn, Turn::Grant(_)));
        let wave: Vec<_> = granted
            .filter_map(|it| {
                edit_node(&mut world, &it.node.id.uid, |node| {
                    let report = &mut node.ours.report;
                    (report.booted_image, report.phase) = (Some(target.image.to_string()), Some(Phase::UpToDate));
                })
            })
            .collect();
        if wave.is_empty() {
            break;
        }
        waves.push(wave);
        pool.settings.iter_mut().for_each(|settings| settings.canary = None);
    }
    Some((report, waves))
}

/// Returns the node's name.
fn edit_node(world: &mut World, uid: &str, edit: impl FnOnce(&mut Node)) -> Option<String> {
    let mut node = world.nodes.get(uid)?.clone();
    edit(&mut node);
    let name = node.id.name.clone();
    world.nodes.put(node);
    Some(name)
}

/// Makes a node one that is admitted, at rest and staged, unless its host cannot be updated.
fn stage(node: &mut Node, pool_uid: &str, target: &Target) {
    if matches!(node.ours.report.reason, Some(Reason::NotBootcHost | Reason::LayeredPackages | Reason::BootcTooOld))
        || node.architecture().is_some_and(|architecture| target.lacks(architecture))
    {
        return;
    }
    let (updating, waiting_since) =
        node.record().map_or((false, None), |record| (record.operation.is_some(), record.waiting_since));
    node.ours = node.ours.undone(Field::ALL);
    node.ready |= updating;
    let (pool_uid, gate) = (Some(pool_uid.to_owned()), Some(Gate::Admitted { registered: true }));
    let waiting_since = if updating { None } else { waiting_since.or(Some(Timestamp::MAX)) };
    let (node_uid, features) = (node.id.uid.clone(), Feature::known());
    node.ours.record =
        Stored::Present(Record { node_uid, pool_uid, gate, waiting_since, features, ..Record::default() });
    let report = &mut node.ours.report;
    let phase =
        if report.booted_digest().is_some_and(|it| target.includes(&it)) { Phase::UpToDate } else { Phase::Staged };
    (report.phase, report.reason, report.desired_image) =
        (Some(phase), Some(Reason::WaitingForSlot), Some(target.image.to_string()));
}
