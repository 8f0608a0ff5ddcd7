use bootc_model::{
    cause::Reason, claim::Ownership, entry::Hold, owned::Field, record::Gate, report::Phase, stored::Stored,
    targets::Targets,
};

use crate::rig::{Change, Rig, image};

fn current(rig: &mut Rig) {
    rig.pool().target = Some(image('a').into());
}

fn unknown() -> Ownership {
    Ownership::Unknown("forbidden".into())
}

fn is_tainted(rig: &mut Rig) -> bool {
    rig.settle().seen.node.ours.tainted
}

#[test]
fn when_the_taint_is_lifted() {
    let cases: [(&str, Change, bool); 10] = [
        ("current", |_| {}, true),
        ("stale", |rig| rig.pool().target = Some(image('b').into()), false),
        ("not Ready", |rig| rig.seen.node.ready = false, false),
        ("Ready from another boot", |rig| rig.seen.node.boot_id = "earlier".into(), false),
        ("unregistered", |rig| rig.claim().registered = false, false),
        ("paused", |rig| rig.pool().hold = Some(Hold::Paused), true),
        ("halted", |rig| rig.pool().hold = Some(Hold::Halted), false),
        (
            "on the last good image",
            |rig| {
                let pool = rig.pool();
                (pool.last_good, pool.hold) = (pool.target.replace(image('b').into()), Some(Hold::Halted));
            },
            true,
        ),
        (
            "tainted after its initialization",
            |rig| (rig.claim().starts_gated, rig.claim().initialized) = (true, true),
            false,
        ),
        ("in no pool", |rig| rig.seen.targets = Stored::Present(Targets::default()), false),
    ];
    for (case, change, lifted) in cases {
        let mut rig = Rig::new().with_claim();
        rig.seen.node.ours.tainted = true;
        current(&mut rig);
        change(&mut rig);
        assert_eq!(!is_tainted(&mut rig), lifted, "{case}");
    }
}

#[test]
fn a_later_taint_is_lifted_only_if_registration_brought_it() {
    for (from_claim, in_pool_at_first) in [(false, true), (false, false), (true, true), (true, false)] {
        let mut rig = Rig::new();
        current(&mut rig);
        let targets = rig.seen.targets.clone();
        if !in_pool_at_first {
            rig.seen.targets = Stored::Present(Targets::default());
        }
        let mut rig = rig.settle().clone().with_claim();
        (rig.seen.targets, rig.seen.node.ours.tainted, rig.claim().starts_gated) = (targets, true, from_claim);
        assert_eq!(is_tainted(&mut rig), !from_claim);
    }
}

#[test]
fn a_stale_node_updates_without_a_cordon_and_is_then_admitted() {
    let mut rig = Rig::new();
    rig.seen.node.ours.tainted = true;
    let mut rig = rig.rebooting();
    assert!(!rig.is_on(Field::Cordon) && rig.seen.pods.as_ref().unwrap().is_empty());
    assert!(is_tainted(rig.reboot(false)));
    assert!(!is_tainted(rig.post_ready()));
}

#[test]
fn the_timeout_holds_or_admits() {
    for (admit, says) in [(false, Reason::JoinTimedOut), (true, Reason::StagingFailed)] {
        let mut rig = Rig::new();
        (rig.seen.node.ours.tainted, rig.pulls_fail) = (true, true);
        let policy = &mut rig.pool().policy;
        (policy.join_timeout_seconds, policy.admit_on_timeout) = (Some(60), admit);
        assert!(is_tainted(rig.settle().wait(59)));
        assert_eq!((is_tainted(rig.wait(1)), rig.says()), (!admit, (Phase::Staging, says)));
    }
}

#[test]
fn a_clock_that_is_set_neither_ends_the_wait_nor_puts_it_off() {
    for hours in [1, -1] {
        let mut rig = Rig::new();
        (rig.seen.node.ours.tainted, rig.pulls_fail) = (true, true);
        let policy = &mut rig.pool().policy;
        (policy.join_timeout_seconds, policy.admit_on_timeout) = (Some(60), true);
        rig.settle().now += jiff::SignedDuration::from_hours(hours);
        rig.memory.note_clock_step(rig.now);
        assert_eq!((is_tainted(rig.settle().wait(59)), is_tainted(rig.wait(1))), (true, false), "{hours}");
    }
}

#[test]
fn what_is_recorded_of_the_gate() {
    let admitted = |registered| Some(Gate::Admitted { registered });
    let cases: [(_, Change, _); _] = [
        (admitted(false), |_| {}, admitted(true)),
        (admitted(false), |rig| rig.claim().registered = false, admitted(false)),
        (admitted(true), |rig| (rig.claim().starts_gated, rig.seen.node.ours.tainted) = (true, true), admitted(true)),
        (None, |rig| rig.claim().registered = false, None),
        (None, |rig| (rig.seen.ownership, rig.seen.node.ours.tainted) = (unknown(), true), None),
    ];
    for (index, (before, change, after)) in cases.into_iter().enumerate() {
        let mut rig = Rig::new().with_claim();
        rig.memory.gate = before.map(|gate| (rig.seen.node.id.uid.clone(), gate));
        change(&mut rig);
        assert_eq!(rig.settle().record().gate, after, "case {index}");
    }
}

#[test]
fn a_node_that_may_yet_prove_gated_aims_at_the_good_image() {
    let cases: [(Change, _); _] = [
        (|rig| rig.seen.ownership = unknown(), 'b'),
        (|rig| (rig.seen.ownership, rig.seen.node.ours.tainted) = (unknown(), true), 'c'),
        (|rig| (rig.taint("karpenter.sh/unregistered"), rig.claim().registered = false).0, 'c'),
        (|rig| (rig.claim().starts_gated, rig.claim().registered) = (true, false), 'c'),
    ];
    for (change, goal) in cases {
        let mut rig = Rig::new().with_claim();
        (rig.pool().hold, rig.pool().last_good) = (Some(Hold::Paused), Some(image('c').into()));
        change(&mut rig);
        assert_eq!(rig.settle().seen.node.ours.report.desired_image, Some(image(goal).to_string()));
    }
}

#[test]
fn what_a_node_says_while_it_stays_gated() {
    let cases: [(Change, _); _] = [
        (|rig| rig.seen.node.ready = false, Reason::WaitingForReady),
        (|rig| rig.pool().hold = Some(Hold::Halted), Reason::RolloutHalted),
        (|rig| rig.pool().target = None, Reason::NoTarget),
        (|rig| rig.seen.targets = Stored::Present(Targets::default()), Reason::NoPool),
    ];
    for (change, reason) in cases {
        let mut rig = Rig::new();
        rig.seen.node.ours.tainted = true;
        current(&mut rig);
        change(&mut rig);
        assert_eq!(rig.settle().says().1, reason);
    }
}

#[test]
fn a_pause_keeps_its_image_off_a_joining_node_that_runs_the_good_one_before() {
    for under_way in [false, true] {
        let mut rig = Rig::new();
        rig.seen.node.ours.tainted = true;
        let pool = rig.pool();
        (pool.last_good, pool.previous_good) = (pool.target.clone(), Some(image('a').into()));
        rig.settle();
        if under_way {
            rig.grant().until(|rig| rig.record().operation.is_some());
        }
        rig.pool().hold = Some(Hold::Paused);
        assert_eq!((rig.settle().says(), rig.reboots_asked()), ((Phase::Staged, Reason::Paused), 0));
        assert!(!rig.seen.node.ours.tainted);
    }
}
