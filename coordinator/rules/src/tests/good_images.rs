use bootc_model::slot::Outcome;
use serde_json::json;

use super::rig::{Rig, image};
use crate::{Memory, World};

#[test]
fn both_good_images_outlive_the_targets() {
    let mut rig = Rig::new(1, json!({}));
    let before = rig.update("n1", Outcome::Updated).entry().clone();
    (rig.world.targets, rig.memory) = (World::default().targets, Memory::default());
    let previous = rig.settle().entry().previous_good.as_ref().map(|it| it.image.clone());
    assert_eq!((&rig.entry().last_good, previous), (&before.last_good, Some(image('a'))));
}

#[test]
fn the_image_that_most_nodes_run_is_inferred_unless_it_was_halted() {
    let mut rig = Rig::new(5, json!({}));
    ["n3", "n4", "n5"].iter().for_each(|node| _ = rig.boot(node, 'e'));
    assert_eq!(rig.settle().status().last_good_image, Some(image('e').to_string()));

    let mut rig = Rig::new(4, json!({}));
    rig.update("n1", Outcome::Failed).update("n2", Outcome::Failed).point_tag_at('c').settle();
    ["n1", "n2", "n3", "n4"].iter().for_each(|node| _ = rig.boot(node, 'b'));
    rig.pool(|pool| pool.status.last_good_image = None);
    (rig.world.targets, rig.memory) = (World::default().targets, Memory::default());
    assert_eq!(rig.settle().status().last_good_image, None);
}

#[test]
fn the_only_node_of_a_cluster_is_told_so() {
    assert_eq!([1, 2].map(|nodes| Rig::new(nodes, json!({})).settle().entry().alone), [true, false]);
}

#[test]
fn a_leader_writes_deleted_targets_again_as_they_were() {
    let mut rig = Rig::new(2, json!({}));
    let before = rig.settle().entry().clone();
    rig.world.targets = World::default().targets;
    rig.world.lookups.clear();
    assert_eq!(*rig.settle().entry(), before);
}

#[test]
fn an_image_that_one_node_runs_and_no_other_has_left_is_not_inferred() {
    let mut rig = Rig::new(2, json!({}));
    assert_eq!(rig.boot("n2", 'e').settle().status().last_good_image, None);
}
