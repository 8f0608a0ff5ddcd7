//! The model check: every order of moves, with every placement of a few faults, in a cluster of three nodes.
//!
//! Four things keep the states few. The check begins when every node has staged. A daemon that is
//! free reads at once; an agent may then act on that read or on a later one, and a coordinator's plan
//! is out of date only part of the way through, or by a fault. A command that only prepares the host,
//! and a write that only tells of progress, go with the move before them. And time passes only when
//! nobody can move, unless slowness is one of the faults.

mod fingerprint;
mod scenario;

use std::{
    collections::HashMap,
    hash::{Hash, Hasher},
    sync::{Arc, Mutex},
    time::Duration,
};

use bootc_agent_rules::{Effect, host::HostAction};
use bootc_model::{report::Phase, time::after};
use stateright::{Checker, HasDiscoveries, Model, Property};

use crate::{
    Breach,
    agent::Deed,
    cluster::{Cluster, Move},
    fault::Fault,
};

pub use scenario::{Scenario, scenarios};

/// No rollout here needs more than a tenth of this.
const LONGEST: Duration = Duration::from_secs(50_000);
/// A fault ends after this at the latest, which outlasts every timeout.
const LONGEST_FAULT: Duration = Duration::from_secs(500);
/// While a fault lasts, daemons can repeat themselves without end. It ends before a node gets more slots than this...
const MOST_SLOTS: u32 = 3;
/// ...or a watch falls further behind than this.
const MOST_EVENTS: usize = 12;

const HOLDS: &str = "the promises hold, and no run stops before its end";
const ENDS: &str = "a run ends";

#[derive(Debug)]
pub struct Outcome {
    pub states: usize,
    pub depth: usize,
    /// With the moves that lead to it.
    pub breach: Option<(Breach, String)>,
}

#[derive(Clone)]
pub struct State {
    cluster: Cluster,
    fingerprint: u64,
}

impl Hash for State {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fingerprint.hash(state);
    }
}

impl PartialEq for State {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
    }
}

struct Check {
    scenario: Scenario,
    /// The moves made while no fault lasts, by fingerprint. stateright sees no cycles, so we look for them.
    edges: Mutex<Vec<(u64, u64)>>,
}

impl Check {
    fn start(&self, traced: bool) -> Cluster {
        let mut cluster = Cluster::new(Arc::new(self.scenario.setup.clone()), traced);
        let mut moves = Vec::new();
        while cluster.breach.is_none() && !(0..cluster.machines.len()).all(|index| has_staged(&cluster, index)) {
            moves.clear();
            cluster.work(&mut moves);
            // The agents' moves come first, so no slot is granted yet.
            match moves.first() {
                Some(step) => cluster.make(*step),
                None => cluster.witness_stall("nothing is left to happen"),
            }
        }
        self.settle(&mut cluster);
        cluster
    }

    /// The moves that are not faults.
    fn progress(&self, cluster: &Cluster, moves: &mut Vec<Move>) {
        if cluster.breach.is_some() || cluster.operator.finished {
            return;
        }
        let repeats = cluster.machines.iter().any(|machine| machine.slots > MOST_SLOTS)
            || cluster.coordinators.iter().flatten().any(|it| it.backlog() > MOST_EVENTS);
        if cluster.active_faults.is_empty() || !repeats {
            cluster.work(moves);
            let patient = cluster.active_faults.iter().all(|(_, since)| cluster.now < after(*since, LONGEST_FAULT));
            // The next timer may be the lapse of a failure, a day away, and no fault lasts that long.
            let is_near = |timer| cluster.active_faults.is_empty() || timer <= after(cluster.now, LONGEST_FAULT * 10);
            if moves.is_empty() && cluster.operator_is_due() {
                moves.push(Move::Operate);
            } else if moves.is_empty() && patient && cluster.next_timer().is_some_and(is_near) {
                moves.push(Move::Tick);
            }
        }
        moves.extend(cluster.active_faults.iter().map(|(fault, _)| Move::Heal(*fault)));
    }

    /// Makes the moves that go with the one before, and notices a dead end.
    fn settle(&self, cluster: &mut Cluster) {
        let mut moves = Vec::new();
        for _ in 0..1000 {
            moves.clear();
            cluster.work(&mut moves);
            let Some(step) = moves.iter().find(|step| goes_at_once(cluster, **step)) else {
                moves.clear();
                self.progress(cluster, &mut moves);
                if moves.is_empty() && !cluster.operator.finished {
                    cluster.witness_stall("nothing is left to happen");
                } else if cluster.age() > LONGEST {
                    cluster.witness_stall("it goes on for ever");
                }
                return;
            };
            match step {
                // The real ones write progress once a second. Without that limit, two would correct each other for ever.
                Move::Write(1) => cluster.coordinator(1).skip_step(),
                _ => cluster.make(*step),
            }
        }
        cluster.witness_stall("a daemon spins");
    }

