//! One rollout for each seed, in virtual time, with its cluster, policies, faults and order of moves all drawn from it.

mod draw;

use std::{
    collections::BTreeMap,
    fmt,
    ops::Range,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use bootc_model::time::after;
use jiff::Timestamp;
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus, seq::IndexedRandom};

use crate::{
    Breach,
    cluster::{Cluster, Move},
    fault::Fault,
};

/// Its stream is the same on every platform and in every release, so a seed stays a test.
type Dice = Xoshiro256PlusPlus;

/// Far more than any rollout needs, even of 200 nodes in daily windows.
const LONGEST: Duration = Duration::from_secs(60 * 24 * 3600);
const MOVES_PER_NODE: u64 = 100_000;
/// Two coordinators can undo each other's writes without time passing, so a fault also ends after this many moves.
const MOVES_PER_FAULT: u64 = 3000;

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub rollouts: u64,
    pub nodes: u64,
    pub largest: usize,
    pub moves: u64,
    pub remedies: u64,
    pub virtual_time: Duration,
    /// By kind.
    pub faults: BTreeMap<String, u64>,
    pub breaches: BTreeMap<u64, Breach>,
}

impl Tally {
    fn add(&mut self, other: Self) {
        self.rollouts += other.rollouts;
        self.nodes += other.nodes;
        self.largest = self.largest.max(other.largest);
        self.moves += other.moves;
        self.remedies += other.remedies;
        self.virtual_time += other.virtual_time;
        other.faults.into_iter().for_each(|(kind, count)| *self.faults.entry(kind).or_default() += count);
        self.breaches.extend(other.breaches);
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rollouts, nodes, largest, moves, remedies, .. } = self;
        let (faults, kinds) = (self.faults.values().sum::<u64>(), self.faults.len());
        let (days, breaches) = (self.virtual_time.as_secs() / 86_400, self.breaches.len());
        write!(
            f,
            "{rollouts} rollouts of {nodes} nodes (at most {largest} in one), {moves} moves, {days} virtual days, "
        )?;
        write!(f, "{faults} faults of {kinds} kinds, {remedies} remedies by the operator, {breaches} breaches")
    }
}

/// Runs each seed that draws at most `most_nodes`, and stops early once it has found `enough` breaches.
pub fn soak(seeds: Range<u64>, most_nodes: usize, threads: usize, enough: usize) -> Tally {
    let (next, total) = (AtomicU64::new(seeds.start), Mutex::new(Tally::default()));
    let work = || {
        while let Some(seed) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| *seed < seeds.end) {
            let run = Run::new(seed, false);
            if run.tally.largest > most_nodes {
                continue;
            }
            let (tally, _) = run.play();
            let mut total = total.lock().expect("no thread panics with the lock");
            total.add(tally);
            if total.breaches.len() >= enough {
                return;
            }
        }
    };
    std::thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(work)));
    total.into_inner().expect("no thread panics with the lock")
}

/// Every kind of fault that a run can draw.
#[cfg(test)]
pub fn fault_kinds() -> Vec<String> {
    draw::Menu::all().into_iter().map(Fault::kind).collect()
}

/// Plays one seed again, and tells its set-up and every move.
pub fn replay(seed: u64) -> (Tally, String) {
    let (tally, cluster) = Run::new(seed, true).play();
    let setup = cluster.setup();
    let pools = setup.pools.iter().zip(&cluster.pools).map(|(setup, pool)| {
        format!("{}, to {:?}: {}", pool.name, setup.image, setup.manifest(&pool.name, setup.cap)["spec"])
    });
    let machines = setup.machines.iter().enumerate().map(|(index, machine)| format!("n{index}: {machine:?}"));
    let ending = cluster.breach.as_ref().map_or("no breach".to_owned(), Breach::to_string);
    let lines = pools.chain(machines).chain(cluster.trace.0.iter().flatten().cloned());
    (tally, lines.chain([format!("seed {seed}: {ending}")]).collect::<Vec<_>>().join("\n"))
}

struct Run {
    seed: u64,
    dice: Dice,
    cluster: Cluster,
    /// The faults that this run draws from; most runs have only a few kinds, so that those meet.
    menu: draw::Menu,
    faults_left: u32,
    /// A fault comes once in so many moves.
    calm: u32,
    /// For each lasting fault, the time and the move at which it ends.
    cures: Vec<(Fault, Timestamp, u64)>,
    tally: Tally,
}

impl Run {
    fn new(seed: u64, traced: bool) -> Self {
        let mut dice = Dice::seed_from_u64(seed);
        let setup = draw::setup(&mut dice);
        let nodes = setup.machines.len();
        let faults_left = dice.random_range(0..=12 + nodes as u32 / 4);
        Self {
            seed,
            menu: draw::Menu::new(&mut dice),
            faults_left,
            calm: dice.random_range(2..=4 + 150 * nodes as u32 / faults_left.max(1)),
            dice,
            cluster: Cluster::new(Arc::new(setup), traced),
            cures: Vec::new(),
            tally: Tally { rollouts: 1, nodes: nodes as u64, largest: nodes, ..Tally::default() },
        }
    }

    fn play(mut self) -> (Tally, Cluster) {
        let mut moves = Vec::new();
        while self.cluster.breach.is_none() && !self.cluster.operator.finished {
            if self.tally.moves > MOVES_PER_NODE * self.tally.nodes || self.cluster.age() > LONGEST {
                self.cluster.witness_stall("it goes on for ever");
            } else if let Some(step) = self.next(&mut moves) {
                self.cluster.make(step);
                self.tally.moves += 1;
            }
        }
        self.tally.breaches.extend(self.cluster.breach.clone().map(|breach| (self.seed, breach)));
        (self.tally.remedies, self.tally.virtual_time) = (self.cluster.operator.remedies.into(), self.cluster.age());
        (self.tally, self.cluster)
    }

    fn next(&mut self, moves: &mut Vec<Move>) -> Option<Move> {
        let cluster = &mut self.cluster;
        self.cures.retain(|(fault, ..)| cluster.suffers(*fault));
        for (fault, since) in &cluster.active_faults {
            if self.cures.iter().all(|(other, ..)| other != fault) {
                self.cures.push((
                    *fault,
                    after(*since, draw::span(&mut self.dice)),
                    self.tally.moves + MOVES_PER_FAULT,
                ));
            }
        }
        if let Some((fault, ..)) = self.cures.iter().find(|(_, at, by)| *at <= cluster.now || *by <= self.tally.moves) {
            return Some(Move::Heal(*fault));
        }
        if self.faults_left > 0
            && self.dice.random_ratio(1, self.calm)
            && let Some(fault) = self.menu.fault(&mut self.dice, cluster)
        {
            self.faults_left -= 1;
            *self.tally.faults.entry(fault.kind()).or_default() += 1;
            return Some(Move::Inject(fault));
        }

        moves.clear();
        cluster.work(moves);
        if let Some(step) = moves.choose(&mut self.dice) {
            return Some(*step);
        }
        if cluster.operator_is_due() {
            return Some(Move::Operate);
        }
        match cluster.next_timer().into_iter().chain(self.cures.iter().map(|(_, at, _)| *at)).min() {
            Some(next) => cluster.now = next,
            None => cluster.witness_stall("nothing is left to happen"),
        }
        None
    }
}
