//! The workloads that drains have moved: a slot waits for them, and one that stays degraded defers nodes or fails the image.

use std::collections::BTreeSet;

use bootc_shared::{
    image::Target,
    pool::DegradedWorkload,
    report::{Cause, Reason},
    signal::signal,
    slot::{Outcome, Slot},
    text::some_of,
    workload::{Baseline, Standing},
};
use jiff::Timestamp;

use super::{
    Pass, Step,
    entry::Draft,
    holders::Holder,
    holds::is_established,
    ledger::Ledger,
    member::Member,
    memory::{Fact, Look},
};
use crate::{pool::DEFAULT_RECOVERY_TIMEOUT, world::World};

#[derive(Default)]
pub struct Recovery {
    pub reads: Vec<Step>,
    /// What slots are kept for.
    pub waiting: Option<Cause>,
    /// Some are kept past the timeout, for what cannot be read or listed.
    pub overdue: bool,
    /// The last look at a degraded workload does not say whom it defers or blames.
    pub unread: bool,
}

impl<'a> Pass<'a> {
    /// Keeps the slots whose workloads are still to recover, and brings the ledger's degraded ones up to date.
    pub(super) fn follow_recovery(
        &mut self,
        draft: &Draft,
        members: &[Member],
        holders: &mut [Holder<'a>],
        ledger: &mut Ledger,
    ) -> Recovery {
        let (pool, mut recovery, mut waits) = (draft.pool, Recovery::default(), Vec::new());
        let timeout = pool.settings.as_ref().map_or(DEFAULT_RECOVERY_TIMEOUT, |settings| settings.recovery_timeout);
        let Some(target) = draft.entry.as_ref().and_then(|entry| entry.target.as_ref()) else { return recovery };
        if timeout.is_zero() {
            ledger.degraded.clear();
            return recovery;
        }
        let earlier = self.before.were_whole.get(&pool.id.uid).filter(|(digest, _)| digest == target.digest());
        let mut were_whole = earlier.map(|(_, whole)| whole.clone()).unwrap_or_default();
        let identity = |baseline: &Baseline| (baseline.workload.uid.clone(), baseline.template.clone());
        let on_target = holders.iter().filter(|holder| holder.slot.image.as_ref() == Some(&target.image));
        were_whole.extend(on_target.flat_map(|it| &it.slot.workloads).filter(|it| it.whole).map(identity));

        for holder in
            holders.iter_mut().filter(|holder| holder.registered_again || awaits_recovery(holder.slot, self.world))
        {
            let slot = holder.slot;
            let timed_out = self.has_lasted(Fact::Finished { slot: slot.id.uid.clone() }, timeout);
            let mut kept = false;
            // What a drain for an earlier target has moved is not this image's doing.
            let is_for_target = slot.image.as_ref() == Some(&target.image);
            // If an earlier drain of this rollout is why it was not whole, its pods may be crashing already.
            let whole =
                |baseline: &Baseline| is_for_target && (baseline.whole || were_whole.contains(&identity(baseline)));
            let baselines = Vec::from_iter(slot.workloads.iter().map(|it| Baseline { whole: whole(it), ..it.clone() }));
            for (baseline, look) in self.look_at(&slot.id.uid, &baselines, baselines != slot.workloads, &mut recovery) {
                let lacking = look.filter(|look| look.streak == 0).map(|look| &look.found);
                if timed_out && matches!(lacking, Some(Ok(_))) && ledger.degrade(baseline.clone()) {
                    continue;
                }
                kept = true;
                recovery.overdue |= timed_out && lacking.is_some();
                waits.extend(lacking.map(|found| describe(baseline, found)));
            }
            holder.step.take_if(|step| kept && matches!(step, Step::Free { .. }));
        }
        self.memory
            .were_whole
            .extend((!were_whole.is_empty()).then(|| (pool.id.uid.clone(), (target.digest().clone(), were_whole))));
        let unreadable = self.follow_degraded(draft, target, members, ledger, &mut recovery);
        recovery.overdue |=
            !unreadable.is_empty() && self.has_lasted(Fact::Unreadable { pool: pool.id.uid.clone() }, timeout);
        waits.extend(unreadable);
        recovery.waiting = (!waits.is_empty()).then(|| {
            let waits = some_of(BTreeSet::from_iter(waits));
            Reason::WaitingForRecovery.because(format!("The rollout waits for these workloads to recover: {waits}"))
        });
        recovery
    }

    /// Returns those that cannot be read.
    fn follow_degraded(
        &mut self,
        draft: &Draft,
        target: &Target,
        members: &[Member],
        ledger: &mut Ledger,
        recovery: &mut Recovery,
    ) -> Vec<String> {
        let listed = std::mem::take(&mut ledger.degraded);
        let baselines = Vec::from_iter(listed.iter().map(|degraded| degraded.baseline.clone()));
        let named = |name: &String| {
            members.binary_search_by(|member| member.node.id.name.cmp(name)).ok().map(|index| &members[index])
        };
        let (mut deferred, mut unreadable) = (BTreeSet::new(), Vec::new());
        for (baseline, look) in self.look_at(&draft.pool.id.uid, &baselines, true, recovery) {
            let standing = look.filter(|look| look.streak == 0).and_then(|look| look.found.as_ref().ok());
            recovery.unread |= standing.is_none();
            unreadable.extend(look.filter(|look| look.found.is_err()).map(|look| describe(baseline, &look.found)));
            let mut deferred_nodes: Vec<_> = match standing {
                Some(standing) => standing.ready_on.iter().cloned().collect(),
                None => listed
                    .iter()
                    .filter(|it| it.baseline == *baseline)
                    .flat_map(|it| it.deferred_nodes.clone())
                    .collect(),
            };
            deferred_nodes
                .retain(|name| named(name).is_some_and(|it| !it.runs_target) && deferred.insert(name.clone()));
            ledger.degraded.push(DegradedWorkload { baseline: baseline.clone(), deferred_nodes });

            // On an image that the whole pool has run, there is nothing to compare a crash with.
            let may_blame =
                baseline.whole && baseline.template.is_some() && !is_established(draft.pool, target, ledger);
            let Some(standing) = standing.filter(|now| may_blame && now.template == baseline.template) else {
                continue;
            };
            let updated = |name| named(name).filter(|member| member.runs_target);
            // A crash on any other image clears this one.
            for member in standing.crashing_on.iter().map(updated).collect::<Option<Vec<_>>>().unwrap_or_default() {
                ledger.blame_for_crashes(member, &baseline.workload, self.clock.now);
            }
        }
        unreadable
    }

    /// Those of `baselines` that are not known to have recovered, each with its last look. Asks for the looks that are due.
    fn look_at<'b>(
        &mut self,
        scope: &str,
        baselines: &'b [Baseline],
        locate: bool,
        recovery: &mut Recovery,
    ) -> Vec<(&'b Baseline, Option<&'a Look<Standing>>)> {
        let (mut open, mut due) = (Vec::new(), Vec::new());
        for baseline in baselines {
            let key = (scope.to_owned(), baseline.controller.clone());
            let look = self.before.workloads.get(&key);
            self.memory.workloads.extend(look.map(|look| (key, look.clone())));
            if !look.is_some_and(Look::is_steady) {
                due.extend(self.is_due(look).then(|| baseline.clone()));
                open.push((baseline, look));
            }
        }
        let read = |baselines| Step::ReadWorkloads { scope: scope.to_owned(), baselines, locate };
        recovery.reads.extend((!due.is_empty()).then(|| read(due)));
        open
    }
}

/// A drain that was given up has moved pods too. Once an autoscaler takes the node, the pace is no longer ours.
fn awaits_recovery(slot: &Slot, world: &World) -> bool {
    let is_taken = |node| signal(node, world.claim_of(node), Timestamp::MIN).is_some();
    let counts = |node| slot.outcome == Some(Outcome::Updated) || !is_taken(node);
    slot.awaits_recovery() && world.nodes.get(&slot.node_uid).is_some_and(counts)
}

fn describe(baseline: &Baseline, found: &Result<Standing, String>) -> String {
    match found {
        Ok(now) => format!("{} ({} of {} Ready)", baseline.workload, now.ready, baseline.needs(now)),
        Err(error) => format!("{} ({error})", baseline.workload),
    }
}
