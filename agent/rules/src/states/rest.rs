//! At rest: the node is between operations. It follows its pool, if it has one, and answers offers of a slot.

use std::ops::ControlFlow::{Break, Continue};

use bootc_model::{
    cause::Reason,
    entry::Entry,
    operation::Operation,
    owned::Field,
    slot::{Lane, Outcome, Slot, SlotChange},
    targets::Membership,
};

use crate::{
    context::Context,
    decision::Effect,
    draft::{Stay, Step},
    goals::{admission, approach, blockers, credentials, health, membership, offer, protection, warnings, watchdog},
};

pub enum Exit {
    Begin(Box<Operation>),
}

pub fn step(cx: Context) -> Step<Exit> {
    let ended = cx.ours.record.ended.as_ref();
    // Targets that cannot be read do not end a soak.
    let soaking = ended.is_some_and(|it| it.outcome == Outcome::Updated)
        && (health::is_canary(cx) || cx.seen.membership().is_none());
    let ours = cx.draft().undo(if soaking { Field::DRAIN } else { Field::ALL });
    let cx = cx.with(&ours);

    let (finished, offers): (Vec<_>, Vec<_>) =
        cx.seen.open_slots().into_iter().partition(|slot| ended.is_some_and(|it| it.operation.is_of(slot)));
    let finish = finished.first().zip(ended).map(|(slot, it)| Effect::on_slot(slot, SlotChange::Finish(it.outcome)));
    let leftover = finish.or_else(|| protection::release_claim(cx)).or_else(|| watchdog::remove(cx.seen));
    let offer = offers.first().copied();

    let stay = match cx.seen.membership() {
        Some(Membership::Member(pool)) if let Some(cause) = blockers::unsupported(pool) => {
            membership::join(cx, pool).say_still(cause).then(leftover)
        }
        Some(Membership::Member(pool)) => return follow(cx.with(&membership::join(cx, pool)), pool, offer, leftover),
        Some(Membership::Pending(pool)) => membership::await_first_target(cx, pool, leftover),
        Some(Membership::Conflict(pools)) => membership::leave(cx, membership::conflict(&pools), leftover),
        Some(Membership::None) => membership::leave(cx, membership::no_pool(), leftover),
        None => membership::await_targets(cx).then(leftover),
    };
    Break(offer::decline(stay, offer))
}

fn follow(cx: Context, pool: &Entry, offer: Option<&Slot>, leftover: Option<Effect>) -> Step<Exit> {
    let Some(goal) = pool.goal(cx.who()) else { return cx.draft().run(leftover) };
    let login = credentials::sync(cx.seen, Some(pool));
    let approach = approach::queued(cx, pool, goal, login.as_ref().err());
    let first = leftover.or(login.ok().flatten());
    let fits = |slot: &Slot| {
        slot.pool_uid == pool.uid && slot.lane == Lane::of(cx.is_gated()) && slot.image.as_ref() == Some(&goal.image)
    };

    let Stay { ours, effect } = match (approach, offer) {
        (Continue(ours), Some(slot)) if fits(slot) && slot.renewed.is_none() => {
            ours.then(first.unwrap_or(Effect::on_slot(slot, SlotChange::Renew)))
        }
        (Continue(ours), Some(slot)) if fits(slot) && !slot.fenced => {
            return match offer::operation(cx, pool, slot, &goal.image, None) {
                Some(operation) => ours.exit(Exit::Begin(operation)),
                None => ours.wait(),
            };
        }
        (Continue(ours), _) => offer::decline(ours.then(first), offer),
        (Break(Stay { ours, effect }), _) => {
            // The coordinator's clock is ahead of ours; the window opens here before the offer lapses.
            let is_early = |slot: &&Slot| slot.renewed.is_none() && ours.report.reason == Some(Reason::OutsideWindow);
            let offer = offer.filter(|slot| !is_early(slot));
            offer::decline(ours.then(first.or(effect)), offer)
        }
    };
    let ours = admission::report_timeout(cx.with(&ours), pool);
    let notes = warnings::of(cx.with(&ours));
    ours.note(notes).run(effect)
}
