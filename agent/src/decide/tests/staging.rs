use bootc_shared::{
    image::Platform,
    report::{Phase, Reason, Report},
    stored::{Stored, Unreadable},
    targets::{Hold, Targets},
};

use super::rig::{Rig, deployment, digest, image};
use crate::{decide::Action, host::HostAction};

type Change = fn(&mut Rig);

fn pulls(rig: &Rig) -> usize {
    rig.actions.iter().filter(|action| matches!(action, Action::Host(HostAction::Pull { .. }))).count()
}

#[test]
fn what_a_node_at_rest_says_and_has_staged() {
    use {Phase::*, Reason::*};
    let cases: [(Change, _, _, _); 12] = [
        (|_| {}, Staged, WaitingForSlot, Some('b')),
        (|rig| rig.pool().target = Some(image('a').into()), UpToDate, RunsTarget, None),
        (|rig| rig.pool().target = Some(image('c').into()), Staged, WaitingForSlot, Some('c')),
        (|rig| rig.pool().target.as_mut().unwrap().also_accept.push(digest('a')), UpToDate, RunsTarget, None),
        (|rig| rig.pool().hold = Some(Hold::Paused), Staged, Paused, Some('b')),
        (|rig| rig.seen.node.skip = true, Unmanaged, Skipped, None),
        (|rig| rig.facts().status.rollback_queued = true, Staged, RollbackQueued, Some('b')),
        (|rig| rig.facts().status.staged = Some(deployment(&image('c'), false)), Staged, WaitingForSlot, Some('b')),
        (|rig| rig.facts().status.staged = Some(deployment(&image('b'), false)), Staged, WaitingForSlot, Some('b')),
        (|rig| rig.seen.targets = Stored::Absent, Staged, TargetsUnreadable, Some('b')),
        (
            |rig| rig.seen.node.ours.record = Stored::Unreadable(Unreadable::Newer(2)),
            Unmanaged,
            RecordUnreadable,
            Some('b'),
        ),
        (
            |rig| rig.seen.targets = Stored::Present(Targets { pools: vec![rig.pool().clone(), rig.pool().clone()] }),
            Unmanaged,
            NodeConflict,
            None,
        ),
    ];
    for (change, phase, reason, staged) in cases {
        let mut rig = Rig::new();
        change(rig.settle());
        assert_eq!(rig.settle().says(), (phase, reason.clone()));
        assert_eq!(rig.facts().status.staged, staged.map(|name| deployment(&image(name), true)), "{reason}");
    }
}

#[test]
fn a_failed_pull_is_discarded_and_tried_again_after_a_backoff() {
    let mut rig = Rig::new();
    rig.pulls_fail = true;
    assert_eq!(rig.settle().says(), (Phase::Staging, Reason::StagingFailed));
    assert!(
        rig.message().contains("r.example with the host's own credentials") && rig.message().contains("bound image")
    );
    assert_eq!((rig.facts().status.staged.clone(), pulls(&rig)), (None, 1));
    assert_eq!(pulls(rig.wait(3)), 2);
    assert_eq!(pulls(rig.wait(3)), 2);
    rig.pulls_fail = false;
    assert_eq!(rig.wait(3).says(), (Phase::Staged, Reason::WaitingForSlot));
}

#[test]
fn what_keeps_a_pull_from_starting() {
    let cases: [(Change, _); 4] = [
        (|rig| rig.pool().pull_secret = Some("ns/pull".into()), Reason::WaitingForCredentials),
        (|rig| rig.pool().policy.staging_spread_seconds = 3600, Reason::WaitingForSpread),
        (|rig| rig.facts().status.layered = true, Reason::LayeredPackages),
        (
            |rig| {
                rig.pool()
                    .target
                    .as_mut()
                    .unwrap()
                    .platforms
                    .push(Platform { digest: digest('c'), architecture: "arm64".into() })
            },
            Reason::PlatformMissing,
        ),
    ];
    for (change, reason) in cases {
        let mut rig = Rig::new();
        change(&mut rig);
        assert_eq!((rig.settle().says().1, pulls(&rig)), (reason, 0));
    }
}

#[test]
fn a_spread_pull_starts_within_the_spread() {
    let mut rig = Rig::new();
    rig.pool().policy.staging_spread_seconds = 3600;
    assert_eq!(pulls(rig.settle().wait(3600)), 1);
}

#[test]
fn leaving_a_pool_discards_only_our_own_deployment() {
    for (staged_by_hand, left) in [(false, None), (true, Some(deployment(&image('c'), false)))] {
        let mut rig = Rig::new();
        rig.settle().seen.targets = Stored::Present(Targets::default());
        if staged_by_hand {
            rig.facts().status.staged = left.clone();
        }
        assert_eq!(rig.settle().facts().status.staged, left);
        assert_eq!((&rig.seen.node.ours.report, &rig.seen.node.ours.record), (&Report::default(), &Stored::Absent));
        assert_eq!(rig.seen.host.staging, Stored::Absent);
    }
}

#[test]
fn a_rollback_by_hand_is_a_failure_but_any_other_switch_is_drift() {
    for (booted, says) in [('a', (Phase::Failed, Reason::RolledBack)), ('c', (Phase::Staged, Reason::WaitingForSlot))] {
        let mut rig = Rig::new().rebooting();
        rig.reboot(false).post_ready().settle();
        rig.facts().status.staged = Some(deployment(&image(booted), false));
        assert_eq!(rig.reboot(false).post_ready().settle().says(), says);
    }
}
