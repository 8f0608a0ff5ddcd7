use bootc_agent_rules::{
    Decision, Effect, Memory,
    host::{Arming, HostAction},
    units_to_check,
};
use bootc_model::{
    budget::Budget,
    cause::Reason,
    entry::{Hold, Retreat},
    labels::Selector,
    owned::Field,
    pool::{DrainMode, OnDrainTimeout, WantedCondition},
    report::Phase,
    slot::Outcome,
    stored::Stored,
};

use crate::rig::{Change, Rig, deployment, digest, image};

fn budget(rig: &mut Rig, allows_now: bool, needs_survivor: bool) {
    let (namespace, selector) = ("default".into(), Some(Selector::default()));
    rig.seen.budgets.push(Budget { namespace, selector, allows_now, needs_survivor, ..Budget::default() });
}

fn answer(rig: &mut Rig, hook: &str, name: char) {
    rig.seen.node.ours.hooks.insert(hook.into(), digest(name));
}

#[test]
fn what_a_policy_makes_a_staged_node_wait_for() {
    use Reason::*;
    let cases: [(Change, _); _] = [
        (|rig| (budget(rig, true, true), rig.pool().alone = true, rig.pod().stays = true).0, WaitingForSlot),
        (|rig| rig.window("1:00", "2:00"), OutsideWindow),
        (|rig| (rig.window("1:00", "2:00"), rig.pool().expedited = Some(digest('b'))).0, WaitingForSlot),
        (|rig| rig.pool().hold = Some(Hold::Unapproved), WaitingForApproval),
        (|rig| rig.pool().hold = Some(Hold::Canary), WaitingForSlot),
        (|rig| budget(rig, false, true), WaitingForSlot),
        (|rig| (budget(rig, false, true), rig.pool().policy.wait_for_budgets = true).0, WaitingForBudget),
        (|rig| (budget(rig, true, true), rig.pool().alone = true).0, DrainImpossible),
        (|rig| (budget(rig, true, false), rig.pool().alone = true).0, WaitingForSlot),
        (
            |rig| (budget(rig, false, true), rig.pool().alone = true, rig.pool().policy.drain_mode = DrainMode::Skip).0,
            WaitingForSlot,
        ),
    ];
    for (change, reason) in cases {
        let mut rig = Rig::new();
        change(&mut rig);
        assert_eq!(rig.settle().says(), (Phase::Staged, reason.clone()));
        assert_eq!(rig.grant().settle().reboots_asked(), usize::from(reason == WaitingForSlot), "{reason}");
    }
}

#[test]
fn a_window_that_shuts_stops_a_drain_from_starting_but_not_from_ending() {
    for (hooked, reboots) in [(true, 0), (false, 1)] {
        let mut rig = Rig::new();
        rig.window("0:00", "0:01");
        rig.pool().policy.before_drain.extend(hooked.then(|| "storage".into()));
        rig.evictions_refused = true;
        rig.settle().grant().settle().wait(60).evictions_refused = false;
        answer(&mut rig, "storage", 'b');
        assert_eq!(rig.wait(5).reboots_asked(), reboots);
    }
}

#[test]
fn an_answer_to_a_hook_serves_one_attempt() {
    let mut rig = Rig::new();
    (rig.pool().policy.before_drain, rig.pool().policy.after_boot) = (vec!["storage".into()], vec!["smoke".into()]);
    ["storage", "smoke", "another's"].into_iter().for_each(|hook| answer(&mut rig, hook, 'b'));
    rig.evictions_refused = true;
    assert!(rig.settle().grant().settle().is_on(Field::Cordon));
    rig.pool().hold = Some(Hold::Paused);
    (rig.settle().pool().hold, rig.evictions_refused) = (None, false);
    rig.seen.slots.clear();
    assert_eq!(rig.settle().grant().settle().says(), (Phase::Draining, Reason::WaitingForHook));
    answer(&mut rig, "storage", 'b');
    assert_eq!(rig.wait(5).reboot(false).post_ready().settle().says(), (Phase::Verifying, Reason::WaitingForHook));
    assert!(rig.seen.node.ours.hooks.contains_key("another's"));
}

