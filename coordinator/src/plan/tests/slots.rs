use bootc_shared::{owned::Field, report::Phase, report::Reason, slot::Outcome};
use serde_json::json;

use super::rig::Rig;
use crate::plan::Memory;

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
    assert_eq!(rig.finish("n1", Outcome::Updated).settle().holders(), ["n2"]);
}

#[test]
fn a_node_missing_from_the_cache_is_read_before_its_slot_is_freed() {
    let mut rig = Rig::new(2, json!({}));
    rig.settle().accept("n1").world.nodes.remove("n1");
    rig.turn();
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
