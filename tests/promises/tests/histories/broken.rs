//! Each promise can be broken, and is then the only one reported.

use promises::Actor::{Agent, Coordinator, Other};
use promises::Kind;
use promises::Promise::{P1, P2, P3, P4, P5, P6, P7, P8, P9, P10};
use serde_json::json;

use crate::story::{GATE, NEW, OLD, PROTECTION, SLOT, Story, condition};

#[test]
fn p1_a_cordon_needs_an_accepted_slot_outside_the_join_lane() {
    let cordon = |story: &mut Story| {
        story.protect("n1", true).cordon("n1", Agent, true).breaks(P1, "n1 was cordoned");
    };
    cordon(&mut Story::new());
    cordon(Story::new().grant(SLOT, "n1"));
    cordon(Story::new().grant("w-join-0", "n1").renew("w-join-0"));
    cordon(Story::new().grant(SLOT, "n1").renew(SLOT).mark_slot(SLOT, "outcome", "Declined"));
}

#[test]
fn p1_a_drain_stops_when_the_slot_is_lost() {
    let mut story = Story::new();
    story.drain(SLOT, "n1").delete(Kind::Lease, SLOT, Other).wait(5).evict("n1");
    story.breaks(P1, "evicted");
}

#[test]
fn p1_fence_commit_and_reboot_come_in_that_order() {
    Story::new().drain(SLOT, "n1").phase("n1", "Rebooting", "").breaks(P1, "a fenced slot");
    Story::new().drain(SLOT, "n1").reboot("n1", NEW).breaks(P1, "without a commit");
}

#[test]
fn p1_a_commit_is_not_taken_back() {
    let mut story = Story::new();
    story.drain(SLOT, "n1").commit(SLOT, "n1").phase("n1", "Staged", "");
    story.breaks(P1, "without a boot");
}

#[test]
fn p2_slots_stay_within_the_cap() {
    Story::new().grant(SLOT, "n1").grant("w-slot-1", "n2").breaks(P2, "the cap is 1");
    Story::new().grant(SLOT, "n1").grant("x-slot-0", "n2").breaks(P2, "making 2 slots");
    Story::new().cap(json!("34%")).wait(5).grant("w-slot-2", "n1").breaks(P2, "the cap is 2");
    Story::new().grant("w-join-3", "n1").breaks(P2, "the cap is 3");
}

#[test]
fn p2_other_outages_use_the_budget() {
    let mut story = Story::new();
    story.cap(json!(2)).node("n3", Other, condition("Ready", "Unknown")).wait(5);
    story.grant(SLOT, "n1").renew(SLOT).grant("w-slot-1", "n2").breaks(P2, "n1, n3");
}

#[test]
fn p2_a_rebooting_node_counts_without_its_lease() {
    let mut story = Story::new();
    story.drain(SLOT, "n1").commit(SLOT, "n1").wait(5).delete(Kind::Lease, SLOT, Other);
    story.grant(SLOT, "n2").breaks(P2, "used up by n1");
}

#[test]
fn p3_an_overdue_slot_is_not_free() {
    let mut story = Story::new();
    story.drain(SLOT, "n1").wait(100).delete(Kind::Lease, SLOT, Coordinator);
    story.breaks(P3, "had not finished");
}

#[test]
fn p3_a_slot_is_not_freed_before_the_node_is_restored() {
    let mut story = Story::new();
    story.drain(SLOT, "n1").mark_slot(SLOT, "outcome", "Declined");
    story.delete(Kind::Lease, SLOT, Coordinator).breaks(P3, "spec.unschedulable");
}

#[test]
fn p4_protection_comes_before_the_cordon() {
    let mut story = Story::new();
    story.grant(SLOT, "n1").renew(SLOT).cordon("n1", Agent, true).protect("n1", true);
    story.breaks(P4, PROTECTION);
}

#[test]
fn p4_a_karpenter_node_is_protected_on_both_objects() {
    Story::new().own("n1").drain(SLOT, "n1").breaks(P4, "do-not-disrupt");
    let both = json!({"karpenter.sh/do-not-disrupt": "true", "karpenter.sh/do-not-repair": "true"});
    let mut story = Story::new();
    story.own("n1").annotate("n1", Agent, both).drain(SLOT, "n1").breaks(P4, "on its NodeClaim");
}

#[test]
fn p4_protection_outlasts_the_cordon() {
    Story::new().drain(SLOT, "n1").protect("n1", false).breaks(P4, "before n1 was restored");
}

#[test]
fn p4_a_live_agent_is_not_rescued() {
    let mut story = Story::new();
    story.drain(SLOT, "n1").wait(4).renew(SLOT);
    story.annotate("n1", Coordinator, json!({PROTECTION: null})).breaks(P4, "was lifted");
}

#[test]
fn p4_a_signal_on_either_object_stops_the_update() {
    let mut story = Story::new();
    story.drain(SLOT, "n1").taints("n1", Other, &["ToBeDeletedByClusterAutoscaler"]).wait(5);
    story.commit(SLOT, "n1").breaks(P4, "signal");

    let mut story = Story::new();
    story.own("n1").grant(SLOT, "n1").renew(SLOT);
    story.write(Kind::NodeClaim, "claim", Other, condition("DisruptionReason", "True")).wait(5);
    story.cordon("n1", Agent, true).breaks(P4, "signal");
}

