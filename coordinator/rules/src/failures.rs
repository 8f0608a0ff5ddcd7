//! Which nodes have failed on the target, and whether that halts it.

use std::time::Duration;

use bootc_model::{
    cause::Reason,
    entry::{Entry, retry_of},
    image::{Digest, Target},
    object::Id,
    pool::{Halt, NodeFailure, Settings},
    record::is_new_retry,
    signal::signal,
    slot::{Lane, Outcome},
};
use jiff::Timestamp;

use crate::{context::Context, fleet::Fleet, holders::Holder, member::Member, rollout::RolloutState};

/// How long a failure counts against a digest that the whole pool has run.
const LATE_FAILURE_COUNTS_FOR: Duration = Duration::from_secs(24 * 3600);

/// A host cannot tell an outage of the API server from a broken network, and rolls back for either. We can.
pub fn excuse_outages(cx: Context, fleet: Fleet) -> Entry {
    let entry = fleet.entry;
    let is_excused = |member: &&Member| {
        let failure =
            member.node.record().zip(fleet.target()).and_then(|(record, target)| record.failure_on(target.digest()));
        let too_late =
            failure.is_some_and(|it| matches!(it.cause.reason, Reason::RolledBack | Reason::VerificationTimedOut));
        too_late && member.slot.is_some_and(|slot| cx.long_outage(slot, &entry.policy).is_some())
    };
    let new =
        fleet.members.iter().filter(|member| member.has_failures).filter(is_excused).map(|member| &member.node.id.uid);
    let earlier = entry.excused.iter().filter(|uid| cx.world.nodes.get(uid).is_some());
    Entry { excused: earlier.chain(new.filter(|uid| !entry.excused.contains(uid))).cloned().collect(), ..entry.clone() }
}

pub fn count(cx: Context, fleet: Fleet, rollout: RolloutState) -> RolloutState {
    let Some(digest) = fleet.target().map(Target::digest) else { return rollout };
    let rollout = without_cleared(cx, fleet, rollout);
    let on_nodes = fleet
        .members
        .iter()
        .filter_map(|member| Some(of_member(member, reason(cx, fleet, &rollout, member, digest)?, cx.clock.now)));
    let lost = fleet.holders.iter().filter_map(|holder| of_lost_node(holder, digest, cx.clock.now));
    let mut rollout = Vec::from_iter(on_nodes.chain(lost)).into_iter().fold(rollout, RolloutState::with_failure);
    // Those that an earlier release counted have no date.
    rollout.failures.iter_mut().for_each(|failure| _ = failure.since.get_or_insert(cx.clock.now));

    let established = fleet.is_established(&rollout);
    let (counted, rollout) = if established { without_lapsed(cx, rollout) } else { (rollout.failures.len(), rollout) };
    // One failure says little against an image that the whole pool has run.
    let settings = fleet.pool.settings.as_ref().ok().filter(|_| counted > usize::from(established));
    let halt = rollout.halt.clone().or_else(|| reason_to_halt(fleet, settings?, &rollout, counted)).or(fleet
        .pool
        .rejected
        .contains(digest)
        .then_some(Halt::Rejected));
    RolloutState { halt, ..rollout }
}

pub fn of_member(member: &Member, reason: Reason, now: Timestamp) -> NodeFailure {
    let Id { name, uid, .. } = member.node.id.clone();
    NodeFailure {
        uid,
        name,
        reason: reason.into(),
        retry: member.node.retry.clone(),
        since: Some(now),
        joining: member.gated,
    }
}

fn of_lost_node(Holder { slot, lost, .. }: &Holder, digest: &Digest, now: Timestamp) -> Option<NodeFailure> {
    let reason = lost.clone().filter(|_| slot.image.as_ref().is_some_and(|image| image.digest == *digest))?.into();
    let (uid, name) = (slot.node_uid.clone(), slot.node.clone());
    Some(NodeFailure { uid, name, reason, retry: None, since: Some(now), joining: slot.lane == Lane::Join })
}

/// Why the node has failed on `digest`, if it has.
fn reason(cx: Context, fleet: Fleet, rollout: &RolloutState, member: &Member, digest: &Digest) -> Option<Reason> {
    let node = &*member.node;
    let reported = || {
        let failure = member.has_failures.then(|| node.record()?.failure_on(digest))??;
        (!retry_of(node, Some(fleet.entry)).asked_since(&failure.retry)).then(|| failure.cause.reason.clone())
    };
    let is_excused = || {
        member.slot.is_some_and(|slot| slot.excused.is_some())
            || signal(node, cx.world.claim_of(node), cx.clock.now).is_some_and(|signal| signal.clears_image)
    };
    let is_canary = || rollout.trial().is_some_and(|canary| canary.nodes.contains(&node.id.uid));
    reported()
        .or((member.timed_out_on == Some(digest) && !is_excused()).then_some(Reason::RebootTimedOut))
        .or((member.has_turned_unhealthy() && is_canary()).then_some(Reason::CanaryUnhealthy))
        .or(brings_skew(cx, fleet, member).then_some(Reason::KubeletSkew))
}

