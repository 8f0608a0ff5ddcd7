//! What a seed decides: the pool's policy, and which faults strike together, where and when.

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::cluster::NODES;
use crate::faults::{Area, Fault};
use crate::snare::Snare;

/// How often a fault is tried if it does not take effect.
const TRIES: u32 = 3;

/// One fault in one round.
#[derive(Clone, Debug, PartialEq)]
pub struct Strike {
    pub fault: Fault,
    pub node: &'static str,
    /// Where the node is when the fault strikes.
    pub snare: Snare,
    /// Picks among the fault's variants.
    pub variant: usize,
    tries: u32,
}

pub struct Schedule {
    dice: StdRng,
    /// Each with the number of times that it was tried.
    pending: Vec<(Fault, u32)>,
}

impl Schedule {
    pub fn new(seed: u64, faults: &[Fault]) -> Self {
        let mut dice = StdRng::seed_from_u64(seed);
        let mut pending: Vec<_> = faults.iter().map(|&fault| (fault, 0)).collect();
        pending.shuffle(&mut dice);
        Self { dice, pending }
    }

    /// The fields of the pool's spec that vary.
    pub fn policy(&mut self) -> Value {
        json!({
            "rollout": {"maxUnavailable": self.dice.random_range(1..=2), "maxFailures": NODES.len()},
            "disruption": {"rebootPolicy": if self.dice.random() { "AllowSoftReboot" } else { "RebootOnly" }},
            "rollback": {"watchdog": self.dice.random::<bool>()},
        })
    }

    /// At most one strike for each node; none once every fault has had its turn.
    pub fn next_round(&mut self) -> Vec<Strike> {
        // The checker excuses a node for good once its record was tampered with, so those faults come last.
        let only_records = self.pending.iter().all(|(fault, _)| fault.area() == Area::Record);
        let mut nodes = NODES;
        nodes.shuffle(&mut self.dice);
        let mut round: Vec<Strike> = Vec::new();
        for node in nodes {
            let fits = |(fault, _): &(Fault, u32)| match fault.area() {
                Area::Node => true,
                Area::Record => only_records,
                shared => round.iter().all(|strike| strike.fault.area() != shared),
            };
            // The API's faults are many and exclude each other, so each round takes one.
            let of_api = self.pending.iter().position(|it| it.0.area() == Area::Api && fits(it));
            let Some(index) = of_api.or_else(|| self.pending.iter().position(fits)) else { break };
            let (fault, tries) = self.pending.remove(index);
            let snare = *fault.snares().choose(&mut self.dice).expect("every fault has a snare");
            round.push(Strike { fault, node, snare, variant: self.dice.random::<u16>().into(), tries: tries + 1 });
        }
        round
    }

    /// Puts a fault that did not take effect into a later round.
    pub fn try_again(&mut self, strike: &Strike) {
        self.pending.extend((strike.tries < TRIES).then_some((strike.fault, strike.tries)));
    }
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    fn strikes(seed: u64) -> Vec<Strike> {
        let mut schedule = Schedule::new(seed, Fault::value_variants());
        std::iter::repeat_with(|| schedule.next_round()).take_while(|round| !round.is_empty()).flatten().collect()
    }

    #[test]
    fn a_seed_gives_its_own_schedule_with_each_fault_once() {
        assert_eq!(strikes(1), strikes(1));
        assert_ne!(strikes(1), strikes(2));
        let mut faults: Vec<_> = strikes(1).iter().map(|strike| strike.fault).collect();
        faults.sort();
        assert_eq!(faults, Fault::value_variants());
    }
}
