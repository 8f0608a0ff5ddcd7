//! The sentences that follow a node's message. Nothing is decided on them.

use bootc_model::{
    cause::Reason,
    guard::protection_span,
    names::{DO_NOT_DISRUPT, GATE_TAINT},
    pod::Pod,
    policy::Policy,
    text::one_line,
};

use super::{staging, watchdog};
use crate::context::Context;

/// Mostly the ways in which a reboot that we did not ask for could change the OS.
pub fn of(cx: Context) -> Vec<String> {
    let retainted = (cx.ours.tainted && !cx.is_gated())
        .then(|| format!("Someone has put the taint {GATE_TAINT} back, so it is theirs to remove."));
    let rivals =
        cx.seen.node.rivals(&cx.ours.record.rivals).map(|rival| {
            format!("This node is also managed by {rival}, whose reboots take no slot; use only one of us.")
        });
    let queued = cx.seen.facts().is_some_and(|facts| facts.status.rollback_queued)
        && cx.ours.report.reason != Some(Reason::RollbackQueued);
    let queued = queued.then_some("A rollback is queued on the host, and the next reboot applies it.");
    let unlocked = match (cx.seen.staged(), cx.seen.our_staged()) {
        (Some(_), None) => Some("Someone else has staged an image on the host."),
        (_, Some(staged)) if staged.locked.is_none() || (staged.composefs && staged.locked == Some(false)) => {
            Some("This host cannot confirm a lock on a staged image, so any reboot may apply it.")
        }
        _ => None,
    };
    retainted.into_iter().chain(rivals).chain(queued.into_iter().chain(unlocked).map(str::to_owned)).collect()
}

pub fn while_staged(cx: Context, policy: &Policy) -> impl Iterator<Item = String> + use<> {
    let on_disk = staging::relies_on_rollback(cx.seen).then_some(
        "It cannot be staged anew, so the host will boot its previous deployment, with that one's /etc, and only the \
         watchdog that it has.",
    );
    let ignored = cx.seen.pods().iter().find_map(ignored_annotation);
    [on_disk.map(str::to_owned), ignored, watchdog::obstacle(cx.seen, policy).map(str::to_owned)].into_iter().flatten()
}

/// Karpenter ignores a value that it cannot parse, and so do we, but its author should know.
fn ignored_annotation(pod: &Pod) -> Option<String> {
    let value = pod.do_not_disrupt.as_deref();
    let value = value.filter(|value| !matches!(*value, "true" | "false") && protection_span(value).is_none())?;
    Some(format!(
        "Pod {pod} has {DO_NOT_DISRUPT}={:?}, which is neither \"true\" nor a positive duration, and is ignored.",
        one_line(value, 40)
    ))
}
