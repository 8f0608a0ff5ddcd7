//! The canary: a few nodes go first, and the rest wait until those have stayed healthy.

use bootc_shared::{pool::CanaryStatus, report::Reason, targets::Hold, time::after};
use jiff::Timestamp;

use super::{
    Pass,
    health::Verdict,
    holds::{Held, Rollout},
    member::Member,
};

/// Whether a canary that had been verified has stopped being well.
/// One that an autoscaler is taking says nothing about the image.
pub fn has_turned_unhealthy(member: &Member) -> bool {
    let ailing = !member.ready || member.reason == Some(Reason::HealthCheckFailed);
    member.runs_target && !member.has_update && ailing && !member.signalled && !member.skip
}

impl Pass<'_> {
    /// The canary's state after this pass; `None` if the target needs none. Agents watch their health only while the
    /// canary is all that holds the rollout, so only then `may_soak`.
    pub(super) fn follow_canary(
        &mut self,
        rollout: &Rollout,
        members: &[Member],
        may_pass: bool,
        may_soak: bool,
    ) -> Option<CanaryStatus> {
        let Rollout { settings, entry, target, ledger, .. } = *rollout;
        let wanted = settings.canary.as_ref()?;
        let mut canary = ledger.canary.clone().unwrap_or_default();
        if canary.passed || entry.last_good.as_ref().is_some_and(|good| good.digest() == target.digest()) {
            return Some(CanaryStatus { passed: true, ..canary });
        }
        // Only nodes that we update are canaries. One that stood down or was taken away leaves its place to another.
        let on_its_way = |member: &Member| {
            member.slot.is_some_and(|slot| slot.image.as_ref() == Some(&target.image))
                || member.update().is_some_and(|update| update.image == target.image)
        };
        let listed = |member: &Member| {
            member.runs_target && !member.signalled && !member.skip && canary.nodes.contains(&member.node.id.uid)
        };
        let (birds, others): (Vec<_>, Vec<_>) = members.iter().partition(|member| on_its_way(member) || listed(member));
        canary.nodes = birds.iter().map(|member| member.node.id.uid.clone()).collect();

        let none_left = others.iter().all(|member| member.runs_target || member.skip);
        if birds.is_empty() {
            // Nothing to try it on: either every node runs it already, or the pool is empty and proves nothing.
            let passed = may_pass && none_left && others.iter().any(|member| member.runs_target && member.ready);
            return Some(CanaryStatus { passed, ..CanaryStatus::default() });
        }
        if !may_soak
            || !(birds.len() >= wanted.nodes || none_left)
            || birds.iter().any(|member| !member.runs_target || member.has_update)
        {
            return Some(CanaryStatus { soaking_since: None, ..canary });
        }
        let since = canary.soaking_since.unwrap_or(self.clock.now);
        let end = if entry.is_expedited(target) { since } else { after(since, wanted.soak) };
        let over = self.clock.reached(end);
        let health = self.health(rollout.pool, if over { end } else { Timestamp::MIN });
        // The soak is an unbroken stretch of health, so an alert starts it again.
        canary.soaking_since = Some(since).filter(|_| !matches!(health, Verdict::Unhealthy(_)));
        canary.passed = over && health == Verdict::Healthy;
        Some(canary)
    }
}

pub fn canary_hold(rollout: &Rollout, canary: Option<&CanaryStatus>) -> Option<Held> {
    let (canary, wanted) = canary.filter(|canary| !canary.passed).zip(rollout.settings.canary.as_ref())?;
    let message = match canary.soaking_since {
        Some(since) => format!("The canary soaks until {:.0}", after(since, wanted.soak)),
        None => "The canary goes first".to_owned(),
    };
    Some(Held { hold: Hold::Canary, reason: Reason::WaitingForCanary, message })
}