#[test]
fn hooks_go_on_when_they_name_this_digest() {
    let mut rig = Rig::new();
    (rig.pool().policy.before_drain, rig.pool().policy.after_boot) = (vec!["storage".into()], vec!["smoke".into()]);
    answer(&mut rig, "storage", 'a');
    assert_eq!(rig.settle().grant().settle().says(), (Phase::Draining, Reason::WaitingForHook));
    assert!(!rig.is_on(Field::Cordon) && rig.message().contains(&format!("hook.bootc.dev/storage={}", digest('b'))));
    answer(&mut rig, "storage", 'b');
    assert_eq!(rig.settle().reboot(false).post_ready().settle().says(), (Phase::Verifying, Reason::WaitingForHook));
    answer(&mut rig, "smoke", 'b');
    assert_eq!(rig.settle().outcome(), Some(Outcome::Updated));
}

#[test]
fn what_follows_a_drain_timeout() {
    use OnDrainTimeout::*;
    for (on_timeout, hooked, phase, outcome) in [
        (Retry, false, Phase::Staged, Some(Outcome::Declined)),
        (Fail, false, Phase::Failed, Some(Outcome::Failed)),
        (Force, false, Phase::Rebooting, None),
        (Force, true, Phase::Staged, Some(Outcome::Declined)),
    ] {
        let mut rig = Rig::new();
        (rig.pool().policy.on_drain_timeout, rig.evictions_refused) = (on_timeout, true);
        rig.pool().policy.before_drain.extend(hooked.then(|| "storage".into()));
        assert_eq!(
            (rig.settle().grant().settle().wait(1800).says().0, rig.outcome()),
            (phase, outcome),
            "{on_timeout:?}"
        );
    }
}

#[test]
fn the_first_eviction_waits_for_the_load_balancers() {
    let mut rig = Rig::new();
    rig.pool().policy.load_balancer_delay_seconds = 30;
    assert_eq!(rig.settle().grant().settle().wait(29).says().1, Reason::WaitingForLoadBalancers);
    assert!(
        rig.is_on(Field::LoadBalancerExclusion) && !rig.actions.iter().any(|action| matches!(action, Effect::Evict(_)))
    );
    assert_eq!(rig.wait(1).reboots_asked(), 1);
}

#[test]
fn a_missing_condition_is_not_a_healthy_one() {
    for (status, outcome) in [(None, None), (Some("True"), None), (Some("False"), Some(Outcome::Updated))] {
        let mut rig = Rig::new();
        rig.pool().policy.node_conditions =
            vec![WantedCondition { kind: "KernelDeadlock".into(), status: "False".into() }];
        rig.seen.node.conditions = status.map(|status| ("KernelDeadlock", status)).into_iter().collect();
        assert_eq!(rig.rebooting().reboot(false).post_ready().settle().outcome(), outcome);
    }
}

#[test]
fn an_image_staged_without_the_signature_check_is_staged_again() {
    let mut rig = Rig::new();
    rig.settle().pool().policy.require_signature = true;
    assert!(rig.settle().facts().status.staged.as_ref().unwrap().enforces_signatures);
}

#[test]
fn a_node_that_fails_verification_goes_back_once_however_often_its_agent_dies() {
    let mut rig = Rig::unhealthy();
    assert_eq!(rig.wait(1200).says(), (Phase::Rebooting, Reason::RollingBack));
    assert!(!rig.seen.host.watchdog.present);
    rig.memory = Memory::default();
    assert_eq!(rig.settle().reboot(false).settle().says(), (Phase::Verifying, Reason::RollingBack));
    assert_eq!(rig.post_ready().settle().says(), (Phase::Failed, Reason::VerificationTimedOut));
    assert!(rig.is_restored() && rig.outcome() == Some(Outcome::Failed) && rig.message().contains("gpu.service"));
    assert_eq!(rig.facts().status.booted.as_ref().unwrap().digest, digest('a'));
}

