use bootc_model::{cause::Reason, entry::Hold, pool::Pool, report::Phase, slot::Outcome};
use serde_json::{Value, json};

use super::rig::{Change, Rig, digest, id, image, record};
use crate::memory::Memory;

/// Another pool on the same tag, which selects the nodes labelled `pool=<name>`.
fn add_pool<'a>(rig: &'a mut Rig, name: &str, after: &[&str]) -> &'a mut Rig {
    let mut pool = Pool { id: id(name), status: Default::default(), ..rig.world.pools.get("workers").unwrap().clone() };
    let settings = pool.settings.as_mut().unwrap();
    settings.selector = serde_json::from_value(json!({"matchLabels": {"pool": name}})).unwrap();
    settings.after = after.iter().map(ToString::to_string).collect();
    rig.world.pools.put(pool);
    rig.world.lookups.insert(name.into(), rig.world.lookups["workers"].clone());
    rig
}

fn canary(rollout: Value) -> Rig {
    let mut rig = Rig::new(4, rollout);
    assert_eq!(rig.settle().holders(), ["n1"]);
    assert!(rig.update("n1", Outcome::Updated).holders().is_empty());
    rig
}

#[test]
fn what_holds_a_rollout_and_what_lets_it_go() {
    fn expedite(rig: &mut Rig) -> &mut Rig {
        rig.pool(|pool| pool.expedited = Some(digest('b')))
    }
    let young = json!({"image": {"ref": "r.example/os:stable", "minAge": "1h"}});
    let manual = json!({"rollout": {"approval": "Manual"}});
    // The rig's clock starts on a Friday at midnight.
    let window = json!({"rollout": {"windows": [{"days": ["Fri"], "start": "2:00", "end": "3:00"}]}});
    let cases: [(_, _, Change, _); _] = [
        (&young, "ImageTooYoung", |rig| rig.wait(3599), false),
        (&young, "ImageTooYoung", |rig| rig.wait(3600), true),
        (&young, "ImageTooYoung", |rig| rig.wait(3000).point_tag_at('c').stage("n1", 'c').wait(3000), false),
        (&young, "ImageTooYoung", expedite, true),
        (&manual, "WaitingForApproval", |rig| rig.pool(|pool| pool.approved = Some(digest('b'))), true),
        (&manual, "WaitingForApproval", |rig| rig.pool(|pool| pool.approved = Some(digest('a'))), false),
        (&manual, "WaitingForApproval", expedite, false),
        (&window, "OutsideWindow", |rig| rig.wait(7199), false),
        (&window, "OutsideWindow", |rig| rig.say("n1", Phase::Staged, Reason::OutsideWindow).wait(7200), true),
        (&window, "OutsideWindow", |rig| rig.wait(10_790).wait(10), false),
        (&window, "OutsideWindow", expedite, true),
        (&window, "OutsideWindow", |rig| rig.gate("n1"), true),
    ];
    for (index, (spec, reason, change, granted)) in cases.into_iter().enumerate() {
        let mut rig = Rig::new(1, spec.clone());
        assert_eq!((rig.settle().holders().len(), &*rig.condition("Ready").reason), (0, reason));
        assert_eq!(rig.entry().hold_reason.is_some(), rig.entry().hold == Some(Hold::Invalid));
        rig.memory = Memory::default();
        assert_eq!(change(&mut rig).settle().holders().len(), usize::from(granted), "case {index}");
    }
    assert_eq!(Rig::new(1, window).settle().status().next_window_time, "2027-01-01T02:00Z".parse().ok());
}

#[test]
fn an_unapproved_image_does_not_become_good_through_one_node() {
    let mut rig = Rig::new(3, json!({"rollout": {"approval": "Manual"}}));
    rig.node("n1", |node| node.ours.report.booted_image = Some(image('b').to_string()));
    assert_eq!(rig.settle().status().last_good_image, Some(image('a').to_string()));
}

