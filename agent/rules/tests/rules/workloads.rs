use std::time::Duration;

use bootc_agent_rules::{Effect, host::Arming, needs_pods};
use bootc_model::{
    cause::Reason,
    object::Id,
    pod::{Container, Controller, Pod},
    pool::{DrainMode, OnDrainTimeout},
    report::Phase,
    slot::Outcome,
    time::after,
    workload::Workload,
};

use crate::rig::{Change, Rig, digest, image};

fn pod(name: &str, kind: &str, rig: &Rig) -> Pod {
    Pod {
        id: Id { name: name.into(), uid: name.into(), ..Id::default() },
        namespace: "default".into(),
        controller: Controller::Other(Workload { kind: kind.into(), uid: name.into(), ..Workload::default() }),
        stays: kind == "DaemonSet",
        ready: true,
        container: Some(Container { id: "old".into(), started: rig.now }),
        ..Pod::default()
    }
}

/// Back from its reboot and Ready, with a DaemonSet's pod whose status is from before.
fn back(before: Change) -> Rig {
    let mut rig = Rig::new();
    let daemon = pod("cni", "DaemonSet", &rig);
    rig.seen.pods.as_mut().unwrap().insert(0, daemon);
    before(&mut rig);
    let mut rig = rig.rebooting();
    rig.reboot(false).post_ready().settle();
    rig
}

fn restart(rig: &mut Rig) {
    rig.pod().container = Some(Container { id: "new".into(), started: rig.now });
}

#[test]
fn a_node_works_again_once_its_daemon_pods_have_been_ready_for_a_while_since_this_boot() {
    let cases: [(&str, Change, u64, bool); _] = [
        ("as before the reboot", |_| {}, 60, false),
        ("restarted a moment ago", restart, 4, false),
        ("restarted", restart, 5, true),
        ("not Ready", |rig| (restart(rig), rig.pod().ready = false).0, 60, false),
        ("ended by the shutdown", |rig| (restart(rig), rig.pod().finished = true).0, 60, false),
        ("about to be replaced", |rig| rig.pod().terminating = true, 29, false),
        ("no longer wanted here", |rig| rig.pod().terminating = true, 30, true),
        ("kept away", |rig| (rig.pod().terminating = true, rig.taint("node.kubernetes.io/not-ready")).0, 60, false),
        (
            "of a new template",
            |rig| rig.pod().labels = [("controller-revision-hash", "2")].into_iter().collect(),
            0,
            true,
        ),
    ];
    for (case, change, seconds, works) in cases {
        let mut rig = back(|_| {});
        assert!(rig.says() == (Phase::Verifying, Reason::WaitingForPods) && rig.message().contains("default/cni"));
        change(&mut rig);
        assert_eq!(rig.settle().wait(seconds).outcome(), works.then_some(Outcome::Updated), "{case}");
    }
    assert_eq!(back(|_| {}).wait(1200).says(), (Phase::Failed, Reason::VerificationTimedOut));
}

#[test]
fn which_daemon_pods_a_node_does_not_wait_for() {
    let cases: [Change; _] = [
        |rig| rig.pod().ready = false,
        |rig| rig.pod().labels = [("app.kubernetes.io/name", "bootc-agent")].into_iter().collect(),
        // It may need the pod that was evicted, which waits for the uncordon.
        |rig| rig.pool().alone = true,
    ];
    for (index, before) in cases.into_iter().enumerate() {
        assert_eq!(back(before).outcome(), Some(Outcome::Updated), "case {index}");
    }
}

#[test]
fn the_workloads_that_lose_a_ready_pod_are_noted_before_any_eviction() {
    let cases: [(Change, &[&str]); _] = [
        (|_| {}, &["web"]),
        (|rig| rig.pool().policy.drain_mode = DrainMode::Skip, &["web"]),
        (|rig| rig.pool().alone = true, &["cni", "web"]),
        (|rig| rig.pool().policy.awaits_recovery = false, &[]),
    ];
    for (change, noted) in cases {
        let mut rig = Rig::new();
        rig.seen.pods = Some(vec![
            pod("web", "ReplicaSet", &rig),
            pod("cni", "DaemonSet", &rig),
            Pod { ready: false, ..pod("broken", "ReplicaSet", &rig) },
            Pod { ends_by_itself: true, ..pod("runner", "Runner", &rig) },
        ]);
        rig.pool().policy.awaits_recovery = true;
        change(&mut rig);
        let rig = rig.rebooting();
        assert_eq!(Vec::from_iter(rig.seen.slots[0].workloads.iter().map(|it| &it.controller)), noted);
        let mut since_eviction = rig.actions.iter().skip_while(|action| !matches!(action, Effect::Evict(_)));
        assert!(!since_eviction.any(|action| matches!(action, Effect::NoteWorkloads(..))));
    }
}

