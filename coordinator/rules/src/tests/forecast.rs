use std::collections::BTreeSet;

use bootc_model::{cause::Reason, image::Platform, object::Id, pool::Pool, report::Phase, slot::Outcome};
use serde_json::{Value, json};

use super::rig::{Change, Rig, digest, record};
use crate::{suppose, waves};

fn foreseen(rig: &Rig, most: usize) -> String {
    let (_, waves) = waves(rig.world.clone(), "workers", most, rig.now).unwrap();
    Vec::from_iter(waves.iter().map(|wave| wave.join(" "))).join(", ")
}

fn in_twos(extra: Value) -> Rig {
    let mut rollout = extra;
    rollout["maxUnavailable"] = 2.into();
    let mut rig = Rig::new(5, json!({"rollout": rollout}));
    rig.settle();
    rig
}

#[test]
fn the_waves_are_those_of_a_pool_that_nothing_holds() {
    fn unbuilt_for_n2(rig: &mut Rig) -> &mut Rig {
        let resolved = rig.world.lookups.get_mut("workers").unwrap().resolved.as_mut().unwrap();
        resolved.platforms = vec![Platform { digest: digest('e'), architecture: "amd64".into() }];
        rig.label("n2", "kubernetes.io/arch", "arm64").say("n2", Phase::Staging, Reason::PlatformMissing)
    }
    let cases: [(Change, _); _] = [
        (|rig| rig, "n1 n2, n3 n4, n5"),
        (|rig| rig.pool(|pool| pool.paused = true), "n1 n2, n3 n4, n5"),
        (|rig| rig.say("n1", Phase::Staging, Reason::Pulling).gate("n2"), "n1 n2, n3 n4, n5"),
        (|rig| rig.accept("n2").reboot("n2"), "n2 n1, n3 n4, n5"),
        (
            |rig| rig.node("n4", |node| record(node).waiting_since = "2026-01-01T00:00Z".parse().ok()),
            "n4 n1, n2 n3, n5",
        ),
        (|rig| rig.say("n2", Phase::Unmanaged, Reason::NotBootcHost), "n1 n3, n4 n5"),
        (unbuilt_for_n2, "n1 n3, n4 n5"),
    ];
    for (index, (change, expected)) in cases.into_iter().enumerate() {
        let sorted = |text: &str| {
            Vec::from_iter(text.split(", ").map(|it| BTreeSet::from_iter(it.split(' ').map(str::to_owned))))
        };
        assert_eq!(sorted(&foreseen(change(&mut in_twos(json!({}))), 9)), sorted(expected), "case {index}");
    }
    assert_eq!(foreseen(&in_twos(json!({})), 2), "n1 n2, n3 n4");

    let mut rig = in_twos(json!({"canary": {}}));
    assert_eq!(foreseen(&rig, 9), "n1, n2 n3, n4 n5");
    assert_eq!(foreseen(rig.update("n1", Outcome::Updated).wait(3600), 9), "n2 n3, n4 n5");
}

#[test]
fn a_supposed_pool_takes_over_its_namesake_or_stands_beside_the_others() {
    let mut rig = in_twos(json!({}));
    let applied = Pool { status: Default::default(), ..rig.world.pools.get("workers").unwrap().clone() };
    let named = |name: &str| Pool { id: Id { name: name.into(), ..Id::default() }, ..applied.clone() };
    rig.pool(|pool| pool.paused_by_annotation = true);
    ["workers", "new", "newer"].into_iter().for_each(|name| suppose(&mut rig.world, named(name)));
    let pools = rig.world.pools.iter().map(|pool| (&*pool.id.name, pool.paused, pool.status.target_digest.is_some()));
    assert_eq!(Vec::from_iter(pools), [("new", false, false), ("newer", false, false), ("workers", true, true)]);
}
