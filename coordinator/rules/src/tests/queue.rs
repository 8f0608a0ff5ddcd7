use bootc_model::{cause::Reason, claim::Claim, owned::Field, record::Gate, report::Phase, slot::Outcome};
use jiff::Timestamp;
use serde_json::json;

use super::rig::{Change, Rig, record};
use crate::step::Step;

/// Down, with nothing staged.
fn down<'a>(rig: &'a mut Rig, name: &str) -> &'a mut Rig {
    rig.node(name, |node| node.ready = false).say(name, Phase::Staging, Reason::Pulling)
}

fn cordon<'a>(rig: &'a mut Rig, name: &str) -> &'a mut Rig {
    rig.node(name, |node| node.ours.fields.set(Field::Cordon, Some("true".into())))
}

#[test]
fn who_of_five_gets_the_two_slots() {
    let cases: [(&str, Change, &[&str]); _] = [
        (
            "a cordoned node goes before the names",
            |rig| cordon(rig, "n5").set_spec(json!({"rollout": {"countOtherOutages": false}})),
            &["n5"],
        ),
        (
            "a holder that has left the pool takes a place",
            |rig| {
                let rig = rig
                    .say("n2", Phase::Staging, Reason::Pulling)
                    .set_spec(json!({}))
                    .settle()
                    .accept("n1")
                    .label("n1", "out", "");
                let selector = json!({"matchExpressions": [{"key": "out", "operator": "DoesNotExist"}]});
                down(rig, "n5").set_spec(json!({"nodeSelector": selector, "rollout": {"maxUnavailable": 2}}))
            },
            &["n1"],
        ),
        (
            "one that has not takes only one",
            |rig| down(rig, "n5").settle().accept("n1").set_spec(json!({"rollout": {"maxUnavailable": 3}})),
            &["n1", "n2"],
        ),
        ("by name", |rig| rig, &["n1", "n2"]),
        ("a deferred node blocks nobody", |rig| rig.say("n1", Phase::Staged, Reason::BlockingPod), &["n2", "n3"]),
        ("another image is staged", |rig| rig.stage("n2", 'c'), &["n1", "n3"]),
        ("skipped", |rig| rig.node("n1", |node| node.skip = true), &["n2", "n3"]),
        (
            "a signal that its agent has not seen",
            |rig| rig.claim("n1", Claim { rebooting: true, ..Claim::default() }),
            &["n2", "n3"],
        ),
        ("drifted nodes go last", |rig| rig.claim("n1", Claim { drifted: true, ..Claim::default() }), &["n2", "n3"]),
        (
            "the longest waiting first",
            |rig| rig.node("n1", |node| record(node).waiting_since = Some(Timestamp::MAX)),
            &["n2", "n3"],
        ),
        ("an outage takes a place", |rig| down(rig, "n5"), &["n1"]),
        ("two take both", |rig| down(down(rig, "n4"), "n5"), &[]),
        ("a node that is down anyway goes first", |rig| cordon(down(rig, "n5"), "n4"), &["n4"]),
        (
            "an update without its Lease takes a place",
            |rig| rig.say("n5", Phase::Rebooting, Reason::RebootRequested),
            &["n1"],
        ),
        ("a gated outage does not", |rig| down(rig, "n5").gate("n5"), &["n1", "n2"]),
        ("nor a skipped one", |rig| down(rig, "n5").node("n5", |node| node.skip = true), &["n1", "n2"]),
        ("nor an autoscaler's", |rig| down(rig, "n5").node("n5", |node| node.deleting = true), &["n1", "n2"]),
        ("paused", |rig| rig.pool(|pool| pool.paused = true), &[]),
    ];
    for (case, change, holders) in cases {
        let mut rig = Rig::new(5, json!({"rollout": {"maxUnavailable": 2}}));
        assert_eq!(change(&mut rig).settle().holders(), holders, "{case}");
    }
}

#[test]
fn outages_are_named_or_ignored() {
    let mut rig = Rig::new(3, json!({}));
    let message = &down(&mut rig, "n3").settle().condition("UpToDate").message;
    assert_eq!(
        message,
        "0/3 updated; 0 pending, 1 staging, 2 staged, 0 rebooting, 0 degraded. Unavailable nodes use up \
         maxUnavailable: n3 (NotReady)"
    );
    assert_eq!(rig.set_spec(json!({"rollout": {"countOtherOutages": false}})).settle().holders(), ["n1"]);
}

#[test]
fn holders_count_when_the_cap_shrinks() {
    let mut rig = Rig::new(4, json!({"rollout": {"maxUnavailable": 2}}));
    rig.settle().accept("n2").set_spec(json!({"rollout": {"maxUnavailable": 1}}));
    assert_eq!(rig.update("n1", Outcome::Updated).holders(), ["n2"]);
}

#[test]
fn joining_nodes_have_a_lane_that_widens_once_the_target_is_proven() {
    let mut rig = Rig::new(8, json!({"rollout": {"maxUnavailable": "50%"}, "join": {"maxConcurrent": 3}}));
    (3..=8).for_each(|number| _ = rig.gate(&format!("n{number}")));
    assert_eq!(rig.settle().holders(), ["n1", "n3"]);
    assert_eq!(rig.slot_of("n3").unwrap().id.name, "workers-join-0");
    assert_eq!(rig.update("n3", Outcome::Updated).holders(), ["n1", "n4", "n5", "n6"]);
}

#[test]
fn a_node_that_declined_waits_out_a_backoff() {
    let mut rig = Rig::new(1, json!({}));
    assert!(rig.settle().accept("n1").finish("n1", Outcome::Declined).wait(9).holders().is_empty());
    assert_eq!(rig.wait(1).holders(), ["n1"]);
}

#[test]
fn a_node_that_is_admitted_with_a_cordon_counts_before_its_join_slot_is_freed() {
    let admitted = |cordoned| {
        let mut rig = Rig::new(2, json!({}));
        rig.gate("n1").say("n2", Phase::Staging, Reason::Pulling).settle().accept("n1").reboot("n1");
        rig.finish("n1", Outcome::Updated).slot("n1", |slot| slot.outcome = None).node("n1", |node| {
            record(node).gate = Some(Gate::Admitted { registered: false });
            node.ours.fields.set(Field::Cordon, cordoned);
        });
        rig.stage("n2", 'b').settle().slot_of("n2").is_some()
    };
    assert!(admitted(None) && !admitted(Some("true".into())));
}

#[test]
fn only_nodes_in_service_tell_which_domain_is_under_way() {
    let cases: [(Change, &[&str]); _] = [
        (|rig| rig.boot("n3", 'b'), &["n2"]),
        (|rig| rig.boot("n3", 'b').gate("n3"), &["n1"]),
        (|rig| down(rig, "n3"), &["n1"]),
    ];
    for (change, holders) in cases {
        let mut rig = Rig::new(3, json!({"rollout": {"maxUnavailable": 2, "topologyKey": "zone"}}));
        change(rig.label("n1", "zone", "a").label("n2", "zone", "b").label("n3", "zone", "b"));
        assert_eq!(rig.settle().holders(), holders);
    }
}

#[test]
fn nothing_is_decided_while_a_slot_may_exist_unseen() {
    let mut rig = Rig::new(1, json!({}));
    rig.settle().world.slots_in_doubt = true;
    let plan = rig.plan();
    assert!(matches!(plan.first[..], [Step::ListSlots]) && plan.chains.is_empty());
    assert_eq!(plan.memory.targets, rig.memory.targets);
}