#[test]
fn a_workload_that_cannot_be_read_holds_the_drain_and_is_named() {
    let mut rig = Rig::new();
    (rig.seen.pods, rig.pool().policy.awaits_recovery) = (Some(vec![pod("web", "ReplicaSet", &rig)]), true);
    rig.settle().grant().until(|rig| rig.record().operation.as_ref().is_some_and(|update| update.cordoned.is_some()));
    rig.memory.evictions.unreadable = Some((Reason::Evicting.because("HTTP 403"), rig.now));
    assert!(rig.settle().message().contains("HTTP 403") && rig.seen.pods.as_ref().unwrap().len() == 1);
    assert_eq!(rig.wait(5).reboots_asked(), 1);
}

#[test]
fn an_edited_timeout_reaches_a_watchdog_that_is_counting() {
    let mut rig = Rig::unhealthy();
    for (seconds, armed) in [(3600, Some(Arming::new(3600, &digest('b'), &digest('a')))), (0, None)] {
        rig.pool().policy.reboot_timeout_seconds = seconds;
        assert_eq!(rig.settle().seen.host.watchdog.armed, armed);
    }
}

#[test]
fn a_node_that_is_excused_tries_once_more() {
    let mut rig = Rig::new().rebooting();
    for fails_again in [false, true] {
        rig.facts().status.staged = None;
        assert_eq!(rig.reboot(false).post_ready().settle().says().0, Phase::Failed);
        rig.pool().excused = vec!["n1-uid".into()];
        assert_eq!(rig.settle().says().0, if fails_again { Phase::Failed } else { Phase::Staged });
        rig.grant().settle();
    }
}

#[test]
fn an_excuse_that_comes_in_mid_rollback_covers_the_rest_of_that_update() {
    let mut rig = Rig::unhealthy();
    assert_eq!(rig.wait(1200).says(), (Phase::Rebooting, Reason::RollingBack));
    rig.pool().excused = vec!["n1-uid".into()];
    assert_eq!(rig.reboot(false).post_ready().settle().says(), (Phase::Staged, Reason::WaitingForSlot));
}

#[test]
fn no_watchdog_is_armed_to_return_to_the_image_that_the_pool_is_leaving() {
    let mut rig = Rig::new();
    (rig.pool().target, rig.pool().policy.watchdog) = (Some(image('a').into()), true);
    rig.retreat_to('c');
    assert_eq!(rig.rebooting().seen.host.watchdog.armed, None);
}

#[test]
fn a_daemon_pod_is_awaited_if_it_was_ready_at_the_slot_unless_it_may_need_an_evicted_pod() {
    let mut rig = Rig::new();
    let daemons = ["cni", "csi"].map(|name| pod(name, "DaemonSet", &rig));
    rig.seen.pods.as_mut().unwrap().splice(..0, daemons);
    let mut rig = rig.draining();
    (rig.pod().ready, rig.evictions_refused) = (false, false);
    let awaited = &rig.wait(5).record().operation.as_ref().unwrap().daemon_pods;
    assert_eq!(Vec::from_iter(awaited.iter().map(|it| &it.owner)), ["csi", "cni"]);
    rig.reboot(false).seen.host.staging = Default::default();
    assert!(needs_pods(rig.seen.node.operation(), &rig.seen.host));

    let nothing_to_evict: Change = |rig| (rig.pool().alone = true, rig.seen.pods.as_mut().unwrap().truncate(1)).0;
    assert_eq!(back(nothing_to_evict).says(), (Phase::Verifying, Reason::WaitingForPods));
}

#[test]
fn a_forced_drain_still_tries_to_note_its_workloads_and_to_evict() {
    let mut rig = Rig::new();
    (rig.seen.pods, rig.pool().policy.awaits_recovery) = (Some(vec![pod("web", "ReplicaSet", &rig)]), true);
    rig.pool().policy.on_drain_timeout = OnDrainTimeout::Force;
    rig.settle().grant().until(|rig| rig.record().operation.as_ref().is_some_and(|update| update.cordoned.is_some()));
    rig.now = after(rig.now, Duration::from_secs(1800));
    assert_eq!((rig.settle().seen.slots[0].workloads.len(), rig.seen.pods.as_ref().unwrap().len()), (1, 0));
}
