use bootc_model::{cause::Reason, object::Id, report::Phase, slot::Outcome};
use jiff::SignedDuration;
use serde_json::json;

use super::rig::{Change, Rig};
use crate::{
    events::of_pool,
    report::{Turn, Wait},
};

fn fail(rig: &mut Rig) -> &mut Rig {
    rig.say("n1", Phase::Failed, Reason::RolledBack)
        .node("n1", |node| node.ours.report.message = Some("By hand.".into()))
}

fn time_out(rig: &mut Rig) -> &mut Rig {
    rig.settle().accept("n1").reboot("n1").wait(1200)
}

#[test]
fn how_each_node_is_counted() {
    let cases: [(Change, _); _] = [
        (|rig| rig, (0, 3, 0, "")),
        (
            |rig| {
                rig.say("n2", Phase::Staging, Reason::Pulling)
                    .say("n3", Phase::Unmanaged, Reason::NoTarget)
                    .settle()
                    .accept("n1")
            },
            (0, 3, 0, ""),
        ),
        (fail, (0, 2, 1, "")),
        (|rig| time_out(rig).boot("n1", 'b'), (0, 2, 1, "")),
        (|rig| rig.update("n1", Outcome::Failed).stage("n1", 'b'), (0, 2, 1, "")),
        (|rig| rig.update("n1", Outcome::Failed).stage("n1", 'b').boot("n1", 'b'), (1, 2, 0, "")),
        (|rig| rig.node("n3", |node| node.skip = true), (0, 2, 0, "1 skipped")),
        (|rig| rig.node("n3", |node| node.skip = true).boot("n3", 'b'), (1, 2, 0, "")),
    ];
    for (index, (story, (updated, updating, degraded, skipped))) in cases.into_iter().enumerate() {
        let mut rig = Rig::new(3, json!({}));
        let status = story(&mut rig).settle().status();
        assert_eq!(
            (status.updated_count, status.updating_count, status.degraded_count),
            (updated, updating, degraded),
            "case {index}"
        );
        assert_eq!(rig.condition("UpToDate").message.split(", ").nth(5).unwrap_or(""), skipped, "case {index}");
    }
}

#[test]
fn what_the_progress_names_as_slowing_the_rollout() {
    let cases: [(Change, _); _] = [
        (|rig| rig.stop_agent("n2"), ""),
        (|rig| rig.node("n2", |node| node.ours = Default::default()), ""),
        (|rig| rig.node("n2", |node| node.ours = Default::default()).stop_agent("n2"), "No agent: n2"),
        (|rig| rig.say("n2", Phase::Staged, Reason::BlockingPod), "Deferred: n2 (BlockingPod)"),
        (|rig| rig.node("n2", |node| node.deleting = true), "Deferred: n2 (AutoscalerSignal)"),
        (
            |rig| {
                rig.label("n1", "node-role.kubernetes.io/master", "").label("n2", "node-role.kubernetes.io/master", "")
            },
            "Deferred: n2 (another control-plane node is down or updating)",
        ),
        (|rig| rig.settle().accept("n1").node("n2", |node| node.ready = false), ""),
        (|rig| rig.settle().accept("n1").wait(60), "Slots overdue: n1"),
        (|rig| rig.settle().accept("n1").slot("n1", |slot| slot.outcome = Some(Outcome::Updated)).wait(60), ""),
    ];
    for (story, waits) in cases {
        let mut rig = Rig::new(2, json!({}));
        let message = &story(&mut rig).settle().condition("UpToDate").message;
        assert_eq!(message.split_once(". ").map_or("", |(_, waits)| waits), waits);
    }
    assert_eq!(Rig::new(1, json!({"rollout": {"paused": true}})).settle().condition("UpToDate").reason, "Paused");
    assert_eq!(
        Rig::new(1, json!({})).settle().accept("n1").wait(300).condition("UpToDate").reason,
        "RolloutInProgress"
    );
}

#[test]
fn a_pool_stalls_once_only_nodes_with_pods_that_never_go_are_left() {
    for (reason, stalled) in
        [(Reason::UnmanagedPod, "True"), (Reason::DrainImpossible, "True"), (Reason::BlockingPod, "False")]
    {
        let mut rig = Rig::new(2, json!({}));
        assert_eq!(rig.say("n1", Phase::Staged, reason.clone()).settle().condition("Stalled").status, "False");
        let condition = rig.update("n2", Outcome::Updated).condition("Stalled");
        assert_eq!(condition.status, stalled);
        assert_eq!(condition.reason == reason.to_string() && condition.message.contains("n1"), stalled == "True");
    }
}

#[test]
fn how_a_degraded_node_is_explained() {
    let cases: [(Change, _); _] = [
        (fail, "n1 (RolledBack: By hand.)"),
        (time_out, "n1 (RebootTimedOut: not back within rebootTimeoutSeconds)"),
        (|rig| fail(time_out(rig)), "n1 (RolledBack: By hand.)"),
        (|rig| fail(rig).say("n1", Phase::Staging, Reason::StagingFailed), "n1 (StagingFailed: By hand.)"),
    ];
    for (story, message) in cases {
        let mut rig = Rig::new(3, json!({"rollout": {"maxUnavailable": 2}}));
        let degraded = story(&mut rig).settle().condition("Degraded");
        assert_eq!((&*degraded.reason, &*degraded.message), ("NodeDegraded", message));
    }
}

