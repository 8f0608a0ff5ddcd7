//! Entering a state. Nothing else changes an operation's stage.

use bootc_model::{
    cause::Cause,
    operation::{BootIdentity, Operation, Stage},
    owned::Field,
    record::Record,
    report::Phase,
    slot::Outcome,
};

use crate::{
    context::Context,
    decision::Purpose,
    draft::{Draft, Step},
    goals::{eviction, protection},
};

pub enum To {
    Protecting(Box<Operation>),
    Draining,
    /// The commit. These three have the boot that the node is to leave, or has left.
    Rebooting(BootIdentity),
    Verifying(BootIdentity),
    RollingBack(BootIdentity),
    Broken(Fault),
    Restoring(Outcome, Cause),
    AtRest,
}

pub enum Fault {
    New(BootIdentity),
    /// The operation that left the node broken before.
    Earlier(Box<Operation>),
}

pub trait Leading<Exit> {
    fn leading(self, to: impl FnOnce(Exit) -> To) -> Step<To>;
}

impl<Exit> Leading<Exit> for Step<Exit> {
    fn leading(self, to: impl FnOnce(Exit) -> To) -> Step<To> {
        self.map_continue(|(ours, exit)| (ours, to(exit)))
    }
}

impl To {
    pub fn enter(self, cx: Context) -> Draft {
        let now = cx.clock.now;
        let holding = |operation| Draft { record: Record { operation, ..cx.ours.record.clone() }, ..cx.draft() };
        let staged = |stage| cx.draft().amend(|operation| operation.stage = stage);
        match self {
            // The operation is pinned and the Node protected in one write.
            Self::Protecting(operation) => holding(Some(operation))
                .switch_on(protection::fields(cx))
                .say(Phase::Draining, protection::cause())
                .in_order_to(Purpose::Progress),
            Self::Draining => {
                cordon(cx.with(&staged(Stage::Draining).amend(|operation| operation.cordoned = Some(now))))
            }
            Self::Rebooting(boot) => staged(Stage::Committed { boot, at: now }).in_order_to(Purpose::Commit),
            Self::Verifying(boot) => staged(Stage::Committed { boot, at: now }).in_order_to(Purpose::Progress),
            Self::RollingBack(boot) => staged(Stage::RollingBack { boot, at: now }).in_order_to(Purpose::Progress),
            Self::Broken(Fault::New(boot)) => staged(Stage::Broken { boot, since: now }),
            Self::Broken(Fault::Earlier(operation)) => holding(Some(operation)),
            Self::Restoring(outcome, cause) => staged(Stage::Restoring { outcome, cause }),
            Self::AtRest => holding(None),
        }
    }
}

/// The same write says what the drain waits for first.
fn cordon(cx: Context) -> Draft {
    let ours = cx.draft().in_order_to(Purpose::Cordon);
    let Some(operation) = cx.ours.operation().filter(|operation| cx.is_serving(operation)) else { return ours };
    let first = eviction::drained(cx, operation).break_value().map_or_else(protection::cause, |it| it.cause);
    ours.switch_on(Field::DRAIN).say(Phase::Draining, first)
}
