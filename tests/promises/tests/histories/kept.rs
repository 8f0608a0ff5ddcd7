//! Histories of a correct product, with and without interference, raise no alarm.

use jiff::SignedDuration;
use promises::Actor::{Agent, Coordinator, Other};
use promises::{Event, History, Kind};
use serde_json::json;

use crate::story::{GATE, NEW, OLD, PROTECTION, SLOT, Story, condition};

#[test]
fn an_empty_history() {
    assert!(promises::check(&History::default()).holds());
}

#[test]
fn a_rollout_is_counted_and_survives_serialisation() {
    let mut story = Story::new();
    story.update("n1").update("n2").update("n3").wait(60);
    let history: History = serde_json::from_value(json!(story.history)).unwrap();
    let report = promises::check(&history);
    assert!(report.holds(), "{report}");
    assert_eq!((report.counts.grants, report.counts.cordons, report.counts.reboots), (3, 3, 3));
    assert_eq!(report.most_down["w"], 1);
    assert_eq!(history.phases("n1"), ["Staged", "Draining", "Rebooting", "Verifying", "UpToDate"]);
}

#[test]
fn versions_order_the_writes_however_late_they_were_seen() {
    let mut story = Story::new();
    story.node("n2", Other, condition("Ready", "False")).wait(5);
    story.node("n2", Other, condition("Ready", "True")).update("n1");
    for entry in &mut story.history.entries {
        if matches!(entry.event, Event::Applied { by: Other, .. }) {
            entry.at += SignedDuration::from_secs(20);
        }
    }
    story.history.entries.reverse();
    story.keeps_all();
}

#[test]
fn objects_with_nothing_in_them() {
    let mut story = Story::new();
    for kind in [Kind::Node, Kind::NodeClaim, Kind::Lease, Kind::Pool, Kind::Targets, Kind::Pod] {
        story.event(Event::Applied { kind, object: json!(7), by: Agent });
    }
    story.keeps_all();
}

#[test]
fn an_eviction_that_races_with_a_lost_slot_or_a_signal() {
    let mut story = Story::new();
    story.drain(SLOT, "n1").wait(5).delete(Kind::Lease, SLOT, Other);
    story.taints("n1", Other, &["karpenter.sh/disrupted"]).wait(1).evict("n1").keeps_all();
}

#[test]
fn a_committed_update_goes_on_without_its_lease() {
    let mut story = Story::new();
    story.drain(SLOT, "n1").commit(SLOT, "n1").delete(Kind::Lease, SLOT, Other);
    story.cordon("n1", Other, false).wait(10).cordon("n1", Agent, true).evict("n1");
    story.delete(Kind::Node, "n1", Other).wait(10).reboot("n1", NEW).keeps_all();
}

#[test]
fn a_commit_is_given_up_when_the_staged_image_is_lost() {
    let mut story = Story::new();
    story.drain(SLOT, "n1").commit(SLOT, "n1").disk("n1", OLD, None, false);
    story.finish(SLOT, "n1", "Staging", "Declined").keeps_all();
}

#[test]
fn grants_that_race_with_an_outage_or_a_lower_cap() {
    let mut story = Story::new();
    story.cap(json!("50%")).wait(5).drain(SLOT, "n1").cap(json!(1));
    story.node("n3", Other, condition("Ready", "False")).drain("w-slot-1", "n2").keeps_all();
}

#[test]
fn outages_that_do_not_count() {
    let cases: [fn(&mut Story) -> &mut Story; 4] = [
        |s| s.taints("n3", Other, &[GATE]),
        |s| s.taints("n3", Other, &["karpenter.sh/disrupted"]),
        |s| s.annotate("n3", Other, json!({"bootc.dev/skip": "true"})),
        |s| s.pool(Other, json!({"spec": {"rollout": {"countOtherOutages": false}}})),
    ];
    for case in cases {
        let mut story = Story::new();
        case(&mut story).node("n3", Other, condition("Ready", "False")).wait(5);
        story.update("n1").keeps_all();
    }
}

#[test]
fn a_grant_to_a_node_that_is_already_unavailable() {
    let mut story = Story::new();
    story.cordon("n1", Other, true).cordon("n2", Other, true).wait(5).grant(SLOT, "n1").keeps_all();
}

