use bootc_model::{
    cause::Reason,
    claim::Claim,
    node::Node,
    operation::Stage,
    pool::{DegradedWorkload, PoolStatus},
    record::Gate,
    report::Phase,
    slot::Outcome,
    watch::{self, Watched},
    workload::Baseline,
};
use serde_json::json;

use super::rig::{Change, Rig, digest, id, record};
use crate::{Transition, World, of_change, of_pool};

fn name(transition: Transition) -> String {
    match transition {
        Transition::Event(event) => event.reason,
        Transition::Took { step, .. } => step.into(),
        Transition::Failed { .. } => "failed".into(),
        Transition::Lost { .. } => "lost".into(),
    }
}

fn told(before: &PoolStatus, after: &PoolStatus) -> Vec<String> {
    of_pool(&id("workers"), before, after).into_iter().map(name).collect()
}

fn told_of_node(world: &World, event: watch::Event<Node>) -> Vec<String> {
    let change = watch::Change::Node(Watched::Event(Box::new(event)));
    of_change(world, &change, "2027-01-02T00:00:00Z".parse().unwrap()).into_iter().map(name).collect()
}

fn reporting() -> Rig {
    let mut rig = Rig::new(1, json!({}));
    let since = Some(rig.now);
    rig.node("n1", |node| (node.ours.report.pool, node.ours.report.since) = (Some("workers".into()), since)).settle();
    rig
}

#[test]
fn a_pool_tells_each_change_once() {
    fn follow_tag(rig: &mut Rig, name: char) -> &mut Rig {
        rig.point_tag_at(name).world.lookups.get_mut("workers").unwrap().next = Some(rig.now);
        rig
    }
    let story: [(Change, &[&str]); _] = [
        (|rig| follow_tag(rig, 'b'), &["RolloutStarted"]),
        (|rig| rig.update("n1", Outcome::Failed), &["NodeDegraded", "failed"]),
        (|rig| rig, &[]),
        (|rig| rig.update("n2", Outcome::Failed), &["RolloutHalted", "failed"]),
        (|rig| follow_tag(rig.stage("n1", 'c').stage("n2", 'c'), 'c'), &["ImageUpdateAvailable", "RolloutStarted"]),
        (
            |rig| ["n1", "n2", "n3"].iter().fold(rig, |rig, node| rig.stage(node, 'c').update(node, Outcome::Updated)),
            &["RolloutCompleted"],
        ),
        (|rig| rig.point_tag_at('d'), &["RolloutStarted"]),
    ];
    let mut rig = Rig::new(3, json!({}));
    for (index, (change, events)) in story.into_iter().enumerate() {
        let before = rig.status().clone();
        assert_eq!(told(&before, change(&mut rig).wait(1).status()), events, "step {index}");
    }

    let baseline = Baseline::default();
    let degraded_workloads = vec![DegradedWorkload { baseline, deferred_nodes: Vec::new() }];
    let degraded =
        PoolStatus { degraded_workloads, target_digest: Some(digest('d').to_string()), ..rig.status().clone() };
    assert_eq!(
        (told(rig.status(), &degraded), told(&degraded, &degraded)),
        (vec!["WorkloadDegraded".to_owned()], vec![])
    );
}

#[test]
fn a_node_tells_each_change_once() {
    fn restore(rig: &mut Rig) -> &mut Rig {
        let stage = Stage::Restoring { outcome: Outcome::Updated, cause: Reason::RunsTarget.because("") };
        rig.node("n1", |node| record(node).operation.as_mut().unwrap().stage = stage)
    }
    fn admit(rig: &mut Rig) -> &mut Rig {
        rig.node("n1", |node| record(node).gate = Some(Gate::Admitted { registered: true }))
    }
    fn tainted(rig: &mut Rig, is: bool) -> &mut Rig {
        rig.node("n1", |node| (node.ours.tainted, record(node).gate) = (is, None))
    }
    let (none, draining): (Change, Change) = (|rig| rig, |rig| rig.accept("n1"));
    let (blocked, rebooting): (Change, Change) =
        (|rig| rig.say("n1", Phase::Staged, Reason::PdbBlocked), |rig| rig.accept("n1").reboot("n1"));
    let cases: [(Change, Change, &[&str]); _] = [
        (none, draining, &["Draining"]),
        (none, blocked, &["DrainBlockedByPDB"]),
        (blocked, blocked, &[]),
        (none, |rig| rig.say("n1", Phase::Staged, Reason::DrainTimedOut), &["DrainFailed"]),
        (none, |rig| rig.say("n1", Phase::Staged, Reason::RollbackQueued), &["RollbackQueued"]),
        (rebooting, |rig| rig.say("n1", Phase::Rebooting, Reason::RollingBack), &["RollingBack"]),
        (draining, |rig| rig.reboot("n1"), &["drain", "Rebooting"]),
        (|rig| rig.accept("n1").gate("n1"), |rig| rig.reboot("n1"), &["Rebooting"]),
        (rebooting, restore, &["reboot"]),
        (rebooting, |rig| rig.finish("n1", Outcome::Updated), &["reboot", "Updated"]),
        (rebooting, |rig| rig.finish("n1", Outcome::Failed), &["UpdateFailed"]),
        (rebooting, |rig| rig.finish("n1", Outcome::Declined).say("n1", Phase::UpToDate, Reason::RunsTarget), &[]),
        (
            |rig| rig.update("n1", Outcome::Updated).stage("n1", 'c'),
            |rig| rig.say("n1", Phase::UpToDate, Reason::RunsTarget),
            &[],
        ),
        (|rig| rig.gate("n1"), admit, &["gate", "Admitted"]),
        (|rig| tainted(rig, true), |rig| tainted(rig, false), &["Admitted"]),
        (|rig| tainted(rig, true), none, &[]),
    ];
    for (index, (before, change, events)) in cases.into_iter().enumerate() {
        let mut rig = reporting();
        let world = before(&mut rig).world.clone();
        let node = change(&mut rig).world.nodes.get("n1").unwrap().clone();
        assert_eq!(told_of_node(&world, watch::Event::Apply(node)), events, "case {index}");
    }
}

#[test]
fn a_lagging_watch_tells_nothing_and_a_deletion_tells_of_a_lost_node() {
    let mut rig = reporting();
    let old = rig.world.nodes.get("n1").unwrap().clone();
    rig.accept("n1").node("n1", |node| node.id.version = "2".into());
    assert_eq!(told_of_node(&rig.world, watch::Event::Apply(old)), [""; 0]);

    rig.claim("n1", Claim { disruption: Some("Drifted".into()), ..Claim::default() });
    let node = rig.world.nodes.get("n1").unwrap().clone();
    assert_eq!(told_of_node(&rig.world, watch::Event::Delete(node)), ["lost"]);
}
