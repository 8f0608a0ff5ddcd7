use std::time::Duration;

use bootc_model::{
    cause::Reason,
    entry::Who,
    slot::Outcome,
    workload::{Baseline, Standing, Workload},
};
use serde_json::{Value, json};

use super::rig::{Rig, image, record};
use crate::{Turn, Wait, memory::Memory, step::Work};

fn web() -> Baseline {
    let (kind, namespace, name) = ("Deployment".into(), "default".into(), "web".into());
    let workload = Workload { kind, namespace, name, ..Workload::default() };
    Baseline { workload, controller: "web".into(), ready_before: 3, whole: true, template: Some("1".into()) }
}

fn standing(ready: i32, ready_on: &[&str], crashing_on: &[&str]) -> Standing {
    let [ready_on, crashing_on] = [ready_on, crashing_on].map(|nodes| nodes.iter().map(|it| it.to_string()).collect());
    Standing { ready, wanted: Some(3), whole: false, template: Some("1".into()), ready_on, crashing_on }
}

fn drain<'a>(rig: &'a mut Rig, name: &str, baseline: Baseline, outcome: Outcome) -> &'a mut Rig {
    rig.settle().accept(name).slot(name, |slot| slot.workloads = vec![baseline]);
    rig.settle().reboot(name).finish(name, outcome).settle()
}

/// Four nodes, of which the first has just been updated and has moved a pod of `web`.
fn moved(spec: Value, baseline: Baseline, now: Standing) -> Rig {
    let mut rig = Rig::new(4, spec);
    rig.workload = Ok(now);
    drain(&mut rig, "n1", baseline, Outcome::Updated);
    rig
}

#[test]
fn a_slot_is_kept_until_a_workload_has_twice_had_as_many_ready_as_before_or_as_it_wants() {
    for recovered in [standing(3, &[], &[]), Standing { wanted: Some(2), ..standing(2, &[], &[]) }] {
        let mut rig = moved(json!({}), web(), standing(2, &[], &[]));
        let waiting = rig.condition("Ready");
        assert_eq!(waiting.reason, "WaitingForRecovery");
        assert!(waiting.message.contains("Deployment default/web (2 of 3 Ready)"), "{}", waiting.message);
        for (now, holder) in
            [(&recovered, "n1"), (&standing(2, &[], &[]), "n1"), (&recovered, "n1"), (&recovered, "n2")]
        {
            rig.workload = Ok(now.clone());
            assert_eq!(rig.wait(5).holders(), [holder]);
        }
    }
}

#[test]
fn who_waits_for_recovery() {
    assert_eq!(moved(json!({"rollout": {"recoveryTimeout": "0s"}}), web(), standing(2, &[], &[])).holders(), ["n2"]);
    for outcome in [Outcome::Failed, Outcome::Declined] {
        let mut rig = Rig::new(4, json!({}));
        rig.workload = Ok(standing(2, &[], &[]));
        assert_eq!(drain(&mut rig, "n1", web(), outcome).wait(599).holders(), ["n1"]);
        assert_eq!(rig.node("n1", |node| node.deleting = true).settle().holders(), ["n2"]);
    }
}

#[test]
fn a_workload_that_stays_degraded_defers_the_nodes_of_its_other_pods_and_then_stalls_the_pool() {
    let mut rig = moved(json!({}), web(), standing(2, &["n2", "n3"], &[]));
    assert_eq!(rig.wait(599).holders(), ["n1"]);
    assert_eq!(rig.wait(1).grants, ["n1", "n4"]);
    rig.memory = Memory::default();
    let stalled = rig.update("n4", Outcome::Updated).condition("Stalled");
    assert_eq!((&*stalled.status, &*stalled.reason), ("True", "WorkloadDegraded"));
    assert!(stalled.message.contains("n2 (WorkloadDegraded: it holds a Ready pod of Deployment default/web)"));
    assert!(rig.holders().is_empty() && rig.status().failures.is_empty());

    rig.workload = Ok(standing(3, &[], &[]));
    assert_eq!(rig.wait(5).wait(5).holders(), ["n2"]);
    assert_eq!(rig.status().degraded_workloads, []);
}

#[test]
fn a_retry_goes_on_without_a_degraded_workload() {
    let mut rig = moved(json!({}), web(), standing(2, &["n2", "n3", "n4"], &[]));
    assert!(rig.wait(600).holders().is_empty());
    assert_eq!(rig.pool(|pool| pool.retry = Some("1".into())).settle().holders(), ["n2"]);
}

#[test]
fn a_workload_that_cannot_be_read_keeps_the_slot_and_says_so() {
    let mut rig = moved(json!({}), web(), standing(2, &[], &[]));
    rig.workload = Err("HTTP 403".into());
    let stalled = rig.wait(5).wait(595).condition("Stalled");
    assert!(stalled.status == "True" && stalled.message.contains("HTTP 403"), "{stalled:?}");
    assert_eq!(rig.holders(), ["n1"]);
}

