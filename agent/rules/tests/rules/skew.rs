//! A pool that a newer release has published.

use bootc_model::{
    cause::Reason, entry::Hold, feature::Feature, owned::Field, report::Phase, slot::Outcome, stored::Stored,
};
use serde_json::json;

use crate::rig::{Rig, image};

/// Each is put in the pool's entry, as JSON.
const NEWER: [(&str, &str); 4] = [
    ("/hold", r#""Frozen""#),
    ("/needs", r#"["surge"]"#),
    ("/policy/surge", "true"),
    ("/policy/drainMode", r#""Surge""#),
];

fn publish(rig: &mut Rig, (pointer, value): (&str, &str)) {
    let mut entry = json!(rig.pool());
    *pointer.split('/').skip(1).fold(&mut entry, |within, key| &mut within[key]) = serde_json::from_str(value).unwrap();
    rig.seen.targets = Stored::parse(Some(&json!({"version": 1, "pools": [entry]}).to_string()));
}

#[test]
fn a_node_of_that_pool_neither_pulls_nor_takes_a_slot_and_says_why() {
    for newer in NEWER {
        let mut rig = Rig::new();
        publish(&mut rig, newer);
        assert_eq!((rig.settle().grant().settle().says().1, rig.pulls()), (Reason::AgentTooOld, 0), "{newer:?}");
        assert_eq!(rig.outcome(), Some(Outcome::Declined));
    }
}

#[test]
fn its_drain_stands_down_and_its_committed_update_ends() {
    for newer in NEWER {
        let (mut draining, mut rebooting) = (Rig::new().draining(), Rig::new().rebooting());
        publish(&mut draining, newer);
        publish(&mut rebooting, newer);
        assert_eq!((draining.settle().outcome(), draining.is_restored()), (Some(Outcome::Declined), true));
        assert_eq!(rebooting.settle().record().operation.as_ref().unwrap().policy.reboot_timeout_seconds, 1200);
        assert_eq!(rebooting.reboot(false).post_ready().settle().outcome(), Some(Outcome::Updated));
    }
}

#[test]
fn its_broken_node_takes_no_fix_and_keeps_its_failure_and_its_cordon() {
    for newer in [NEWER[1], ("/target", "[]")] {
        let mut rig = Rig::broken();
        rig.pool().target = Some(image('c').into());
        publish(&mut rig, newer);
        assert_eq!((rig.settle().pulls(), rig.record().failures.len(), rig.is_on(Field::Cordon)), (1, 1, true));
    }
}

#[test]
fn a_joiner_is_admitted_on_the_good_image_and_on_the_target_unless_that_may_be_halted() {
    for (newer, good) in NEWER.into_iter().flat_map(|newer| [(newer, true), (newer, false)]) {
        let mut rig = Rig::new();
        rig.seen.node.ours.tainted = true;
        (rig.pool().target, rig.pool().last_good) = (Some(image('a').into()), good.then(|| image('a').into()));
        publish(&mut rig, newer);
        assert_eq!(rig.settle().seen.node.ours.tainted, !good && newer.0 == "/hold", "{newer:?}");
    }
}

#[test]
fn a_hold_that_is_newer_than_the_agent_keeps_its_reason() {
    let mut rig = Rig::new();
    (rig.pool().hold, rig.pool().hold_reason) = (Some(Hold::Invalid), Some("Frozen".into()));
    assert_eq!(rig.settle().says(), (Phase::Staged, "Frozen".into()));
}

#[test]
fn a_node_in_the_queue_says_which_features_its_agent_has() {
    let mut rig = Rig::new();
    assert!(rig.settle().record().features.contains(&Feature::SparedPods));
    assert_eq!(rig.rebooting().reboot(false).post_ready().settle().record().features, []);
}