#[test]
fn p5_an_admins_cordon_stays() {
    Story::new().cordon("n1", Other, true).update("n1").breaks(P5, "somebody else's");
}

#[test]
fn p5_a_value_goes_back_to_what_it_was() {
    let mut story = Story::new();
    story.annotate("n1", Other, json!({PROTECTION: "false"})).update("n1");
    story.breaks(P5, "not what it was");
}

#[test]
fn p5_a_value_that_somebody_changed_stays() {
    let mut story = Story::new();
    story.drain(SLOT, "n1").annotate("n1", Other, json!({PROTECTION: "mine"}));
    story.finish(SLOT, "n1", "Staged", "Declined").breaks(P5, "somebody else's");
}

#[test]
fn p5_other_taints_stay() {
    let mut story = Story::new();
    story.join("n4", NEW, &[GATE, "gpu"]).taints("n4", Agent, &[]).breaks(P5, "gpu");
}

#[test]
fn p6_the_gate_opens_only_on_an_accepted_image() {
    for (image, targets) in [
        (OLD, json!({})),
        (OLD, json!({"lastGood": {"image": OLD}})),
        (NEW, json!({"hold": "Halted"})),
        (OLD, json!({"policy": {"joinTimeoutSeconds": 60, "admitOnTimeout": true}})),
        (OLD, json!({"policy": {"joinTimeoutSeconds": 1, "admitOnTimeout": false}})),
    ] {
        let mut story = Story::new();
        story.targets(targets).join("n4", image, &[GATE]).wait(5).taints("n4", Agent, &[]);
        story.breaks(P6, "not an accepted image");
    }
}

#[test]
fn p6_a_taint_added_later_stays() {
    let mut story = Story::new();
    story.join("n4", NEW, &[]).taints("n4", Other, &[GATE]).taints("n4", Agent, &[]);
    story.breaks(P6, "did not join with it");
}

#[test]
fn p6_the_gate_waits_for_registration() {
    let mut story = Story::new();
    story.join("n4", NEW, &[GATE]).own("n4");
    story.write(Kind::NodeClaim, "claim", Other, condition("Registered", "Unknown"));
    story.taints("n4", Agent, &[]).breaks(P6, "not yet registered");
}

#[test]
fn p7_a_staged_image_is_locked_outside_a_slot() {
    Story::new().disk("n1", OLD, Some(NEW), false).wait(5).breaks(P7, "unlocked");
    Story::new().disk("n1", OLD, Some(NEW), false).boot("n1", NEW).breaks(P7, "moved n1");
}

#[test]
fn p8_grants_stop_at_max_failures_even_if_the_nodes_are_gone() {
    let mut story = Story::new();
    story.fail("n1").fail("n2").delete(Kind::Node, "n1", Other).grant(SLOT, "n3");
    story.breaks(P8, "2 nodes had failed");
}

#[test]
fn p8_a_halt_stops_grants() {
    Story::new().targets(json!({"hold": "Halted"})).wait(5).grant(SLOT, "n1").breaks(P8, "halted");
}

#[test]
fn p8_a_failure_outlives_its_node() {
    let mut story = Story::new();
    let uid = story.uid(Kind::Node, "n1");
    story.pool(Coordinator, json!({"status": {"failures": [{"uid": uid}]}}));
    story.delete(Kind::Node, "n1", Other).pool(Coordinator, json!({"status": {"failures": []}}));
    story.breaks(P8, "forgot");
}

#[test]
fn p8_no_node_loops() {
    Story::new().fail("n1").stage("n1").fail("n1").breaks(P8, "again without being asked");
    let mut story = Story::new();
    story.drain(SLOT, "n1").commit(SLOT, "n1").reboot("n1", OLD).reboot("n1", OLD);
    story.breaks(P8, "again for one update");
}

#[test]
fn p9_a_deferred_node_gets_no_slot() {
    let mut story = Story::new();
    story.phase("n1", "Staged", "BlockingPod").wait(5).grant(SLOT, "n1").breaks(P9, "deferred");
}

#[test]
fn p9_an_eligible_node_gets_its_turn() {
    Story::new().phase("n1", "Staged", "BlockingPod").wait(60).breaks(P9, "n2 waited");
}

#[test]
fn p9_the_slot_of_a_vanished_node_is_freed() {
    let mut story = Story::new();
    story.drain(SLOT, "n1").delete(Kind::Node, "n1", Other).wait(60).breaks(P9, "not freed");
}

#[test]
fn p10_no_finalizer_on_a_node() {
    let finalizer = json!({"metadata": {"finalizers": ["bootc.dev/cleanup"]}});
    Story::new().node("n1", Agent, finalizer).breaks(P10, "finalizer");
}

#[test]
fn p10_a_deleted_pool_leaves_nothing() {
    let mut story = Story::new();
    story.drain(SLOT, "n1").leave("n1").leave("n2").disk("n2", OLD, Some(NEW), true);
    story.delete(Kind::Pool, "w", Coordinator).wait(5);
    for leftover in ["the Lease", "the targets", "spec.unschedulable on n1", "staged on n2", "phase on n3"] {
        story.breaks(P10, leftover);
    }
}
