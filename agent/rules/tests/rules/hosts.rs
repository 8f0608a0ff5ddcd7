//! The host's own updates, its rollback deployment and its composefs backend.

use bootc_agent_rules::host::{HostAction, HostView, Unit, Unpin, UpdateTimer};
use bootc_model::{cause::Reason, report::Phase, stored::Stored, targets::Targets};

use crate::rig::{Change, Rig, deployment, digest, image};

fn leave(rig: &mut Rig) {
    rig.seen.targets = Stored::Present(Targets::default());
}

fn on_composefs(rig: &mut Rig) {
    let status = &mut rig.facts().status;
    [&mut status.booted, &mut status.staged, &mut status.rollback]
        .into_iter()
        .flatten()
        .for_each(|it| it.composefs = true);
}

#[test]
fn when_the_update_timer_is_held() {
    let cases: [(&str, Change, _); _] = [
        ("in a pool", |_| {}, true),
        ("skipped", |rig| rig.seen.node.skip = true, true),
        ("without targets", |rig| rig.seen.targets = Stored::Absent, true),
        ("contested", |rig| rig.seen.targets = Stored::Present(Targets { pools: vec![rig.pool().clone(); 2] }), true),
        (
            "after a loss of /etc",
            |rig| rig.grant().settle().reboot(false).seen.host.update_timer = UpdateTimer::PartlyHeld,
            true,
        ),
        ("out of the pool", leave, false),
        (
            "with a busy host",
            |rig| (rig.seen.node.skip = true, rig.settle().seen.host.facts = HostView::default().facts, leave(rig)).0,
            false,
        ),
    ];
    for (case, change, held) in cases {
        let mut rig = Rig::new();
        assert_eq!(rig.until(|rig| rig.pulls() == 1).seen.host.update_timer, UpdateTimer::Held);
        change(rig.settle());
        while rig.step() {
            assert!(
                rig.seen.host.update_timer != UpdateTimer::Free || rig.seen.host.staging == Stored::Absent,
                "{case}"
            );
        }
        assert_eq!(rig.seen.host.update_timer == UpdateTimer::Held, held, "{case}");
    }
}

#[test]
fn the_earlier_tag_is_kept_for_as_long_as_the_host_is_pinned() {
    for pinned in [false, true] {
        let mut rig = Rig::new();
        let installed = rig.facts().status.booted.as_mut().unwrap();
        installed.follows = Some("r.example/os:stable".into());
        let script = Unpin::to(installed);
        assert_eq!(rig.until(|rig| rig.pulls() == 1).seen.host.unpin, script);
        if pinned {
            rig = rig.rebooting();
            rig.reboot(false).post_ready().settle().seen.host.unpin = None;
            rig.settle().facts().status.rollback = None;
        }
        leave(rig.settle());
        assert_eq!(rig.settle().seen.host.unpin, script.filter(|_| pinned));
    }
}

/// On `b`, with `a` to roll back to, in a pool that has just gone back to `a`.
fn retreating() -> Rig {
    let mut rig = Rig::new().rebooting();
    rig.reboot(false).post_ready().settle().retreat_to('a').seen.slots.clear();
    rig.actions.clear();
    rig
}

fn toggles(rig: &Rig) -> usize {
    rig.ran(|action| matches!(action, HostAction::RollBack { .. }))
}

/// Lets every backoff pass, up to the sixth pull.
fn wait_out_pulls(rig: &mut Rig) -> &mut Rig {
    [0, 3, 5, 10, 20, 40].into_iter().fold(rig, Rig::wait)
}

#[test]
fn the_way_back_boots_the_rollback_deployment_only_if_it_cannot_be_staged() {
    let cases: [(&str, Change, _, _); _] = [
        ("with a registry", |_| {}, 1, 0),
        ("without one", |rig| rig.pulls_fail = true, 6, 1),
        (
            "with one that returns in time",
            |rig| (rig.pulls_fail = true, wait_out_pulls(rig).pulls_fail = false, _ = rig.wait(600)).0,
            7,
            0,
        ),
        ("on composefs", on_composefs, 0, 1),
    ];
    for (case, change, pulls, rollbacks) in cases {
        let mut rig = retreating();
        change(&mut rig);
        assert_eq!(wait_out_pulls(&mut rig).says(), (Phase::Staged, Reason::WaitingForSlot), "{case}");
        assert_eq!((rig.message().contains("previous deployment"), toggles(&rig)), (rollbacks == 1, 0), "{case}");
        rig.grant().settle().reboot(false).post_ready().settle();
        assert_eq!(rig.says(), (Phase::UpToDate, Reason::RunsLastGoodImage), "{case}");
        assert_eq!((rig.pulls(), toggles(&rig), rig.reboots_asked()), (pulls, rollbacks, 1), "{case}");
        assert_eq!(rig.facts().status.booted.as_ref().unwrap().digest, digest('a'), "{case}");
    }
}

#[test]
fn when_the_rollback_deployment_will_not_do() {
    let cases: [(&str, Change, _); _] = [
        ("it is another image", |rig| rig.facts().status.rollback = Some(deployment(&image('c'), false)), "no route"),
        ("it was never good", |rig| rig.pool().target = rig.pool().last_good.take(), "no route"),
        ("the pool checks", |rig| rig.pool().policy.require_signature = true, "no route"),
        ("the host checks", |rig| rig.facts().status.booted.as_mut().unwrap().enforces_signatures = true, "no route"),
        ("the policy has refused it once", |_| {}, "Source image rejected"),
    ];
    for (case, change, first) in cases {
        let mut rig = retreating();
        change(&mut rig);
        for pulls in 1..8 {
            let log = if pulls == 1 { first } else { "no route" }.into();
            rig.until(|rig| rig.pulls() == pulls).seen.host.pull = Unit::Failed { log };
            assert_eq!(rig.settle().says(), (Phase::Staging, Reason::StagingFailed), "{case}");
            rig.now += std::time::Duration::from_secs(600);
        }
    }
}

#[test]
fn a_hold_that_is_missing_does_not_keep_an_image_unlocked() {
    let mut rig = Rig::new();
    rig.settle().seen.host.update_timer = UpdateTimer::PartlyHeld;
    rig.facts().status.staged = Some(deployment(&image('b'), false));
    assert_eq!(
        rig.until(|rig| rig.ran(|it| *it == HostAction::Lock) == 1).seen.host.update_timer,
        UpdateTimer::PartlyHeld
    );
}

#[test]
fn composefs_is_never_asked_to_discard() {
    let cases: [(Change, _); _] = [
        (|rig| rig.pool().policy.require_signature = true, Reason::StagingFailed),
        (|rig| (rig.seen.node.skip = true, rig.settle().seen.node.skip = false).0, Reason::WaitingForSlot),
    ];
    for (change, reason) in cases {
        let mut rig = Rig::new();
        on_composefs(&mut rig);
        change(rig.settle());
        assert_eq!((rig.wait(60).says().1, rig.ran(|action| matches!(action, HostAction::Discard(_)))), (reason, 0));
    }
}
