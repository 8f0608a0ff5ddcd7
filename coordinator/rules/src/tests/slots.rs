use bootc_model::{cause::Reason, claim::Claim, owned::Field, report::Phase, slot::Outcome, stored::Stored};
use serde_json::json;

use super::rig::{Change, Rig, record};
use crate::{memory::Memory, step::Step};

#[test]
fn time_frees_an_offer_but_never_an_accepted_slot() {
    let mut rig = Rig::new(2, json!({"rollout": {"rebootTimeoutSeconds": 0}}));
    assert_eq!(rig.wait(29).holders(), ["n1"]);
    assert_eq!(rig.wait(1).holders(), ["n2"]);
    assert_eq!(rig.accept("n2").reboot("n2").wait(1_000_000).wait(1_000_000).holders(), ["n2"]);
    assert!(rig.condition("UpToDate").message.ends_with("Slots overdue: n2") && rig.status().failures.is_empty());
}

#[test]
fn a_finished_slot_is_freed_only_once_the_node_agrees() {
    let mut rig = Rig::new(2, json!({}));
    rig.settle().accept("n1").slot("n1", |slot| slot.outcome = Some(Outcome::Updated));
    assert_eq!(rig.settle().holders(), ["n1"]);
    assert!(!rig.round(), "one fresh read is enough");
    assert_eq!(rig.finish("n1", Outcome::Updated).settle().holders(), ["n2"]);
}

#[test]
fn a_node_missing_from_the_cache_is_read_before_its_slot_is_freed() {
    let mut rig = Rig::new(2, json!({}));
    rig.settle().accept("n1").world.nodes.remove("n1");
    rig.round();
    assert_eq!(rig.holders(), ["n1"]);
    assert_eq!(rig.settle().holders(), ["n2"]);
}

#[test]
fn a_pause_takes_back_an_offer_but_not_an_accepted_slot() {
    let mut rig = Rig::new(2, json!({"rollout": {"maxUnavailable": 2}}));
    assert_eq!(rig.settle().accept("n2").pool(|pool| pool.paused = true).settle().holders(), ["n2"]);
}

