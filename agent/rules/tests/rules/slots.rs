use std::time::Duration;

use bootc_model::slot::{Lane, Outcome};

use crate::rig::{Change, Rig, image};

#[test]
fn the_answer_to_an_offer() {
    let declined = (Some(Outcome::Declined), 0);
    let cases: [(&str, Change, _); _] = [
        ("one that fits", |_| {}, (None, 1)),
        ("another pool's", |rig| rig.seen.slots[0].pool_uid = "other".into(), declined),
        ("the other lane's", |rig| rig.seen.slots[0].lane = Lane::Join, declined),
        ("for another image", |rig| rig.seen.slots[0].image = Some(image('c')), declined),
        ("accepted just before a crash", |rig| rig.seen.slots[0].renewed = Some(rig.now), (None, 1)),
        (
            "accepted, and another pool's",
            |rig| (rig.seen.slots[0].renewed, rig.seen.slots[0].pool_uid) = (Some(rig.now), "other".into()),
            declined,
        ),
        (
            "fenced by an update that is not on record",
            |rig| (rig.seen.slots[0].renewed, rig.seen.slots[0].fenced) = (Some(rig.now), true),
            declined,
        ),
        ("from a clock that is ahead of ours", |rig| rig.window("0:01", "1:00"), (None, 0)),
    ];
    for (case, change, answer) in cases {
        let mut rig = Rig::new();
        change(rig.settle().grant());
        assert_eq!((rig.settle().outcome(), rig.reboots_asked()), answer, "{case}");
        assert!(rig.reboots_asked() == 0 || rig.seen.slots[0].fenced, "{case}");
    }
}

#[test]
fn a_slot_is_renewed_after_a_third_of_its_duration_or_a_step_back_of_the_clock() {
    let is_fresh = |rig: &mut Rig| rig.seen.slots[0].renewed == Some(rig.now);
    let mut rig = Rig::new().draining();
    assert!(!is_fresh(rig.wait(19)) && is_fresh(rig.wait(1)));
    rig.now -= Duration::from_secs(5);
    assert!(is_fresh(rig.settle()));
}

#[test]
fn a_broken_node_takes_a_fix_inside_its_slot_unless_it_is_skipped() {
    let cases: [(Change, _); _] =
        [(|_| {}, 'c'), (|rig| rig.seen.slots[0].fenced = false, 'c'), (|rig| rig.seen.node.skip = true, 'b')];
    for (change, name) in cases {
        let mut rig = Rig::broken();
        rig.pool().target = Some(image('c').into());
        change(&mut rig);
        assert_eq!(rig.settle().seen.slots[0].image, Some(image(name)));
        assert_eq!(rig.pulls(), if name == 'c' { 2 } else { 1 });
    }
}
