//! The promises that one node can keep by itself, under any order of disturbances.

use std::time::Duration;

use bootc_shared::{
    owned::Field,
    pod::Pod,
    record::Stage,
    report::{Phase, Reason, Report},
    signal::signal,
    stored::Stored,
    targets::{Hold, Targets},
    time::after,
};
use proptest::{prelude::*, test_runner::RngSeed};

use super::rig::{Rig, image};
use crate::{
    decide::{Action, Memory},
    host::HostAction,
};

const DISTURBANCES: [fn(&mut Rig); 20] = [
    |rig| rig.memory = Memory::default(),
    |rig| rig.now = after(rig.now, Duration::from_secs(6)),
    |rig| rig.now = after(rig.now, Duration::from_secs(2000)),
    |rig| rig.seen.slots.clear(),
    |rig| rig.pool().hold = rig.pool().hold.xor(Some(Hold::Paused)),
    |rig| rig.pool().target = Some(image('a').into()),
    |rig| rig.pool().target = Some(image('c').into()),
    |rig| rig.pool().retry = Some(rig.now.to_string()),
    |rig| rig.claim().rebooting ^= true,
    |rig| rig.seen.node.skip ^= true,
    |rig| rig.seen.node.ready = false,
    |rig| rig.pulls_fail ^= true,
    |rig| rig.evictions_refused ^= true,
    |rig| rig.seen.node.ours.fields.set(Field::Cordon, None),
    |rig| rig.seen.node.ours.fields.set(Field::DoNotDisrupt, None),
    |rig| rig.seen.pods.as_mut().unwrap().push(Pod::default()),
    |rig| rig.facts().status.staged = None,
    |rig| _ = rig.reboot(false),
    |rig| _ = rig.reboot(true),
    |rig| _ = rig.post_ready(),
];

/// One step, with the checks that hold for every step, and the others' answers to it.
fn checked_step(rig: &mut Rig) -> bool {
    let (plan, node) = (rig.plan(), rig.seen.node.clone());
    let committed =
        |stage: &Stage| matches!(stage, Stage::Committed { .. } | Stage::RollingBack { .. } | Stage::Broken { .. });
    let update = node.update();
    let was_committed = update.is_some_and(|update| committed(&update.stage));
    let commits = !was_committed && plan.ours.update().is_some_and(|it| matches!(it.stage, Stage::Committed { .. }));
    let acts = plan.ours == node.ours;
    let reboots = acts
        && matches!(
            plan.action,
            Some(Action::Host(HostAction::Reboot { .. } | HostAction::Unlock { .. } | HostAction::RollBack { .. }))
        );
    let evicts = acts && matches!(plan.action, Some(Action::Evict(_)));
    let cordons = plan.ours.fields.is_on(Field::Cordon) && !rig.is_on(Field::Cordon);

    if cordons || evicts || commits || reboots {
        assert!(
            was_committed || rig.seen.slots.iter().any(|slot| slot.renewed.is_some() && slot.outcome.is_none()),
            "P1"
        );
        assert!(node.ours.fields.are_on(Field::KARPENTER) && rig.claim().fields.are_on(Field::KARPENTER), "P4");
        assert_eq!(signal(&node, rig.seen.ownership.claim(), rig.now), None, "P4");
    }
    if (commits || reboots) && !node.is_gated() {
        assert!(rig.is_on(Field::Cordon) && rig.seen.pods.as_ref().unwrap().is_empty(), "the node is not drained");
    }
    assert!(!reboots || was_committed, "a reboot before its commit");
    if node.ours.tainted && !plan.ours.tainted {
        let booted = rig.facts().status.booted.clone().unwrap();
        assert!(rig.pool().accepted().any(|image| booted.runs(image)), "P6");
    }

    let busy = rig.step();
    if !busy && rig.memory.reboot_asked_at.is_some() && rig.says().0 == Phase::Rebooting {
        rig.reboot(false).post_ready();
        return true;
    }
    let waiting = rig.seen.node.ours.report.reason == Some(Reason::WaitingForSlot);
    if !busy && waiting && rig.seen.slots.iter().all(|slot| slot.outcome.is_some()) {
        rig.grant();
        return true;
    }
    busy
}

fn run_out(rig: &mut Rig) {
    for _ in 0..6 {
        assert!((0..200).any(|_| !checked_step(rig)), "the rules do not settle: {:#?}", rig.plan());
        rig.now = after(rig.now, Duration::from_secs(if rig.says().0.is_disruptive() { 6 } else { 30_000 }));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_disturbed_node_keeps_its_promises_converges_and_leaves_nothing(
        gated: bool,
        rolls_back: bool,
        story in prop::collection::vec((0..12_usize, 0..DISTURBANCES.len()), 0..16),
    ) {
        let mut rig = Rig::new().with_claim();
        (rig.seen.node.ours.tainted, rig.timers.protection_settle) = (gated, Duration::ZERO);
        (rig.pool().policy.roll_back_node, rig.pool().policy.watchdog) = (rolls_back, rolls_back);
        for (steps, disturbance) in story {
            (0..steps).for_each(|_| _ = checked_step(&mut rig));
            DISTURBANCES[disturbance](&mut rig);
        }

        (rig.pulls_fail, rig.evictions_refused, rig.seen.node.skip, rig.claim().rebooting, rig.pool().hold) = Default::default();
        run_out(rig.post_ready());
        rig.seen.node.retry = Some("last".into());
        run_out(&mut rig);
        prop_assert_eq!(rig.says(), (Phase::UpToDate, Reason::RunsTarget));
        prop_assert!(rig.is_restored() && !rig.seen.node.ours.tainted && rig.facts().status.staged.is_none());
        prop_assert!(!rig.seen.host.watchdog.present);
        prop_assert!(rig.seen.slots.iter().all(|slot| slot.outcome.is_some()));

        rig.seen.targets = Stored::Present(Targets::default());
        let ours = &rig.settle().seen.node.ours;
        prop_assert_eq!((&ours.report, &ours.record), (&Report::default(), &Stored::Absent));
    }
}
