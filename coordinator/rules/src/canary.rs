//! The canary: a few nodes go first, and the rest wait until those have stayed healthy.

use bootc_model::{cause::Reason, entry::Hold, pool::CanaryStatus, time::after};
use jiff::Timestamp;

use crate::{
    context::Context,
    fleet::Fleet,
    health::{self, Check},
    holds::Held,
    member::Member,
    rollout::RolloutState,
};

/// The rollout is `cleared` if nothing in `holds` objects. The check is that of a soak.
pub fn follow(cx: Context, fleet: Fleet, rollout: RolloutState, cleared: bool) -> (RolloutState, Check) {
    let Some((settings, target)) = fleet.settings.zip(fleet.target()) else { return (rollout, Check::default()) };
    let Some(wanted) = &settings.canary else { return (RolloutState { canary: None, ..rollout }, Check::default()) };
    let (canary, members) = (rollout.canary.clone().unwrap_or_default(), fleet.members);
    let running = rollout.halt.is_none() && fleet.entry.hold.is_none();
    let with = |canary, check| (RolloutState { canary: Some(canary), ..rollout }, check);
    if canary.passed || fleet.entry.last_good.as_ref().is_some_and(|good| good.digest() == target.digest()) {
        return with(CanaryStatus { passed: true, ..canary }, Check::default());
    }
    // Only nodes that we update are canaries. One that stood down or was taken away leaves its place to another.
    let is_on_its_way = |member: &Member| {
        member.slot.is_some_and(|slot| slot.image.as_ref() == Some(&target.image))
            || member.operation().is_some_and(|operation| operation.image == target.image)
    };
    let is_listed = |member: &Member| {
        member.runs_target && !member.signalled && !member.skip && canary.nodes.contains(&member.node.id.uid)
    };
    let (canaries, others): (Vec<_>, Vec<_>) =
        members.iter().partition(|member| is_on_its_way(member) || is_listed(member));
    let nodes = canaries.iter().map(|member| member.node.id.uid.clone()).collect();

    let none_left = others.iter().all(|member| member.runs_target || member.skip);
    if canaries.is_empty() {
        // Nothing to try it on: either every node runs it already, or the pool is empty and proves nothing.
        let passed = running && none_left && others.iter().any(|member| member.runs_target && member.ready);
        return with(CanaryStatus { passed, ..CanaryStatus::default() }, Check::default());
    }
    let arrived =
        (canaries.len() >= wanted.nodes || none_left) && canaries.iter().all(|it| it.runs_target && !it.has_operation);
    // Agents watch their health only while the canary is all that holds the rollout, and they understand the pool.
    let watched = running && cleared && canaries.iter().all(|it| it.reason != Some(Reason::AgentTooOld));
    if !(arrived && watched) {
        return with(CanaryStatus { nodes, ..CanaryStatus::default() }, Check::default());
    }
    let since = canary.soaking_since.unwrap_or(cx.clock.now);
    let end = if fleet.entry.is_expedited(target) { since } else { after(since, wanted.soak) };
    let over = cx.clock.reached(end);
    let check = health::check(cx, fleet, if over { end } else { Timestamp::MIN });
    // The soak is an unbroken stretch of health, so an alert starts it again.
    with(
        CanaryStatus { nodes, soaking_since: check.problem.is_none().then_some(since), passed: over && check.passed },
        check,
    )
}

pub fn hold(fleet: Fleet, rollout: &RolloutState) -> Option<Held> {
    let (canary, wanted) = rollout
        .trial()
        .zip(fleet.settings?.canary.as_ref())
        .filter(|_| rollout.halt.is_none() && fleet.target().is_some())?;
    let message = match canary.soaking_since {
        Some(since) => format!("The canary soaks until {:.0}", after(since, wanted.soak)),
        None => "The canary goes first".to_owned(),
    };
    Some(Held { hold: Hold::Canary, cause: Reason::WaitingForCanary.because(message) })
}
