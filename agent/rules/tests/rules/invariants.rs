//! The promises that one node can keep by itself, under any order of disturbances.

use std::time::Duration;

use bootc_agent_rules::{Decision, Effect, Memory, Seen, host::HostAction};
use bootc_model::{
    cause::Reason,
    entry::Hold,
    operation::Stage,
    owned::Field,
    pod::Pod,
    record::Record,
    report::{Phase, Report},
    signal::signal,
    stored::Stored,
    targets::Targets,
    time::after,
};
use proptest::{prelude::*, test_runner::RngSeed};

use crate::rig::{Rig, image};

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
    let (decision, next, node) = (rig.decide(), rig.next(), rig.seen.node.clone());
    let committed =
        |stage: &Stage| matches!(stage, Stage::Committed { .. } | Stage::RollingBack { .. } | Stage::Broken { .. });
    let update = node.operation();
    let was_committed = update.is_some_and(|update| committed(&update.stage));
    let commits = !was_committed && next.operation().is_some_and(|it| matches!(it.stage, Stage::Committed { .. }));
    let reboots = matches!(
        decision,
        Decision::Run(Effect::Host(
            HostAction::Reboot { .. } | HostAction::Unlock { .. } | HostAction::RollBack { .. }
        ))
    );
    let evicts = matches!(decision, Decision::Run(Effect::Evict(_)));
    let cordons = next.fields.is_on(Field::Cordon) && !rig.is_on(Field::Cordon);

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
    if node.ours.tainted && !next.tainted {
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
        assert!((0..200).any(|_| !checked_step(rig)), "the rules do not settle: {:#?}", rig.decide());
        rig.now = after(rig.now, Duration::from_secs(if rig.says().0.is_disruptive() { 6 } else { 30_000 }));
    }
}

/// What the rules do next, after any writes to the Node, with `message` in place of every message that they can see.
fn next_effect(rig: &Rig, message: &str) -> String {
    let mut rig = rig.clone();
    let (Seen { node, host, .. }, evictions) = (&mut rig.seen, &mut rig.memory.evictions);
    let mut causes = Vec::from_iter(evictions.refusals.values_mut().chain(host.facts.as_mut().err()));
    if let Stored::Present(Record { failures, ended, operation, .. }) = &mut node.ours.record {
        causes.extend(failures.iter_mut().map(|failure| &mut failure.cause));
        causes.extend(ended.iter_mut().flat_map(|it| &mut it.backoff).map(|backoff| &mut backoff.cause));
        if let Some(Stage::Restoring { cause, .. }) = operation.as_mut().map(|it| &mut it.stage) {
            causes.push(cause);
        }
    }
    if let Stored::Present(staging) = &mut host.staging {
        causes.extend(&mut staging.failure);
    }
    causes
        .into_iter()
        .map(|cause| &mut cause.message)
        .chain(&mut node.ours.report.message)
        .for_each(|it| *it = message.into());
    while let Decision::WriteNode(change) = rig.decide() {
        rig.seen.node.ours = change.ours;
    }
    let all = format!("{:#?}", (rig.decide(), &rig.seen.node.ours));
    let mut parts = all.split("message: ");
    let first = parts.next().unwrap().to_owned();
    parts.fold(first, |kept, part| kept + part.splitn(3, '"').last().unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 40, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn no_decision_rests_on_a_message(story in prop::collection::vec((0..12_usize, 0..DISTURBANCES.len()), 0..12)) {
        let mut rig = Rig::new().with_claim();
        rig.pool().policy.yields_to_refusals = true;
        for (steps, disturbance) in story {
            (0..steps).for_each(|_| _ = checked_step(&mut rig));
            DISTURBANCES[disturbance](&mut rig);
            let misleading = "It is also managed by kured, and waits for pod a/b. The disruption budget c is Paused.";
            prop_assert_eq!(next_effect(&rig, "x"), next_effect(&rig, misleading));
        }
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
