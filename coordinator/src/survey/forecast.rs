//! The planner, run on a world that has not come about: how `kubectl bootc plan` looks ahead.

use bootc_shared::{
    api::Id,
    image::{Digest, Target},
    names::POOL_FINALIZER,
    node::Node,
    owned::Field,
    pool::PoolStatus,
    record::{Gate, Record},
    report::{Phase, Reason},
    stored::Stored,
};
use jiff::Timestamp;

use crate::{
    lookups::Lookup,
    plan::{PoolView, Verdict},
    pool::Pool,
    registry::Resolved,
    world::World,
};

impl World {
    /// Puts `pool` in place of its namesake, as if it had been applied. A tag that
    /// has not been resolved is taken to be an image that no node runs; then this returns false.
    pub fn suppose(&mut self, mut pool: Pool, now: Timestamp) -> bool {
        let existing = self.pools.iter().find(|other| other.id.name == pool.id.name).cloned();
        pool.id = match &existing {
            Some(existing) => existing.id.clone(),
            None => Id { uid: format!("new-{}", pool.id.name), ..pool.id },
        };
        pool.finalizers = vec![POOL_FINALIZER.to_owned()];
        if let Some(existing) = existing {
            pool.paused |= existing.paused_by_annotation;
            (pool.status, pool.retry, pool.approved, pool.rejected, pool.expedited) =
                (existing.status, existing.retry, existing.approved, existing.rejected, existing.expedited);
        }
        let (uid, named) =
            (pool.id.uid.clone(), pool.settings.as_ref().ok().and_then(|settings| settings.image.digest.clone()));
        self.pools.put(pool);
        self.survey(now);
        let known = self.lookups.get(&uid).is_some_and(|lookup| lookup.resolved.is_some());
        if !known {
            let digest = named.clone().or_else(|| format!("sha256:{}", "0".repeat(64)).parse::<Digest>().ok());
            let resolved = digest.map(|digest| Resolved { digest, platforms: Vec::new() });
            self.lookups.insert(uid, Lookup { resolved, ..Lookup::default() });
        }
        known || named.is_some()
    }

    /// The pool as it is, then the first `most` waves in which the planner would update
    /// its nodes if every pull had ended and nothing held it. This uses the world up.
    pub fn waves(mut self, pool_uid: &str, most: usize, now: Timestamp) -> Option<(PoolView, Vec<Vec<String>>)> {
        let view = self.views(now).into_iter().find(|view| view.uid == pool_uid)?;
        let (Some(target), Some(mut pool)) = (view.target.clone(), self.pools.get(pool_uid).cloned()) else {
            return Some((view, Vec::new()));
        };
        let canary =
            pool.status.canary.clone().filter(|_| pool.status.target_digest == Some(target.digest().to_string()));
        pool.status = PoolStatus { canary, target_digest: Some(target.digest().to_string()), ..PoolStatus::default() };
        (pool.paused, pool.rejected, pool.approved, pool.expedited) =
            (false, None, Some(target.digest().clone()), Some(target.digest().clone()));
        if let Ok(settings) = &mut pool.settings {
            (settings.after, settings.prometheus, settings.pull_secret) = Default::default();
        }
        self.slots.replace(Vec::new());
        for (uid, _) in &view.nodes {
            self.edit_node(uid, |node| stage(node, pool_uid, &target));
        }

        let mut waves = Vec::new();
        while waves.len() < most {
            self.pools.put(pool.clone());
            let verdicts = self.views(now).into_iter().find(|view| view.uid == pool_uid)?.nodes;
            let granted = verdicts.iter().filter(|(_, verdict)| matches!(verdict, Verdict::Grant(_)));
            let wave: Vec<_> = granted
                .filter_map(|(uid, _)| {
                    self.edit_node(uid, |node| node.ours.report.booted_image = Some(target.image.to_string()))
                })
                .collect();
            if wave.is_empty() {
                break;
            }
            waves.push(wave);
            pool.settings.iter_mut().for_each(|settings| settings.canary = None);
        }
        Some((view, waves))
    }

    /// Returns the node's name.
    fn edit_node(&mut self, uid: &str, edit: impl FnOnce(&mut Node)) -> Option<String> {
        let mut node = self.nodes.get(uid)?.clone();
        edit(&mut node);
        let name = node.id.name.clone();
        self.nodes.put(node);
        Some(name)
    }
}

/// Makes a node one that is admitted, at rest and staged, unless its host cannot be updated.
fn stage(node: &mut Node, pool_uid: &str, target: &Target) {
    if matches!(node.ours.report.reason, Some(Reason::NotBootcHost | Reason::LayeredPackages | Reason::BootcTooOld)) {
        return;
    }
    let (updating, waiting_since) =
        node.record().map_or((false, None), |record| (record.update.is_some(), record.waiting_since));
    node.ours = node.ours.undone(Field::ALL);
    node.ready |= updating;
    let (pool_uid, gate) = (Some(pool_uid.to_owned()), Some(Gate::Admitted { registered: true }));
    let waiting_since = if updating { None } else { waiting_since.or(Some(Timestamp::MAX)) };
    node.ours.record =
        Stored::Present(Record { node_uid: node.id.uid.clone(), pool_uid, gate, waiting_since, ..Record::default() });
    let report = &mut node.ours.report;
    (report.phase, report.reason, report.desired_image) =
        (Some(Phase::Staged), Some(Reason::WaitingForSlot), Some(target.image.to_string()));
}