#[test]
fn a_rollback_that_cannot_work_or_did_not_is_not_tried_again() {
    let mut rig = Rig::unhealthy();
    rig.facts().status.rollback = Some(deployment(&image('c'), false));
    assert_eq!(rig.wait(1200).says().0, Phase::Failed);

    let mut rig = Rig::unhealthy();
    rig.wait(1200).facts().status.rollback_queued = false;
    assert_eq!(rig.reboot(false).post_ready().wait(100_000).says().0, Phase::Failed);
    assert_eq!(rig.ran(|action| matches!(action, HostAction::RollBack { .. })), 1);
}

#[test]
fn the_watchdog_is_armed_before_the_cordon_and_removed_before_the_uncordon() {
    let mut rig = Rig::new();
    rig.pool().policy.watchdog = true;
    rig.settle().grant();
    while rig.step() || (rig.says().0 == Phase::Rebooting && rig.reboot(false).post_ready().step()) {
        let restoring = rig.says().1 == Reason::RunsTarget;
        assert!(
            restoring
                || !rig.is_on(Field::Cordon)
                || rig.seen.host.watchdog.armed == Some(Arming::new(1200, &digest('b'), &digest('a')))
        );
        assert!(!restoring || rig.is_on(Field::Cordon) || !rig.seen.host.watchdog.present);
    }
    assert_eq!(rig.outcome(), Some(Outcome::Updated));

    let mut rig = Rig::new();
    (rig.pool().policy.watchdog, rig.seen.host.watchdog.impossible) = (true, true);
    assert!(rig.settle().message().contains("The watchdog cannot be armed"));
}

#[test]
fn a_canary_reports_its_health_through_the_soak() {
    let mut rig = Rig::unhealthy();
    (rig.pool().hold, rig.active_units) = (Some(Hold::Canary), vec!["gpu.service".into()]);
    assert_eq!(rig.settle().says(), (Phase::UpToDate, Reason::RunsTarget));
    rig.active_units.clear();
    assert_eq!(rig.settle().says(), (Phase::UpToDate, Reason::HealthCheckFailed));
}

#[test]
fn a_canary_stays_protected_until_its_trial_ends() {
    let cases: [(&str, Change, _); _] = [
        ("soaking", |_| {}, true),
        ("paused", |rig| rig.pool().hold = Some(Hold::Paused), true),
        ("without targets", |rig| rig.seen.targets = Stored::Absent, true),
        ("with a busy host", |rig| rig.seen.host.facts = Err(Reason::HostBusy.because("")), true),
        ("passed or halted", |rig| rig.pool().on_trial = false, false),
        ("another image is on trial", |rig| rig.pool().target = Some(image('c').into()), false),
        ("skipped", |rig| rig.seen.node.skip = true, false),
        ("out of the pool", |rig| rig.seen.targets = Stored::Present(Default::default()), false),
    ];
    for (case, change, protected) in cases {
        let mut rig = Rig::new().with_claim();
        (rig.pool().hold, rig.pool().on_trial) = (Some(Hold::Canary), true);
        let mut rig = rig.rebooting();
        assert_eq!(rig.reboot(false).post_ready().settle().outcome(), Some(Outcome::Updated));
        assert!(rig.is_on(Field::DoNotDisrupt) && !rig.is_on(Field::Cordon));
        change(&mut rig);
        assert_eq!((rig.settle().is_on(Field::DoNotDisrupt), rig.is_restored()), (protected, !protected), "{case}");
    }
}

#[test]
fn a_watchdog_that_fires_as_the_node_is_verified_is_followed_not_ignored() {
    let mut rig = Rig::unhealthy();
    (rig.active_units, rig.facts().status.rollback_queued) = (vec!["gpu.service".into()], true);
    assert_eq!(rig.settle().says(), (Phase::Rebooting, Reason::RollingBack));
    assert!(rig.is_on(Field::Cordon));
    assert_eq!(rig.reboot(false).post_ready().settle().outcome(), Some(Outcome::Failed));
}

