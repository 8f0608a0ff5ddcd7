//! The host's watchdog, which rolls it back if the agent never comes to confirm the update.

use bootc_model::{
    operation::{Operation, OperationKind},
    policy::Policy,
};

use crate::{
    context::Context,
    decision::Effect,
    host::{Arming, HostAction},
    seen::Seen,
};

/// Removes it instead, if the operation is to have none.
pub fn arm(cx: Context, operation: &Operation) -> Option<Effect> {
    let policy = &operation.policy;
    if !policy.watchdog || obstacle(cx.seen, policy).is_some() || leaves_bad_image(cx, operation) {
        return remove(cx.seen);
    }
    let arming = Arming::new(policy.reboot_timeout_seconds, &operation.to, &operation.from);
    (cx.seen.host.watchdog.armed.as_ref() != Some(&arming)).then_some(Effect::Host(HostAction::Arm(arming)))
}

pub fn remove(seen: &Seen) -> Option<Effect> {
    seen.host.watchdog.present.then_some(Effect::Host(HostAction::Disarm))
}

/// Passes the reboot timeout on to a watchdog that is still counting.
pub fn follow_edited_timeout(cx: Context, operation: &Operation) -> Option<Effect> {
    let counts = cx.seen.host.watchdog.armed.as_ref().is_some_and(|armed| *armed != Arming::spent());
    let status = &cx.seen.facts()?.status;
    (counts && status.leads_back(&operation.to, &operation.from) && !status.rollback_queued)
        .then(|| arm(cx, operation))?
}

/// On the pool's way back, the image that we leave is the bad one, and nothing may return to it. A pool can also turn
/// back after an update has committed.
pub fn leaves_bad_image(cx: Context, operation: &Operation) -> bool {
    operation.kind == OperationKind::WayBack
        || cx.pool().is_some_and(|pool| pool.is_way_back_from(cx.who().uid, &operation.from))
}

/// Why the pool's watchdog cannot be armed on this host.
pub fn obstacle(seen: &Seen, policy: &Policy) -> Option<&'static str> {
    if !policy.watchdog {
        None
    } else if policy.reboot_timeout().is_none() {
        Some("The watchdog cannot be armed: rebootTimeoutSeconds is 0, so it would have no deadline.")
    } else {
        seen.host
            .watchdog
            .impossible
            .then_some("The watchdog cannot be armed: /etc is transient, and the image does not ship its units.")
    }
}
