//! What a pool's policy allows, and where that ends.

use promises::Actor::{Agent, Coordinator, Other};
use promises::Promise::{P1, P2, P3, P4, P8, P9};
use promises::{HostEvent, Kind};
use serde_json::json;

use crate::story::{NEW, OLD, PROTECTION, SLOT, Story};

fn verifying(watchdog: bool) -> Story {
    let mut story = Story::new();
    story.pool(Other, json!({"spec": {"rollback": {"watchdog": watchdog}}}));
    story.drain(SLOT, "n1").commit(SLOT, "n1").reboot("n1", NEW).phase("n1", "Verifying", "").wait(10);
    story
}

#[test]
fn an_agent_rolls_back_once_under_its_commit_even_without_its_lease() {
    let mut story = verifying(false);
    story.phase("n1", "Rebooting", "RollingBack").roll_back("n1").phase("n1", "Verifying", "RollingBack");
    story.finish(SLOT, "n1", "Failed", "Failed").keeps_all();

    let mut story = verifying(false);
    story.delete(Kind::Lease, SLOT, Other).wait(5).phase("n1", "Rebooting", "RollingBack").roll_back("n1").keeps_all();
    story.roll_back("n1").breaks(P8, "again for one update");
}

#[test]
fn an_agents_rollback_is_announced_and_protected_and_goes_back() {
    verifying(false).roll_back("n1").breaks(P1, "rolled back without a commit");
    verifying(false)
        .phase("n1", "Rebooting", "")
        .protect("n1", false)
        .roll_back("n1")
        .breaks(P4, "rolled back without");
    let again = HostEvent::RebootRequested { by_hand: false };
    verifying(true).phase("n1", "Rebooting", "").host("n1", again).breaks(P8, "again for one update");
}

#[test]
fn the_watchdog_needs_nothing_from_the_cluster() {
    let mut story = verifying(true);
    story.annotate("n1", Coordinator, json!({PROTECTION: null})).taints("n1", Other, &["karpenter.sh/disrupted"]);
    story.wait(5).roll_back("n1").keeps_all();
}

#[test]
fn a_node_that_awaits_a_window_is_granted_a_slot_only_once_it_opens() {
    let waiting = |seconds| {
        let mut story = Story::new();
        let windows = json!({"rollout": {"windows": [{}]}});
        story.pool(Other, json!({"spec": windows, "status": {"nextWindowTime": "1970-01-01T00:01:00Z"}}));
        story.phase("n1", "Staged", "OutsideWindow").wait(seconds).grant(SLOT, "n1");
        story
    };
    waiting(60).keeps_all();
    waiting(10).breaks(P9, "deferred");
}

#[test]
fn a_health_query_or_a_hold_is_no_starvation() {
    Story::new().pool(Other, json!({"spec": {"health": {"prometheus": {"query": "ALERTS"}}}})).wait(100).keeps_all();
    for hold in ["TooYoung", "Unapproved", "OtherPools", "Canary"] {
        Story::new().targets(json!({"hold": hold})).wait(100).keeps_all();
    }
}

#[test]
fn a_canary_and_no_other_node_keeps_its_protection() {
    let verified = |canary: bool| {
        let mut story = Story::new();
        let nodes = Vec::from_iter(canary.then(|| story.uid(Kind::Node, "n1")));
        let digest = NEW.split_once('@').unwrap().1;
        story.pool(Coordinator, json!({"status": {"targetDigest": digest, "canary": {"nodes": nodes}}})).wait(5);
        story.drain(SLOT, "n1").commit(SLOT, "n1").reboot("n1", NEW).cordon("n1", Agent, false);
        story.annotate("n1", Agent, json!({"bootc.dev/booted-image": NEW})).phase("n1", "UpToDate", "RunsTarget");
        story.mark_slot(SLOT, "outcome", "Updated").delete(Kind::Lease, SLOT, Coordinator);
        story
    };
    verified(false).breaks(P3, "still had our");
    verified(true).protect("n1", false).wait(5).pool(Other, json!({"spec": {"a": 1}})).breaks(P4, "during its soak");
    let passed = json!({"status": {"canary": {"passed": true}}});
    verified(true).protect("n1", false).pool(Coordinator, passed).wait(5).keeps_all();
}

#[test]
fn a_halted_pool_grants_the_way_back() {
    let mut story = Story::new();
    let halted = json!({"target": {"image": OLD}, "lastGood": {"image": NEW}, "hold": "Halted", "retreat": "Active"});
    story.targets(halted).wait(5).update("n1").keeps_all();
}

#[test]
fn a_cap_in_quotes_is_a_cap() {
    Story::new().cap(json!(" 1 ")).wait(5).grant("w-slot-1", "n1").breaks(P2, "the cap is 1");
}