#[test]
fn a_pool_waits_for_those_before_it() {
    let second = json!({"matchExpressions": [{"key": "pool", "operator": "DoesNotExist"}]});
    let mut rig = Rig::new(2, json!({"nodeSelector": second, "rollout": {"after": ["first"]}}));
    rig.label("n2", "pool", "mistyped").boot("n2", 'b');
    assert_eq!((rig.settle().holders().len(), &*rig.condition("Degraded").reason), (0, "UnknownPool"));
    assert_eq!(add_pool(&mut rig, "first", &[]).settle().condition("Ready").reason, "WaitingForPools");
    assert_eq!(rig.label("n2", "pool", "first").update("n1", Outcome::Updated).condition("Ready").status, "True");

    // The tag has moved, and the first pool has yet to see it.
    assert!(rig.point_tag_at('c').stage("n1", 'c').settle().holders().is_empty());
    rig.world.lookups.insert("first".into(), rig.world.lookups["workers"].clone());
    assert_eq!(rig.boot("n2", 'c').settle().holders(), ["n1"]);
}

#[test]
fn a_cycle_of_any_length_is_invalid() {
    let cases: [(&str, Change, _); 3] = [
        ("workers", |rig| rig, "workers → workers"),
        ("a", |rig| add_pool(rig, "a", &["workers"]), "workers → a → workers"),
        ("a", |rig| add_pool(add_pool(rig, "a", &["b"]), "b", &["a", "workers"]), "workers → a → b → workers"),
    ];
    for (after, others, cycle) in cases {
        let mut rig = Rig::new(1, json!({"rollout": {"after": [after]}}));
        let degraded = others(&mut rig).settle().condition("Degraded");
        assert!(degraded.reason == "InvalidSpec" && degraded.message.contains(cycle), "{degraded:?}");
    }
}

#[test]
fn how_a_canary_ends() {
    let cases: [(Change, _, _); 7] = [
        (|rig| rig.wait(598), Some(Hold::Canary), 0),
        (|rig| rig.wait(599), None, 3),
        (|rig| rig.pool(|pool| pool.expedited = Some(digest('b'))), None, 3),
        (|rig| rig.node("n1", |node| node.ready = false), Some(Hold::Halted), 0),
        (|rig| rig.say("n1", Phase::UpToDate, Reason::HealthCheckFailed), Some(Hold::Halted), 0),
        (|rig| rig.node("n1", |node| (node.ready, node.deleting) = (false, true)), Some(Hold::Canary), 1),
        (|rig| rig.wait(599).node("n1", |node| node.ready = false), None, 3),
    ];
    for (index, (change, hold, holders)) in cases.into_iter().enumerate() {
        let mut rig = canary(json!({"rollout": {"maxUnavailable": 4, "canary": {"soak": "10m"}}}));
        rig.memory = Memory::default();
        assert_eq!((change(&mut rig).settle().entry().hold, rig.holders().len()), (hold, holders), "case {index}");
        assert_eq!(rig.status().last_good_image, Some(image('a').to_string()));
        assert_eq!(rig.entry().on_trial, hold == Some(Hold::Canary), "case {index}");
    }
}

#[test]
fn a_canary_without_an_agent_loses_its_protection_when_its_trial_ends() {
    let cases: [(Change, _); _] = [
        (|rig| rig, true),
        (|rig| rig.pool(|pool| pool.paused = true), true),
        (|rig| rig.node("n1", |node| node.ready = false), false),
        (|rig| rig.pool(|pool| pool.expedited = Some(digest('b'))), false),
    ];
    for (index, (change, protected)) in cases.into_iter().enumerate() {
        let mut rig = canary(json!({"rollout": {"canary": {"soak": "10h"}}}));
        rig.stop_agent("n1").node("n1", |node| {
            let mut fields = node.ours.fields.clone();
            super::rig::record(node).owned.switch_on(bootc_model::owned::Field::KARPENTER, &mut fields);
            node.ours.fields = fields;
        });
        let node = change(&mut rig).settle().wait(3600).world.nodes.get("n1").unwrap();
        assert_eq!(!node.record().unwrap().owned.is_empty(), protected, "case {index}");
    }
}

#[test]
fn one_failed_canary_halts() {
    let mut rig = Rig::new(4, json!({"rollout": {"maxUnavailable": 4, "maxFailures": 3, "canary": {}}}));
    assert_eq!(
        rig.update("n1", Outcome::Failed).status().halt_reason.clone().map(String::from).as_deref(),
        Some("its canary failed")
    );
    assert_eq!(rig.grants, ["n1"]);

    // Once the canary has passed, maxFailures is the judge.
    let mut rig = canary(json!({"rollout": {"canary": {"soak": "1m"}}}));
    assert_eq!(rig.wait(60).update("n2", Outcome::Failed).status().halt_reason, None);
}

