//! What defers a node: each rule gives a cause, or nothing.

use std::time::Duration;

use bootc_model::{
    cause::{Cause, Reason},
    claim::{Expiry, Ownership},
    entry::{Entry, Hold},
    guard::{blocking, under_several_budgets, unmanaged},
    policy::{DEFAULT_DRAIN_TIMEOUT_SECONDS, Policy},
    pool::{DrainMode, OnDrainTimeout},
    record::DrainBackoff,
    stored::Stored,
};

use crate::{context::Context, seen::Seen};

/// What keeps a staged node out of the queue. `evicted` counts the pods that its last drain took.
pub fn before_start(cx: Context, pool: &Entry, evicted: u32) -> Option<Cause> {
    before_commit(cx, pool, evicted)
        .or_else(|| expires_too_soon(cx, &pool.policy))
        .or_else(|| backing_off(cx))
        .or_else(|| budget_in_the_way(cx, pool))
        // Last, so that the coordinator knows that it hides nothing else.
        .or_else(|| outside_window(cx, pool))
}

/// What forbids an operation at any point before its commit, most important first.
pub fn before_commit(cx: Context, pool: &Entry, evicted: u32) -> Option<Cause> {
    autoscaler(cx, evicted)
        .or_else(|| registration(cx.seen))
        .or_else(|| hold(cx, pool))
        .or_else(|| rollback_queued(cx))
        .or_else(|| blocking_pod(cx, &pool.policy))
}

pub fn autoscaler(cx: Context, evicted: u32) -> Option<Cause> {
    let pods = if evicted == 1 { "pod" } else { "pods" };
    Some(cx.signal()?.cause.reworded(|signal| format!("{signal} We had evicted {evicted} {pods} from it.")))
}

pub fn registration(seen: &Seen) -> Option<Cause> {
    match &seen.ownership {
        Ownership::Missing(name) => Some(Reason::NodeClaimMissing.because(format!(
            "The Node is owned by NodeClaim {name}, but no claim has that name and UID; Karpenter is probably \
                 removing it."
        ))),
        Ownership::Unknown(error) => Some(
            Reason::NodeClaimUnknown.because(format!("Cannot tell what Karpenter is doing with this node: {error}")),
        ),
        Ownership::Claim(claim) if let Stored::Unreadable(problem) = &claim.record => Some(
            Reason::RecordUnreadable
                .because(format!("The annotation bootc.dev/claim-record of NodeClaim {} {problem}.", claim.id.name)),
        ),
        Ownership::None | Ownership::NoCrd | Ownership::Claim(_) => (!seen.is_registered())
            .then(|| Reason::WaitingForRegistration.because("Karpenter has not registered the node yet.")),
    }
}

/// A pool that we do not wholly understand may ask for a care that we would not take.
pub fn unsupported(pool: &Entry) -> Option<Cause> {
    let (name, what) = (&pool.name, pool.unsupported.as_ref()?);
    Some(Reason::AgentTooOld.because(format!(
        "This agent does not know {what} in the targets of pool {name}, so it holds the node. Upgrade the agent."
    )))
}

fn hold(cx: Context, pool: &Entry) -> Option<Cause> {
    let name = &pool.name;
    Some(match pool.hold_on(cx.who())? {
        Hold::Paused => Reason::Paused.because(format!("The pool {name} is paused.")),
        Hold::Halted => Reason::RolloutHalted
            .because(format!("The rollout of pool {name} has halted; it resumes on a new digest or bootc.dev/retry.")),
        Hold::TooYoung => {
            Reason::ImageTooYoung.because(format!("The image is not yet as old as image.minAge of pool {name} asks."))
        }
        Hold::Unapproved => Reason::WaitingForApproval
            .because(format!("The pool {name} waits for its annotation bootc.dev/approved to name this digest.")),
        Hold::OtherPools => {
            Reason::WaitingForPools.because(format!("The pool {name} waits for the pools in its rollout.after."))
        }
        Hold::Canary => return None,
        Hold::Invalid if let Some(reason) = pool.hold_reason.clone() => {
            reason.because(format!("The pool {name} is held; its conditions say why."))
        }
        Hold::Invalid => Reason::PoolInvalid
            .because(format!("The pool {name} cannot be used as it stands; its Degraded condition says why.")),
    })
}

