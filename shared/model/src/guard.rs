//! Which pods keep their node from being drained. The agent obeys these rules, and `kubectl bootc plan` foretells them.

use std::time::Duration;

use crate::{
    budget::Budget,
    cause::{Cause, Reason},
    job::Job,
    names::{DO_NOT_DISRUPT, SAFE_TO_EVICT},
    pod::{Controller, Pod},
    policy::Policy,
    pool::UnmanagedPods,
    text::some_of,
    time::{Clock, parse_go_duration},
};

/// Why a drain may not end a pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Guard {
    Marked,
    NoController,
    NoRetry,
}

impl std::fmt::Display for Guard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Marked => write!(f, "{SAFE_TO_EVICT} marks as not to be evicted"),
            Self::NoController => f.write_str("has no controller to bring it back"),
            Self::NoRetry => f.write_str("its Job may not run again"),
        }
    }
}

/// `neighbours` are the pods of its node. A Job that is not among `jobs` is taken to have no retry left.
pub fn guard(pod: &Pod, neighbours: &[Pod], jobs: &[Job], policy: &Policy) -> Option<Guard> {
    if !pod.needs_eviction() || !policy.spares_pods() {
        return None;
    }
    match (pod.safe_to_evict, &pod.controller) {
        (Some(false), _) => Some(Guard::Marked),
        (Some(true), _) | (None, Controller::Other(_)) => None,
        _ if policy.unmanaged_pods == UnmanagedPods::Evict => None,
        (None, Controller::None) => Some(Guard::NoController),
        (None, Controller::Job { uid, index_failures, .. }) => {
            let evicted = neighbours.iter().filter(|it| it.must_leave() && it.controller.uid() == Some(uid)).count();
            let replaced = jobs.iter().any(|job| job.id.uid == *uid && job.replaces(evicted, *index_failures));
            (!replaced).then_some(Guard::NoRetry)
        }
    }
}

/// A guarded pod that never ends by itself, so that waiting behind a cordon would be in vain.
pub fn unmanaged(pod: &Pod, policy: &Policy) -> Option<Cause> {
    let guard = guard(pod, &[], &[], policy).filter(|_| !pod.ends_by_itself)?;
    Some(
        Reason::UnmanagedPod
            .because(format!(
                "The node waits for pod {pod}, which {guard}. Delete it, or annotate it with {SAFE_TO_EVICT}=true"
            ))
            .about(pod.subject()),
    )
}

/// The Eviction API ignores `do-not-disrupt`, so honouring it is up to us.
pub fn blocking(pod: &Pod, policy: &Policy, clock: &Clock) -> Option<Cause> {
    if pod.finished || pod.terminating {
        return None;
    }
    let protected = match (pod.do_not_disrupt.as_deref(), pod.started) {
        (Some("true"), _) => true,
        (Some(text), started) => {
            protection_span(text).is_some_and(|span| started.is_none_or(|started| !clock.elapsed(started, span)))
        }
        (None, _) => false,
    };
    let selected = policy.blocking_pods.as_ref().is_some_and(|selector| selector.matches(&pod.labels));
    let why = if protected { format!("has {DO_NOT_DISRUPT}") } else { "matches drain.blockingPods".to_owned() };
    (protected || selected).then(|| {
        Reason::BlockingPod.because(format!("The node waits for pod {pod}, which {why}.")).about(pod.subject())
    })
}

pub fn protection_span(value: &str) -> Option<Duration> {
    parse_go_duration(value).filter(|span| !span.is_zero())
}

/// A pod that the API server refuses to evict whatever its budgets allow.
pub fn under_several_budgets(pod: &Pod, budgets: &[Budget], policy: &Policy) -> Option<Cause> {
    let names = Vec::from_iter(budgets.iter().filter(|budget| budget.applies_to(pod)).map(|budget| &budget.id.name));
    (names.len() > 1 && policy.spares_pods()).then(|| {
        let message = format!(
            "The disruption budgets {} select the same pod {pod}, and the API server evicts none that has more than \
             one. Change their selectors.",
            some_of(names)
        );
        Reason::DrainImpossible.because(message).about(pod.subject())
    })
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::pool::{DrainMode, OnDrainTimeout};

    #[test]
    fn what_a_drain_may_not_end() {
        let bare = Pod { controller: Controller::None, ..Pod::default() };
        let marked = Pod { safe_to_evict: Some(false), ..Pod::default() };
        let controller = Controller::Job { name: "a".into(), uid: "a".into(), index_failures: 0 };
        let of_job = Pod { controller, ..Pod::default() };
        let policies = [
            Policy::default(),
            Policy { unmanaged_pods: UnmanagedPods::Evict, ..Policy::default() },
            Policy { drain_mode: DrainMode::Skip, ..Policy::default() },
            Policy { on_drain_timeout: OnDrainTimeout::Force, ..Policy::default() },
        ];
        for (pod, guarded) in [
            (Pod::default(), [false; 4]),
            (Pod { safe_to_evict: Some(true), ..bare.clone() }, [false; 4]),
            (Pod { safe_to_evict: Some(true), ..of_job.clone() }, [false; 4]),
            (Pod { finished: true, ..bare.clone() }, [false; 4]),
            (Pod { terminating: true, ..marked.clone() }, [false; 4]),
            (Pod { stays: true, ..bare.clone() }, [false; 4]),
            (bare, [true, false, false, false]),
            (of_job, [true, false, false, false]),
            (marked, [true, true, false, false]),
        ] {
            assert_eq!(policies.each_ref().map(|policy| guard(&pod, &[], &[], policy).is_some()), guarded, "{pod:?}");
        }
    }
}
