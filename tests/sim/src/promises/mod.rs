//! The promises, checked at every move against what is really so.
//!
//! A daemon's decision is judged by the moment of its reads, since no daemon can know better.
//! What its writes do is judged when they land.

mod agent;
mod ending;
mod fleet;
mod holds;
mod recovery;

use std::collections::BTreeSet;

use bootc_model::owned::Fields;
use jiff::Timestamp;

use crate::{
    cluster::Cluster,
    fault::{Fault, OnMachine, OnPool},
    image::Image,
    machine::Machine,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Promise {
    P1,
    P2,
    P3,
    P4,
    P5,
    P6,
    P7,
    P8,
    P9,
    P10,
    P11,
    P12,
    P13,
    /// What a pool's spec asks: windows, holds, hooks, an empty node, a verified one, and so on.
    Policy,
    /// A rollout ends once the faults stop.
    Ends,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Breach {
    pub promise: Promise,
    pub what: String,
}

impl std::fmt::Display for Breach {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "breach of {:?}: {}", self.promise, self.what)
    }
}

/// What the checks remember of one Node.
#[derive(Clone, Default, Hash)]
pub struct MachineWitness {
    /// The fields as they would be if we did not exist.
    pub on_node: Fields,
    pub on_claim: Fields,
    /// It joined with the taint, and has not been admitted.
    at_gate: bool,
    /// By the machine's clock.
    pub joined: Timestamp,
    /// When it or its agent's pod was first not Ready.
    first_absent: Option<Timestamp>,
    /// The image that it has rebooted for in vain, since anyone last asked for a retry.
    tried: Option<Image>,
    /// The UID of its last slot whose workloads were seen to have recovered.
    recovered: Option<String>,
}

impl MachineWitness {
    pub fn new(machine: &Machine, joined: Timestamp) -> Self {
        let mut theirs = Fields::default();
        for field in machine.protection() {
            theirs.set(*field, machine.setup.protected.map(|on| on.to_string()));
        }
        Self { on_node: theirs.clone(), on_claim: theirs, at_gate: machine.setup.gated, joined, ..Self::default() }
    }
}

/// What the checks remember of one pool.
#[derive(Clone, Default, Hash)]
pub struct PoolWitness {
    /// The published target that `victims` is about.
    target: Option<Image>,
    /// The UIDs of the Nodes that were rebooted for it although it is bad, and have no excuse.
    victims: BTreeSet<String>,
    /// The UIDs of the slots that were granted after too many victims.
    excess: BTreeSet<String>,
    /// The most slots that any cap so far has allowed, in each lane.
    highest: [usize; 2],
    /// The digests that ceased to be the target while halted.
    left_halted: BTreeSet<String>,
    /// Its status has named a degraded workload.
    degraded: bool,
}

impl Cluster {
    pub fn require(&mut self, promise: Promise, holds: bool, what: impl FnOnce() -> String) {
        if !holds && self.breach.is_none() {
            self.breach = Some(Breach { promise, what: Image::abbreviate(what()) });
        }
    }

    /// Some faults rightly make us forget a failure, or never learn of one.
    pub fn witness_fault(&mut self, fault: Fault) {
        use OnMachine::*;
        match fault {
            Fault::Pool(index, OnPool::Retried) => self.forget_failures(index),
            Fault::Machine(index, Retried | LeavesPool | Contested | SlotDeleted | Expires) => {
                let uid = self.node(index).id.uid.clone();
                if matches!(fault, Fault::Machine(_, Retried | LeavesPool | Contested)) {
                    self.machine(index).witness.tried = None;
                }
                self.pools.iter_mut().for_each(|pool| _ = pool.witness.victims.remove(&uid));
            }
            _ => {}
        }
    }

    pub fn witness_absence(&mut self, index: usize) {
        if !self.node(index).ready || self.has_fault(index, OnMachine::AgentStops) {
            let now = self.now;
            self.machine(index).witness.first_absent.get_or_insert(now);
        }
    }

    fn forget_failures(&mut self, pool: usize) {
        let witness = &mut self.pools[pool].witness;
        (witness.victims, witness.excess) = Default::default();
        for index in 0..self.machines.len() {
            if self.machines[index].witness.tried.is_some() {
                self.machine(index).witness.tried = None;
            }
        }
    }
}
