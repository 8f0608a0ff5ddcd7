use bootc_agent_rules::Effect;
use bootc_model::{
    budget::Budget,
    cause::Reason,
    labels::Selector,
    node::Volume,
    object::Id,
    owned::Field,
    pod::{Controller, Pod},
    report::Phase,
    slot::Outcome,
    volume::Attachment,
    workload::Workload,
};

use crate::rig::Rig;

/// Of the same controller as the rig's own pod.
fn pod(name: &str) -> Pod {
    Pod {
        id: Id { name: name.into(), uid: name.into(), ..Id::default() },
        namespace: "default".into(),
        ..Pod::default()
    }
}

fn budget(name: &str) -> Budget {
    Budget { id: pod(name).id, namespace: "default".into(), selector: Some(Selector::default()), ..Budget::default() }
}

fn pods(rig: &mut Rig) -> &mut Vec<Pod> {
    rig.seen.pods.as_mut().unwrap()
}

fn evictions(rig: &Rig) -> Vec<Vec<&str>> {
    let batches =
        rig.actions.iter().filter_map(|action| if let Effect::Evict(pods) = action { Some(pods) } else { None });
    batches.map(|pods| pods.iter().map(|pod| pod.id.name.as_str()).collect()).collect()
}

#[test]
fn a_pod_that_nothing_brings_back_defers_its_node_or_is_awaited_behind_the_cordon() {
    for (ends_by_itself, says) in
        [(false, (Phase::Staged, Reason::UnmanagedPod)), (true, (Phase::Draining, Reason::WaitingForJobs))]
    {
        let mut rig = Rig::new();
        pods(&mut rig).push(Pod { controller: Controller::None, ends_by_itself, ..pod("bare") });
        assert_eq!((rig.settle().grant().settle().says(), rig.is_on(Field::Cordon)), (says, ends_by_itself));
        assert!(rig.message().contains("default/bare") && evictions(&rig).is_empty());
        pods(&mut rig)[1].finished = true;
        if !ends_by_itself {
            rig.settle().grant();
        }
        assert_eq!((rig.settle().reboots_asked(), evictions(&rig)), (1, vec![vec!["web"]]));
    }
}

#[test]
fn a_second_budget_that_is_seen_only_with_the_slot_still_prevents_the_cordon() {
    let mut rig = Rig::new();
    rig.settle().grant().until(|rig| rig.record().operation.is_some()).seen.budgets =
        vec![budget("one"), budget("two")];
    while rig.step() {
        assert!(!rig.is_on(Field::Cordon));
    }
    assert_eq!((rig.says(), rig.outcome()), ((Phase::Staged, Reason::DrainImpossible), Some(Outcome::Declined)));
    assert!(rig.message().contains("one, two") && rig.message().contains("default/web"));
}

#[test]
fn only_a_budget_that_can_recover_is_waited_for() {
    for (is_whole, pending, reason) in [
        (false, false, Reason::WaitingForBudget),
        (true, false, Reason::WaitingForSlot),
        (false, true, Reason::WaitingForSlot),
    ] {
        let mut rig = Rig::new();
        (rig.pool().policy.wait_for_budgets, rig.pod().pending) = (true, pending);
        rig.seen.budgets = vec![Budget { is_whole, ..budget("db") }];
        assert_eq!(rig.settle().says().1, reason);
    }
}

#[test]
fn a_drain_yields_once_only_refused_pods_have_remained_and_is_more_patient_next_time() {
    let mut rig = Rig::new();
    (rig.pool().policy.yields_to_refusals, rig.evictions_refused) = (true, true);
    pods(&mut rig).push(Pod { terminating: true, ..pod("slow") });
    assert!(rig.settle().grant().settle().wait(600).is_on(Field::Cordon));
    pods(&mut rig).pop();
    assert!(rig.wait(5).wait(179).is_on(Field::Cordon));
    assert_eq!((rig.wait(1).says().1, rig.is_restored()), (Reason::DrainTimedOut, true));

    assert!(rig.wait(300).grant().settle().wait(359).is_on(Field::Cordon));
    assert!(rig.wait(1).is_restored());
    assert!(Rig::new().draining().wait(1799).is_on(Field::Cordon));
}