#[test]
fn prometheus_is_asked_before_each_grant_and_through_the_soak() {
    let health = json!({"prometheus": {"url": "http://p.example", "query": "ALERTS"}});
    let mut rig = Rig::new(3, json!({"health": health}));
    rig.settle().accept("n1").reboot("n1").wait(1).alert = Some("has results: Down".into());
    assert!(rig.finish("n1", Outcome::Updated).wait(1).holders().is_empty());
    assert!(rig.condition("Ready").message.ends_with("query has results: Down") && rig.queries == 2);
    rig.alert = None;
    assert_eq!(rig.wait(15).holders(), ["n2"]);

    let mut rig = canary(json!({"health": health, "rollout": {"canary": {"soak": "10m"}}}));
    rig.wait(500).alert = Some("gives no answer".into());
    rig.wait(15).alert = None;
    assert!(rig.wait(15).wait(599).holders().is_empty());
    assert_eq!(rig.wait(1).holders(), ["n2"]);
}

#[test]
fn a_slot_settles_after_a_good_update() {
    let mut rig = Rig::new(2, json!({"rollout": {"settle": "1m"}}));
    assert_eq!(rig.update("n1", Outcome::Updated).wait(58).holders(), ["n1"]);
    assert_eq!(rig.wait(1).holders(), ["n2"]);
}

#[test]
fn one_domain_goes_at_a_time_and_is_finished_first() {
    let mut rig = Rig::new(5, json!({"rollout": {"maxUnavailable": 2, "topologyKey": "zone"}}));
    for (name, zone) in [("n1", "a"), ("n2", "b"), ("n3", "a"), ("n4", "b"), ("n5", "a")] {
        rig.label(name, "zone", zone);
    }
    assert_eq!(rig.settle().holders(), ["n1", "n3"]);
    rig.accept("n1").accept("n3").finish("n1", Outcome::Updated).finish("n3", Outcome::Updated);
    assert_eq!(rig.settle().holders(), ["n5"]);
    assert_eq!(rig.update("n5", Outcome::Updated).holders(), ["n2", "n4"]);
}

#[test]
fn control_plane_nodes_go_alone_and_only_while_the_others_are_ready() {
    let cases: [(Change, &[&str]); 3] = [
        (|rig| rig, &["n1", "n3"]),
        (|rig| rig.node("n2", |node| (node.ready, node.skip) = (false, true)), &["n3"]),
        (|rig| rig.node("n2", |node| node.ready = false), &["n2", "n3"]),
    ];
    for (change, holders) in cases {
        let mut rig = Rig::new(3, json!({"rollout": {"maxUnavailable": 3}}));
        ["n1", "n2"].into_iter().for_each(|name| _ = rig.label(name, "node-role.kubernetes.io/control-plane", ""));
        assert_eq!(change(&mut rig).settle().holders(), holders);
    }
}

#[test]
fn updated_nodes_return_on_a_rejection_or_a_halt_if_the_pool_says_so() {
    fn reject(rig: &mut Rig) -> &mut Rig {
        rig.pool(|pool| pool.rejected = vec![digest('b')])
    }
    let cases: [(bool, Change, _); 4] = [
        (false, reject, true),
        (false, |rig| reject(rig).pool(|pool| pool.paused = true), false),
        (false, |rig| rig.update("n2", Outcome::Failed), false),
        (true, |rig| rig.update("n2", Outcome::Failed), true),
    ];
    for (roll_back, change, returns) in cases {
        let mut rig = Rig::new(3, json!({"rollout": {"maxFailures": 1}, "rollback": {"pool": roll_back}}));
        change(rig.update("n1", Outcome::Updated)).stage("n1", 'a').settle();
        assert_eq!(rig.slot_of("n1").and_then(|slot| slot.image), returns.then(|| image('a')));
        assert_eq!(rig.status().target_digest, Some(digest('b').to_string()));
        assert_eq!(
            (rig.point_tag_at('c').settle().entry().hold == Some(Hold::Halted), rig.entry().retreat),
            (false, None)
        );
    }
}

