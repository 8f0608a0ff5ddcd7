use bootc_agent_rules::host::{AuthText, HostAction, Progress, Unit};
use bootc_model::{
    cause::Reason,
    entry::Hold,
    image::Platform,
    report::{Phase, Report},
    stored::{Stored, Unreadable},
    targets::Targets,
};

use crate::rig::{Change, Rig, deployment, digest, image};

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
    assert_eq!((rig.facts().status.staged.clone(), rig.pulls()), (None, 1));
    assert_eq!(rig.wait(3).pulls(), 2);
    assert_eq!(rig.wait(3).pulls(), 2);
    rig.pulls_fail = false;
    assert_eq!(rig.wait(3).says(), (Phase::Staged, Reason::WaitingForSlot));
}

#[test]
fn what_keeps_a_pull_from_starting() {
    let cases: [(Change, _); _] = [
        (|rig| rig.facts().status.booted.as_mut().unwrap().uses_remote = true, Reason::StagingFailed),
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
        assert_eq!((rig.settle().says().1, rig.pulls()), (reason, 0));
    }
}

#[test]
fn when_a_spread_pull_starts() {
    let cases: [(Change, _); _] = [
        (|rig| _ = rig.wait(10), 0),
        (|rig| _ = rig.wait(3600), 1),
        (|rig| rig.pool().expedited = Some(digest('b')), 1),
        (|rig| _ = rig.retreat_to('c'), 1),
        (|rig| (rig.now += std::time::Duration::from_secs(3600), rig.pool().target = Some(image('c').into())).0, 0),
    ];
    for (index, (change, pulls)) in cases.into_iter().enumerate() {
        let mut rig = Rig::new();
        rig.pool().policy.staging_spread_seconds = 3600;
        change(rig.settle());
        let waits = rig.next().report.reason == Some(Reason::WaitingForSpread);
        assert_eq!((waits, rig.settle().pulls()), (pulls == 0, pulls), "case {index}");
    }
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

#[test]
fn our_image_is_locked_again_whatever_the_node_waits_for() {
    let cases: [Change; _] = [|_| {}, |rig| rig.seen.targets = Stored::Absent, |rig| rig.pool().target = None];
    for change in cases {
        let mut rig = Rig::new();
        change(rig.settle());
        rig.facts().status.staged = Some(deployment(&image('b'), false));
        assert_eq!(rig.settle().facts().status.staged, Some(deployment(&image('b'), true)));
    }
}

fn pulling() -> Rig {
    let mut rig = Rig::new();
    rig.until(|rig| rig.pulls() == 1);
    rig
}

#[test]
fn how_a_pull_that_has_ended_is_judged() {
    fn fail(rig: &mut Rig, log: &str) {
        rig.seen.host.pull = Unit::Failed { log: log.into() };
    }
    let cases: [(Change, _); _] = [
        (
            |rig| fail(rig, "A signature was required, but none exists"),
            "try again: the host's signature policy refused it",
        ),
        (|rig| fail(rig, "x509: invalid signature"), "try again: x509"),
        (|rig| fail(rig, "GET /blob?Policy=a&X-Amz-Signature=b: 403"), "try again: GET"),
        (|rig| fail(rig, "no route"), "try again: no route"),
        (|rig| rig.facts().status.staged = None, "bootc reported success"),
        (|rig| rig.pool().policy.require_signature = true, "without the signature check"),
        (
            |rig| rig.facts().status.staged.as_mut().unwrap().architecture = Some("arm64".into()),
            "no image for this host",
        ),
    ];
    for (change, words) in cases {
        let mut rig = pulling();
        change(&mut rig);
        assert!(rig.settle().message().contains(words), "{}", rig.message());
        let ours = rig.wait(10).seen.host.staging.present().unwrap();
        assert_eq!((&ours.progress, ours.attempts, &ours.failure), (&Progress::Staged, 0, &None));
    }
}

#[test]
fn each_pull_spares_a_reboot_flag_that_was_there_before_it() {
    let mut rig = Rig::new();
    (rig.settle().facts().status.staged, rig.seen.host.reboot_flag) = (None, true);
    for keeps in [false, true] {
        let such = |action: &HostAction| matches!(action, HostAction::Pull { keep_reboot_flag, .. } if *keep_reboot_flag == keeps);
        assert_eq!(rig.settle().ran(such), 1);
    }
}

#[test]
fn which_reference_is_pulled() {
    fn platforms(rig: &mut Rig, amd64: char, arm64: char) {
        let platform = |name, architecture: &str| Platform { digest: digest(name), architecture: architecture.into() };
        rig.pool().target.as_mut().unwrap().platforms = vec![platform(arm64, "arm64"), platform(amd64, "amd64")];
    }
    let cases: [(&str, Change, _); _] = [
        ("an index", |rig| platforms(rig, 'c', 'd'), 'b'),
        (
            "even if its manifest is on disk",
            |rig| (platforms(rig, 'c', 'd'), rig.facts().status.rollback = Some(deployment(&image('c'), false))).0,
            'b',
        ),
        (
            "this host's part of an inferred image",
            |rig| {
                platforms(rig, 'c', 'b');
                rig.retreat_to('b').pool().last_good = rig.pool().target.replace(image('d').into());
            },
            'c',
        ),
        ("the good image in place of the target", |rig| _ = rig.settle().retreat_to('c'), 'c'),
    ];
    for (case, change, pulled) in cases {
        let mut rig = Rig::new();
        change(&mut rig);
        assert_eq!(rig.settle().facts().status.staged, Some(deployment(&image(pulled), true)), "{case}");
    }
}

#[test]
fn when_our_image_is_given_up() {
    let cases: [(&str, Change, _, _); _] = [
        ("as a rule", |_| {}, 1, true),
        ("composefs cannot discard", |rig| rig.facts().status.staged.as_mut().unwrap().composefs = true, 0, true),
        ("not a bootc host after all", |rig| rig.seen.host.facts = Err(Reason::NotBootcHost.because("")), 0, true),
        ("the host cannot be read", |rig| rig.seen.host.facts = Err(Reason::HostUnreadable.because("")), 0, false),
        ("a newer agent staged it", |rig| rig.seen.host.staging = Stored::Unreadable(Unreadable::Newer(2)), 0, false),
    ];
    for (case, change, discards, forgotten) in cases {
        let mut rig = Rig::new();
        change(rig.settle());
        rig.seen.node.skip = true;
        let discarded = rig.settle().ran(|action| matches!(action, HostAction::Discard(_)));
        assert_eq!((discarded, rig.seen.host.staging == Stored::Absent), (discards, forgotten), "{case}");
    }
}

fn give_credentials(rig: &mut Rig, auth: &str) {
    rig.pool().pull_secret = Some("ns/pull".into());
    rig.seen.credentials = Some(AuthText(format!(r#"{{"auths":{{"r.example":{{"auth":"{auth}"}}}}}}"#)));
}

#[test]
fn credentials_go_only_to_a_host_that_can_use_them() {
    for (reason, written) in [(Reason::HostBusy, true), (Reason::NotBootcHost, false)] {
        let mut rig = Rig::new();
        give_credentials(&mut rig, "a");
        rig.seen.host.facts = Err(reason.because(""));
        assert_eq!(rig.settle().seen.host.auth.runtime.is_some(), written);
    }
}

#[test]
fn new_credentials_repeat_a_failed_pull_at_once_and_no_other() {
    for (fails, pulls) in [(true, 2), (false, 1)] {
        let mut rig = Rig::new();
        rig.pulls_fail = fails;
        give_credentials(rig.settle(), "b");
        assert_eq!(rig.settle().pulls(), pulls);
    }
}

#[test]
fn a_failed_command_is_reported_and_tried_again_after_a_jittered_backoff() {
    for (chance, seconds) in [(0, 3), (u16::MAX, 8)] {
        let mut rig = Rig::new();
        (rig.commands_fail, rig.memory.chance) = (true, chance);
        assert_eq!(rig.settle().wait(seconds - 1).says().1, Reason::HostCommandFailed);
        assert_eq!((rig.actions.len(), rig.wait(1).actions.len()), (1, 2));
    }
}
