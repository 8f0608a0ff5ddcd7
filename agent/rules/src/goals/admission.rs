//! When the gate's taint is lifted.

use std::time::Duration;

use bootc_model::{cause::Reason, entry::Entry, record::Gate};

use crate::{context::Context, decision::Purpose, draft::Draft, gate};

/// Lifts it if the node has earned that, or has waited as long as its pool allows.
pub fn admit(cx: Context, pool: &Entry) -> Draft {
    let (node, mut ours) = (&cx.seen.node, cx.draft());
    let earned = runs_accepted_image(cx, pool) || (pool.policy.admit_on_timeout && has_timed_out(cx, pool));
    // Ready outlives the boot that posted it by most of a minute.
    let ready = node.ready && cx.seen.facts().is_none_or(|facts| facts.system.boot.id == node.boot_id);
    if !(matches!(ours.record.gate, Some(Gate::Closed { .. })) && earned && ready && cx.seen.is_registered()) {
        return ours;
    }
    (ours.tainted, ours.record.gate) = (false, Some(gate::admitted(cx.seen)));
    ours.in_order_to(Purpose::Admit)
}

pub fn runs_accepted_image(cx: Context, pool: &Entry) -> bool {
    let booted = cx.seen.facts().and_then(|facts| facts.status.booted.as_ref());
    booted.is_some_and(|booted| pool.accepted().any(|image| booted.runs(image)))
}

/// Puts an expired wait in front of whatever else the node has said.
pub fn report_timeout(cx: Context, pool: &Entry) -> Draft {
    if !has_timed_out(cx, pool) {
        return cx.draft();
    }
    let report = &cx.ours.report;
    // The coordinator grants a slot on `WaitingForSlot` alone.
    let reason =
        report.reason.clone().filter(|reason| *reason == Reason::WaitingForSlot).unwrap_or(Reason::JoinTimedOut);
    let why = report.message.as_deref().unwrap_or_default();
    cx.draft().say_still(reason.because(format!("The node is still gated after join.timeout. {why}")))
}

fn has_timed_out(cx: Context, pool: &Entry) -> bool {
    match (&cx.ours.record.gate, pool.policy.join_timeout_seconds) {
        (Some(Gate::Closed { since }), Some(seconds)) => cx.clock.elapsed(*since, Duration::from_secs(seconds.into())),
        _ => false,
    }
}
