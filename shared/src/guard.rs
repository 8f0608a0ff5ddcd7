//! Which pods keep their node from being drained. The agent obeys these rules, and `kubectl bootc plan` foretells them.

use std::time::Duration;

use crate::{
    names::DO_NOT_DISRUPT,
    pod::Pod,
    report::{Cause, Reason},
    targets::Policy,
    time::{Clock, parse_go_duration},
};

/// The Eviction API ignores `do-not-disrupt`, so honouring it is up to us.
pub fn blocking(pod: &Pod, policy: &Policy, clock: &mut Clock) -> Option<Cause> {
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
    (protected || selected).then(|| Reason::BlockingPod.because(format!("The node waits for pod {pod}, which {why}.")))
}

pub fn protection_span(value: &str) -> Option<Duration> {
    parse_go_duration(value).filter(|span| !span.is_zero())
}
