//! The person who minds the rollout once the faults have stopped, and who does only what the manual says.

use bootc_model::{pool::Pool, report::Phase, time::after};
use jiff::Timestamp;

use crate::{
    cluster::Cluster,
    fault::{Fault, OnPool},
    image::Image,
    promises::Promise,
};

#[derive(Clone, Default, Hash)]
pub struct Operator {
    /// Set while there is a change that has not been looked at.
    pub next_look: Option<Timestamp>,
    pub remedies: u32,
    /// Every pool has rolled out or been deleted, and those that were left are being removed.
    pub removing: bool,
    pub finished: bool,
}

impl Cluster {
    pub fn call_operator(&mut self) {
        let reaction = self.setup().reaction;
        self.operator.next_look.get_or_insert(if reaction.is_zero() {
            Timestamp::MIN
        } else {
            after(self.now, reaction)
        });
    }

    pub fn operator_is_due(&self) -> bool {
        self.active_faults.is_empty() && self.operator.next_look.is_some_and(|look| look <= self.now)
    }

    pub fn operate(&mut self) {
        self.operator.next_look = None;
        let live = |index: &usize| self.api.pools.get(&self.pools[*index].name).is_some_and(|pool| !pool.deleting);
        let live: Vec<_> = (0..self.pools.len()).filter(live).collect();
        if self.operator.removing {
            self.operator.finished = self.leftover().is_none();
        } else if live.iter().all(|index| self.straggler(*index).is_none()) {
            self.note("operator", || "sees that the rollout has ended, and deletes the pools".to_owned());
            self.operator.removing = true;
            live.into_iter().for_each(|index| self.befall_pool(index, OnPool::Deleted, true));
            self.call_operator();
        } else {
            live.into_iter().for_each(|index| self.help(index));
        }
    }

    fn help(&mut self, index: usize) {
        let (name, image) = (self.pools[index].name.clone(), self.pools[index].image);
        let (pool, digest) = (self.api.pools[&name].clone(), Some(image.digest().clone()));
        if pool.status.target_digest != Some(image.digest().to_string()) || pool.retry != pool.status.observed_retry {
            return;
        }
        let members = self.machines.iter().enumerate().filter(|(_, machine)| machine.setup.pool == index);
        // A node that is broken in mid-update takes a fixed image by itself.
        let says_failed =
            members.filter(|(index, _)| self.node(*index).operation().is_none()).any(|(index, machine)| {
                let report = &self.node(index).ours.report;
                report.phase == Some(Phase::Failed) || (image.is_bad() && machine.host.booted().image == image)
            });
        let failed = says_failed || pool.status.halt_reason.is_some() || !pool.status.failures.is_empty();
        let unapproved = pool.status.conditions.iter().any(|condition| condition.reason == "WaitingForApproval");
        let fix = [Image::C, Image::D, Image::B]
            .into_iter()
            .find(|fix| *fix != image && !pool.rejected.contains(fix.digest()));
        let remedy = if pool.rejected.contains(image.digest()) || (failed && image.is_bad()) {
            fix.map(OnPool::TagMoves)
        } else {
            (failed && !unapproved).then_some(OnPool::Retried)
        };
        if let Some(remedy) = remedy {
            self.note("operator", || format!("{name}: {remedy:?}"));
            self.operator.remedies += 1;
            self.witness_fault(Fault::Pool(index, remedy));
            self.befall_pool(index, remedy, true);
            let earned = self.faults > 0 || image.is_bad();
            self.require(Promise::Policy, earned, || format!("{image:?} fails in {name}, though nothing is wrong"));
            let enough = self.operator.remedies <= 3 * self.faults + 3 * self.pools.len() as u32;
            self.require(Promise::Ends, enough, || format!("{name} needs help again and again"));
        } else if unapproved {
            self.note("operator", || format!("{name}: approves {image:?}"));
            self.api.edit(&name, |pool: &mut Pool| pool.approved = digest);
        }
    }
}
