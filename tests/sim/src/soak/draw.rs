//! Drawing a cluster, its pools' policies and its faults.

use std::time::Duration;

use rand::{RngExt, seq::IndexedRandom};
use serde_json::{Value, json};

use crate::{
    cluster::Cluster,
    fault::{Fault, OnCoordinator, OnMachine, OnPool},
    image::Image,
    setup::{CONDITION, Cap, MachineSetup, PoolSetup, Setup, Stubborn, UNIT, ZONE, pool_name},
    soak::Dice,
};

fn pick<T: Clone>(dice: &mut Dice, from: &[T]) -> T {
    from.choose(dice).expect("every list has an item").clone()
}

fn seconds(dice: &mut Dice, from: &[u64]) -> Duration {
    Duration::from_secs(pick(dice, from))
}

/// How long a fault lasts: from a blink to longer than every timeout.
pub fn span(dice: &mut Dice) -> Duration {
    let longest = pick(dice, &[1, 20, 200, 2000]);
    Duration::from_secs(dice.random_range(1..=longest))
}

fn cap(dice: &mut Dice, nodes: usize) -> Cap {
    if nodes > 30 || dice.random_ratio(1, 3) {
        Cap::Percent(pick(dice, &[5, 10, 34, 50, 100]))
    } else {
        Cap::Nodes(dice.random_range(1..=3))
    }
}

pub fn setup(dice: &mut Dice) -> Setup {
    let nodes = match dice.random_range(0..2000) {
        0 => 200,
        1..4 => dice.random_range(41..200),
        4..40 => dice.random_range(9..=40),
        40..400 => dice.random_range(5..=8),
        _ => dice.random_range(1..=4),
    };
    let mut setup = Setup::empty();
    let pools = if dice.random_ratio(1, 4) { 2 } else { 1 };
    setup.pods_serve = dice.random_ratio(1, 3);
    setup.pools = (0..pools).map(|index| pool(dice, index, nodes, setup.pods_serve)).collect();
    setup.coordinator.recovery_interval = seconds(dice, &[5, 60]);
    setup.agent.eviction_retry_interval = Duration::from_secs(30);
    setup.agent.drain_backoff = seconds(dice, &[30, 300]);
    setup.coordinator.slot_duration = seconds(dice, &[60, 300, 300, 600]);
    setup.coordinator.agent_gone_after = seconds(dice, &[60, 300]);
    setup.coordinator.health_check_interval = Duration::from_secs(60);
    setup.coordinator.rescue_grace = seconds(dice, &[0, 600]);
    setup.agent.rescue_grace = setup.coordinator.rescue_grace;
    (setup.quantum, setup.reaction) = (seconds(dice, &[1, 5, 10]), seconds(dice, &[10, 300, 1500]));
    setup.write_off = seconds(dice, &[200, 2500]);

    let (karpenter, control_planes) = (pick(dice, &[0, 1, 2]), pick(dice, &[0, 0, 0, 1, 3]));
    for index in 0..nodes {
        // An empty first pool would hold a second that waits for it.
        let pool = dice.random_range(0..pools).min(index);
        // Another pool may wait for this one, and a drain that cannot end keeps its slot or fails its node.
        let (last, spec) = (pool + 1 == pools, &setup.pools[pool].spec);
        let gives_up = spec["rollout"]["drainTimeoutSeconds"] != 0 && spec["drain"]["onTimeout"] != "Fail";
        let stubborn =
            Some(pick(dice, &[Stubborn::Skipped, Stubborn::BlockingPod, Stubborn::BarePod, Stubborn::Budget]))
                .filter(|why| dice.random_ratio(1, 15) && last && (gives_up || *why != Stubborn::Budget));
        setup.machines.push(MachineSetup {
            pool,
            zone: dice.random_range(0..3),
            karpenter: dice.random_ratio(karpenter, 2),
            gated: stubborn.is_none() && dice.random_ratio(1, 6),
            control_plane: index < control_planes,
            protected: dice.random_ratio(1, 6).then(|| dice.random()),
            stubborn,
            pace: dice.random_range(0..=20),
        });
    }
    setup
}