#[test]
fn a_pause_or_a_retry_starts_the_soak_again() {
    let cases: [Change; 2] = [
        |rig| rig.pool(|pool| pool.paused = true).wait(1000).pool(|pool| pool.paused = false),
        |rig| {
            rig.say("n1", Phase::UpToDate, Reason::HealthCheckFailed).wait(1000).say(
                "n1",
                Phase::UpToDate,
                Reason::RunsTarget,
            );
            rig.pool(|pool| pool.retry = Some("1".into()))
        },
    ];
    for change in cases {
        let mut rig = canary(json!({"rollout": {"canary": {"soak": "10m"}}}));
        assert!(change(&mut rig).wait(599).holders().is_empty());
        assert_eq!(rig.wait(1).holders(), ["n2"]);
    }
}

#[test]
fn late_failures_send_no_finished_pool_back() {
    let mut rig = Rig::new(2, json!({"rollback": {"pool": true}}));
    rig.update("n1", Outcome::Updated).update("n2", Outcome::Updated);
    for name in ["n1", "n2"] {
        rig.boot(name, 'a').stage(name, 'b').update(name, Outcome::Failed);
    }
    assert_eq!((rig.entry().hold, rig.entry().retreat), (Some(Hold::Halted), None));
}

#[test]
fn the_image_that_the_pool_last_ran_needs_neither_age_nor_approval() {
    let mut rig = Rig::new(
        1,
        json!({"image": {"ref": "r.example/os:stable", "minAge": "1h"}, "rollout": {"approval": "Manual"}}),
    );
    assert_eq!(rig.pool(|pool| pool.status.deployed_digest = Some(digest('b').to_string())).settle().holders(), ["n1"]);
}

#[test]
fn a_node_cannot_name_another_repository_as_the_good_image() {
    let mut rig = Rig::new(1, json!({}));
    rig.node("n1", |node| node.ours.report.booted_image = Some(format!("evil.example/os@{}", digest('a'))));
    assert_eq!(rig.settle().status().last_good_image, None);
}

#[test]
fn when_a_pool_needs_no_canary() {
    fn all_run_it(rig: &mut Rig) -> &mut Rig {
        rig.boot("n1", 'b').boot("n2", 'b')
    }
    let cases: [(&str, Change, _); _] = [
        ("every node runs the target", all_run_it, true),
        ("or is skipped", |rig| rig.boot("n1", 'b').node("n2", |node| node.skip = true), true),
        ("it is the last good image", |rig| rig.settle().point_tag_at('a').boot("n1", 'c'), true),
        ("not with a node left", |rig| rig.boot("n1", 'b').say("n2", Phase::Staging, Reason::Pulling), false),
        ("nor in a pause", |rig| all_run_it(rig).pool(|pool| pool.paused = true), false),
        (
            "nor with all of them down",
            |rig| all_run_it(rig).node("n1", |node| node.ready = false).node("n2", |node| node.ready = false),
            false,
        ),
    ];
    for (case, change, passed) in cases {
        let mut rig = Rig::new(2, json!({"rollout": {"canary": {}}}));
        assert_eq!(change(&mut rig).settle().status().canary.as_ref().unwrap().passed, passed, "{case}");
    }
}

#[test]
fn the_soak_begins_once_every_canary_is_back() {
    let cases: [(Change, _); _] = [
        (|rig| rig.update("n1", Outcome::Updated), false),
        (|rig| rig.update("n1", Outcome::Updated).stage("n2", 'b').settle().accept("n2").boot("n2", 'b'), false),
        (|rig| rig.update("n1", Outcome::Updated).stage("n2", 'b').update("n2", Outcome::Updated), true),
        (|rig| rig.update("n1", Outcome::Updated).node("n2", |node| node.skip = true), true),
    ];
    for (index, (story, soaks)) in cases.into_iter().enumerate() {
        let mut rig = Rig::new(2, json!({"rollout": {"canary": {"nodes": 2}}}));
        story(rig.say("n2", Phase::Staging, Reason::Pulling)).settle();
        assert_eq!(rig.status().canary.as_ref().unwrap().soaking_since.is_some(), soaks, "case {index}");
    }
}

