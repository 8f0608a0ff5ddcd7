use bootc_shared::{
    claim::{Claim, Expiry},
    slot::Outcome,
    targets::{Hold, Retreat},
};
use jiff::Timestamp;
use serde_json::json;

use super::rig::{Change, Rig, digest, image, record};
use crate::plan::Memory;

fn halted() -> Rig {
    let mut rig = Rig::new(4, json!({}));
    rig.update("n1", Outcome::Updated).update("n2", Outcome::Failed).update("n3", Outcome::Failed);
    rig
}

#[test]
fn when_a_rollout_halts() {
    let cases: [(usize, Change, _); _] = [
        (2, |rig| rig.update("n1", Outcome::Failed).boot("n1", 'b').update("n2", Outcome::Updated), None),
        (
            2,
            |rig| rig.node("n2", |node| node.skip = true).update("n1", Outcome::Failed),
            Some("every node left has failed"),
        ),
        (
            3,
            |rig| rig.gate("n1").settle().accept("n1").reboot("n1").accept("n2").wait(1200),
            Some("every slot is held by a failed node"),
        ),
        (
            3,
            |rig| {
                let rig = rig.set_spec(json!({"rollout": {"maxUnavailable": 2}}));
                rig.settle().accept("n1").reboot("n1").accept("n2").wait(1200)
            },
            None,
        ),
        (3, |rig| rig.update("n1", Outcome::Failed), None),
        (3, |rig| rig.update("n1", Outcome::Failed).update("n2", Outcome::Failed), Some("it reached maxFailures (2)")),
        (3, |rig| rig.settle().accept("n1").reboot("n1").wait(1199), None),
        (3, |rig| rig.settle().accept("n1").reboot("n1").wait(1200), Some("every slot is held by a failed node")),
        (2, |rig| rig.update("n1", Outcome::Updated).update("n2", Outcome::Failed), Some("every node left has failed")),
    ];
    for (nodes, story, halt) in cases {
        assert_eq!(story(&mut Rig::new(nodes, json!({}))).status().halt_reason.as_deref(), halt);
    }
}

#[test]
fn a_halt_outlives_its_nodes_and_its_leader() {
    let mut rig = halted();
    ["n2", "n3"].into_iter().for_each(|node| rig.world.nodes.remove(node));
    rig.memory = Memory::default();
    rig.world.targets.replace(Vec::new());
    assert!(rig.wait(100_000).holders().is_empty());
    assert_eq!((rig.status().failures.len(), rig.entry().hold), (2, Some(Hold::Halted)));
    assert_eq!((&*rig.condition("Degraded").reason, &*rig.condition("Stalled").status), ("RolloutHalted", "True"));
    assert_eq!(rig.status().last_good_image, Some(image('a').to_string()));
}

#[test]
fn what_lifts_a_halt() {
    let cases: [(Change, usize); 3] = [
        (|rig| rig.pool(|pool| pool.retry = Some("1".into())), 0),
        (|rig| rig.node("n2", |node| node.retry = Some("1".into())), 1),
        (|rig| rig.point_tag_at('c').stage("n4", 'c'), 0),
    ];
    for (change, failures) in cases {
        let mut rig = halted();
        assert_eq!(change(&mut rig).settle().holders(), ["n4"]);
        assert_eq!((rig.status().failures.len(), &rig.status().halt_reason), (failures, &None));
    }
}

#[test]
fn a_halted_pool_grows_on_its_last_good_image() {
    let mut rig = halted();
    assert_eq!(rig.gate("n4").stage("n4", 'a').settle().slot_of("n4").unwrap().image, Some(image('a')));
}

#[test]
fn whether_a_holder_that_vanishes_counts_against_the_image() {
    fn deleted(expiry: Timestamp) -> Claim {
        Claim { deleted_at: Some(Timestamp::UNIX_EPOCH), expiry: Expiry::At(expiry), ..Claim::default() }
    }
    fn disrupted(reason: &str) -> Claim {
        Claim { disruption: Some(reason.into()), ..Claim::default() }
    }
    let cases: [(Change, _); _] = [
        (|rig| rig, None),
        (|rig| rig.reboot("n1"), Some("NodeLost")),
        (|rig| rig.reboot("n1").claim("n1", deleted(Timestamp::MAX)), None),
        (|rig| rig.reboot("n1").claim("n1", Claim { condemned: true, ..deleted(Timestamp::MAX) }), Some("Terminated")),
        (|rig| rig.reboot("n1").claim("n1", deleted(Timestamp::MIN)), None),
        (|rig| rig.reboot("n1").claim("n1", disrupted("Unhealthy")), Some("Unhealthy")),
        (|rig| rig.claim("n1", disrupted("Drifted")).settle().reboot("n1"), None),
        (
            |rig| rig.claim("n1", disrupted("Drifted")).settle().claim("n1", Claim::default()).settle().reboot("n1"),
            Some("NodeLost"),
        ),
    ];
    for (story, reason) in cases {
        let mut rig = Rig::new(3, json!({}));
        story(rig.settle().accept("n1")).settle();
        rig.world.nodes.remove("n1");
        rig.world.claims.remove("n1");
        assert_eq!(rig.settle().status().failures.first().map(|failure| failure.reason.as_str()), reason);
        assert_eq!(rig.holders(), ["n2"]);
    }
}

