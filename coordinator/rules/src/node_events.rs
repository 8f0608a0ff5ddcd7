//! What one change to a Node means, for Events and metrics.

use bootc_model::{
    cause::Reason,
    claim::Claim,
    node::Node,
    operation::Stage,
    pool::RolloutId,
    record::Gate,
    report::Phase,
    signal::signal,
    slot::Outcome,
    time::between,
    watch::{self, Change, Watched},
};
use jiff::Timestamp;

use super::events::Event;
use crate::{events::Transition, world::World};

/// For a change that `world` has yet to take in. Each is looked at, because a round may see only the last of several.
pub fn of_change(world: &World, change: &Change, now: Timestamp) -> Vec<Transition> {
    let Change::Node(Watched::Event(event)) = change else { return Vec::new() };
    let (before, after) = match &**event {
        watch::Event::Apply(node) | watch::Event::InitApply(node) if world.nodes.is_newer(node) => {
            (world.nodes.get(&node.id.uid), Some(node))
        }
        watch::Event::Delete(node) => (Some(node), None),
        _ => (None, None),
    };
    let pool = after.and_then(|node| world.pools.get(node.record()?.pool_uid.as_ref()?));
    let rollout = pool.map(|pool| pool.status.rollout_id).unwrap_or_default();
    before.map(|before| of_node(before, after, world.claim_of(before), rollout, now)).unwrap_or_default()
}

/// `after` is `None` if the Node was deleted, and `before` is then its last state.
fn of_node(
    before: &Node,
    after: Option<&Node>,
    claim: Option<&Claim>,
    rollout: RolloutId,
    now: Timestamp,
) -> Vec<Transition> {
    let Some(pool) = before.ours.report.pool.clone().or(after.and_then(|after| after.ours.report.pool.clone())) else {
        return Vec::new();
    };
    let Some(after) = after else { return Vec::from_iter(lost(before, claim, pool, now)) };
    let (old, new) = (&before.ours.report, &after.ours.report);
    let stage = |node: &Node| Some(node.operation()?.stage.clone());
    let gate = |node: &Node| node.record()?.gate.clone();
    let updated = stage(before).is_some()
        && after
            .record()
            .and_then(|record| record.ended.as_ref())
            .is_some_and(|ending| ending.outcome == Outcome::Updated);
    let mut transitions = Vec::new();
    let mut took = |step, start: Option<Timestamp>| {
        transitions.extend(start.map(|start| Transition::Took { pool: pool.clone(), step, time: between(start, now) }))
    };

    if (old.phase, new.phase) == (Some(Phase::Staging), Some(Phase::Staged)) {
        took("staging", old.since);
    }
    match (stage(before), stage(after)) {
        (Some(Stage::Draining), Some(Stage::Committed { .. })) if !after.is_gated() => took("drain", old.since),
        (Some(Stage::Committed { at, .. }), Some(Stage::Restoring { outcome: Outcome::Updated, .. })) => {
            took("reboot", Some(at))
        }
        // A joining node has no drain to undo, so it ends its update in one write.
        (Some(Stage::Committed { at, .. }), None) if updated => took("reboot", Some(at)),
        _ => {}
    }
    let admitted = match (gate(before), gate(after)) {
        (Some(Gate::Closed { since }), Some(Gate::Admitted { .. })) => Some(since),
        _ => None,
    };
    took("gate", admitted);

    let message = new.message.clone().unwrap_or_default();
    let mut tell = |reason: String, warns, message: &str| {
        transitions.push(Transition::Event(Event::on_node(after, rollout, reason, warns, message)))
    };
    match new.phase.filter(|_| old.phase != new.phase || old.desired_image != new.desired_image) {
        Some(phase @ (Phase::Staging | Phase::Staged | Phase::Draining | Phase::Rebooting)) => {
            tell(phase.to_string(), false, &message)
        }
        Some(Phase::UpToDate) if updated => {
            tell(
                "Updated".to_owned(),
                false,
                &format!("The node runs {}.", new.booted_image.as_deref().unwrap_or_default()),
            );
        }
        Some(Phase::Failed) => tell("UpdateFailed".to_owned(), true, &message),
        Some(Phase::UpToDate | Phase::Verifying | Phase::Unmanaged) | None => {}
    }
    if admitted.is_some() || (before.ours.tainted && !after.ours.tainted && gate(before).is_none()) {
        tell("Admitted".to_owned(), false, "The taint bootc.dev/os-not-ready is lifted.");
    }
    // bootc-operator's reasons, where it has one.
    match new.reason.as_ref().filter(|_| old.reason != new.reason) {
        Some(Reason::PdbBlocked) => tell("DrainBlockedByPDB".to_owned(), true, &message),
        Some(Reason::DrainTimedOut) => tell("DrainFailed".to_owned(), true, &message),
        Some(reason) if reason.is_fault() || *reason == Reason::RollingBack => tell(reason.to_string(), true, &message),
        _ => {}
    }
    transitions
}

/// A node that an autoscaler took while we were updating it, or had just stood down for it.
fn lost(node: &Node, claim: Option<&Claim>, pool: String, now: Timestamp) -> Option<Transition> {
    let record = node.record()?;
    let evicted =
        record.operation.as_ref().map(|operation| operation.evicted).or_else(|| record.ended.as_ref()?.evicted)?;
    Some(Transition::Lost { pool, reason: signal(node, claim, now)?.cause.reason, evicted })
}

#[cfg(test)]
mod tests {

    use std::time::Duration;

    use bootc_model::{
        operation::OperationId,
        pool::RolloutId,
        record::{Ending, Record},
        stored::Stored,
    };

    use super::*;
    use crate::events::Transition;

    fn node(phase: Phase, reason: Reason) -> Node {
        let mut node = Node::default();
        let report = &mut node.ours.report;
        (report.pool, report.phase, report.reason, report.since) =
            (Some("workers".into()), Some(phase), Some(reason), Some(Timestamp::UNIX_EPOCH));
        node
    }

    #[test]
    fn a_change_is_told_once_and_a_repeat_not_at_all() {
        let now = Timestamp::from_second(90).unwrap();
        let (staging, staged) = (node(Phase::Staging, Reason::Pulling), node(Phase::Staged, Reason::WaitingForSlot));
        let took = Transition::Took { pool: "workers".into(), step: "staging", time: Duration::from_secs(90) };
        assert_eq!(
            of_node(&staging, Some(&staged), None, RolloutId::default(), now),
            [took, Transition::Event(Event::on_node(&staged, RolloutId::default(), "Staged".into(), false, ""))]
        );
        assert_eq!(of_node(&staged, Some(&staged), None, RolloutId::default(), now), []);
    }

    #[test]
    fn only_a_node_that_we_had_begun_on_is_lost() {
        let claim = Claim { disruption: Some("Drifted".into()), ..Claim::default() };
        for evicted in [None, Some(3)] {
            let mut node = node(Phase::Staged, Reason::AutoscalerSignal);
            let ended =
                Some(Ending { operation: OperationId::default(), outcome: Outcome::Declined, evicted, backoff: None });
            node.ours.record = Stored::Present(Record { ended, ..Record::default() });
            let lost =
                evicted.map(|evicted| Transition::Lost { pool: "workers".into(), reason: "Drifted".into(), evicted });
            assert_eq!(
                of_node(&node, None, Some(&claim), RolloutId::default(), Timestamp::UNIX_EPOCH),
                Vec::from_iter(lost)
            );
        }
    }
}
