//! What a pool asks of a node beyond Ready: active units, conditions, and answered hooks.

use std::time::Duration;

use bootc_shared::{
    image::Digest,
    names::HOOK_PREFIX,
    record::Stage,
    report::{Cause, Reason},
    slot::Outcome,
    targets::{Entry, Hold, Membership, Policy},
    text::some_of,
    time::after,
};

use super::{Pass, Snapshot};

/// Units send no event, so they are polled while they matter.
const UNIT_POLL: Duration = Duration::from_secs(2);

/// The units whose state the next decision may need.
pub fn units_to_check(seen: &Snapshot) -> &[String] {
    let update = seen.node.update();
    match (update, seen.targets.present().map(|targets| targets.membership(&seen.node.labels))) {
        (Some(update), _) if !matches!(update.stage, Stage::Protecting | Stage::Draining) => &update.policy.units,
        (None, Some(Membership::Member(pool))) if is_soaking(seen, pool) => &pool.policy.units,
        _ => &[],
    }
}

fn is_soaking(seen: &Snapshot, pool: &Entry) -> bool {
    let ended = seen.node.record().and_then(|record| record.ended.as_ref());
    pool.hold == Some(Hold::Canary) && ended.is_some_and(|ending| ending.outcome == Outcome::Updated)
}

impl Pass<'_> {
    /// The first health check that does not pass. Unknown health is not good health.
    pub(super) fn ailment(&mut self, policy: &Policy) -> Option<String> {
        if !policy.units.is_empty() {
            self.clock.reached(after(self.clock.now, UNIT_POLL));
        }
        let inactive = some_of(policy.units.iter().filter(|unit| !self.seen.active_units.contains(unit)));
        if !inactive.is_empty() {
            return Some(format!("These units are not active: {inactive}."));
        }
        policy.node_conditions.iter().find_map(|wanted| {
            let status = self.seen.node.conditions.get(&wanted.kind).unwrap_or("missing");
            (status != wanted.status)
                .then(|| format!("The Node's condition {} is {status}, and must be {}.", wanted.kind, wanted.status))
        })
    }

    /// A canary is watched through its soak. The pass that ends its update has just checked it.
    pub(super) fn canary_ailment(&mut self, pool: &Entry) -> Option<Cause> {
        let at_rest = self.seen.node.record().is_some_and(|record| record.update.is_none());
        if !at_rest || !is_soaking(self.seen, pool) {
            return None;
        }
        self.ailment(&pool.policy).map(|ailment| Reason::HealthCheckFailed.because(ailment))
    }

    /// Whether the node, if it has been updated, keeps its protection for a soak.
    pub(super) fn is_canary(&self) -> bool {
        !self.seen.node.skip && self.pool().is_some_and(|pool| pool.is_tried_on(&self.ours.report))
    }

    /// An answer is for one attempt, and the next must ask again.
    pub(super) fn void_answers(&mut self, hooks: &[String]) {
        self.ours.hooks.retain(|hook, _| !hooks.contains(hook));
    }

    pub(super) fn unanswered_hook(&self, kind: &str, hooks: &[String], digest: &Digest) -> Option<Cause> {
        let waiting = hooks.iter().find(|hook| self.ours.hooks.get(*hook) != Some(digest))?;
        Some(
            Reason::WaitingForHook.because(format!(
                "The node waits for its {kind} hook: annotate it with {HOOK_PREFIX}{waiting}={digest}"
            )),
        )
    }
}
