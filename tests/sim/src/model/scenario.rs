//! The bounds of the model check.

use std::time::Duration;

use serde_json::json;

use crate::{
    api::Kind,
    cluster::Fate,
    fault::{Fault, OnCoordinator, OnMachine, OnPool},
    image::Image,
    setup::{Cap, MachineSetup, PoolSetup, Setup, Stubborn},
};

const NODES: usize = 3;
/// Time moves in these steps, and every timeout is one to three of them.
const TICK: Duration = Duration::from_secs(100);

type Variation = fn(&mut Setup);

#[derive(Clone)]
pub struct Scenario {
    pub name: String,
    pub(super) setup: Setup,
    /// What the first fault may be, what the second, and so on. Each may come at any point, or never.
    pub(super) faults: Vec<Vec<Fault>>,
}

/// One node is Karpenter's, and one failure halts the rollout.
fn three_nodes(cap: usize) -> Setup {
    let rollout = json!({"drainTimeoutSeconds": 200, "rebootTimeoutSeconds": 200, "maxFailures": 1});
    let mut setup = Setup::empty();
    setup.pools = vec![PoolSetup::new(Image::B, Cap::Nodes(cap), json!({"rollout": rollout}))];
    setup.machines = vec![MachineSetup::default(); NODES];
    setup.machines[0].karpenter = true;
    (setup.quantum, setup.write_off, setup.prompt_status) = (TICK, 5 * TICK, true);
    let (agent, coordinator) = (&mut setup.agent, &mut setup.coordinator);
    (agent.protection_settle, agent.drain_backoff, agent.rescue_grace) = (Duration::ZERO, TICK, TICK);
    (coordinator.slot_duration, coordinator.agent_gone_after, coordinator.rescue_grace) = (3 * TICK, TICK, TICK);
    setup
}

fn with_workload(setup: &mut Setup) {
    (setup.pods_serve, setup.coordinator.recovery_interval) = (true, TICK);
    setup.pools[0].spec["rollout"]["recoveryTimeout"] = json!("200s");
}

fn on_nodes(faults: &[OnMachine]) -> Vec<Fault> {
    (0..NODES).flat_map(|node| faults.iter().map(move |fault| Fault::Machine(node, *fault))).collect()
}

fn on_coordinators(faults: &[OnCoordinator]) -> Vec<Fault> {
    (0..2).flat_map(|index| faults.iter().map(move |fault| Fault::Coordinator(index, *fault))).collect()
}

fn on_pool(faults: &[OnPool]) -> Vec<Fault> {
    faults.iter().map(|fault| Fault::Pool(0, *fault)).collect()
}

/// Each is named for its faults and its cap. A second slot makes for forty times the states, so it gets fewer faults.
pub fn scenarios() -> Vec<Scenario> {
    use OnMachine::*;
    let crashes = [
        on_nodes(&[AgentCrashes, Write(Fate::Unacknowledged)]),
        on_coordinators(&[OnCoordinator::Crashes, OnCoordinator::Write(Fate::Unacknowledged)]),
    ]
    .concat();
    let lag = |coordinator, kind| Fault::Coordinator(coordinator, OnCoordinator::WatchLags(kind));
    let lags = [Kind::Nodes, Kind::Slots, Kind::Pools, Kind::Targets].map(|kind| lag(0, kind)).to_vec();

    let usual: Variation = |_| {};
    let settling: Variation = |setup| setup.agent.protection_settle = TICK;
    let table: [(_, &[usize], Variation, _); _] = [
        ("calm", &[1, 2], usual, vec![]),
        ("deferred", &[1, 2], |setup| setup.machines[0].stubborn = Some(Stubborn::Budget), vec![]),
        ("bare-pod", &[1], |setup| setup.machines[0].stubborn = Some(Stubborn::BarePod), vec![crashes.clone()]),
        ("recovery", &[1], with_workload, vec![[crashes.clone(), on_nodes(&[Cordoned])].concat()]),
        ("recovery", &[2], with_workload, vec![]),
        (
            "crashing-pods",
            &[1],
            |setup| {
                with_workload(setup);
                setup.pools[0].image = Image::CrashesPods;
            },
            vec![crashes.clone()],
        ),
        (
            "halted-again",
            &[1],
            |setup| setup.pools[0].image = Image::FinalizeFails,
            vec![on_pool(&[OnPool::TagMoves(Image::FinalizeFails)])],
        ),
        ("crashes", &[1, 2], usual, vec![crashes.clone(), crashes.clone()]),
        ("stale", &[1], usual, vec![lags]),
        ("stale", &[2], usual, vec![vec![lag(0, Kind::Slots)]]),
        ("rival", &[1, 2], usual, vec![vec![Fault::Rival]]),
        ("stale-rival", &[1], usual, vec![vec![Fault::Rival], vec![lag(1, Kind::Nodes), lag(1, Kind::Slots)]]),
        ("frozen-leader", &[1], usual, vec![on_coordinators(&[OnCoordinator::Freezes]), vec![Fault::Rival]]),
        ("new-node", &[1], usual, vec![on_nodes(&[NodeRecreated, MachineReplaced])]),
        ("new-node", &[2], usual, vec![vec![Fault::Machine(0, NodeRecreated)]]),
        ("new-target", &[1], usual, vec![on_pool(&[OnPool::TagMoves(Image::C), OnPool::TagMoves(Image::A)])]),
        ("new-target", &[2], usual, vec![on_pool(&[OnPool::TagMoves(Image::A)])]),
        ("autoscaler", &[1], settling, vec![on_nodes(&[Signalled, Disrupted, Expires])]),
        ("autoscaler", &[2], settling, vec![vec![Fault::Machine(0, Disrupted)]]),
        ("outage", &[1], usual, vec![[on_nodes(&[PowerFails, AgentStops]), vec![Fault::Slowness]].concat()]),
        (
            "by-hand",
            &[1],
            usual,
            vec![on_nodes(&[SlotDeleted, Cordoned, Uncordoned, ProtectionRemoved, RebootedByHand])],
        ),
        ("pool-edit", &[1], usual, vec![on_pool(&[OnPool::Paused, OnPool::Deleted])]),
        ("rollback", &[1], |setup| setup.pools[0].image = Image::NeverReady, vec![crashes]),
        (
            "no-boot",
            &[1],
            |setup| setup.pools[0].image = Image::NoBoot,
            vec![on_coordinators(&[OnCoordinator::Crashes])],
        ),
        (
            "gate",
            &[1],
            |setup| setup.machines[0].gated = true,
            vec![vec![Fault::Machine(0, AgentCrashes), Fault::Machine(0, TaintedLate)]],
        ),
    ];
    let mut scenarios = Vec::new();
    for (name, caps, vary, faults) in table {
        for cap in caps {
            let mut setup = three_nodes(*cap);
            vary(&mut setup);
            scenarios.push(Scenario { name: format!("{name}-{cap}"), setup, faults: faults.clone() });
        }
    }
    scenarios
}