    fn step(&self, cluster: &mut Cluster, step: Move) {
        cluster.make(step);
        if step == Move::Heal(Fault::Rival) {
            cluster.wake_coordinators();
        }
        self.settle(cluster);
    }
}

fn has_staged(cluster: &Cluster, index: usize) -> bool {
    cluster.node(index).ours.report.phase == Some(Phase::Staged)
}

fn goes_at_once(cluster: &Cluster, step: Move) -> bool {
    let pending = |index: usize| cluster.machines[index].agent.as_ref().and_then(|agent| agent.pending.as_ref());
    match step {
        Move::Decide(index) => pending(index).is_none(),
        Move::Act(index) => pending(index).is_some_and(|pending| match &pending.deed {
            Deed::WriteNode(ours) => ours.report.phase == Some(Phase::Staging) && pending.node.operation().is_none(),
            Deed::Do(action) => matches!(&**action, Effect::Host(action)
                if !matches!(action, HostAction::Unlock { .. } | HostAction::Reboot { .. } | HostAction::RollBack { .. })),
        }),
        Move::Plan(_) => true,
        Move::Write(index) => cluster.coordinators[index].as_ref().is_some_and(|it| it.only_reports()),
        _ => false,
    }
}

impl Model for Check {
    type State = State;
    type Action = Move;

    fn init_states(&self) -> Vec<State> {
        let cluster = self.start(false);
        vec![State { fingerprint: fingerprint::of(&cluster), cluster }]
    }

    fn actions(&self, State { cluster, .. }: &State, moves: &mut Vec<Move>) {
        self.progress(cluster, moves);
        if !moves.is_empty() && !cluster.operator.removing {
            let faults = self.scenario.faults.get(cluster.faults as usize).into_iter().flatten();
            moves.extend(faults.filter(|fault| cluster.admits(**fault)).map(|fault| Move::Inject(*fault)));
        }
    }

    fn next_state(&self, before: &State, step: Move) -> Option<State> {
        let mut cluster = before.cluster.clone();
        self.step(&mut cluster, step);
        let fingerprint = fingerprint::of(&cluster);
        if before.cluster.active_faults.is_empty() && !matches!(step, Move::Inject(_)) {
            self.edges.lock().expect("no thread panics with the lock").push((before.fingerprint, fingerprint));
        }
        Some(State { cluster, fingerprint })
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(HOLDS, |_, state: &State| state.cluster.breach.is_none()),
            Property::sometimes(ENDS, |_, state: &State| state.cluster.operator.finished),
        ]
    }
}

/// Visits every state of the scenario, or stops at the first breach.
pub fn check(scenario: &Scenario, threads: usize) -> Outcome {
    let check = Check { scenario: scenario.clone(), edges: Mutex::default() };
    let checker = check.checker().threads(threads).finish_when(HasDiscoveries::AnyFailures).spawn_dfs().join();
    let check = checker.model();
    let breach = checker.discovery(HOLDS).and_then(|path| {
        let mut cluster = check.start(true);
        path.into_actions().into_iter().for_each(|step| check.step(&mut cluster, step));
        Some((cluster.breach?, cluster.trace.0?.join("\n")))
    });
    let endless = || {
        let cycles = has_cycle(&check.edges.lock().expect("no thread panics with the lock"));
        let what = if cycles { "moves can repeat for ever without a fault" } else { "no run ends" }.to_owned();
        (cycles || checker.discovery(ENDS).is_none())
            .then(|| (Breach { promise: crate::Promise::Ends, what }, String::new()))
    };
    Outcome { states: checker.unique_state_count(), depth: checker.max_depth(), breach: breach.or_else(endless) }
}

/// Takes away states that nothing leads to, until none is left or only cycles are.
fn has_cycle(edges: &[(u64, u64)]) -> bool {
    let mut edges = edges.to_vec();
    edges.sort_unstable();
    let mut incoming = HashMap::<u64, u32>::new();
    for (from, to) in &edges {
        incoming.entry(*from).or_default();
        *incoming.entry(*to).or_default() += 1;
    }
    let mut free: Vec<_> = incoming.iter().filter(|(_, count)| **count == 0).map(|(state, _)| *state).collect();
    while let Some(state) = free.pop() {
        incoming.remove(&state);
        let outgoing =
            edges[edges.partition_point(|(from, _)| *from < state)..].iter().take_while(|(from, _)| *from == state);
        for (_, to) in outgoing {
            let count = incoming.entry(*to).and_modify(|count| *count -= 1).or_default();
            free.extend((*count == 0).then_some(*to));
        }
    }
    !incoming.is_empty()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_join_is_no_cycle_but_a_way_back_is() {
        assert!(!super::has_cycle(&[(1, 2), (1, 3), (2, 4), (3, 4), (1, 2)]));
        assert!(super::has_cycle(&[(1, 2), (2, 3), (3, 2), (3, 4)]));
        assert!(super::has_cycle(&[(1, 2), (2, 2)]));
    }
}
