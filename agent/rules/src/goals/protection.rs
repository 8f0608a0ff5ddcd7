//! Protecting the node from its autoscaler.

use bootc_model::{
    cause::{Cause, Reason},
    operation::Operation,
    owned::Field,
};

use crate::{context::Context, decision::Effect};

pub fn fields(cx: Context) -> &'static [Field] {
    if cx.seen.node.claim.is_some() { Field::KARPENTER } else { Field::CLUSTER_AUTOSCALER }
}

pub fn protect_claim(cx: Context) -> Option<Effect> {
    cx.seen.claim()?.protect().map(Effect::PatchClaim)
}

pub fn release_claim(cx: Context) -> Option<Effect> {
    cx.seen.claim()?.release().map(Effect::PatchClaim)
}

/// Karpenter decides from a cache, so it may still act on a node that was protected a moment ago.
pub fn has_settled(cx: Context, operation: &Operation) -> bool {
    cx.seen.node.claim.is_none() || cx.clock.elapsed(operation.started, cx.timers.protection_settle)
}

pub fn cause() -> Cause {
    Reason::Protecting.because("The node has its slot, and is being protected from its autoscaler.")
}