#[test]
fn a_broken_node_takes_a_fix_only_in_a_window_and_queues_for_it_if_it_was_released() {
    let broken = || {
        let mut rig = Rig::broken();
        rig.pool().target = Some(image('c').into());
        rig
    };
    let mut rig = broken();
    rig.window("5:00", "6:00");
    assert!(rig.settle().says().0 == Phase::Failed && rig.is_on(Field::Cordon));
    let mut rig = broken();
    rig.seen.slots.clear();
    assert_eq!(rig.settle().says(), (Phase::Staged, Reason::WaitingForSlot));
}

#[test]
fn a_node_is_never_rolled_back_onto_the_image_that_its_pool_is_leaving() {
    let mut rig = Rig::unhealthy();
    let pool = rig.pool();
    (pool.last_good, pool.hold, pool.retreat) =
        (pool.target.replace(image('a').into()), Some(Hold::Halted), Some(Retreat::Active));
    assert_eq!(rig.wait(1200).says(), (Phase::Failed, Reason::VerificationTimedOut));
    assert_eq!(rig.reboots_asked(), 1);
}

#[test]
fn a_broken_node_pulls_its_fix_without_waiting_for_the_spread() {
    let mut rig = Rig::broken();
    (rig.pool().target, rig.pool().policy.staging_spread_seconds) = (Some(image('c').into()), 1_000_000);
    assert_eq!(rig.settle().record().operation.as_ref().unwrap().image, image('c'));
}

#[test]
fn force_gives_pods_one_chance_to_leave_however_late_it_is() {
    let mut rig = Rig::new();
    let policy = &mut rig.pool().policy;
    (policy.on_drain_timeout, policy.load_balancer_delay_seconds) = (OnDrainTimeout::Force, 30);
    assert_eq!(rig.settle().grant().settle().wait(1800).reboots_asked(), 1);
    assert!(rig.seen.pods.as_ref().unwrap().is_empty() && !rig.record().operation.as_ref().unwrap().forced);
}

#[test]
fn units_are_read_and_polled_only_while_they_matter() {
    let checks = |rig: &mut Rig| {
        rig.pool().policy.units = vec!["gpu.service".into()];
        let polls =
            rig.settle().decide() == Decision::Wait { until: Some(rig.now + std::time::Duration::from_secs(2)) };
        assert_eq!(units_to_check(&rig.seen).len(), usize::from(polls));
        polls
    };
    let mut rig = Rig::unhealthy();
    assert!(checks(&mut rig));
    rig.active_units = vec!["gpu.service".into()];
    assert!(!checks(&mut rig) && rig.says() == (Phase::UpToDate, Reason::RunsTarget));
    rig.pool().hold = Some(Hold::Canary);
    assert!(checks(&mut rig));

    let mut rig = Rig::new();
    rig.pool().hold = Some(Hold::Canary);
    assert!(!checks(&mut rig) && !checks(&mut rig.draining()));
}

#[test]
fn when_the_watchdog_is_armed() {
    for (wanted, impossible, armed) in [(true, false, true), (false, false, false), (true, true, false)] {
        let mut rig = Rig::new();
        (rig.pool().policy.watchdog, rig.seen.host.watchdog.impossible) = (wanted, impossible);
        assert_eq!(rig.rebooting().seen.host.watchdog.present, armed);
    }
}

#[test]
fn when_a_reboot_is_soft() {
    let cases: [(Change, bool); _] = [
        (|_| {}, true),
        (|rig| rig.pool().policy.allow_soft_reboot = false, false),
        (|rig| rig.facts().status.staged.as_mut().unwrap().soft_reboot_capable = false, false),
        (|rig| rig.facts().system.boot.soft_reboots = None, false),
        (|rig| rig.facts().system.started = None, false),
    ];
    for (index, (change, soft)) in cases.into_iter().enumerate() {
        let mut rig = Rig::new();
        rig.pool().policy.allow_soft_reboot = true;
        change(rig.settle());
        let unlock = HostAction::Unlock { staged: digest('b'), soft };
        assert_eq!(rig.rebooting().ran(|action| *action == unlock), 1, "case {index}");
    }
}