#[test]
fn which_missing_pods_are_the_fault_of_the_image() {
    let crashing = || standing(2, &["n2"], &["n1"]);
    for (case, baseline, now, blamed) in [
        ("they crash on it", web(), crashing(), true),
        ("they are Pending", web(), standing(2, &["n2"], &[]), false),
        ("they crash on the old image too", web(), standing(1, &["n2"], &["n1", "n3"]), false),
        ("the template is new", web(), Standing { template: Some("2".into()), ..crashing() }, false),
        ("it was not whole", Baseline { whole: false, ..web() }, crashing(), false),
        ("another kind", Baseline { template: None, ..web() }, Standing { template: None, ..crashing() }, false),
    ] {
        let mut rig = moved(json!({}), baseline, now);
        let status = rig.wait(600).status();
        let failures = Vec::from_iter(status.failures.iter().map(|it| (&*it.name, &*it.reason)));
        assert_eq!(failures, Vec::from_iter(blamed.then_some(("n1", "WorkloadsNotRecovered"))), "{case}");
        assert_eq!((status.halt_reason.is_some(), rig.grants.len()), (blamed, if blamed { 1 } else { 2 }), "{case}");
    }
}

#[test]
fn only_the_nodes_where_pods_crash_go_back_and_only_if_the_pool_lets_them() {
    for goes_back in [true, false] {
        let mut rig = moved(json!({"rollback": {"node": goes_back}}), web(), standing(3, &[], &[]));
        rig.wait(5).workload = Ok(standing(2, &["n3"], &["n1"]));
        // It was whole before this rollout, which is what counts.
        drain(&mut rig, "n2", Baseline { whole: false, ready_before: 2, ..web() }, Outcome::Updated).wait(5);
        assert_eq!(rig.status().last_good_image, Some(image('a').to_string()));
        rig.wait(595);
        let goal = |uid| rig.entry().goal(Who { uid, gated: false }).unwrap().image.clone();
        assert_eq!([goal("n1"), goal("n2")], [image(if goes_back { 'a' } else { 'b' }), image('b')]);
        assert_eq!(rig.status().last_good_image, Some(image('a').to_string()));
        assert_eq!(rig.stage("n1", 'a').stage("n2", 'a').settle().holders(), Vec::from_iter(goes_back.then_some("n1")));
    }
}

#[test]
fn pods_that_crashed_after_a_drain_for_an_earlier_target_do_not_fail_its_fix() {
    let mut rig = moved(json!({}), web(), standing(2, &[], &["n1"]));
    rig.point_tag_at('c').wait(600).boot("n1", 'c');
    assert_eq!((rig.settle().status().degraded_workloads.len(), &rig.status().halt_reason), (1, &None));
}

#[test]
fn the_last_node_can_still_fail_the_image() {
    let mut rig = Rig::new(1, json!({}));
    rig.workload = Ok(standing(2, &[], &["n1"]));
    let status = drain(&mut rig, "n1", web(), Outcome::Updated).wait(600).status();
    assert_eq!((status.halt_reason.is_some(), &status.deployed_digest), (true, &None));
}

#[test]
fn a_digest_is_good_once_a_pod_has_twice_been_ready_on_it() {
    for doubt in [Ok(Work::NoneReady), Err("HTTP 403".to_owned())] {
        let mut rig = Rig::new(2, json!({}));
        rig.work = doubt;
        let done = rig.update("n1", Outcome::Updated).update("n2", Outcome::Updated).condition("UpToDate");
        assert!(done.status == "True" && done.message.contains("not known to be good"), "{done:?}");
        rig.work = Ok(Work::Ready);
        for good in ['a', 'b'] {
            assert_eq!(rig.wait(5).status().last_good_image, Some(image(good).to_string()));
            assert_eq!(rig.condition("UpToDate").status, "True");
        }
    }
}

#[test]
fn a_rollback_by_the_watchdog_is_excused_once_and_only_by_a_long_outage() {
    let roll_back = |rig: &mut Rig, outage| {
        rig.settle().accept("n1").reboot("n1").settle();
        rig.memory.note_outage(&rig.world, Duration::from_secs(outage));
        rig.finish("n1", Outcome::Failed)
            .node("n1", |node| record(node).failures.iter_mut().for_each(|it| it.cause.reason = Reason::RolledBack));
        rig.settle().status().failures.len()
    };
    assert_eq!(roll_back(&mut Rig::new(1, json!({})), 599), 1);
    let mut rig = Rig::new(1, json!({}));
    assert_eq!(roll_back(&mut rig, 600), 0);
    rig.node("n1", |node| record(node).failures.clear()).stage("n1", 'b');
    assert_eq!(roll_back(&mut rig, 600), 1);
    assert!(rig.point_tag_at('c').settle().entry().excused.is_empty());
}

