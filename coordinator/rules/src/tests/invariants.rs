//! The promises about the fleet, under any order of events.

use bootc_model::{
    cause::Reason,
    operation::Stage,
    owned::Field,
    report::Phase,
    slot::{Lane, Outcome},
};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::rig::{Rig, record};
use crate::{memory::Memory, plan, roster::Roster};

const NODES: usize = 6;

/// The agent's next move, if it has one.
fn advance(rig: &mut Rig, name: &str, outcome: Outcome) {
    let Some(mut node) = rig.world.nodes.get(name).cloned() else { return };
    let slot = rig.slot_of(name);
    match record(&mut node).operation.as_ref().map(|update| &update.stage) {
        None if slot.as_ref().is_some_and(|slot| slot.renewed.is_none()) => rig.accept(name),
        None => rig,
        Some(Stage::Draining) if slot.is_some() && outcome != Outcome::Declined => rig.reboot(name),
        Some(Stage::Draining) => rig.finish(name, Outcome::Declined),
        Some(_) => rig.finish(name, if outcome == Outcome::Failed { outcome } else { Outcome::Updated }),
    };
}

fn unavailable(rig: &Rig) -> usize {
    let down = rig.world.nodes.iter().filter(|node| {
        let updating = rig.slot_of(&node.id.name).is_some() || node.ours.report.phase.is_some_and(Phase::is_disruptive);
        !node.is_gated() && (updating || !node.ready || node.ours.fields.is_on(Field::Cordon))
    });
    down.count()
}

/// The plan but for its words, with `message` in place of every message that it can see.
fn plan_with(rig: &Rig, message: &str) -> String {
    let mut world = rig.world.clone();
    for mut node in rig.world.nodes.iter().cloned() {
        node.ours.report.message = Some(message.into());
        record(&mut node).failures.iter_mut().for_each(|failure| failure.cause.message = message.into());
        world.nodes.put(node);
    }
    let mut pool = world.pools.get("workers").unwrap().clone();
    pool.status.conditions.iter_mut().for_each(|condition| condition.message = message.into());
    pool.status.waiting_for.iter_mut().for_each(|cause| cause.message = message.into());
    world.pools.put(pool);
    let plan = plan(&world, &mut Roster::default(), &rig.memory, &rig.timers, rig.now);
    let all = format!("{:?}", (plan.first, plan.chains, plan.wake));
    all.split("message: ")
        .enumerate()
        .map(|(index, part)| if index == 0 { part } else { part.splitn(3, '"').last().unwrap() })
        .collect()
}

fn checked_round(rig: &mut Rig, cap: usize) {
    let accepted: Vec<_> =
        rig.world.slots.iter().filter(|slot| slot.renewed.is_some() && slot.outcome.is_none()).cloned().collect();
    let (before, grants) = (unavailable(rig), rig.grants.len());
    rig.round();
    assert!(rig.world.slots.iter().filter(|slot| slot.lane == Lane::Update).count() <= cap, "P2");
    assert!(unavailable(rig) <= cap.max(before), "P2");
    for slot in accepted {
        assert!(rig.world.slots.get(&slot.id.uid).is_some() || rig.world.nodes.get(&slot.node_uid).is_none(), "P3");
    }
    assert!(rig.grants.len() == grants || rig.status().failures.len() < 2, "P8");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_disturbed_fleet_keeps_its_promises_and_converges(
        cap in 1..4_usize,
        gated in 0..3_usize,
        story in prop::collection::vec((0..16_u8, 1..=NODES), 0..60),
    ) {
        let mut rig = Rig::new(NODES, json!({"rollout": {"maxUnavailable": cap}}));
        (1..=gated).for_each(|number| _ = rig.gate(&format!("n{number}")));
        for (event, number) in story {
            checked_round(&mut rig, cap);
let misleading = "its digest is in the annotation bootc.dev/rejected; The health.prometheus query failed";
prop_assert_eq!(plan_with(&rig, "x"), plan_with(&rig, misleading), "a decision rests on a message");
            let name = format!("n{number}");
            match event {
                _ if rig.world.nodes.get(&name).is_none() => {}
                0 => rig.memory = Memory::default(),
                1 => rig.now += jiff::SignedDuration::from_secs(700),
                2 => _ = rig.node(&name, |node| node.ready ^= true),
                3 => rig.world.nodes.remove(&name),
                4 => rig.slot_of(&name).into_iter().for_each(|slot| rig.world.slots.remove(&slot.id.uid)),
                5 => advance(&mut rig, &name, Outcome::Failed),
                6 => advance(&mut rig, &name, Outcome::Declined),
                _ => advance(&mut rig, &name, Outcome::Updated),
            }
        }

        let names: Vec<_> = rig.world.nodes.iter().map(|node| node.id.name.clone()).collect();
        for round in 0..40 {
            if round == 5 {
                rig.pool(|pool| pool.retry = Some("again".into()));
            }
            for name in &names {
                if round == 5 && rig.world.nodes.get(name).unwrap().ours.report.reason == Some(Reason::BootedOldImage) {
                    rig.stage(name, 'b');
                }
                advance(rig.node(name, |node| node.ready = true), name, Outcome::Updated);
            }
            checked_round(&mut rig, cap);
            rig.now += jiff::SignedDuration::from_secs(if round == 1 { 1200 } else { 25 });
        }
        let done = if rig.world.nodes.iter().next().is_some() { "AllUpdated" } else { "NoNodesSelected" };
        prop_assert_eq!(&rig.settle().condition("Ready").reason, done);
    }
}
