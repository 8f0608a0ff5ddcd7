//! What defers a node: each rule gives a cause, or nothing.

use std::time::Duration;

use bootc_shared::{
    claim::{Expiry, Ownership},
    guard::{blocking, protection_span, under_several_budgets, unmanaged},
    names::DO_NOT_DISRUPT,
    pod::Pod,
    pool::{DrainMode, OnDrainTimeout},
    report::{Cause, Reason},
    signal::{Signal, signal},
    stored::Stored,
    targets::{DEFAULT_DRAIN_TIMEOUT_SECONDS, Entry, Hold, Policy},
    text::one_line,
    time::after,
};

use super::Pass;

impl Pass<'_> {
    /// What keeps a staged node out of the queue.
    pub(super) fn blocker_before_start(&mut self, pool: &Entry) -> Option<Cause> {
        if self.signal().is_none()
            && let Some(ending) = &mut self.record.ended
        {
            ending.evicted = None;
        }
        let evicted = self.record.ended.as_ref().and_then(|ending| ending.evicted).unwrap_or(0);
        self.blocker(pool, evicted)
            .or_else(|| self.expires_too_soon(&pool.policy))
            .or_else(|| self.backing_off())
            .or_else(|| self.budget_in_the_way(pool))
            // Last, so that the coordinator knows that it hides nothing else.
            .or_else(|| self.outside_window(pool))
    }

    /// What forbids an update at any point before its commit, most important first.
    pub(super) fn blocker(&mut self, pool: &Entry, evicted: u32) -> Option<Cause> {
        self.autoscaler_blocker(evicted)
            .or_else(|| self.registration_blocker())
            .or_else(|| self.hold(pool))
            .or_else(|| self.rollback_queued())
            .or_else(|| self.blocking_pod(&pool.policy))
    }

    pub(super) fn signal(&self) -> Option<Signal> {
        signal(&self.seen.node, self.seen.ownership.claim(), self.clock.now)
    }

    pub(super) fn autoscaler_blocker(&self, evicted: u32) -> Option<Cause> {
        let Cause { reason, message } = self.signal()?.cause;
        let pods = if evicted == 1 { "pod" } else { "pods" };
        Some(reason.because(format!("{message} We had evicted {evicted} {pods} from it.")))
    }

    pub(super) fn registration_blocker(&self) -> Option<Cause> {
        match &self.seen.ownership {
            Ownership::Missing(name) => Some(Reason::NodeClaimMissing.because(format!(
                "The Node is owned by NodeClaim {name}, but no claim has that name and UID; Karpenter is probably \
                 removing it."
            ))),
            Ownership::Unknown(error) => Some(
                Reason::NodeClaimUnknown
                    .because(format!("Cannot tell what Karpenter is doing with this node: {error}")),
            ),
            Ownership::Claim(claim) if let Stored::Unreadable(problem) = &claim.record => {
                Some(Reason::RecordUnreadable.because(format!(
                    "The annotation bootc.dev/claim-record of NodeClaim {} {problem}.",
                    claim.id.name
                )))
            }
            Ownership::None | Ownership::NoCrd | Ownership::Claim(_) => (!self.is_registered())
                .then(|| Reason::WaitingForRegistration.because("Karpenter has not registered the node yet.")),
        }
    }

    fn hold(&self, pool: &Entry) -> Option<Cause> {
        let name = &pool.name;
        Some(match pool.hold_on(self.who())? {
            Hold::Paused => Reason::Paused.because(format!("The pool {name} is paused.")),
            Hold::Halted => Reason::RolloutHalted.because(format!(
                "The rollout of pool {name} has halted; it resumes on a new digest or bootc.dev/retry."
            )),
            Hold::TooYoung => Reason::ImageTooYoung
                .because(format!("The image is not yet as old as image.minAge of pool {name} asks.")),
            Hold::Unapproved => Reason::WaitingForApproval
                .because(format!("The pool {name} waits for its annotation bootc.dev/approved to name this digest.")),
            Hold::OtherPools => {
                Reason::WaitingForPools.because(format!("The pool {name} waits for the pools in its rollout.after."))
            }
            Hold::Canary => return None,
            Hold::Invalid => Reason::PoolInvalid
                .because(format!("The pool {name} cannot be used as it stands; its Degraded condition says why.")),
        })
    }

    pub(super) fn outside_window(&mut self, pool: &Entry) -> Option<Cause> {
        let until = pool.shut_until(self.who(), &mut self.clock)?;
        let opens = until.map_or("this agent does not know their time zone".to_owned(), |until| {
            format!("the next opens at {until}")
        });
        Some(Reason::OutsideWindow.because(format!("The windows of pool {} are shut; {opens}.", pool.name)))
    }

    pub(super) fn impossible_drain(&self, policy: &Policy) -> Option<Cause> {
        let mut pods = self.seen.pods.iter().flatten().filter(|_| !self.is_gated());
        pods.find_map(|pod| under_several_budgets(pod, &self.seen.budgets, policy))
    }

    fn budget_in_the_way(&mut self, pool: &Entry) -> Option<Cause> {
        if self.is_gated() || pool.policy.drain_mode == DrainMode::Skip {
            return None;
        }
        let mut counted = self.seen.pods.iter().flatten().flat_map(|pod| {
            self.seen.budgets.iter().filter(|budget| budget.counts(pod)).map(move |budget| (pod, budget))
        });
        // Karpenter would launch a node for the evicted pods, and Force does not need them to go.
        let alone =
            pool.alone && self.seen.node.claim.is_none() && pool.policy.on_drain_timeout != OnDrainTimeout::Force;
        let refusal = counted.find_map(|(pod, budget)| {
            let name = &budget.id.name;
            if alone && budget.needs_survivor {
                Some(Reason::DrainImpossible.because(format!(
                    "This is the cluster's only node, so the disruption budget {name} can never let pod {pod} go. \
                     Relax it, or set drain.mode to Skip."
                )))
            } else {
                // If it has all its pods, only an operator can open it, and that waits for the drain.
                (pool.policy.wait_for_budgets && !budget.allows_now && !budget.is_whole).then(|| {
                    Reason::WaitingForBudget
                        .because(format!("The disruption budget {name} would refuse to let pod {pod} go."))
                })
            }
        });
        let cause = self.impossible_drain(&pool.policy).or(refusal)?;
        // Watching every budget from every node would cost far more than asking again.
        self.clock.reached(after(self.clock.now, self.memory.jittered(6 * self.timers.eviction_retry_interval)));
        Some(cause)
    }

    fn rollback_queued(&self) -> Option<Cause> {
        self.facts()?.status.rollback_queued.then(|| {
            Reason::RollbackQueued
                .because("A rollback is queued on the host. Reboot into it, or cancel it with `bootc rollback`.")
        })
    }

    pub(super) fn blocking_pod(&mut self, policy: &Policy) -> Option<Cause> {
        let Some(pods) = &self.seen.pods else {
            return Some(Reason::BlockingPod.because("The node's pods have not been read yet."));
        };
        let blocked = pods.iter().find_map(|pod| blocking(pod, policy, &mut self.clock));
        blocked.or_else(|| pods.iter().filter(|_| !self.is_gated()).find_map(|pod| unmanaged(pod, policy)))
    }

    /// Karpenter ignores a value that it cannot parse, and so do we, but its author should know.
    pub(super) fn note_ignored_annotations(&mut self) {
        let ignored = |pod: &Pod| {
            let value = pod
                .do_not_disrupt
                .as_deref()
                .filter(|value| !matches!(*value, "true" | "false") && protection_span(value).is_none())?;
            Some(format!(
                "Pod {pod} has {DO_NOT_DISRUPT}={:?}, which is neither \"true\" nor a positive duration, and is \
                 ignored.",
                one_line(value, 40)
            ))
        };
        if let Some(note) = self.seen.pods.iter().flatten().find_map(ignored) {
            self.add_note(&note);
        }
    }

    /// Expiry cannot be blocked, and the replacement will need the update anyway.
    fn expires_too_soon(&mut self, policy: &Policy) -> Option<Cause> {
        let claim = self.seen.ownership.claim()?;
        let or_default = |limit: Option<Duration>, seconds: u32| limit.unwrap_or(Duration::from_secs(seconds.into()));
        let drain = if self.is_gated() {
            Duration::ZERO
        } else {
            or_default(policy.drain_timeout(), DEFAULT_DRAIN_TIMEOUT_SECONDS)
        };
        let longest = drain + policy.usual_reboot_timeout();
        let name = &claim.id.name;
        match &claim.expiry {
            Expiry::Never => None,
            Expiry::At(expiry) => {
                expiry.checked_sub(longest).ok().is_none_or(|latest| self.clock.reached(latest)).then(|| {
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

    fn backing_off(&mut self) -> Option<Cause> {
        let backoff = self.record.ended.as_ref()?.backoff.as_ref()?;
        let Cause { reason, message } = &backoff.cause;
        (!self.clock.reached(backoff.until))
            .then(|| reason.clone().because(format!("{message} The node queues again at {:.0}.", backoff.until)))
    }
}