#[test]
fn a_canary_keeps_its_place_without_its_lease_and_only_canaries_are_watched() {
    let mut rig = Rig::new(3, json!({"rollout": {"maxUnavailable": 3, "canary": {}}}));
    assert!(rig.settle().accept("n1").delete_slot("n1").settle().holders().is_empty());
    assert!(rig.boot("n3", 'b').node("n3", |node| node.ready = false).settle().status().failures.is_empty());
}

#[test]
fn an_alert_stops_neither_growth_on_a_proven_image_nor_another_pools_control_plane() {
    let spec = json!({"health": {"prometheus": {"url": "http://p.example", "query": "ALERTS"}}});
    for (proven, holders) in [('b', &["n2"][..]), ('a', &[])] {
        let mut rig = Rig::new(3, spec.clone());
        rig.boot("n1", proven).boot("n3", proven).gate("n2").alert = Some("has results".into());
        assert_eq!(rig.settle().holders(), holders);
    }
    let mut rig = Rig::new(2, spec);
    for name in ["n1", "n2"] {
        rig.label(name, "node-role.kubernetes.io/control-plane", "").alert = Some("has results".into());
    }
    assert_eq!(rig.settle().report().control_planes_down, [""; 0]);
}

#[test]
fn each_grant_has_a_query_of_its_own() {
    let mut rig = Rig::new(
        2,
        json!({"health": {"prometheus": {"url": "http://p.example", "query": "ALERTS"}}, "rollout": {"maxUnavailable": 2}}),
    );
    rig.say("n2", Phase::Staging, Reason::Pulling);
    while rig.holders().is_empty() {
        assert!(rig.round());
    }
    rig.now += jiff::SignedDuration::from_secs(1);
    assert_eq!((rig.stage("n2", 'b').settle().holders().len(), rig.queries), (2, 2));
}

#[test]
fn a_digest_has_no_age_to_wait_for() {
    let mut rig = Rig::new(1, json!({"image": {"ref": image('b'), "minAge": "1h"}}));
    assert_eq!(rig.settle().holders(), ["n1"]);
}

#[test]
fn a_canary_is_forgotten_once_the_spec_has_none() {
    let mut rig = canary(json!({"rollout": {"canary": {}}}));
    rig.set_spec(json!({})).settle();
    assert_eq!((rig.holders(), &rig.status().canary), (vec!["n2"], &None));
}

#[test]
fn a_plan_says_when_time_alone_will_change_it() {
    let mut rig = Rig::new(1, json!({"image": {"ref": "r.example/os:stable", "minAge": "1h"}}));
    assert_eq!(rig.settle().plan().wake, "2027-01-01T01:00Z".parse().ok());
}

#[test]
fn a_retry_starts_the_soak_again() {
    let mut rig = canary(json!({"rollout": {"canary": {"soak": "10m"}}}));
    rig.wait(500).pool(|pool| pool.retry = Some("1".into()));
    assert_eq!([599, 1].map(|seconds| rig.wait(seconds).holders().len()), [0, 1]);
}

#[test]
fn control_plane_nodes_of_two_pools_do_not_go_together() {
    let second = json!({"matchExpressions": [{"key": "pool", "operator": "DoesNotExist"}]});
    let mut rig = Rig::new(2, json!({"nodeSelector": second}));
    let role = ("node-role.kubernetes.io/control-plane", "");
    add_pool(&mut rig, "first", &[]).label("n1", role.0, role.1).node("n2", |node| {
        node.labels = [role, ("pool", "first")].into_iter().collect();
        record(node).pool_uid = Some("first".into());
    });
    assert_eq!(rig.settle().holders().len(), 1);
}

#[test]
fn a_pool_that_has_lost_its_nodes_lets_no_other_go() {
    let second = json!({"matchExpressions": [{"key": "pool", "operator": "DoesNotExist"}]});
    let mut rig = Rig::new(2, json!({"nodeSelector": second, "rollout": {"after": ["first"]}}));
    assert_eq!(
        add_pool(&mut rig, "first", &[]).label("n2", "pool", "first").boot("n2", 'b').settle().holders(),
        ["n1"]
    );
    rig.world.nodes.remove("n2");
    assert_eq!(rig.settle().condition("Ready").reason, "WaitingForPools");
}