#[test]
fn pods_leave_in_order_each_kind_after_the_last_has_ended() {
    let mut rig = Rig::new();
    let of_its_own = |name: &str| Pod {
        controller: Controller::Other(Workload { uid: name.into(), ..Workload::default() }),
        ..pod(name)
    };
    pods(&mut rig).extend([
        Pod { critical: Some(2_000_001_000), ..of_its_own("storage") },
        Pod { critical: Some(2_000_000_000), ..of_its_own("dns") },
        Pod { tolerates_cordon: true, ..pod("tolerant") },
        Pod { terminating: true, ..of_its_own("slow") },
    ]);
    assert_eq!(evictions(rig.settle().grant().settle()), [["web"]]);
    pods(&mut rig).pop();
    assert_eq!(evictions(rig.settle()), [["web"], ["tolerant"], ["dns"], ["storage"]]);
}

#[test]
fn a_pod_that_comes_back_goes_down_with_the_node_unless_its_budget_refuses() {
    for (tolerates_cordon, guarded, expected) in [(true, false, (1, 1)), (false, false, (2, 1)), (true, true, (5, 0))] {
        let mut rig = Rig::new();
        rig.pod().tolerates_cordon = tolerates_cordon;
        rig.settle().grant();
        while evictions(&rig).len() < 5 && rig.step() {
            if pods(&mut rig).is_empty() {
                let name = format!("again-{}", rig.actions.len());
                pods(&mut rig).push(Pod { tolerates_cordon, ..pod(&name) });
                rig.seen.budgets = Vec::from_iter(guarded.then(|| budget("web")));
            }
        }
        assert_eq!((evictions(&rig).len(), rig.reboots_asked()), expected);
    }
}

#[test]
fn the_reboot_waits_for_every_volume_that_no_remaining_pod_accounts_for() {
    let named = |name: &str| Attachment::Named(name.into());
    for (attached, kept, awaited) in [
        (vec![], vec![], None),
        (vec![("db", true)], vec![named("logs")], Some(": db.")),
        (vec![("db", true), ("logs", true)], vec![named("logs")], Some(": db.")),
        (vec![("logs", true)], vec![named("logs")], None),
        (vec![("logs", false)], vec![named("logs")], Some(": logs.")),
        (vec![("iscsi", true)], vec![Attachment::Unnamed], None),
        (vec![("db", true), ("iscsi", true)], vec![Attachment::Unnamed], Some(": db, iscsi.")),
    ] {
        let mut rig = Rig::new();
        rig.seen.node.volumes = attached.iter().map(|&(name, mounted)| Volume { name: name.into(), mounted }).collect();
        rig.seen.kept_volumes = kept;
        assert_eq!(rig.settle().grant().settle().reboots_asked(), usize::from(awaited.is_none()), "{attached:?}");
        assert!(awaited.is_none_or(|names| rig.message().ends_with(names)), "{}", rig.message());
    }
}

#[test]
fn a_pod_past_its_grace_period_is_named() {
    let mut rig = Rig::new();
    (rig.pod().terminating, rig.pod().ends_by) = (true, Some(rig.now));
    assert!(!rig.settle().grant().settle().message().contains("default/web"));
    assert!(rig.wait(5).message().contains("default/web"));
}

#[test]
fn a_gated_node_evicts_for_a_short_time_without_a_cordon_and_spares_guarded_pods() {
    for (refused, wait) in [(false, 0), (true, 30)] {
        let mut rig = Rig::new();
        (rig.seen.node.ours.tainted, rig.evictions_refused) = (true, refused);
        pods(&mut rig).push(Pod { controller: Controller::None, ..pod("bare") });
        assert_eq!(rig.settle().grant().settle().reboots_asked(), usize::from(!refused));
        assert_eq!((rig.wait(wait).reboots_asked(), evictions(&rig)), (1, vec![vec!["web"]]));
        assert!(!rig.is_on(Field::Cordon));
    }
}

#[test]
fn a_refused_pod_does_not_keep_one_that_tolerates_the_cordon_from_its_turn() {
    let mut rig = Rig::new();
    pods(&mut rig).push(Pod { tolerates_cordon: true, ..pod("tolerant") });
    rig.evictions_refused = true;
    assert_eq!(evictions(rig.settle().grant().settle().wait(5)), [&["web"][..], &["web", "tolerant"]]);
}
