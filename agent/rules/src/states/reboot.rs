//! Rebooting: the node has committed, and its host has yet to go down. A new boot makes it `Verifying`.

use bootc_model::{cause::Cause, operation::Operation, report::Phase};

use crate::{
    context::Context,
    draft::Step,
    goals::{shutdown, stand_down, watchdog},
    host::{Facts, HostAction},
};

pub enum Exit {
    ImageLost(Cause),
}

pub fn step(cx: Context, operation: &Operation, facts: &Facts) -> Step<Exit> {
    if shutdown::is_under_way(cx) {
        return cx.draft().say(Phase::Rebooting, shutdown::cause(operation)).wait();
    }
    let Some(next) = cx.seen.next_deployment(operation) else {
        return cx.draft().exit(Exit::ImageLost(stand_down::staged_image_lost(operation)));
    };
    if let Some(effect) = watchdog::arm(cx, operation) {
        return cx.draft().run(effect);
    }
    let ours = shutdown::is_safe(cx, operation, shutdown::cause(operation))?;

    // Without the counter, a soft reboot could not be told from none at all.
    let countable = facts.system.boot.soft_reboots.is_some() && facts.system.started.is_some();
    let soft = operation.policy.allow_soft_reboot && next.soft_reboot_capable && countable;
    // Unlocking can be slow, so it is a step of its own, and the checks run once more after it.
    let unlocked = cx.memory.unlocked && next.locked != Some(true);
    ours.run(match (operation.by_rollback, facts.status.rollback_queued, unlocked) {
        (true, false, _) => HostAction::RollBack { failed: operation.from.clone(), previous: operation.to.clone() },
        (false, _, false) => HostAction::Unlock { staged: operation.to.clone(), soft },
        (true, true, _) | (false, _, true) => HostAction::Reboot { past_inhibitors: false },
    })
}
