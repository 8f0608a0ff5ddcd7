use bootc_model::{
    claim::Claim,
    image::Platform,
    slot::Outcome,
    watch::{Change, Event, Watched},
};
use serde_json::json;

use super::rig::{self, Rig, digest};
use crate::{Input, Lookup, World, survey};

fn listed<T>() -> Watched<T> {
    Watched::Event(Box::new(Event::InitDone))
}

#[test]
fn nothing_is_planned_until_every_kind_is_listed_but_claims_are_not_waited_for_past_a_failure() {
    let lists = || {
        [
            Change::Pool(listed()),
            Change::Node(listed()),
            Change::Claim(listed()),
            Change::Slot(listed()),
            Change::AgentPod(listed()),
            Change::Targets(listed()),
            Change::PullSecrets(listed()),
        ]
    };
    for missing in 0..=lists().len() {
        let mut world = World::default();
        let others = lists().into_iter().enumerate().filter(|(index, _)| *index != missing);
        others.for_each(|(_, change)| world.apply(Input::Watch(change)));
        assert_eq!(world.is_synced(), missing == lists().len(), "without list {missing}");
        world.apply(Input::Watch(Change::Claim(Watched::Broken)));
        assert_eq!(world.is_synced(), missing == lists().len() || missing == 2, "without list {missing}");
    }
}

#[test]
fn a_deleted_node_is_remembered_only_while_it_holds_a_slot() {
    let mut rig = Rig::new(2, json!({}));
    let world = &mut rig.claim("n1", Claim::default()).claim("n2", Claim::default()).settle().accept("n1").world;
    for name in ["n1", "n2"] {
        world.nodes.remove(name);
        world.claims.remove(name);
    }
    world.forget_departed();
    let known = |name| (world.nodes.last_seen(name).is_some(), world.claims.last_seen(name).is_some());
    assert_eq!([known("n1"), known("n2")], [(true, true), (false, false)]);
}

#[test]
fn an_onlooker_finds_what_the_leader_found() {
    fn lookup(rig: &mut Rig) -> &mut Lookup {
        rig.world.lookups.get_mut("workers").unwrap()
    }
    let stories: [rig::Change; _] = [
        |rig| rig.update("n1", Outcome::Updated),
        |rig| {
            let platforms = vec![Platform { digest: digest('e'), architecture: "amd64".into() }];
            lookup(rig).resolved.as_mut().unwrap().platforms = platforms;
            rig.boot("n1", 'e')
        },
        |rig| (lookup(rig.settle()).error = Some("502".into()), rig).1,
        |rig| (*lookup(rig) = Lookup { error: Some("404".into()), ..Lookup::default() }, rig).1,
        |rig| (lookup(rig).resolved.as_mut().unwrap().configs = vec![Default::default()], rig).1,
    ];
    for (index, story) in stories.into_iter().enumerate() {
        let mut rig = Rig::new(2, json!({}));
        let leaders = story(&mut rig).settle().report();
        let found = survey(&mut rig.world, rig.now).remove(0);
        let [found, leaders] = [found, leaders].map(|it| (it.target, it.fault.map(|it| it.reason), it.understood));
        assert!(found == leaders && found.2, "story {index}: {found:?}, not {leaders:?}");
    }
}