#[test]
fn a_condition_keeps_its_time_until_it_flips() {
    let mut rig = Rig::new(1, json!({}));
    let began = rig.now;
    rig.wait(10).update("n1", Outcome::Updated);
    let times = ["Degraded", "UpToDate", "Reconciling"].map(|kind| rig.condition(kind).last_transition_time);
    assert_eq!(times.map(|time| time.duration_since(began).as_secs()), [0, 10, 10]);
}

#[test]
fn progress_is_written_once_a_second_and_anything_else_at_once() {
    let cases: [(Change, _); _] = [
        (|rig| rig.say("n2", Phase::Staging, Reason::Pulling), false),
        (|rig| rig.boot("n2", 'b'), false),
        (|rig| rig.say("n2", Phase::Failed, Reason::RolledBack), false),
        (|rig| (rig.world.nodes.remove("n2"), rig).1, false),
        (|rig| rig.pool(|pool| pool.retry = Some("1".into())), true),
    ];
    for (index, (change, at_once)) in cases.into_iter().enumerate() {
        let mut rig = Rig::new(5, json!({"rollout": {"maxUnavailable": 0}}));
        let before = fail(&mut rig).boot("n4", 'b').boot("n5", 'b').settle().status().clone();
        rig.memory.status_written.insert("workers".into(), rig.now);
        rig.round();
        assert_eq!(*change(&mut rig).settle().status() != before, at_once, "case {index}");
        assert_ne!(*rig.wait(1).status(), before, "case {index}");
    }
}

#[test]
fn a_pool_that_is_being_deleted_says_so_and_keeps_its_other_conditions() {
    let mut rig = Rig::new(1, json!({}));
    rig.world.lookups.get_mut("workers").unwrap().next = Some(rig.now + SignedDuration::from_mins(5));
    let status = rig.settle().pool(|pool| (pool.deleting, pool.generation) = (true, 7)).settle().status();
    assert_eq!((status.observed_generation, status.next_tag_resolution_time, status.conditions.len()), (7, None, 5));
    assert_eq!(rig.condition("Ready").reason, "Deleting");
}

#[test]
fn what_the_view_gives_those_who_explain() {
    for (counted, outages) in [(true, &["n2", "n3"][..]), (false, &["n3"])] {
        let mut rig = Rig::new(4, json!({"rollout": {"countOtherOutages": counted}}));
        rig.settle().node("n2", |node| node.ready = false).say("n3", Phase::Rebooting, Reason::RebootRequested);
        assert_eq!(Vec::from_iter(rig.report().outages.into_iter().map(|(name, _)| name)), outages);
    }
    let mut rig = Rig::new(1, json!({"image": {"ref": "os"}}));
    assert_eq!(rig.report().fault.unwrap().reason, Reason::InvalidSpec);

    for (said, shown) in [(Reason::WaitingForSlot, Reason::AutoscalerSignal), (Reason::Expired, Reason::Expired)] {
        let node = rig.say("n1", Phase::Staged, said).world.nodes.get("n1").unwrap();
        assert_eq!(Turn::Wait(Wait::Signalled).reason(node), shown);
    }
}

#[test]
fn a_digest_that_becomes_the_target_again_is_a_new_rollout_with_events_of_its_own() {
    let mut rig = Rig::new(1, json!({}));
    let [first, second, third] = ['b', 'c', 'b'].map(|name| rig.point_tag_at(name).settle().status().clone());
    assert_eq!([first.rollout_id.next(), second.rollout_id.next()], [second.rollout_id, third.rollout_id]);
    let started = |after| of_pool(&Id::default(), &second, after);
    assert!(!started(&first).is_empty() && started(&first) != started(&third));
    assert_eq!(rig.pool(|pool| pool.retry = Some("1".into())).settle().status().rollout_id, third.rollout_id);
}

#[test]
fn a_pool_is_ready_only_if_it_is_both_up_to_date_and_sound() {
    let ready =
        |rig: &mut Rig| format!("{} {}", rig.settle().condition("Ready").status.clone(), rig.condition("Ready").reason);
    assert_eq!(ready(&mut Rig::new(0, json!({}))), "True NoNodesSelected");
    let mut rig = Rig::new(1, json!({}));
    assert_eq!(ready(&mut rig), "False RolloutInProgress");
    assert_eq!(ready(rig.update("n1", Outcome::Updated)), "True AllUpdated");
    rig.world.lookups.get_mut("workers").unwrap().error = Some("502".into());
    assert_eq!(ready(&mut rig), "False TagResolutionError");
}

#[test]
fn nodes_that_are_down_stall_a_pool_only_if_nothing_else_would_hold_them() {
    fn down(rig: &mut Rig) -> &mut Rig {
        rig.node("n2", |node| node.ready = false).say("n2", Phase::Staging, Reason::Pulling)
    }
    let cases: [(Change, _); _] = [
        (down, Some(Reason::NodesDown)),
        (|rig| down(rig).pool(|pool| pool.paused = true).stage("n2", 'b'), None),
        (|rig| down(rig).node("n2", |node| node.skip = true), None),
        (|rig| rig.boot("n2", 'b').say("n2", Phase::UpToDate, Reason::RunsTarget), None),
        (|rig| rig.say("n2", Phase::Staging, Reason::Pulling), None),
        (|rig| rig.say("n2", Phase::Staged, Reason::BlockingPod), None),
    ];
    for (index, (change, stall)) in cases.into_iter().enumerate() {
        let mut rig = Rig::new(2, json!({}));
        rig.boot("n1", 'b').say("n1", Phase::UpToDate, Reason::RunsTarget);
        assert_eq!(change(&mut rig).wait(3600).report().stall.map(|it| it.reason), stall, "case {index}");
    }
}