#[test]
fn a_long_outage_gives_a_rebooting_node_its_time_again() {
    let mut rig = Rig::new(2, json!({}));
    rig.settle().accept("n1").reboot("n1").wait(1000);
    rig.memory.note_outage(&rig.world, Duration::from_secs(900));
    assert_eq!([1199, 1].map(|seconds| rig.wait(seconds).status().failures.len()), [0, 1]);
}

#[test]
fn a_halt_for_crashes_outlasts_the_end_of_another_failure() {
    let mut rig = Rig::new(4, json!({"rollout": {"maxUnavailable": 2}}));
    rig.workload = Ok(standing(2, &[], &["n1"]));
    drain(rig.settle().accept("n2").reboot("n2"), "n1", web(), Outcome::Updated).wait(1200);
    rig.workload = Ok(standing(3, &[], &[]));
    let status = rig.wait(5).wait(5).finish("n2", Outcome::Updated).wait(1).status();
    assert_eq!((status.failures.len(), status.halt_reason.is_some()), (1, true));
}

#[test]
fn nobody_is_granted_a_slot_while_it_is_unknown_whom_a_degraded_workload_defers() {
    let mut rig = moved(json!({}), web(), standing(2, &["n2"], &[]));
    rig.wait(599).workload = Err("HTTP 429".into());
    assert_eq!(rig.wait(1).holders(), [""; 0]);
    assert!(rig.wait(600).condition("Stalled").message.contains("HTTP 429"));
    rig.workload = Ok(standing(2, &["n2"], &[]));
    assert_eq!(rig.wait(5).holders(), ["n3"]);
}

#[test]
fn a_machine_that_registers_again_waits_for_recovery_too() {
    let mut rig = Rig::new(2, json!({"rollout": {"rebootTimeoutSeconds": 60}}));
    let mut again = rig.world.nodes.get("n1").unwrap().clone();
    rig.workload = Ok(standing(2, &[], &[]));
    rig.settle().accept("n1").slot("n1", |slot| slot.workloads = vec![web()]).reboot("n1").world.nodes.remove("n1");
    (again.id.uid, again.ours) = ("another".into(), Default::default());
    rig.settle().world.nodes.put(again);
    assert_eq!(rig.boot("another", 'b').wait(300).holders(), ["n1"]);
    rig.workload = Ok(standing(3, &[], &[]));
    assert_eq!(rig.wait(5).wait(5).holders(), ["n2"]);
    assert_eq!(rig.status().failures, []);
}

#[test]
fn a_degraded_workload_outlasts_the_target_but_not_the_wait_for_recovery() {
    let mut rig = moved(json!({}), web(), standing(2, &["n1", "n2"], &[]));
    let deferred =
        |rig: &Rig| Vec::from_iter(rig.status().degraded_workloads.iter().map(|it| it.deferred_nodes.join(" ")));
    assert_eq!(deferred(rig.wait(600)), ["n2"]);
    let named = rig.status().waiting_for.iter().find(|it| it.reason == "NodesDeferred".into());
    assert!(named.is_some_and(|it| it.message.contains("n2 (WorkloadDegraded")), "{named:?}");
    rig.workload = Err("HTTP 429".into());
    assert_eq!(deferred(rig.wait(5)), ["n2"]);
    assert_eq!(deferred(rig.point_tag_at('c').settle()), ["n2"]);
    assert_eq!(deferred(rig.set_spec(json!({"rollout": {"recoveryTimeout": "0s"}})).settle()), [""; 0]);
}

#[test]
fn past_200_degraded_workloads_the_slot_is_kept() {
    for (count, holder) in [(200, "n2"), (201, "n1")] {
        let baseline = |number: usize| {
            let uid = number.to_string();
            Baseline { workload: Workload { uid: uid.clone(), ..web().workload }, controller: uid, ..web() }
        };
        let mut rig = Rig::new(2, json!({}));
        rig.workload = Ok(standing(2, &[], &[]));
        rig.settle().accept("n1").slot("n1", |slot| slot.workloads = (0..count).map(baseline).collect());
        rig.reboot("n1").finish("n1", Outcome::Updated).wait(600);
        assert_eq!((rig.status().degraded_workloads.len(), rig.holders()), (200, vec![holder]));
    }
}

#[test]
fn only_an_updated_holder_is_said_to_recover_and_nothing_stalls_meanwhile() {
    for (outcome, recovers) in [(Outcome::Updated, true), (Outcome::Declined, false)] {
        let mut rig = Rig::new(2, json!({}));
        rig.workload = Ok(standing(2, &[], &[]));
        let report = drain(&mut rig, "n1", web(), outcome).wait(599).report();
        let recovering = report.nodes.iter().any(|it| it.turn == Turn::Wait(Wait::Recovering));
        assert_eq!((recovering, report.stall), (recovers, None));
    }
}
