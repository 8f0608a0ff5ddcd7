//! The state machine: which file in `states` has each state, and where each of its exits leads.

use std::ops::ControlFlow::{Break, Continue};

use bootc_model::{
    operation::{BootIdentity, Stage},
    slot::Outcome,
    time::Clock,
};
use jiff::Timestamp;

use crate::{
    context::Context,
    decision::{Decision, Effect, NodeChange},
    draft::{Draft, Stay, Step},
    gate,
    host::HostAction,
    memory::Memory,
    seen::Seen,
    state::State,
    states::{broken, drain, protect, reboot, rest, restore, roll_back, unknown, verify},
    timers::Timers,
    transition::{Fault, Leading, To},
    upkeep,
};

/// An effect is run only once the Node says all that its state wants said, so every intent is on record first.
pub fn decide(seen: &Seen, memory: &Memory, timers: &Timers, now: Timestamp) -> Decision {
    let (clock, stored) = (Clock::at(now), Draft::of(seen, gate::position(seen, memory, now)));
    let cx = Context { seen, memory, timers, clock: &clock, ours: &stored };
    let Stay { ours, effect } = upkeep::complete(cx, advance(cx.with(&upkeep::refresh(cx))));

    let verified =
        ours.operation().is_some_and(|it| matches!(it.stage, Stage::Restoring { outcome: Outcome::Updated, .. }));
    let (purpose, ours) = (ours.purpose, ours.into_ours(&seen.node.ours, now));
    if ours == seen.node.ours {
        return effect.map_or(Decision::Wait { until: clock.wake() }, Decision::Run);
    }
    let disarms_if_refused = verified && effect == Some(Effect::Host(HostAction::Disarm));
    Decision::WriteNode(Box::new(NodeChange { ours, purpose, disarms_if_refused }))
}

/// Each step towards a reboot is written before the next is considered. Those that give the node back share a write.
fn advance(cx: Context) -> Stay {
    match step(cx) {
        Break(stay) => stay,
        Continue((ours, to @ (To::Restoring(..) | To::AtRest))) => advance(cx.with(&to.enter(cx.with(&ours)))),
        Continue((ours, to)) => to.enter(cx.with(&ours)).then(None),
    }
}

/// `Restoring` is the one way out of an operation: it uncordons the node, lifts its protection and gives its slot
/// the outcome. After `Declined` the image stays staged and locked, and the node queues again once nothing holds it.
fn step(cx: Context) -> Step<To> {
    match State::of(cx) {
        State::Unknown(problem) => Break(unknown::step(cx, problem)),
        State::AtRest => rest::step(cx).leading(|exit| match exit {
            rest::Exit::Begin(operation) => To::Protecting(operation),
        }),
        State::Protecting(operation) => protect::step(cx, operation).leading(|exit| match exit {
            protect::Exit::Protected => To::Draining,
            protect::Exit::StandDown(cause) => To::Restoring(Outcome::Declined, cause),
            protect::Exit::Fail(cause) => To::Restoring(Outcome::Failed, cause),
        }),
        State::Draining(operation) => drain::step(cx, operation).leading(|exit| match exit {
            drain::Exit::Commit(boot) => To::Rebooting(boot),
            drain::Exit::StandDown(cause) => To::Restoring(Outcome::Declined, cause),
            drain::Exit::Fail(cause) => To::Restoring(Outcome::Failed, cause),
        }),
        State::Rebooting(operation, facts) => reboot::step(cx, operation, facts).leading(|exit| match exit {
            reboot::Exit::ImageLost(cause) => To::Restoring(Outcome::Declined, cause),
        }),
        State::Verifying { operation, left, since } => {
            verify::step(cx, operation, left, since).leading(|exit| match exit {
                verify::Exit::Concluded(outcome, cause) => To::Restoring(outcome, cause),
                verify::Exit::RollBack(boot) => To::RollingBack(boot),
                verify::Exit::NoWayBack => To::Broken(Fault::New(left.clone())),
            })
        }
        State::RollingBack { operation, failed, since } => {
            roll_back::step(cx, operation, failed, since).leading(|exit| match exit {
                roll_back::Exit::Back(cause) => To::Restoring(Outcome::Failed, cause),
                roll_back::Exit::NoWayBack => To::Broken(Fault::New(failed.clone())),
            })
        }
        State::Broken { operation, left, since } => {
            broken::step(cx, operation, left, since).leading(|exit| match exit {
                broken::Exit::Concluded(outcome, cause) => To::Restoring(outcome, cause),
                broken::Exit::Released(cause) => To::Restoring(Outcome::Failed, cause),
                broken::Exit::Retry => To::Verifying(left.clone()),
                broken::Exit::Mend(operation) => To::Protecting(operation),
            })
        }
        State::Restoring { operation, outcome, cause } => {
            restore::step(cx, operation, outcome, cause).leading(|exit| match exit {
                restore::Exit::Restored => To::AtRest,
                restore::Exit::StillBroken(operation) => To::Broken(Fault::Earlier(operation)),
                restore::Exit::WatchdogRebooted => To::Verifying(BootIdentity::default()),
                restore::Exit::WatchdogFired(boot) => To::RollingBack(boot),
            })
        }
    }
}
