//! Agents, targets and statuses of another release.

use bootc_model::{
    cause::Reason,
    entry::{Entry, Hold, Retreat},
    feature::Feature,
    pool::{Pool, PoolStatus},
    report::Phase,
    slot::Outcome,
    stored::Stored,
    subject::Subject,
    targets::TargetsConfigMap,
};
use serde_json::json;

use super::rig::{Rig, image, record};

#[test]
fn an_agent_that_lacks_a_feature_of_the_pool_gets_no_slot_unless_its_node_is_gated() {
    let needs_none = json!({"drain": {"mode": "Skip"}, "rollout": {"recoveryTimeout": "0s"}});
    for (spec, features, gated, granted) in [
        (json!({}), vec![], false, false),
        (json!({}), vec![Feature::SparedPods], false, false),
        (json!({}), vec![Feature::Recovery], false, false),
        (json!({"drain": {"mode": "Skip"}}), vec![Feature::Recovery], false, true),
        (needs_none, vec![], false, true),
        (json!({}), vec![], true, true),
    ] {
        let mut rig = Rig::new(1, spec.clone());
        rig.node("n1", |node| record(node).features = features.clone());
        if gated {
            rig.gate("n1");
        }
        assert_eq!(rig.settle().grants.len(), usize::from(granted), "{spec} {features:?}");
    }
}

#[test]
fn old_agents_are_named_and_in_the_end_stall_the_pool() {
    let mut rig = Rig::new(1, json!({}));
    rig.node("n1", |node| record(node).features.clear());
    assert_eq!(
        rig.wait(1199).status().waiting_for,
        [Reason::NodesDeferred.because("Deferred: n1 (AgentTooOld)").about(Subject::node("n1"))]
    );
    assert_eq!(rig.status().cause("Stalled"), None);
    assert_eq!(rig.wait(1).condition("Stalled").reason, "AgentTooOld");
    assert!(rig.condition("Stalled").message.ends_with("n1 (upgrade its agent)"));
}

#[test]
fn a_newer_entry_is_held_until_the_spec_has_replaced_it() {
    let mut rig = Rig::new(1, json!({"rollout": {"maxUnavailable": 0}}));
    let ours = rig.settle().entry().clone();
    let mut newer = json!(ours);
    newer["needs"] = json!(["surge"]);
    let targets = Stored::parse(Some(&json!({"version": 1, "pools": [newer]}).to_string()));
    rig.world.targets.put(TargetsConfigMap { targets, ..rig.world.targets.only().unwrap().clone() });
    (rig.memory, rig.world.lookups) = Default::default();
    rig.set_spec(json!({"image": {"ref": "r.example/os:next"}}));
    assert_eq!(*rig.settle().entry(), Entry { hold: Some(Hold::Invalid), ..ours });
    assert_eq!(rig.point_tag_at('b').settle().entry().hold, None);
}

#[test]
fn a_status_that_cannot_be_read_holds_its_pool_and_is_left_as_it_is() {
    let pool: Pool =
        serde_json::from_value(json!({"metadata": {}, "status": {"failures": 3, "observedGeneration": 2}})).unwrap();
    assert_eq!((pool.unreadable_status.is_some(), pool.status.observed_generation), (true, 2));

    for halted in [false, true] {
        let mut rig = Rig::new(3, json!({"rollout": {"maxUnavailable": 2}}));
        rig.settle().accept("n1").reboot("n1");
        rig.pool(|pool| pool.rejected.extend(halted.then(|| image('b').digest))).settle().finish("n1", Outcome::Failed);
        rig.pool(|it| (it.status, it.unreadable_status) = (PoolStatus::default(), pool.unreadable_status.clone()));
        let entry = rig.point_tag_at('c').settle().entry();
        assert_eq!(entry.hold, Some(if halted { Hold::Halted } else { Hold::Invalid }));
        assert_eq!(
            (entry.retreat, &entry.hold_reason),
            (halted.then_some(Retreat::Paused), &Some(Reason::StatusUnreadable))
        );
        assert_eq!(entry.target, Some(image('b').into()));
        assert_eq!((rig.holders(), rig.report().nodes.len()), (vec!["n1"], 3));
        assert_eq!(rig.status().cause("Stalled").unwrap().reason, Reason::StatusUnreadable);
        assert_eq!(*rig.status(), PoolStatus { conditions: rig.status().conditions.clone(), ..PoolStatus::default() });

        let entry = rig.pool(|pool| pool.unreadable_status = None).settle().entry();
        assert_eq!((entry.hold, &entry.hold_reason), (None, &None));
    }
}

#[test]
fn under_such_a_status_a_target_is_halted_if_it_is_rejected_or_its_entry_is_lost_too() {
    let cases: [fn(&mut Rig); _] = [
        |rig| _ = rig.pool(|pool| pool.rejected = vec![image('b').digest]),
        |rig| (rig.memory, rig.world.targets) = Default::default(),
    ];
    for change in cases {
        let mut rig = Rig::new(1, json!({}));
        change(rig.settle().pool(|pool| pool.unreadable_status = Some("odd".into())).settle());
        assert_eq!((rig.settle().entry().hold, &rig.entry().target), (Some(Hold::Halted), &Some(image('b').into())));
    }
}

#[test]
fn a_field_that_only_a_newer_crd_has_holds_the_pool() {
    let mut rig = Rig::new(1, json!({"drain": {"surge": true}}));
    let fault = rig.settle().status().cause("Degraded").unwrap();
    assert!(fault.reason == Reason::InvalidSpec && fault.message.starts_with("drain.surge: "), "{fault:?}");
}

#[test]
fn a_canary_whose_agent_holds_the_pool_does_not_soak() {
    let mut rig = Rig::new(2, json!({"rollout": {"canary": {"soak": "1m"}}}));
    rig.update("n1", Outcome::Updated).say("n1", Phase::UpToDate, Reason::AgentTooOld).wait(600);
    assert_eq!(rig.say("n1", Phase::UpToDate, Reason::RunsTarget).wait(59).grants, ["n1"]);
    assert_eq!(rig.wait(1).grants, ["n1", "n2"]);
}