#[test]
fn a_deleted_pool_waits_for_live_agents_and_cleans_up_for_dead_ones() {
    let mut rig = Rig::new(2, json!({}));
    rig.settle().accept("n1").reboot("n1").pool(|pool| pool.deleting = true).wait(299);
    assert!(rig.stood_in.is_empty() && rig.condition("Ready").message.contains("n1, n2"));

    rig.wait(1).wait(100_000);
    assert_eq!(
        rig.stood_in.iter().map(|(node, patch)| (node.as_str(), patch["spec"].to_string())).collect::<Vec<_>>(),
        [("n1", r#"{"unschedulable":null}"#.into())]
    );
    assert!(rig.holders().is_empty() && !rig.world.pools.get("workers").unwrap().finalizers.is_empty());
    rig.node("n2", |node| node.ours = node.ours.erased()).settle();
    assert!(rig.world.pools.get("workers").unwrap().finalizers.is_empty());
}

#[test]
fn an_agent_that_renews_its_slot_is_not_gone() {
    let mut rig = Rig::new(1, json!({}));
    rig.settle().accept("n1").node("n1", |node| node.ready = false).pool(|pool| pool.deleting = true);
    for _ in 0..20 {
        let now = rig.wait(50).now;
        rig.slot("n1", |slot| slot.renewed = Some(now));
    }
    assert!(rig.stood_in.is_empty());
}

#[test]
fn rescue_lifts_only_the_protection_and_only_after_the_failure() {
    let mut rig = Rig::new(2, json!({}));
    assert!(rig.settle().accept("n1").reboot("n1").wait(1200).wait(599).stood_in.is_empty());
    let fields = rig.wait(1).world.nodes.get("n1").unwrap().ours.fields.clone();
    assert!(fields.is_on(Field::Cordon) && !fields.is_on(Field::ScaleDownDisabled));
    assert_eq!((rig.holders(), rig.status().failures.len()), (vec!["n1"], 1));
}

#[test]
fn a_pool_is_blocked_once_every_holder_has_long_been_held_by_a_budget() {
    let mut rig = Rig::new(2, json!({}));
    rig.settle().accept("n1").say("n1", Phase::Draining, Reason::PdbBlocked);
    assert_eq!(rig.wait(299).condition("UpToDate").reason, "RolloutInProgress");
    assert_eq!(rig.wait(1).condition("UpToDate").reason, "PDBBlocked");
    rig.memory = Memory::default();
    assert_eq!(rig.settle().holders(), ["n1"]);
}

#[test]
fn an_agent_that_protects_its_node_again_is_not_gone() {
    let mut rig = Rig::new(1, json!({}));
    rig.settle().accept("n1").reboot("n1").world.slots.replace(Vec::new());
    assert_eq!(rig.wait(1200).wait(600).stood_in.len(), 1);
    let now = rig.now;
    rig.node("n1", |node| {
        let Stored::Present(record) = &mut node.ours.record else { panic!("no record") };
        record.owned.switch_on(Field::CLUSTER_AUTOSCALER, &mut node.ours.fields);
        record.operation.as_mut().unwrap().started = now;
    });
    assert_eq!((rig.wait(299).stood_in.len(), rig.wait(1).stood_in.len()), (1, 2));
}

#[test]
fn a_claim_is_released_only_after_a_fresh_look_at_its_node() {
    let mut rig = Rig::new(1, json!({}));
    rig.claim("n1", Claim::default()).settle().accept("n1").reboot("n1").wait(1200).wait(599);
    rig.now += jiff::SignedDuration::from_secs(1);
    let chains = rig.plan().chains;
    let (_, steps) = chains.iter().find(|(key, _)| key == "n1").unwrap();
    assert!(matches!(steps[..], [Step::ConfirmNode(_), Step::StandIn { .. }]), "{steps:?}");
}

#[test]
fn what_a_slot_waits_for_before_it_is_freed() {
    fn finished(rig: &mut Rig) -> &mut Rig {
        rig.slot("n1", |slot| slot.outcome = Some(Outcome::Declined))
    }
    fn at_rest(rig: &mut Rig) -> &mut Rig {
        rig.node("n1", |node| record(node).operation = None)
    }
    fn unpooled(rig: &mut Rig) -> &mut Rig {
        rig.node("n1", |node| record(node).pool_uid = None)
    }
    fn deleted(rig: &mut Rig) -> &mut Rig {
        rig.pool(|pool| pool.deleting = true)
    }
    // The turns that it takes: one if the cache agrees, two with a fresh read.
    let cases: [(&str, Change, _); _] = [
        ("its Node agrees", |rig| rig.finish("n1", Outcome::Declined), Some(1)),
        ("its Node has moved on", |rig| at_rest(finished(rig)), Some(2)),
        (
            "its Node names the pool and has no record",
            |rig| finished(rig).damage_record("n1").node("n1", |node| node.ours.record = Stored::Absent),
            Some(2),
        ),
        ("its Node's record is damaged", |rig| finished(rig).damage_record("n1"), None),
        ("its pool is deleted, and its Node is clean", |rig| unpooled(at_rest(deleted(rig))), Some(2)),
        ("or still in the pool", |rig| at_rest(deleted(rig)), None),
        ("or still at work", |rig| unpooled(deleted(rig)), None),
        ("or damaged", |rig| deleted(rig).damage_record("n1"), None),
        (
            "its pool is only unusable",
            |rig| {
                (rig.memory, rig.world.targets) = Default::default();
                unpooled(at_rest(rig)).set_spec(json!({"image": {"ref": "os"}}))
            },
            None,
        ),
    ];
    for (case, story, turns) in cases {
        let mut rig = Rig::new(1, json!({}));
        story(rig.settle().accept("n1").settle());
        assert_eq!((1..5).find(|_| (rig.round(), rig.holders().is_empty()).1), turns, "{case}");
    }
}

#[test]
fn whom_the_coordinator_cleans_up_for() {
    fn unselect(rig: &mut Rig) -> &mut Rig {
        rig.set_spec(json!({"nodeSelector": {"matchLabels": {"role": "other"}}}))
    }
    fn contested(rig: &mut Rig) -> &mut Rig {
        rig.node("n1", |node| record(node).pool_uid = None)
    }
    let cases: [(&str, Change, _); _] = [
        ("not a member", |rig| rig, false),
        ("one that has left", unselect, true),
        (
            "but not with a slot",
            |rig| {
                unselect(rig.set_spec(json!({})).settle().accept("n1").node("n1", |node| record(node).operation = None))
            },
            false,
        ),
        ("nor in an update", |rig| unselect(rig.set_spec(json!({})).settle().accept("n1").delete_slot("n1")), false),
        ("not one that is contested", contested, false),
        ("until no pool selects it", |rig| unselect(contested(rig)), true),
        ("nor one whose record is damaged", |rig| rig.damage_record("n1"), false),
        ("until its pool is deleted", |rig| rig.damage_record("n1").pool(|pool| pool.deleting = true), true),
        (
            "one that has only a record left",
            |rig| unselect(rig).node("n1", |node| node.ours.report = Default::default()),
            true,
        ),
        (
            "one that has only a report left",
            |rig| {
                rig.damage_record("n1")
                    .node("n1", |node| node.ours.record = Stored::Absent)
                    .pool(|pool| pool.deleting = true)
            },
            true,
        ),
    ];
    for (case, story, cleaned) in cases {
        let mut rig = Rig::new(1, json!({"rollout": {"maxUnavailable": 0}}));
        assert_eq!(story(&mut rig).stop_agent("n1").wait(300).stood_in.len(), usize::from(cleaned), "{case}");
    }
}