#[test]
fn when_a_holder_has_been_rebooting_for_too_long() {
    fn fence(rig: &mut Rig) -> &mut Rig {
        rig.slot("n1", |slot| slot.fenced = true)
    }
    let expired = |rig: &mut Rig| {
        rig.claim(
            "n1",
            Claim { deleted_at: Some(Timestamp::MAX), expiry: Expiry::At(Timestamp::MIN), ..Claim::default() },
        );
    };
    let cases: [(&str, Change, _); _] = [
        ("draining", |rig| rig, false),
        ("fenced", fence, true),
        ("without its Lease", |rig| rig.reboot("n1").delete_slot("n1"), true),
        ("without its record", |rig| fence(rig).damage_record("n1"), true),
        (
            "finished, without its record",
            |rig| fence(rig).damage_record("n1").slot("n1", |slot| slot.outcome = Some(Outcome::Updated)),
            false,
        ),
        ("back at rest", |rig| fence(rig).node("n1", |node| record(node).update = None), false),
    ];
    for (case, story, failed) in cases {
        let mut rig = Rig::new(3, json!({}));
        assert_eq!(story(rig.settle().accept("n1")).wait(1200).status().failures.len(), usize::from(failed), "{case}");
    }
    let mut rig = Rig::new(3, json!({}));
    expired(rig.settle().accept("n1").reboot("n1").delete_slot("n1"));
    assert!(rig.wait(1200).status().failures.is_empty());
}

#[test]
fn an_interruption_does_not_excuse_a_node_that_had_already_failed() {
    let mut rig = Rig::new(3, json!({}));
    let interrupted = Claim { deleted_at: Some(Timestamp::UNIX_EPOCH), ..Claim::default() };
    rig.settle().accept("n1").reboot("n1").wait(1200).claim("n1", interrupted).settle().world.nodes.remove("n1");
    assert_eq!(rig.settle().status().failures[0].reason, "RebootTimedOut");
}

#[test]
fn a_holder_that_finished_and_then_vanished_counts_by_its_outcome() {
    for outcome in [Outcome::Updated, Outcome::Failed] {
        let mut rig = Rig::new(3, json!({}));
        rig.settle().accept("n1").reboot("n1").finish("n1", outcome).world.nodes.remove("n1");
        assert_eq!(rig.settle().status().failures.len(), usize::from(outcome == Outcome::Failed));
    }
}

#[test]
fn a_rejection_lasts_as_long_as_its_annotation_and_a_halt_outlasts_its_cause() {
    let mut rig = Rig::new(2, json!({}));
    assert!(rig.pool(|pool| pool.rejected = vec![digest('b')]).settle().holders().is_empty());
    assert_eq!(rig.pool(|pool| pool.rejected.clear()).settle().holders(), ["n1"]);
    assert!(halted().set_spec(json!({"rollout": {"maxFailures": 9}})).settle().holders().is_empty());
}

#[test]
fn how_the_way_back_stands() {
    let cases: [(Change, _, _); _] = [
        (|rig| rig, Retreat::Active, "Nodes return to"),
        (|rig| rig.settle().stage("n1", 'a').update("n1", Outcome::Failed), Retreat::Halted, "has stopped too"),
        (|rig| rig.pool(|pool| pool.settings = Err("image.ref: wrong".into())), Retreat::Paused, "image.ref"),
    ];
    for (change, retreat, words) in cases {
        let mut rig = Rig::new(2, json!({"rollout": {"maxFailures": 1}}));
        change(rig.update("n1", Outcome::Updated).pool(|pool| pool.rejected = vec![digest('b')])).settle();
        assert_eq!(rig.entry().retreat, Some(retreat));
        let message = &rig.condition("Degraded").message;
        assert!(message.contains(words) && !message.contains("bootc.dev/retry"), "{message}");
    }
}

#[test]
fn every_digest_in_the_annotation_is_rejected_however_the_list_was_typed() {
    for separator in [",", ", ", "\n", " "] {
        let list = format!("{}{separator}{}{separator}", digest('b'), image('c'));
        let pool = json!({"metadata": {"annotations": {"bootc.dev/rejected": list}}});
        let rejected = serde_json::from_value::<crate::pool::Pool>(pool).unwrap().rejected;
        let mut rig = Rig::new(1, json!({}));
        rig.pool(|pool| pool.rejected = rejected);
        for (name, holders) in [('b', 0), ('c', 0), ('d', 1)] {
            assert_eq!(rig.point_tag_at(name).stage("n1", name).settle().holders().len(), holders, "{list}");
        }
    }
}