/// Whether it has just come back with a kubelet that the API server does not support, and that others did not have
/// before. A control-plane node's image may bring the API server along.
fn brings_skew(cx: Context, fleet: Fleet, member: &Member) -> bool {
    let is_back = member.slot.is_some_and(|slot| slot.outcome == Some(Outcome::Updated)) && member.runs_target;
    let Some(Ok(api_server)) = cx.world.api_server else { return false };
    let peers = || fleet.members.iter().filter(|other| other.slot.is_none() && !other.skip && !other.control_plane);
    // The last node has only updated ones to compare with.
    let had_it = |other: &Member| {
        other.node.kubelet == member.node.kubelet && (!other.runs_target || peers().all(|it| it.runs_target))
    };
    is_back
        && !member.control_plane
        && !fleet.is_deployed()
        && member.node.kubelet.is_some_and(|kubelet| kubelet.skew_from(api_server).is_some())
        && !peers().any(had_it)
}

/// A failure ends with a retry on its node, or when a node that ran out of time is verified after all.
fn without_cleared(cx: Context, fleet: Fleet, mut rollout: RolloutState) -> RolloutState {
    let is_retried =
        |it: &NodeFailure| cx.world.nodes.get(&it.uid).is_some_and(|node| is_new_retry(&node.retry, &it.retry));
    let is_disproved = |it: &NodeFailure| {
        matches!(Reason::from(it.reason.as_str()), Reason::RebootTimedOut | Reason::VerificationTimedOut)
            && fleet.members.iter().any(|member| member.node.id.uid == it.uid && member.vouches_for_target())
    };
    let cleared = rollout.failures.extract_if(.., |it| is_retried(it) || is_disproved(it)).count();
    if cleared > 0 { rollout.resumed() } else { rollout }
}

/// Also says how many still count. A joiner's counts without its Node, which an autoscaler soon replaces.
fn without_lapsed(cx: Context, mut rollout: RolloutState) -> (usize, RolloutState) {
    let exists = |failure: &NodeFailure| cx.world.nodes.get(&failure.uid).is_some();
    let counts = |failure: &NodeFailure| {
        let recent = failure.since.is_none_or(|since| !cx.clock.elapsed(since, LATE_FAILURE_COUNTS_FOR));
        recent && (exists(failure) || failure.joining)
    };
    let counted = rollout.failures.iter().filter(|failure| counts(failure)).count();
    rollout.halt.take_if(|_| counted < rollout.failures.len() || counted == 1);
    rollout.failures.retain(|failure| counts(failure) || exists(failure));
    (counted, rollout)
}

fn reason_to_halt(fleet: Fleet, settings: &Settings, rollout: &RolloutState, counted: usize) -> Option<Halt> {
    let failed = |member: &&Member| rollout.has_failed(&member.node.id.uid);
    let is_blocked = |lane| {
        let stuck = fleet.members.iter().filter(|it| it.is_stuck() && it.slot.is_some_and(|slot| slot.lane == lane));
        stuck.filter(failed).count() >= fleet.cap(lane, settings).max(1)
    };
    let left = Vec::from_iter(
        fleet.members.iter().filter(|member| !member.skip && (!member.runs_target || member.is_stuck())),
    );

    if rollout.failed_as(Reason::KubeletSkew).next().is_some() {
        Some(Halt::Failures("its kubelet is outside Kubernetes' skew policy".to_owned()))
    } else if rollout.unfit().next().is_some() {
        Some(Halt::Failures("pods crash on it".to_owned()))
    } else if settings.canary.is_some() && rollout.trial().is_some() {
        Some(Halt::CanaryFailed)
    } else if counted >= settings.max_failures {
        Some(Halt::Failures(format!("it reached maxFailures ({})", settings.max_failures)))
    } else if is_blocked(Lane::Update) || is_blocked(Lane::Join) {
        Some(Halt::SlotsHeld)
    } else {
        (!left.is_empty() && left.iter().all(failed)).then_some(Halt::AllFailed)
    }
}
