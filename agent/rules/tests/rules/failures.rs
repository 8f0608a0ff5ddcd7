use bootc_agent_rules::{
    Effect,
    host::{Arming, HostAction},
};
use bootc_model::{cause::Reason, entry::Hold, report::Phase, slot::Outcome, stored::Stored, targets::Targets};

use crate::rig::{Change, Rig, deployment, digest, image};

fn fell_back(mut rig: Rig) -> Rig {
    rig = rig.rebooting();
    rig.facts().status.staged = None;
    assert_eq!(rig.reboot(false).post_ready().settle().outcome(), Some(Outcome::Failed));
    rig
}

fn failed_on(rig: &Rig) -> Vec<char> {
    "abc".chars().filter(|name| rig.record().failure_on(&digest(*name)).is_some()).collect()
}

#[test]
fn what_a_node_that_failed_says_once_its_pool_has_gone_back() {
    for (gated, says) in
        [(false, (Phase::Failed, Reason::BootedOldImage)), (true, (Phase::UpToDate, Reason::WaitingForReady))]
    {
        let mut rig = Rig::new();
        rig.seen.node.ours.tainted = gated;
        let mut rig = fell_back(rig);
        rig.seen.node.ready = false;
        assert_eq!((rig.retreat_to('a').settle().says(), failed_on(&rig)), (says, vec!['b']));
    }
}

#[test]
fn a_failure_is_forgotten_once_the_node_runs_that_image() {
    let mut rig = fell_back(Rig::new());
    rig.facts().status.booted = Some(deployment(&image('b'), false));
    assert_eq!((rig.settle().says().0, failed_on(&rig)), (Phase::UpToDate, vec![]));
}

#[test]
fn a_second_update_keeps_the_failure_of_the_first() {
    let cases: [(Change, &[char]); _] = [
        (|rig| _ = rig.post_ready(), &['b']),
        (|rig| _ = rig.wait(1200), &['b', 'c']),
        (|rig| rig.wait(1200).seen.node.retry = Some("1".into()), &['b']),
    ];
    for (change, failures) in cases {
        let mut rig = fell_back(Rig::new());
        rig.retreat_to('c').settle().grant().settle().reboot(false).settle();
        change(&mut rig);
        assert_eq!(failed_on(rig.settle()), failures);
    }
}

#[test]
fn with_no_reboot_timeout_only_the_end_of_its_pool_ends_a_verification() {
    let mut rig = Rig::new();
    rig.pool().policy.reboot_timeout_seconds = 0;
    let mut rig = rig.rebooting();
    assert_eq!(rig.reboot(false).settle().wait(1_000_000).says().0, Phase::Verifying);
    rig.seen.targets = Stored::Present(Targets::default());
    assert_eq!(rig.settle().outcome(), Some(Outcome::Failed));
}

#[test]
fn what_is_blamed_for_a_boot_into_the_old_image() {
    for (went_back, spent, reason) in
        [(true, true, Reason::RolledBack), (true, false, Reason::BootedOldImage), (false, true, Reason::BootedOldImage)]
    {
        let mut rig = Rig::new().rebooting();
        rig.facts().status.staged = None;
        rig.reboot(false).post_ready().facts().status.rollback = went_back.then(|| deployment(&image('b'), false));
        rig.seen.host.watchdog.armed = spent.then(Arming::spent);
        assert_eq!(rig.settle().says(), (Phase::Failed, reason));
    }
    assert!(fell_back(Rig::new()).actions.contains(&Effect::ReadFinalizeLog { soft: false }));
}

#[test]
fn a_watchdog_that_fires_after_the_uncordon_does_not_reopen_the_update() {
    let mut rig = Rig::unhealthy();
    rig.active_units = vec!["gpu.service".into()];
    rig.until(|rig| !rig.is_on(bootc_model::owned::Field::Cordon)).facts().status.rollback_queued = true;
    assert_eq!((rig.settle().outcome(), rig.reboots_asked()), (Some(Outcome::Updated), 1));
}

#[test]
fn a_node_on_the_way_back_never_returns_to_the_halted_image_though_its_pool_has_moved_on() {
    let mut rig = Rig::new();
    (rig.pool().policy.roll_back_node, rig.pool().policy.watchdog) = (true, true);
    rig.pool().target = Some(image('a').into());
    rig.retreat_to('b');
    let mut rig = rig.rebooting();
    (rig.pool().target, rig.pool().hold, rig.pool().retreat) = (Some(image('c').into()), Some(Hold::Paused), None);
    assert_eq!(rig.settle().reboot(false).settle().wait(1200).says(), (Phase::Failed, Reason::VerificationTimedOut));
    assert_eq!(rig.ran(|action| matches!(action, HostAction::Arm(_) | HostAction::RollBack { .. })), 0);
}
