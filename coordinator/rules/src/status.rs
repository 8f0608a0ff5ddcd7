//! A pool's report as its status, and when that is written.

use std::time::Duration;

use bootc_model::{
    cause::Cause,
    pool::{Pool, PoolCondition, PoolStatus},
    text::{one_line, some_of},
    time::whole_seconds,
};
use jiff::Timestamp;

use crate::{
    context::Context,
    report::{Pace, PoolReport, Progress},
    step::Step,
};

/// Counts and messages are written at most this often; anything else at once.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

const MOST_GOOD_DIGESTS: usize = 50;

/// A condition's type, whether it is True, its reason and its message.
type Said = (&'static str, bool, (String, String));

impl PoolReport {
    /// What follows the status that `pool` has now.
    pub fn status(&self, pool: &Pool, now: Timestamp) -> PoolStatus {
        let (before, rollout) = (&pool.status, self.rollout.clone());
        let generation = if self.understood { pool.generation } else { before.observed_generation };
        let target_digest = self.target.as_ref().map(|it| it.digest().to_string()).or(before.target_digest.clone());
        // A digest that no node has run, or that is halted, must not pass for one that is trusted.
        let trusted = self.deployed && self.count(Progress::Updated) > 0 && rollout.halt.is_none();
        let deployed_digest = if trusted { &target_digest } else { &before.deployed_digest }.clone();
        let number = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
        let updating = [Progress::Pending, Progress::Staging, Progress::Staged, Progress::Rebooting];
        let good = [&self.previous_good, &self.last_good].into_iter().flatten().map(|image| image.digest.to_string());
        let mut good_digests = before.good_digests.clone();
        for digest in good.chain(deployed_digest.clone()) {
            good_digests.extend((!good_digests.contains(&digest)).then_some(digest));
        }
        good_digests.drain(..good_digests.len().saturating_sub(MOST_GOOD_DIGESTS));
        PoolStatus {
            observed_generation: generation,
            rollout_id: rollout.id,
            next_tag_resolution_time: self.next_lookup,
            update_available: !self.deployed && target_digest != deployed_digest,
            target_digest,
            deployed_digest,
            node_count: number(self.nodes.len()),
            updated_count: number(self.count(Progress::Updated)),
            updating_count: number(updating.map(|progress| self.count(progress)).iter().sum()),
            degraded_count: number(self.count(Progress::Degraded)),
            last_good_image: self.last_good.as_ref().map(ToString::to_string),
            previous_good_image: self.previous_good.as_ref().map(ToString::to_string),
            good_digests,
            refused: self.refusal.clone(),
            verified: self.verified.clone(),
            change: self.change.clone(),
            failures: rollout.failures,
            halt_reason: rollout.halt,
            earlier_halts: rollout.earlier_halts,
            // With no node left to defer, there is no point in following them.
            degraded_workloads: if self.deployed { Vec::new() } else { rollout.degraded },
            target_since: rollout.target_since,
            next_window_time: self.next_window,
            canary: rollout.canary,
            observed_retry: pool.retry.clone().or(before.observed_retry.clone()),
            waiting_for: self.waiting_for().cloned().collect(),
            conditions: conditions(before, generation, now, self.conditions()),
        }
    }

    fn waiting_for(&self) -> impl Iterator<Item = &Cause> {
        self.obstacles.iter().filter(|_| self.pace != Pace::AllUpdated).chain(&self.delays)
    }

    fn summary(&self) -> String {
        use crate::report::Progress::*;
        let [updated, pending, staging, staged, rebooting, degraded, skipped] =
            [Updated, Pending, Staging, Staged, Rebooting, Degraded, Skipped].map(|progress| self.count(progress));
        let mut summary = format!(
            "{updated}/{} updated; {pending} pending, {staging} staging, {staged} staged, {rebooting} rebooting, \
             {degraded} degraded",
            self.nodes.len()
        );
        summary.extend((skipped > 0).then(|| format!(", {skipped} skipped")));
        summary.extend(self.waiting_for().map(|cause| format!(". {}", cause.message)));
        summary
    }

    fn conditions(&self) -> [Said; 5] {
        let (pace, summary, up_to_date) = (<&str>::from(self.pace), self.summary(), self.pace == Pace::AllUpdated);
        let plain = |reason: &str, message: &str| (reason.to_owned(), message.to_owned());
        let (fault, stall) = (self.fault.as_ref().map(words), self.stall.as_ref().map(words));
        let (stalled, moving) = (self.stopped || stall.is_some(), !up_to_date && self.pace != Pace::Paused);
        // `UpToDate` keeps to bootc-operator's reasons; ours can be more exact.
        let first = self.obstacles.first().filter(|_| moving).map_or(plain(pace, ""), words);
        let empty = (up_to_date && self.nodes.is_empty()).then(|| {
            plain("NoNodesSelected", "The pool selects no node. Unless it has scaled to zero, check nodeSelector.")
        });
        [
            ("UpToDate", up_to_date, plain(pace, &summary)),
            ("Degraded", fault.is_some(), fault.clone().unwrap_or(plain("Healthy", ""))),
            (
                "Ready",
                up_to_date && fault.is_none(),
                fault.clone().or(stall.clone()).or(empty).unwrap_or(plain(&first.0, &summary)),
            ),
            ("Reconciling", moving && !stalled, first),
            ("Stalled", stalled, fault.filter(|_| self.stopped).or(stall).unwrap_or(plain(pace, ""))),
        ]
    }
}

pub fn while_deleting(pool: &Pool, awaited: &[&str], now: Timestamp) -> PoolStatus {
    let message =
        format!("The pool is being deleted, and is waiting for these nodes to be restored: {}.", some_of(awaited));
    let replaced = [("Ready", false), ("Reconciling", true), ("Stalled", false)];
    let said = replaced.map(|(kind, holds)| (kind, holds, ("Deleting".to_owned(), message.clone())));
    let kept = pool.status.conditions.iter().filter(|it| replaced.iter().all(|(kind, _)| it.kind != *kind));
    PoolStatus {
        observed_generation: pool.generation,
        next_tag_resolution_time: None,
        waiting_for: Vec::new(),
        conditions: kept.cloned().chain(conditions(&pool.status, pool.generation, now, said)).collect(),
        ..pool.status.clone()
    }
}

/// Only the conditions change, so whatever cannot be read stays as it is.
pub fn while_unreadable(pool: &Pool, cause: &Cause, now: Timestamp) -> PoolStatus {
    let pace = (<&str>::from(Pace::RolloutInProgress).to_owned(), cause.message.clone());
    let others = [("Degraded", true), ("Ready", false), ("Reconciling", false), ("Stalled", true)];
    let said = [("UpToDate", false, pace)].into_iter().chain(others.map(|(kind, holds)| (kind, holds, words(cause))));
    let conditions = conditions(&pool.status, pool.generation, now, said);
    PoolStatus { observed_generation: pool.generation, conditions, ..PoolStatus::default() }
}

pub fn write(cx: Context, pool: &Pool, status: PoolStatus) -> Option<Step> {
    let essence = |status: &PoolStatus| PoolStatus {
        node_count: 0,
        updated_count: 0,
        updating_count: 0,
        degraded_count: 0,
        waiting_for: Vec::new(),
        conditions: status.conditions.iter().map(|it| PoolCondition { message: String::new(), ..it.clone() }).collect(),
        ..status.clone()
    };
    let written = cx.memory.status_written.get(&pool.id.uid);
    let due = status != pool.status
        && (essence(&status) != essence(&pool.status)
            || written.is_none_or(|at| cx.clock.elapsed(*at, PROGRESS_INTERVAL)));
    due.then(|| Step::SetStatus(pool.id.clone(), Box::new(status)))
}

fn words(cause: &Cause) -> (String, String) {
    (cause.reason.to_string(), cause.message.clone())
}

fn conditions(
    before: &PoolStatus,
    generation: i64,
    now: Timestamp,
    said: impl IntoIterator<Item = Said>,
) -> Vec<PoolCondition> {
    let condition = |(kind, holds, (reason, message)): Said| {
        let status = if holds { "True" } else { "False" };
        let unchanged = before.condition(kind).filter(|condition| condition.status == status);
        PoolCondition {
            kind: kind.to_owned(),
            status: status.to_owned(),
            reason,
            message: one_line(&message, 8000),
            last_transition_time: unchanged.map_or(whole_seconds(now), |condition| condition.last_transition_time),
            observed_generation: generation,
        }
    };
    said.into_iter().map(condition).collect()
}
