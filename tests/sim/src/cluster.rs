//! The whole cluster as one value, and the moves that it can make.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use bootc_model::{pool::Pool, time::after};
use jiff::{SignedDuration, Timestamp};

use crate::{
    api::{AnyObject, Api},
    coordinator::Coordinator,
    fault::Fault,
    image::Image,
    machine::{Chore, Machine},
    operator::Operator,
    promises::{Breach, PoolWitness},
    setup::{Cap, Setup, pool_name},
};

/// 2027-01-01, at midnight.
const START: Timestamp = Timestamp::constant(1_798_761_600, 0);

/// A part of the state that does not tell two states apart.
#[derive(Clone, Default)]
pub struct Unhashed<T>(pub T);

impl<T> Hash for Unhashed<T> {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

#[derive(Clone, Hash)]
pub struct Cluster {
    pub setup: Unhashed<Arc<Setup>>,
    pub now: Timestamp,
    pub api: Api,
    pub pools: Vec<PoolState>,
    pub machines: Vec<Arc<Machine>>,
    /// The second is a rival, which acts without regard to the first.
    pub coordinators: [Option<Arc<Coordinator>>; 2],
    /// The faults that last until they are healed, and since when.
    pub active_faults: Vec<(Fault, Timestamp)>,
    pub faults: u32,
    pub operator: Operator,
    pub breach: Option<Breach>,
    pub trace: Unhashed<Option<Vec<String>>>,
}

/// What is true of a pool outside the API.
#[derive(Clone, Hash)]
pub struct PoolState {
    pub name: String,
    /// What its tag points at.
    pub image: Image,
    /// `maxUnavailable` in each generation of the spec.
    pub caps: Vec<Cap>,
    pub witness: PoolWitness,
}

/// What became of a write, where that is a fault.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Fate {
    Normal,
    Dropped,
    /// It landed, but was reported as failed.
    Unacknowledged,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Move {
    /// An agent reads and decides. If it had already, it is as though it had read only now.
    Decide(usize),
    Act(usize),
    Chore(usize, Chore),
    Plan(usize),
    Write(usize),
    Operate,
    /// Time passes until the next timer.
    Tick,
    Inject(Fault),
    Heal(Fault),
}

pub fn skewed(time: Timestamp, seconds: i64) -> Timestamp {
    time.checked_add(SignedDuration::from_secs(seconds)).unwrap_or(Timestamp::MAX)
}

impl Cluster {
    pub fn new(setup: Arc<Setup>, traced: bool) -> Self {
        let mut cluster = Self {
            setup: Unhashed(setup.clone()),
            now: START,
            api: Api::default(),
            pools: Vec::new(),
            machines: Vec::new(),
            coordinators: [None, None],
            active_faults: Vec::new(),
            faults: 0,
            operator: Operator::default(),
            breach: None,
            trace: Unhashed(traced.then(Vec::new)),
        };
        for (index, pool) in setup.pools.iter().enumerate() {
            let name = pool_name(index);
            let object: Pool = serde_json::from_value(pool.manifest(&name, pool.cap)).expect("a pool always parses");
            assert_eq!(object.settings.as_ref().err(), None, "the set-up is invalid");
            cluster.api.create(object).ok();
            cluster.pools.push(PoolState {
                name,
                image: pool.image,
                caps: vec![pool.cap],
                witness: PoolWitness::default(),
            });
        }
        setup.machines.iter().for_each(|machine| cluster.add_machine(*machine));
        cluster.api.changes.clear();
        cluster.start_coordinator(0);
        cluster
    }

    pub fn setup(&self) -> &Setup {
        &self.setup.0
    }

    pub fn machine(&mut self, index: usize) -> &mut Machine {
        Arc::make_mut(&mut self.machines[index])
    }

    pub fn suffers(&self, fault: Fault) -> bool {
        self.active_faults.iter().any(|(active, _)| *active == fault)
    }

    /// Adds the moves that the daemons and the machines can make now.
    pub fn work(&self, moves: &mut Vec<Move>) {
        for (index, machine) in self.machines.iter().enumerate() {
            if let Some(agent) = &machine.agent {
                moves.extend(agent.wake.is_some_and(|wake| wake <= self.now).then_some(Move::Decide(index)));
                moves.extend(agent.pending.is_some().then_some(Move::Act(index)));
            }
            let due = machine.chores.iter().filter(|(_, due)| **due <= self.now);
            moves.extend(due.map(|(chore, _)| Move::Chore(index, *chore)));
        }
        for (index, coordinator) in self.running_coordinators() {
            moves.extend(coordinator.may_plan(self.now).then_some(Move::Plan(index)));
            moves.extend(coordinator.next_step().is_some().then_some(Move::Write(index)));
        }
    }

    /// When the next timer fires, if there is one.
    pub fn next_timer(&self) -> Option<Timestamp> {
        let agents = self.machines.iter().filter_map(|machine| machine.agent.as_ref()?.wake);
        let chores = self.machines.iter().flat_map(|machine| machine.chores.values().copied());
        let coordinators = self.running_coordinators().filter_map(|(_, coordinator)| coordinator.wake);
        let timers = agents.chain(chores).chain(coordinators).chain(self.operator.next_look);
        let (next, quantum) = (timers.filter(|timer| *timer > self.now).min()?, self.setup().quantum.as_millis());
        let since_start = next.duration_since(START).unsigned_abs().as_nanos().div_ceil(1_000_000);
        Some(after(START, Duration::from_millis(since_start.next_multiple_of(quantum) as u64)))
    }

    pub fn make(&mut self, step: Move) {
        match step {
            Move::Decide(index) => self.decide(index),
            Move::Act(index) => self.act(index, Fate::Normal),
            Move::Chore(index, chore) => self.do_chore(index, chore),
            Move::Plan(index) => self.plan(index),
            Move::Write(index) => self.write(index, Fate::Normal),
            Move::Operate => self.operate(),
            Move::Tick => self.now = self.next_timer().unwrap_or(self.now),
            Move::Inject(fault) => self.inject(fault),
            Move::Heal(fault) => self.heal(fault),
        }
        self.announce();
    }

    /// Tells the watchers what has changed.
    fn announce(&mut self) {
        for change in std::mem::take(&mut self.api.changes) {
            match &change.object {
                AnyObject::Nodes(node) => self.wake_agent(Machine::index(&node.id.name)),
                AnyObject::Claims(claim) => self.wake_agent(Machine::index(&claim.id.name)),
                AnyObject::Slots(slot) => self.wake_agent(Machine::index(&slot.node)),
                AnyObject::Targets(_) | AnyObject::Secrets(_) => {
                    (0..self.machines.len()).for_each(|index| self.wake_agent(index));
                }
                AnyObject::Pools(_) | AnyObject::AgentPods(_) => {}
            }
            for coordinator in self.coordinators.iter_mut().flatten() {
                Arc::make_mut(coordinator).hear(change.clone());
            }
            self.call_operator();
        }
    }

    pub fn note(&mut self, who: impl std::fmt::Display, what: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace.0 {
            let seconds = self.now.duration_since(START).as_secs_f64();
            trace.push(Image::abbreviate(format!("{seconds:>9.1} s  {:<13} {}", who.to_string(), what())));
        }
    }

    pub fn age(&self) -> Duration {
        self.now.duration_since(START).unsigned_abs()
    }
}