pub fn outside_window(cx: Context, pool: &Entry) -> Option<Cause> {
    let until = pool.shut_until(cx.who(), cx.clock)?;
    let opens = until
        .map_or("this agent does not know their time zone".to_owned(), |until| format!("the next opens at {until}"));
    Some(Reason::OutsideWindow.because(format!("The windows of pool {} are shut; {opens}.", pool.name)))
}

pub fn impossible_drain(cx: Context, policy: &Policy) -> Option<Cause> {
    let mut pods = cx.seen.pods().iter().filter(|_| !cx.is_gated());
    pods.find_map(|pod| under_several_budgets(pod, &cx.seen.budgets, policy))
}

fn budget_in_the_way(cx: Context, pool: &Entry) -> Option<Cause> {
    if cx.is_gated() || pool.policy.drain_mode == DrainMode::Skip {
        return None;
    }
    let mut counted =
        cx.seen.pods().iter().flat_map(|pod| {
            cx.seen.budgets.iter().filter(|budget| budget.counts(pod)).map(move |budget| (pod, budget))
        });
    // Karpenter would launch a node for the evicted pods, and Force does not need them to go.
    let alone = pool.alone && cx.seen.node.claim.is_none() && pool.policy.on_drain_timeout != OnDrainTimeout::Force;
    let refusal = counted.find_map(|(pod, budget)| {
        let name = &budget.id.name;
        let cause = if alone && budget.needs_survivor {
            Reason::DrainImpossible.because(format!(
                "This is the cluster's only node, so the disruption budget {name} can never let pod {pod} go. Relax \
                 it, or set drain.mode to Skip."
            ))
        // If it has all its pods, only an operator can open it, and that waits for the drain.
        } else if pool.policy.wait_for_budgets && !budget.allows_now && !budget.is_whole {
            Reason::WaitingForBudget.because(format!("The disruption budget {name} would refuse to let pod {pod} go."))
        } else {
            return None;
        };
        Some(cause.about(budget.subject()))
    });
    let cause = impossible_drain(cx, &pool.policy).or(refusal)?;
    // Watching every budget from every node would cost far more than asking again.
    cx.clock.wake_in(cx.memory.jittered(6 * cx.timers.eviction_retry_interval));
    Some(cause)
}

fn rollback_queued(cx: Context) -> Option<Cause> {
    cx.seen.facts()?.status.rollback_queued.then(|| {
        Reason::RollbackQueued
            .because("A rollback is queued on the host. Reboot into it, or cancel it with `bootc rollback`.")
    })
}

pub fn blocking_pod(cx: Context, policy: &Policy) -> Option<Cause> {
    let Some(pods) = &cx.seen.pods else {
        return Some(Reason::BlockingPod.because("The node's pods have not been read yet."));
    };
    let blocked = pods.iter().find_map(|pod| blocking(pod, policy, cx.clock));
    blocked.or_else(|| pods.iter().filter(|_| !cx.is_gated()).find_map(|pod| unmanaged(pod, policy)))
}

/// Expiry cannot be blocked, and the replacement will need the update anyway.
fn expires_too_soon(cx: Context, policy: &Policy) -> Option<Cause> {
    let claim = cx.seen.claim()?;
    let or_default = |limit: Option<Duration>, seconds: u32| limit.unwrap_or(Duration::from_secs(seconds.into()));
    let drain =
        if cx.is_gated() { Duration::ZERO } else { or_default(policy.drain_timeout(), DEFAULT_DRAIN_TIMEOUT_SECONDS) };
    let longest = drain + policy.usual_reboot_timeout();
    let name = &claim.id.name;
    match &claim.expiry {
        Expiry::Never => None,
        Expiry::At(expiry) => {
            expiry.checked_sub(longest).ok().is_none_or(|latest| cx.clock.reached(latest)).then(|| {
                Reason::ExpiresSoon.because(format!(
                    "NodeClaim {name} expires at {expiry}, before an update would have to end by the pool's \
                         timeouts."
                ))
            })
        }
        Expiry::Malformed(value) => Some(Reason::NodeClaimUnknown.because(format!(
            "Cannot tell when NodeClaim {name} expires: its expireAfter, {value}, is not a duration."
        ))),
    }
}

fn backing_off(cx: Context) -> Option<Cause> {
    let DrainBackoff { cause, until, .. } = cx.ours.record.ended.as_ref()?.backoff.as_ref()?;
    (!cx.clock.reached(*until)).then(|| cause.reworded(|why| format!("{why} The node queues again at {until:.0}.")))
}
