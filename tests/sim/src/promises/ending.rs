//! How a run must end: with every node that can be updated on its target, and then with nothing left.

use bootc_agent_rules::host::{Unit, UpdateTimer};
use bootc_model::{cause::Reason, node::Ours, report::Phase, stored::Stored};

use super::Promise;
use crate::{cluster::Cluster, setup::Stubborn};

impl Cluster {
    /// What keeps a pool's rollout from having ended.
    pub fn straggler(&self, pool: usize) -> Option<String> {
        let (name, image) = (&self.pools[pool].name, self.pools[pool].image);
        let members = || self.machines.iter().enumerate().filter(|(_, machine)| machine.setup.pool == pool);
        // A canary stays protected until enough nodes have joined it, and a deferred one never will.
        let able = members().filter(|(_, machine)| machine.setup.stubborn.is_none()).count() as u64;
        let short = self.setup().pools[pool].spec["rollout"]["canary"]["nodes"].as_u64().is_some_and(|it| it > able);
        let short = short && members().any(|(_, it)| !matches!(it.setup.stubborn, None | Some(Stubborn::Skipped)));
        let behind = members().filter(|(_, machine)| machine.setup.stubborn.is_none()).find(|(index, machine)| {
            let node = self.node(*index);
            machine.host.booted().image != image
                || node.ours.report.phase != Some(Phase::UpToDate)
                || node.ours.tainted
                || if short { !self.is_given_back(*index, node) } else { node.ours.fields != machine.witness.on_node }
                || self.api.slots_of(node).next().is_some()
        });
        if let Some((index, machine)) = behind {
            let report = &self.node(index).ours.report;
            return Some(format!(
                "{} is on {:?}, and says {:?}: {:?}",
                machine.name,
                machine.host.booted().image,
                report.phase,
                report.message
            ));
        }
        let held_up = members().any(|(_, machine)| !matches!(machine.setup.stubborn, None | Some(Stubborn::Skipped)));
        let status = &self.api.pools[name].status;
        let up_to_date = status.conditions.iter().any(|it| it.kind == "UpToDate" && it.status == "True");
        (!held_up && !up_to_date).then(|| format!("{name} does not say that it is up to date"))
    }

    /// Something of ours that has outlived the pools.
    pub fn leftover(&self) -> Option<String> {
        let api = &self.api;
        if let Some(name) = api.pools.keys().chain(api.slots.keys()).chain(api.copies.keys()).next() {
            return Some(format!("{name} is still there"));
        }
        self.machines.iter().enumerate().find_map(|(index, machine)| {
            let (node, host, witness) = (self.node(index), &machine.host, &machine.witness);
            // The taint is the user's, and a node that has it says why it stays.
            let report =
                Some(node.ours.report.clone()).filter(|it| node.ours.tainted && it.reason == Some(Reason::NoPool));
            let clean = Ours {
                report: report.unwrap_or_default(),
                record: Stored::Absent,
                fields: witness.on_node.clone(),
                tainted: node.ours.tainted,
                hooks: node.ours.hooks.clone(),
            };
            let on_claim = api
                .claim_of(node)
                .is_some_and(|claim| claim.record != Stored::Absent || claim.fields != witness.on_claim);
            let on_host = host.staged().is_some()
                || host.model.state.staging != Stored::Absent
                || host.model.state.pull != Unit::Absent
                || host.model.state.auth.runtime.is_some()
                || host.model.state.update_timer != UpdateTimer::Free
                || host.model.state.watchdog.present;
            let place =
                [(node.ours != clean, "Node"), (on_claim, "claim"), (on_host && machine.agent.is_some(), "host")]
                    .into_iter()
                    .find(|(left, _)| *left)?
                    .1;
            Some(format!("something of ours is left on the {place} of {}", machine.name))
        })
    }

    /// Records that the run has not ended, although it should have.
    pub fn witness_stall(&mut self, how: &str) {
        let live = (0..self.pools.len())
            .filter(|index| self.api.pools.get(&self.pools[*index].name).is_some_and(|it| !it.deleting));
        let straggler = live.filter_map(|index| self.straggler(index)).next();
        let deferring = self.machines.iter().any(|machine| machine.setup.stubborn.is_some());
        let (promise, what) = match straggler {
            Some(what) => (if deferring { Promise::P9 } else { Promise::Ends }, what),
            None => (Promise::P10, self.leftover().unwrap_or_default()),
        };
        self.require(promise, false, || format!("{how}, and {what}"));
    }
}