#[test]
fn slots_freed_from_an_offer_a_replaced_node_or_a_deleted_pool() {
    let mut story = Story::new();
    story.grant(SLOT, "n1").delete(Kind::Lease, SLOT, Coordinator);
    story.drain(SLOT, "n1").delete(Kind::Node, "n1", Other).join("n1", OLD, &[]);
    story.delete(Kind::Lease, SLOT, Coordinator).drain(SLOT, "n2");
    story.pool(Other, json!({"metadata": {"deletionTimestamp": "1970-01-01T00:00:00Z"}}));
    story.delete(Kind::Lease, SLOT, Coordinator).keeps_all();
}

#[test]
fn a_slot_that_loses_its_labels_and_is_deleted_by_hand() {
    let mut story = Story::new();
    story.grant(SLOT, "n1").renew(SLOT).write(Kind::Lease, SLOT, Other, json!({"metadata": {"labels": null}}));
    story.delete(Kind::Lease, SLOT, Other).wait(5).update("n2").keeps_all();
}

#[test]
fn protection_that_is_stripped_and_set_again() {
    let mut story = Story::new();
    story.drain(SLOT, "n1").annotate("n1", Other, json!({PROTECTION: null})).wait(5).evict("n1");
    story.protect("n1", true).finish(SLOT, "n1", "Staged", "Declined").keeps_all();
}

#[test]
fn rescues_of_a_failed_and_of_a_dead_holder() {
    let mut story = Story::new();
    story.cap(json!(2)).drain(SLOT, "n1").drain("w-slot-1", "n2").commit(SLOT, "n1");
    story.reboot("n1", NEW).phase("n1", "Failed", "").wait(20).protect("n1", false);
    story.annotate("n2", Coordinator, json!({PROTECTION: null})).keeps_all();
}

#[test]
fn a_stale_node_updates_in_the_join_lane_beside_a_drain() {
    let mut story = Story::new();
    story.drain(SLOT, "n1").join("n4", OLD, &[GATE]).stage("n4").grant("w-join-0", "n4");
    story.renew("w-join-0").protect("n4", true).commit("w-join-0", "n4").reboot("n4", NEW);
    story.taints("n4", Agent, &[]).finish("w-join-0", "n4", "UpToDate", "Updated").keeps_all();
}

#[test]
fn the_gate_opens_on_every_accepted_image_and_on_a_timeout() {
    for targets in [
        json!({"target": {"platforms": [{"digest": "sha256:old"}]}}),
        json!({"target": {"alsoAccept": ["sha256:old"]}}),
        json!({"hold": "Paused", "lastGood": {"image": OLD}}),
        json!({"policy": {"joinTimeoutSeconds": 5, "admitOnTimeout": true}}),
    ] {
        let mut story = Story::new();
        story.targets(targets).join("n4", OLD, &[GATE]).wait(5).taints("n4", Agent, &[]).keeps_all();
    }
}

#[test]
fn a_deployment_that_a_person_unlocked_or_that_the_node_owns_up_to() {
    let mut story = Story::new();
    story.command("n1", "ostree admin lock-finalization --unlock", true);
    story.disk("n1", OLD, Some(NEW), false).disk("n2", OLD, Some(NEW), false);
    story.phase("n2", "Staged", "HostCommandFailed").wait(10).keeps_all();
}

#[test]
fn a_retry_clears_the_failures() {
    let mut story = Story::new();
    story.fail("n1").fail("n2");
    story.pool(Other, json!({"metadata": {"annotations": {"bootc.dev/retry": "1"}}}));
    story.stage("n1").wait(5).update("n1").keeps_all();
}

#[test]
fn long_waits_behind_a_holder_and_under_a_pause() {
    Story::new().drain(SLOT, "n1").wait(100).keeps_all();
    Story::new().targets(json!({"hold": "Paused"})).wait(100).keeps_all();
}

#[test]
fn a_deleted_pool_leaves_only_the_report_of_a_gated_node() {
    let mut story = Story::new();
    story.taints("n3", Other, &[GATE]).publish(json!([])).leave("n1").leave("n2").leave("n3");
    story.phase("n3", "Unmanaged", "NoPool").delete(Kind::Pool, "w", Coordinator).wait(5).keeps_all();
}

#[test]
fn a_taint_of_the_gates_key_with_another_effect_lowers_no_cap() {
    let mut story = Story::new();
    story.cap(json!("100%")).node("n3", Other, json!({"spec": {"taints": [{"key": GATE, "effect": "NoExecute"}]}}));
    story.wait(10).drain(SLOT, "n1").drain("w-slot-1", "n2").drain("w-slot-2", "n3").keeps_all();
}
