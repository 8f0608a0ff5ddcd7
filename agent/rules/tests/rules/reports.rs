use bootc_agent_rules::host::{AuthText, Deployment};
use bootc_model::{
    cause::Reason,
    entry::Hold,
    report::{Phase, Report},
    stored::{Stored, Unreadable},
    targets::Targets,
};

use crate::rig::{Change, Rig, deployment, image};

fn staged(rig: &mut Rig) -> &mut Deployment {
    rig.facts().status.staged.as_mut().unwrap()
}

fn no_pools(rig: &mut Rig) {
    rig.seen.targets = Stored::Present(Targets::default());
}

#[test]
fn the_report_names_the_images_of_the_host() {
    let report = Rig::new().settle().seen.node.ours.report.clone();
    assert_eq!([report.booted_image, report.staged_image], ['a', 'b'].map(|name| Some(image(name).to_string())));
}

#[test]
fn since_moves_with_the_phase_or_the_image_and_with_nothing_else() {
    let cases: [(Change, _); _] = [
        (|rig| rig.pool().hold = Some(Hold::Paused), false),
        (|rig| rig.seen.node.skip = true, true),
        (|rig| rig.pool().target = Some(image('c').into()), true),
    ];
    for (change, moves) in cases {
        let mut rig = Rig::new();
        change(rig.settle().wait(10));
        assert_eq!(Some(rig.now) == rig.settle().seen.node.ours.report.since, moves);
    }
}

#[test]
fn the_notes_after_the_message() {
    let cases: [(Change, _); _] = [
        (|_| {}, ""),
        (|rig| rig.seen.node.has_machine_config = true, "This node is also managed by the Machine Config Operator"),
        (|rig| rig.facts().status.rollback_queued = true, "Reboot into it"),
        (
            |rig| (rig.facts().status.rollback_queued, rig.pool().hold) = (true, Some(Hold::Paused)),
            "A rollback is queued",
        ),
        (|rig| staged(rig).locked = None, "This host cannot confirm a lock"),
        (|rig| (staged(rig).composefs, staged(rig).locked) = (true, Some(false)), "This host cannot confirm a lock"),
        (|rig| staged(rig).composefs = true, ""),
        (|rig| (*staged(rig), rig.seen.node.skip) = (deployment(&image('c'), false), true), "Someone else has staged"),
        (|rig| rig.pod().do_not_disrupt = Some("soon".into()), "Pod default/web has"),
        (|rig| rig.pod().do_not_disrupt = Some("false".into()), ""),
        (|rig| rig.pod().do_not_disrupt = Some("10m".into()), ""),
    ];
    for (change, note) in cases {
        let mut rig = Rig::new();
        change(rig.settle());
        let sentences: Vec<_> = rig.settle().message().split(". ").collect();
        let last = sentences[1..].last().unwrap_or(&"");
        assert!(last.starts_with(note) && last.is_empty() == note.is_empty(), "{sentences:?}");
    }
}

#[test]
fn a_busy_host_keeps_its_phase_and_an_unreadable_one_does_not() {
    for (reason, phase) in [(Reason::HostBusy, Phase::Staged), (Reason::HostUnreadable, Phase::Unmanaged)] {
        let mut rig = Rig::new();
        rig.settle().seen.host.facts = Err(reason.clone().because(""));
        assert_eq!(rig.settle().says(), (phase, reason));
    }
}

#[test]
fn a_node_is_up_to_date_only_once_nothing_of_ours_is_staged() {
    for (ours, first) in [(true, Phase::Staging), (false, Phase::UpToDate)] {
        let mut rig = Rig::new();
        rig.settle().pool().target = Some(image('a').into());
        if !ours {
            rig.seen.host.staging = Stored::Absent;
        }
        assert_eq!((rig.next().report.phase, rig.settle().says().0), (Some(first), Phase::UpToDate));
    }
}

#[test]
fn when_a_node_stops_naming_its_pool() {
    fn damage(rig: &mut Rig) {
        rig.seen.node.ours.record = Stored::Unreadable(Unreadable::Damaged(String::new()));
    }
    let cases: [(&str, Change, _); _] = [
        ("its record is damaged", damage, true),
        ("and no pool selects it", |rig| (damage(rig), no_pools(rig)).0, false),
        ("its pool has lost its target", |rig| rig.pool().target = None, true),
        ("a new pool without one selects it", |rig| (rig.pool().target, rig.pool().uid) = (None, "new".into()), false),
        (
            "two pools do",
            |rig| rig.seen.targets = Stored::Present(Targets { pools: vec![rig.pool().clone(); 2] }),
            false,
        ),
    ];
    for (case, change, names) in cases {
        let mut rig = Rig::new();
        change(rig.settle());
        let report = &rig.settle().seen.node.ours.report;
        assert_eq!((report.pool.is_some(), report.managed), (names, names), "{case}");
        assert!(report.reason != Some(Reason::NodeConflict) || report.desired_image.is_none());
    }
}

#[test]
fn a_node_that_leaves_names_its_pool_until_nothing_else_is_left() {
    let cases: [Change; _] = [
        |rig| _ = rig.grant(),
        |rig| rig.seen.host.auth.runtime = rig.seen.host.auth.wanted(Some(&AuthText("{}".into())), &[]).unwrap(),
        // An admitted node in no pool says nothing of a taint that is not ours.
        |rig| rig.seen.node.ours.tainted = true,
    ];
    for change in cases {
        let mut rig = Rig::new();
        rig.pool().target = Some(image('a').into());
        change(rig.settle());
        no_pools(&mut rig);
        rig.until(|rig| rig.seen.node.ours.report.pool.is_none());
        assert!(rig.seen.slots.iter().all(|slot| slot.outcome.is_some()) && rig.seen.host.auth.runtime.is_none());
        assert_eq!(rig.settle().seen.node.ours.report, Report::default());
    }
}