fn pool(dice: &mut Dice, index: usize, nodes: usize, pods_serve: bool) -> PoolSetup {
    let choices: [(&str, &str, &[Value]); _] = [
        ("image", "minAge", &[json!("10m")]),
        ("image", "requireSignature", &[json!(true)]),
        ("disruption", "rebootPolicy", &[json!("AllowSoftReboot")]),
        ("rollout", "drainTimeoutSeconds", &[json!(0), json!(120)]),
        ("rollout", "rebootTimeoutSeconds", &[json!(0), json!(200)]),
        ("rollout", "countOtherOutages", &[json!(false)]),
        ("rollout", "stagingSpread", &[json!("5m")]),
        ("rollout", "settle", &[json!("1m")]),
        ("rollout", "recoveryTimeout", &[json!("0s"), json!("2m")]),
        ("rollout", "maxFailures", &[json!(1), json!(3)]),
        ("rollout", "topologyKey", &[json!(ZONE)]),
        ("rollout", "canary", &[json!({"nodes": 1, "soak": "1m"}), json!({"nodes": 2, "soak": "5m"})]),
        ("rollout", "approval", &[json!("Manual")]),
        ("drain", "mode", &[json!("Skip")]),
        ("drain", "onTimeout", &[json!("Fail"), json!("Force")]),
        ("drain", "waitForBudgets", &[json!(true)]),
        ("drain", "loadBalancerDelay", &[json!("30s")]),
        ("drain", "blockingPods", &[json!({"matchLabels": {"job": "training"}})]),
        ("health", "units", &[json!([UNIT])]),
        ("health", "nodeConditions", &[json!([{"type": CONDITION, "status": "False"}])]),
        ("health", "prometheus", &[json!({"url": "http://prometheus.example", "query": "ALERTS"})]),
        ("hooks", "beforeDrain", &[json!(["storage"])]),
        ("hooks", "afterBoot", &[json!(["smoke"])]),
        ("rollback", "node", &[json!(false)]),
        ("rollback", "watchdog", &[json!(true), json!(false)]),
        ("rollback", "pool", &[json!(true)]),
        ("join", "timeout", &[json!("0s"), json!("2m")]),
    ];
    let mut spec = json!({"rollout": {"drainTimeoutSeconds": 400, "rebootTimeoutSeconds": 400}});
    let eagerness = pick(dice, &[1, 2, 4]);
    for (section, field, values) in choices {
        if dice.random_ratio(eagerness, 8) {
            spec[section][field] = pick(dice, values);
        }
    }
    if !spec["join"]["timeout"].is_null() && dice.random() {
        spec["join"]["onTimeout"] = json!("Admit");
    }
    if index > 0 && dice.random() {
        spec["rollout"]["after"] = json!([pool_name(0)]);
    }
    if dice.random_ratio(1, 8) {
        spec["pullSecretRef"] = json!({"name": "pull", "namespace": "bootc-system"});
    }
    let mut pool = PoolSetup::new(Image::B, cap(dice, nodes), spec);
    if dice.random_ratio(1, 4) {
        pool.image = Some(pick(dice, &Image::BAD))
            .filter(|bad| *bad != Image::UnitFails || pool.checks_health())
            .filter(|bad| *bad != Image::CrashesPods || pods_serve)
            .unwrap_or(Image::B);
    }
    if dice.random_ratio(1, 4) {
        pool.join_cap = cap(dice, nodes);
    }
    // Long enough for clocks that are two hours apart to agree on some of it.
    pool.window = dice.random_ratio(1, 8).then(|| pick(dice, &[(0, 4), (22, 2), (20, 1), (9, 17)]));
    pool
}

/// The kinds of fault that one run can have. Whom they befall is drawn each time.
pub struct Menu(Vec<Fault>);

impl Menu {
    pub fn new(dice: &mut Dice) -> Self {
        let all = Self::all();
        let size = pick(dice, &[2, 4, 8, 16, all.len()]);
        let mut menu: Vec<_> = all.sample(dice, size).copied().collect();
        // Most of what can go wrong between coordinators takes a rival and a stale cache at once.
        if dice.random_ratio(1, 6) {
            menu.extend([Fault::Rival, Fault::Rival]);
            menu.extend(OnCoordinator::LAGS.sample(dice, 3).map(|lag| Fault::Coordinator(0, *lag)));
        }
        Self(menu)
    }

    pub fn all() -> Vec<Fault> {
        use OnPool::*;
        let images = Image::GOOD.into_iter().chain(Image::BAD).map(TagMoves);
        let on_pool = images.chain([
            CapChanges(Cap::Nodes(1)),
            Retried,
            Rejected,
            Expedited,
            NodeJoins,
            Deleted,
            Paused,
            AlertFires,
        ]);
        (OnMachine::ALL.into_iter().map(|fault| Fault::Machine(0, fault)))
            .chain(
                OnCoordinator::LAGS.into_iter().chain(OnCoordinator::OTHERS).map(|fault| Fault::Coordinator(0, fault)),
            )
            .chain(on_pool.map(|fault| Fault::Pool(0, fault)))
            .chain([Fault::Rival, Fault::Slowness, Fault::TargetsDeleted, Fault::TargetsDamaged])
            .collect()
    }

    /// A fault that can happen now, if a few draws find one.
    pub fn fault(&self, dice: &mut Dice, cluster: &Cluster) -> Option<Fault> {
        let mut draws = std::iter::repeat_with(|| match pick(dice, &self.0) {
            Fault::Machine(_, fault) => Fault::Machine(victim(dice, cluster), fault),
            Fault::Coordinator(_, fault) => Fault::Coordinator(dice.random_range(0..2), fault),
            Fault::Pool(_, fault) => {
                let fault = match fault {
                    OnPool::CapChanges(_) => OnPool::CapChanges(cap(dice, cluster.machines.len())),
                    other => other,
                };
                Fault::Pool(dice.random_range(0..cluster.pools.len()), fault)
            }
            other => other,
        })
        .take(4);
        // The second pool would wait for ever, as it should.
        let awaited = cluster.setup().pools.iter().any(|pool| !pool.spec["rollout"]["after"].is_null());
        draws.find(|fault| cluster.admits(*fault) && !(awaited && *fault == Fault::Pool(0, OnPool::Deleted)))
    }
}

/// Mostly a node that is in an update, where faults matter most.
fn victim(dice: &mut Dice, cluster: &Cluster) -> usize {
    let all = 0..cluster.machines.len();
    let busy: Vec<_> = all.clone().filter(|index| cluster.node(*index).operation().is_some()).collect();
    busy.choose(dice).copied().filter(|_| dice.random_ratio(3, 4)).unwrap_or_else(|| dice.random_range(all))
}
