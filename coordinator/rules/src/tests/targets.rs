use bootc_model::{
    entry::Hold,
    image::{Platform, Resolved},
    pool::Pool,
    slot::Outcome,
    stored::{Stored, Unreadable},
    targets::TargetsConfigMap,
};
use serde_json::json;

use super::rig::{Change, Rig, digest, id, image};
use crate::world::Lookup;

fn fail_lookup(rig: &mut Rig) -> &mut Rig {
    rig.world.lookups.insert("workers".into(), Lookup { error: Some("502".into()), ..Lookup::default() });
    rig
}

#[test]
fn trouble_keeps_the_last_target_and_holds_it_unless_the_ref_still_stands() {
    let cases: [(Change, _, _); 5] = [
        (fail_lookup, "TagResolutionError", None),
        (
            |rig| fail_lookup(rig.set_spec(json!({"image": {"ref": "other.example/os:new"}}))),
            "TagResolutionError",
            Some(Hold::Invalid),
        ),
        (|rig| rig.set_spec(json!({"image": {"ref": "os"}})), "InvalidSpec", Some(Hold::Invalid)),
        (
            |rig| {
                rig.set_spec(json!({"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "NotIn", "values": vec!["v".repeat(60); 6000]}]}}))
            },
            "InvalidSpec",
            Some(Hold::Invalid),
        ),
        (
            |rig| {
                let secret = json!({"name": "pull", "namespace": "ns"});
                rig.world.secrets.insert(serde_json::from_value(secret.clone()).unwrap(), Err("missing".into()));
                rig.set_spec(json!({"pullSecretRef": secret}))
            },
            "SecretError",
            Some(Hold::Invalid),
        ),
    ];
    for (change, reason, hold) in cases {
        let mut rig = Rig::new(2, json!({}));
        change(rig.settle().accept("n1")).finish("n1", Outcome::Updated).settle();
        assert_eq!((&*rig.condition("Degraded").reason, rig.entry().hold), (reason, hold));
        assert_eq!(
            (rig.entry().target.clone(), rig.holders().len()),
            (Some(image('b').into()), usize::from(hold.is_none()))
        );
    }
}

#[test]
fn a_digest_is_published_once_its_lookup_has_ended_even_in_failure() {
    let mut rig = Rig::new(1, json!({"image": {"ref": image('b').to_string()}}));
    rig.world.lookups.clear();
    assert_eq!(rig.settle().entry().target, None);
    assert_eq!(fail_lookup(&mut rig).settle().holders(), ["n1"]);
    assert_eq!(rig.condition("Degraded").reason, "Healthy");
}

#[test]
fn damaged_targets_are_rewritten_and_newer_ones_stop_everything() {
    let mut rig = Rig::new(1, json!({}));
    let unreadable = |problem| TargetsConfigMap { id: id("targets"), targets: Stored::Unreadable(problem) };
    rig.world.targets.put(unreadable(Unreadable::Newer(2)));
    assert!(!rig.round() && rig.plan().blocked.is_some());
    rig.world.targets.put(unreadable(Unreadable::Damaged(String::new())));
    assert_eq!(rig.settle().entry().target, Some(image('b').into()));
}

#[test]
fn the_deployed_digest_and_the_good_images_follow_a_rollout() {
    let mut rig = Rig::new(2, json!({}));
    let names = |rig: &Rig| [&rig.status().last_good_image, &rig.status().previous_good_image].map(Clone::clone);
    let [a, b] = ['a', 'b'].map(|name| Some(image(name).to_string()));
    assert_eq!(names(rig.settle()), [a.clone(), None]);
    assert_eq!(names(rig.update("n1", Outcome::Updated)), [a.clone(), None]);
    assert_eq!((&rig.status().deployed_digest, rig.status().update_available), (&None, true));
    assert_eq!(rig.update("n2", Outcome::Updated).condition("Ready").status, "True");
    assert_eq!(names(&rig), [b, a]);
    assert_eq!(rig.point_tag_at('c').settle().status().deployed_digest, Some(digest('b').to_string()));
}

#[test]
fn an_empty_pool_is_up_to_date_but_proves_nothing() {
    let mut rig = Rig::new(0, json!({}));
    assert_eq!(rig.settle().condition("UpToDate").reason, "AllUpdated");
    assert_eq!((&*rig.condition("Ready").status, &*rig.condition("Ready").reason), ("True", "NoNodesSelected"));
    assert_eq!(rig.status().last_good_image, None);
}

#[test]
fn one_node_alone_does_not_name_the_image_that_a_pool_began_with() {
    let mut rig = Rig::new(2, json!({"rollout": {"paused": true}}));
    assert_eq!(rig.boot("n2", 'c').settle().status().last_good_image, None);
    rig.node("n2", |node| node.ours.report.rollback_image = Some(image('a').to_string()));
    assert_eq!(rig.settle().status().last_good_image, Some(image('a').to_string()));
}

#[test]
fn a_contested_node_degrades_both_pools_and_gets_no_slot() {
    let mut rig = Rig::new(1, json!({}));
    rig.world.pools.put(Pool { id: id("rival"), ..rig.world.pools.get("workers").unwrap().clone() });
    rig.world.lookups.insert("rival".into(), rig.world.lookups["workers"].clone());
    assert!(rig.settle().holders().is_empty());
    assert!(
        rig.world.pools.iter().all(|pool| pool
            .status
            .conditions
            .iter()
            .any(|condition| condition.reason == "NodeConflict"))
    );
}

#[test]
fn an_inferred_good_image_covers_each_architecture() {
    let mut rig = Rig::new(3, json!({"rollout": {"paused": true}}));
    rig.node("n3", |node| {
        (node.labels, node.ours.report.booted_image) =
            ([("kubernetes.io/arch", "arm64")].into_iter().collect(), Some(image('c').to_string()))
    });
    let good = rig.settle().entry().last_good.clone().unwrap();
    let platforms: Vec<_> =
        good.platforms.iter().map(|platform| (platform.architecture.as_str(), platform.digest.clone())).collect();
    assert_eq!((&good.image, platforms), (&image('a'), vec![("amd64", digest('a')), ("arm64", digest('c'))]));
}

#[test]
fn nothing_is_granted_and_no_hold_is_lifted_until_an_edit_is_understood() {
    let edits: [Change; _] = [
        |rig| {
            rig.world.lookups.clear();
            rig.set_spec(json!({"image": {"ref": "r.example/os:other"}}))
        },
        |rig| rig.set_spec(json!({"pullSecretRef": {"name": "unread", "namespace": "ns"}})),
    ];
    for (edit, paused) in edits.into_iter().flat_map(|edit| [(edit, false), (edit, true)]) {
        let mut rig = Rig::new(2, json!({"rollout": {"paused": paused, "maxUnavailable": 0}}));
        assert!(edit(rig.settle()).settle().holders().is_empty());
        assert_eq!(rig.entry().hold, paused.then_some(Hold::Paused));
    }
}

#[test]
fn the_target_names_every_digest_that_counts_as_it() {
    let mut rig = Rig::new(0, json!({"image": {"ref": image('b').to_string(), "alsoAccept": [digest('c')]}}));
    let platforms = vec![Platform { digest: digest('d'), architecture: "arm64".into() }];
    rig.world.lookups.get_mut("workers").unwrap().resolved = Some(Resolved { platforms, ..digest('b').into() });
    let target = rig.settle().entry().target.as_ref().unwrap();
    assert_eq!(['a', 'b', 'c', 'd'].map(|name| target.includes(&digest(name))), [false, true, true, true]);
}

#[test]
fn a_large_pool_can_be_edited_up_to_the_limit() {
    let spec = |values| json!({"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "NotIn", "values": vec!["v".repeat(60); values]}]}});
    let mut rig = Rig::new(0, spec(3000));
    assert_eq!(rig.settle().set_spec(spec(3001)).settle().condition("Degraded").reason, "Healthy");
    assert!(rig.set_spec(spec(6000)).settle().condition("Degraded").message.contains("more than 300 KiB"));
}

#[test]
fn which_nodes_vouch_for_an_image() {
    let cases: [(&str, Change, _); _] = [
        ("not one alone", |rig| rig.boot("n1", 'b'), 'a'),
        ("two that run it", |rig| rig.boot("n1", 'b').boot("n2", 'b'), 'b'),
        (
            "not while one is down",
            |rig| rig.settle().boot("n1", 'b').boot("n2", 'b').node("n1", |it| it.ready = false),
            'a',
        ),
        ("nor while it is being verified", |rig| rig.settle().accept("n1").boot("n1", 'b').boot("n2", 'b'), 'a'),
        (
            "all but a skipped one, before the last slot is free",
            |rig| {
                let rig = rig.settle().accept("n1").set_spec(json!({"rollout": {"approval": "Manual"}}));
                rig.boot("n1", 'b').boot("n2", 'b').node("n3", |node| node.skip = true)
            },
            'b',
        ),
        (
            "all of them, past a hold",
            |rig| {
                let rig = rig.set_spec(json!({"rollout": {"approval": "Manual"}}));
                rig.boot("n1", 'b').boot("n2", 'b').node("n3", |node| node.skip = true)
            },
            'b',
        ),
        ("most of those on other images", |rig| rig.boot("n2", 'c').boot("n3", 'c'), 'c'),
        ("if they are admitted", |rig| rig.boot("n2", 'c').boot("n3", 'c').gate("n2").gate("n3"), 'a'),
    ];
    for (case, change, good) in cases {
        let mut rig = Rig::new(3, json!({}));
        assert_eq!(change(&mut rig).settle().status().last_good_image, Some(image(good).to_string()), "{case}");
    }
}
