//! What is owed to the workloads that a drain moves.

use bootc_model::{
    slot::{Outcome, Slot},
    workload::Standing,
};

use super::Promise::P12;
use crate::{cluster::Cluster, image::Image, machine::Machine, setup::seconds};

impl Cluster {
    /// A coordinator has read a workload for the slot or pool `scope`.
    pub fn witness_standing(&mut self, scope: &str, standing: &Standing) {
        let Some(slot) = self.api.slots.values().find(|slot| slot.id.uid == scope).cloned() else { return };
        if slot.outcome.is_some() && slot.workloads.iter().all(|before| standing.ready >= before.ready_before) {
            self.machine(Machine::index(&slot.node)).witness.recovered = Some(slot.id.uid.clone());
        }
    }

    pub(super) fn judge_recovery(&mut self, slot: &Slot) {
        let (index, pool) = (Machine::index(&slot.node), self.pool_index(&slot.pool_uid));
        let waits = seconds(&self.setup().pools[pool].spec["rollout"]["recoveryTimeout"]) != Some(0);
        let seen = self.machines[index].witness.recovered.as_ref() == Some(&slot.id.uid);
        let reported = self.pools[pool].witness.degraded;
        let owed = waits && slot.outcome == Some(Outcome::Updated) && !slot.workloads.is_empty();
        self.require(P12, !owed || seen || reported, || {
            format!("{} is freed, and its workload has neither recovered nor been reported", slot.id.name)
        });
    }

    pub(super) fn judge_good_image(&mut self, pool: usize) {
        let good = self.api.entry(&self.pools[pool].name).and_then(|entry| entry.last_good.as_ref());
        // One that is inferred is only what the nodes were running.
        let crashes = good.is_some_and(|good| !good.is_inferred() && good.digest() == Image::CrashesPods.digest());
        self.require(P12, !crashes || self.faults > 0, || {
            "an image on which no pod is Ready counts as good".to_owned()
        });
    }
}
