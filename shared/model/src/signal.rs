//! The signs that an autoscaler is taking a node.

use jiff::Timestamp;

use crate::{
    cause::{Cause, Reason},
    claim::{Claim, Expiry},
    node::{Node, Taint},
};

const TERMINATION_HANDLER: &str = "aws-node-termination-handler/";
const INTERRUPTIONS: [&str; 3] = ["spot-itn", "asg-lifecycle-termination", "scheduled-maintenance"];

#[derive(Clone, Debug, PartialEq)]
pub struct Signal {
    pub cause: Cause,
    /// Whether the machine is going for a reason that no image can cause. Karpenter gives none for an
    /// interruption, so that is any deletion of its claim but a repair. Other autoscalers' repairs leave no mark.
    pub clears_image: bool,
}

/// The signal on a Node or its claim. None of them is ours to set or remove.
pub fn signal(node: &Node, claim: Option<&Claim>, now: Timestamp) -> Option<Signal> {
    let deleted = node.deleting || claim.is_some_and(|claim| claim.deleted_at.is_some() || claim.terminating);
    let given = claim.and_then(|claim| claim.disruption.as_deref());
    // Karpenter's clock stamps the deletion, so that time is better evidence than ours.
    let expired =
        claim.is_some_and(|claim| matches!(claim.expiry, Expiry::At(at) if at <= claim.deleted_at.unwrap_or(now)));
    let repaired = claim.is_some_and(|claim| claim.condemned) || matches!(given, Some("Unhealthy" | "Rebooting"));
    let subject = claim.map_or("the Node".to_owned(), |claim| format!("NodeClaim {}", claim.id.name));

    let cause = if let Some(reason) = given.filter(|reason| !reason.is_empty()) {
        Reason::from(reason).because(format!("Karpenter is disrupting {subject}: {reason}."))
    } else if deleted && repaired {
        Reason::Terminated.because(format!("The node is being terminated: Karpenter's repair is replacing {subject}."))
    } else if deleted && expired {
        Reason::Expired.because(format!("The node is being terminated: {subject} is past its expiry."))
    } else if deleted {
        Reason::Terminated.because(format!("The node is being terminated, and {subject} gives no reason."))
    } else if let Some(taint) = node.taints.iter().find(|taint| is_signal(taint)) {
        Reason::AutoscalerSignal.because(format!("An autoscaler is taking the node: it has the taint {}.", taint.key))
    } else if claim.is_some_and(|claim| claim.rebooting) {
        Reason::AutoscalerSignal.because(format!("Karpenter is rebooting {subject}."))
    } else {
        given?;
        Reason::AutoscalerSignal.because(format!("Karpenter is disrupting {subject}."))
    };
    let interrupted = node.taints.iter().filter_map(handler_event).any(|event| INTERRUPTIONS.contains(&event));
    let retired = cause.reason == Reason::Expired || claim.is_some_and(|claim| claim.deleted_at.is_some());
    Some(Signal { clears_image: interrupted || (retired && !repaired), cause })
}

fn handler_event(taint: &Taint) -> Option<&str> {
    taint.key.strip_prefix(TERMINATION_HANDLER)
}

fn is_signal(taint: &Taint) -> bool {
    match taint.key.as_str() {
        "karpenter.sh/disrupted" | "karpenter.sh/rebooting" | "ToBeDeletedByClusterAutoscaler" => {
            taint.effect == "NoSchedule"
        }
        _ => handler_event(taint)
            .is_some_and(|event| INTERRUPTIONS.contains(&event) || event == "rebalance-recommendation"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(node: &Node, claim: &Claim) -> Option<(String, bool)> {
        let now = Timestamp::from_second(1000).unwrap();
        signal(node, Some(claim), now).map(|signal| (signal.cause.reason.to_string(), signal.clears_image))
    }

    #[test]
    fn signals_on_the_node() {
        for (key, effect, clears_image) in [
            ("karpenter.sh/disrupted", "NoSchedule", Some(false)),
            ("karpenter.sh/rebooting", "NoSchedule", Some(false)),
            ("ToBeDeletedByClusterAutoscaler", "NoSchedule", Some(false)),
            ("aws-node-termination-handler/spot-itn", "NoSchedule", Some(true)),
            ("aws-node-termination-handler/asg-lifecycle-termination", "NoExecute", Some(true)),
            ("aws-node-termination-handler/scheduled-maintenance", "NoSchedule", Some(true)),
            ("aws-node-termination-handler/rebalance-recommendation", "PreferNoSchedule", Some(false)),
            ("DeletionCandidateOfClusterAutoscaler", "PreferNoSchedule", None),
            ("karpenter.sh/disrupted", "PreferNoSchedule", None),
        ] {
            let taints = vec![Taint { key: key.into(), effect: effect.into(), ..Taint::default() }];
            let found = verdict(&Node { taints, ..Node::default() }, &Claim::default());
            assert_eq!(found, clears_image.map(|clears| ("AutoscalerSignal".into(), clears)), "{key}");
        }
        assert_eq!(
            verdict(&Node { deleting: true, ..Node::default() }, &Claim::default()),
            Some(("Terminated".into(), false))
        );
    }

    #[test]
    fn signals_on_the_claim() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let given = |reason: &str| Claim { disruption: Some(reason.into()), ..Claim::default() };
        let deleted =
            |when, expiry| Claim { deleted_at: Some(at(when)), expiry: Expiry::At(at(expiry)), ..Claim::default() };
        for (claim, expected) in [
            (Claim { drifted: true, expiry: Expiry::At(at(1)), ..Claim::default() }, None),
            (given("Underutilized"), Some(("Underutilized", false))),
            (given("GarbageCollected"), Some(("GarbageCollected", false))),
            (given("Expired"), Some(("Expired", true))),
            (
                Claim { disruption: Some("SpotInterrupted".into()), ..deleted(900, 950) },
                Some(("SpotInterrupted", true)),
            ),
            (given(""), Some(("AutoscalerSignal", false))),
            (deleted(900, 900), Some(("Expired", true))),
            (deleted(900, 950), Some(("Terminated", true))),
            (Claim { condemned: true, ..deleted(900, 950) }, Some(("Terminated", false))),
            (Claim { condemned: true, ..deleted(900, 900) }, Some(("Terminated", false))),
            (Claim { condemned: true, ..Claim::default() }, None),
            (Claim { disruption: Some("Unhealthy".into()), ..deleted(900, 900) }, Some(("Unhealthy", false))),
            (Claim { terminating: true, ..Claim::default() }, Some(("Terminated", false))),
            (Claim { rebooting: true, ..Claim::default() }, Some(("AutoscalerSignal", false))),
        ] {
            assert_eq!(
                verdict(&Node::default(), &claim),
                expected.map(|(reason, clears)| (reason.into(), clears)),
                "{claim:?}"
            );
        }
    }
}
