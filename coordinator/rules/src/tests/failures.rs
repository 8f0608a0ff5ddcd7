use bootc_model::{
    cause::Reason,
    claim::{Claim, Expiry},
    entry::{Hold, Retreat},
    operation::{BootIdentity, Stage},
    pool::Pool,
    record::Failure,
    report::Phase,
    slot::Outcome,
};
use jiff::Timestamp;
use serde_json::json;

use super::rig::{Change, Rig, digest, image, record};
use crate::memory::Memory;

fn halted() -> Rig {
    let mut rig = Rig::new(4, json!({}));
    rig.update("n1", Outcome::Updated).update("n2", Outcome::Failed).update("n3", Outcome::Failed);
    rig
}

#[test]
fn when_a_rollout_halts() {
    let cases: [(usize, Change, _); _] = [
        (2, |rig| rig.update("n1", Outcome::Failed).boot("n1", 'b').update("n2", Outcome::Updated), None),
        (
            2,
            |rig| rig.node("n2", |node| node.skip = true).update("n1", Outcome::Failed),
            Some("every node left has failed"),
        ),
        (
            3,
            |rig| rig.gate("n1").settle().accept("n1").reboot("n1").accept("n2").wait(1200),
            Some("every slot is held by a failed node"),
        ),
        (
            3,
            |rig| {
                let rig = rig.set_spec(json!({"rollout": {"maxUnavailable": 2}}));
                rig.settle().accept("n1").reboot("n1").accept("n2").wait(1200)
            },
            None,
        ),
        (3, |rig| rig.update("n1", Outcome::Failed), None),
        (3, |rig| rig.update("n1", Outcome::Failed).update("n2", Outcome::Failed), Some("it reached maxFailures (2)")),
        (3, |rig| rig.settle().accept("n1").reboot("n1").wait(1199), None),
        (3, |rig| rig.settle().accept("n1").reboot("n1").wait(1200), Some("every slot is held by a failed node")),
        (2, |rig| rig.update("n1", Outcome::Updated).update("n2", Outcome::Failed), Some("every node left has failed")),
    ];
    for (nodes, story, halt) in cases {
        assert_eq!(
            story(&mut Rig::new(nodes, json!({}))).status().halt_reason.clone().map(String::from).as_deref(),
            halt
        );
    }
}

#[test]
fn a_halt_outlives_its_nodes_and_its_leader() {
    let mut rig = halted();
    ["n2", "n3"].into_iter().for_each(|node| rig.world.nodes.remove(node));
    rig.memory = Memory::default();
    rig.world.targets.replace(Vec::new());
    assert!(rig.wait(100_000).holders().is_empty());
    assert_eq!((rig.status().failures.len(), rig.entry().hold), (2, Some(Hold::Halted)));
    assert_eq!((&*rig.condition("Degraded").reason, &*rig.condition("Stalled").status), ("RolloutHalted", "True"));
    assert_eq!(rig.status().last_good_image, Some(image('a').to_string()));
}

#[test]
fn what_lifts_a_halt() {
    let cases: [(Change, usize); 3] = [
        (|rig| rig.pool(|pool| pool.retry = Some("1".into())), 0),
        (|rig| rig.node("n2", |node| node.retry = Some("1".into())), 1),
        (|rig| rig.point_tag_at('c').stage("n4", 'c'), 0),
    ];
    for (change, failures) in cases {
        let mut rig = halted();
        assert_eq!(change(&mut rig).settle().holders(), ["n4"]);
        assert_eq!((rig.status().failures.len(), &rig.status().halt_reason), (failures, &None));
    }
}

#[test]
fn a_halt_returns_with_its_digest_until_someone_retries_that_one() {
    let mut rig = halted();
    let why = rig.status().halt_reason.clone();
    rig.point_tag_at('c').settle().pool(|pool| pool.retry = Some("1".into())).settle().memory = Memory::default();
    assert_eq!((&rig.status().halt_reason, rig.status().earlier_halts.len()), (&None, 1));
    assert!(rig.point_tag_at('b').settle().holders().is_empty());
    assert_eq!((&rig.status().halt_reason, rig.status().earlier_halts.len()), (&why, 0));
    assert_eq!(rig.pool(|pool| pool.retry = Some("2".into())).settle().holders(), ["n4"]);
}

#[test]
fn every_digest_in_the_annotation_is_rejected_however_the_list_was_typed() {
    for separator in [",", ", ", "\n", " "] {
        let list = format!("{}{separator}{}{separator}", digest('b'), image('c'));
        let pool = json!({"metadata": {"annotations": {"bootc.dev/rejected": list}}});
        let rejected = serde_json::from_value::<Pool>(pool).unwrap().rejected;
        let mut rig = Rig::new(1, json!({}));
        rig.pool(|pool| pool.rejected = rejected);
        for (name, holders) in [('b', 0), ('c', 0), ('d', 1)] {
            assert_eq!(rig.point_tag_at(name).stage("n1", name).settle().holders().len(), holders, "{list}");
        }
    }
}

#[test]
fn a_halted_pool_grows_on_its_last_good_image() {
    let mut rig = halted();
    assert_eq!(rig.gate("n4").stage("n4", 'a').settle().slot_of("n4").unwrap().image, Some(image('a')));
}

#[test]
fn whether_a_holder_that_vanishes_counts_against_the_image() {
    fn deleted(expiry: Timestamp) -> Claim {
        Claim { deleted_at: Some(Timestamp::UNIX_EPOCH), expiry: Expiry::At(expiry), ..Claim::default() }
    }
    fn disrupted(reason: &str) -> Claim {
        Claim { disruption: Some(reason.into()), ..Claim::default() }
    }
    let cases: [(Change, _); _] = [
        (|rig| rig, None),
        (|rig| rig.reboot("n1"), Some("NodeLost")),
        (|rig| rig.reboot("n1").claim("n1", deleted(Timestamp::MAX)), None),
        (|rig| rig.reboot("n1").claim("n1", Claim { condemned: true, ..deleted(Timestamp::MAX) }), Some("Terminated")),
        (|rig| rig.reboot("n1").claim("n1", deleted(Timestamp::MIN)), None),
        (|rig| rig.reboot("n1").claim("n1", disrupted("Unhealthy")), Some("Unhealthy")),
        (|rig| rig.claim("n1", disrupted("Drifted")).settle().reboot("n1"), None),
        (
            |rig| rig.claim("n1", disrupted("Drifted")).settle().claim("n1", Claim::default()).settle().reboot("n1"),
            Some("NodeLost"),
        ),
    ];
    for (story, reason) in cases {
        let mut rig = Rig::new(3, json!({}));
        story(rig.settle().accept("n1")).settle();
        rig.world.nodes.remove("n1");
        rig.world.claims.remove("n1");
        assert_eq!(rig.wait(1200).status().failures.first().map(|failure| failure.reason.as_str()), reason);
        assert!(rig.slot_of("n1").is_none() && rig.grants.len() > 1);
    }
}

#[test]
fn when_a_holder_has_been_rebooting_for_too_long() {
    fn fence(rig: &mut Rig) -> &mut Rig {
        rig.slot("n1", |slot| slot.fenced = true)
    }
    let expired = |rig: &mut Rig| {
        rig.claim(
            "n1",
            Claim { deleted_at: Some(Timestamp::MAX), expiry: Expiry::At(Timestamp::MIN), ..Claim::default() },
        );
    };
    let cases: [(&str, Change, _); _] = [
        ("draining", |rig| rig, false),
        ("fenced", fence, true),
        ("without its Lease", |rig| rig.reboot("n1").delete_slot("n1"), true),
        ("without its record", |rig| fence(rig).damage_record("n1"), true),
        (
            "finished, without its record",
            |rig| fence(rig).damage_record("n1").slot("n1", |slot| slot.outcome = Some(Outcome::Updated)),
            false,
        ),
        ("back at rest", |rig| fence(rig).node("n1", |node| record(node).operation = None), false),
    ];
    for (case, story, failed) in cases {
        let mut rig = Rig::new(3, json!({}));
        assert_eq!(story(rig.settle().accept("n1")).wait(1200).status().failures.len(), usize::from(failed), "{case}");
    }
    let mut rig = Rig::new(3, json!({}));
    expired(rig.settle().accept("n1").reboot("n1").delete_slot("n1"));
    assert!(rig.wait(1200).status().failures.is_empty());
}

#[test]
fn an_interruption_does_not_excuse_a_node_that_had_already_failed() {
    let mut rig = Rig::new(3, json!({}));
    let interrupted = Claim { deleted_at: Some(Timestamp::UNIX_EPOCH), ..Claim::default() };
    rig.settle().accept("n1").reboot("n1").wait(1200).claim("n1", interrupted).settle().world.nodes.remove("n1");
    assert_eq!(rig.settle().status().failures[0].reason, "RebootTimedOut");
}

#[test]
fn a_holder_that_finished_and_then_vanished_counts_by_its_outcome() {
    for outcome in [Outcome::Updated, Outcome::Failed] {
        let mut rig = Rig::new(3, json!({}));
        rig.settle().accept("n1").reboot("n1").finish("n1", outcome).world.nodes.remove("n1");
        assert_eq!(rig.settle().status().failures.len(), usize::from(outcome == Outcome::Failed));
    }
}

#[test]
fn a_rejection_lasts_as_long_as_its_annotation_and_a_halt_outlasts_its_cause() {
    let mut rig = Rig::new(2, json!({}));
    assert!(rig.pool(|pool| pool.rejected = vec![digest('b')]).settle().holders().is_empty());
    assert_eq!(rig.pool(|pool| pool.rejected.clear()).settle().holders(), ["n1"]);
    assert!(halted().set_spec(json!({"rollout": {"maxFailures": 9}})).settle().holders().is_empty());
}

#[test]
fn how_the_way_back_stands() {
    let cases: [(Change, _, _); _] = [
        (|rig| rig, Retreat::Active, "Nodes return to"),
        (|rig| rig.settle().stage("n1", 'a').update("n1", Outcome::Failed), Retreat::Halted, "has stopped too"),
        (|rig| rig.pool(|pool| pool.settings = Err("image.ref: wrong".into())), Retreat::Paused, "image.ref"),
    ];
    for (change, retreat, words) in cases {
        let mut rig = Rig::new(2, json!({"rollout": {"maxFailures": 1}}));
        change(rig.update("n1", Outcome::Updated).pool(|pool| pool.rejected = vec![digest('b')])).settle();
        assert_eq!(rig.entry().retreat, Some(retreat));
        let message = &rig.condition("Degraded").message;
        assert!(message.contains(words) && !message.contains("bootc.dev/retry"), "{message}");
    }
}

#[test]
fn a_node_that_is_deleted_in_its_reboot_keeps_its_slot_until_it_is_back_or_out_of_time() {
    for (returns_on, failures) in [(Some('b'), 0), (Some('a'), 1), (None, 1)] {
        let mut rig = Rig::new(3, json!({"rollout": {"rebootTimeoutSeconds": 0}}));
        let mut again = rig.world.nodes.get("n1").unwrap().clone();
        rig.settle().accept("n1").reboot("n1").wait(200).world.nodes.remove("n1");
        assert_eq!((rig.wait(999).status().failures.len(), rig.holders()), (0, vec!["n1"]));
        if let Some(booted) = returns_on {
            (again.id.uid, again.ours) = ("another".into(), Default::default());
            rig.world.nodes.put(again);
            assert_eq!(rig.settle().holders(), ["n1"]);
            rig.boot("another", booted).settle();
        }
        assert_eq!((rig.wait(1).status().failures.len(), rig.holders()), (failures, vec!["n2"]));
    }
}

#[test]
fn a_timeout_is_no_failure_once_the_node_is_verified() {
    let mut rig = Rig::new(3, json!({}));
    assert!(rig.settle().accept("n1").reboot("n1").wait(1200).status().halt_reason.is_some());
    let status = rig.finish("n1", Outcome::Updated).wait(1).status();
    assert_eq!((status.failures.len(), &status.halt_reason), (0, &None));
    assert_eq!(rig.holders(), ["n2"]);
}

#[test]
fn a_pod_that_holds_up_a_committed_node_stalls_the_pool_and_blames_no_image() {
    let mut rig = Rig::new(3, json!({}));
    rig.settle().accept("n1").reboot("n1").node("n1", |node| node.ready = true);
    rig.say("n1", Phase::Rebooting, Reason::PdbBlocked);
    for _ in 0..41 {
        let now = rig.now;
        rig.slot("n1", |slot| slot.renewed = Some(now)).wait(30);
    }
    assert_eq!((rig.status().failures.len(), &*rig.condition("Stalled").status), (0, "True"));
    assert_eq!(rig.condition("Stalled").reason, "PDBBlocked");
}

#[test]
fn what_else_needs_a_person() {
    let cases: [(Change, _, _); _] = [
        (|rig| rig.node("n3", |node| node.ready = false).say("n3", Phase::Staging, Reason::Pulling), "BudgetUsed", 300),
        (|rig| rig.settle().accept("n1").wait(60), "SlotOverdue", 1200),
        (
            |rig| rig.boot("n1", 'b').boot("n2", 'b').say("n3", Phase::Staged, Reason::DrainTimedOut),
            "DrainTimedOut",
            1200,
        ),
        (
            |rig| rig.boot("n1", 'b').boot("n2", 'b').say("n3", Phase::Staging, Reason::StagingFailed),
            "StagingFailed",
            1200,
        ),
        (
            |rig| {
                rig.update("n1", Outcome::Updated)
                    .boot("n2", 'b')
                    .node("n3", |node| node.ready = false)
                    .delete_slot("n2")
            },
            "NodesDown",
            300,
        ),
        (
            |rig| rig.settle().accept("n1").reboot("n1").wait(1199).point_tag_at('c').stage("n2", 'c').stage("n3", 'c'),
            "RebootTimedOut",
            1,
        ),
    ];
    for (story, reason, seconds) in cases {
        let mut rig = Rig::new(3, json!({}));
        assert_eq!(story(&mut rig).wait(seconds - 1).condition("Stalled").status, "False", "{reason}");
        let stalled = rig.wait(1).condition("Stalled");
        assert_eq!((&*stalled.status, &*stalled.reason), ("True", reason));
    }
}

#[test]
fn a_pool_is_done_without_a_dead_node_that_was_released() {
    let mut rig = Rig::new(2, json!({"rollout": {"rebootTimeoutSeconds": 0}}));
    rig.settle().accept("n1").reboot("n1").node("n1", |node| node.skip = true).delete_slot("n1");
    assert_eq!(rig.update("n2", Outcome::Updated).condition("Ready").status, "True");
}

#[test]
fn an_edited_reboot_timeout_reaches_a_node_that_is_down() {
    let mut rig = Rig::new(3, json!({}));
    rig.settle().accept("n1").reboot("n1").set_spec(json!({"rollout": {"rebootTimeoutSeconds": 3600}}));
    assert_eq!([1200, 2400].map(|seconds| rig.wait(seconds).status().failures.len()), [0, 1]);
}

#[test]
fn failures_on_a_digest_that_the_whole_pool_has_run_halt_it_only_in_twos_and_lapse() {
    fn fail<'a>(rig: &'a mut Rig, name: &str) -> &'a mut Rig {
        let failure = Failure { digest: digest('b'), cause: Reason::RolledBack.because(""), retry: Default::default() };
        rig.node(name, |node| record(node).failures.push(failure));
        rig.boot(name, 'a').say(name, Phase::Failed, Reason::RolledBack).wait(1)
    }
    let remove: Change = |rig| (rig.world.nodes.remove("n2"), rig.wait(1)).1;
    let a_day: Change = |rig| rig.wait(24 * 3600);
    let less: Change = |rig| rig.wait(23 * 3600);
    for (joiners, change, halted) in
        [(false, remove, false), (false, a_day, false), (false, less, true), (true, remove, true)]
    {
        let mut rig = Rig::new(3, json!({"rollout": {"maxFailures": 1}}));
        rig.update("n1", Outcome::Updated).update("n2", Outcome::Updated).update("n3", Outcome::Updated);
        if joiners {
            rig.gate("n1").gate("n2");
        }
        let status = fail(&mut rig, "n1").status();
        assert_eq!((&status.halt_reason, &status.last_good_image), (&None, &Some(image('b').to_string())));
        assert_eq!(rig.condition("Stalled").status, "True");
        assert!(fail(&mut rig, "n2").status().halt_reason.is_some());
        assert_eq!(change(&mut rig).status().halt_reason.is_some(), halted);
    }
}

#[test]
fn a_digest_that_no_node_has_run_is_not_deployed() {
    let status = Rig::new(0, json!({})).settle().status().clone();
    assert_eq!((status.deployed_digest, status.update_available), (None, false));
}

#[test]
fn a_broken_holder_stalls_a_pool_that_it_cannot_halt() {
    let mut rig = Rig::new(2, json!({}));
    rig.settle().pool(|pool| pool.status.deployed_digest = Some(digest('b').to_string())).accept("n1");
    let boot = BootIdentity { id: "old".into(), soft_reboots: None };
    let broken = Stage::Broken { boot, since: rig.now };
    rig.node("n1", |node| record(node).operation.as_mut().unwrap().stage = broken).wait(1);
    assert_eq!((&*rig.condition("Stalled").status, &*rig.condition("Stalled").reason), ("True", "NodeDegraded"));
}

#[test]
fn a_halt_outlasts_the_loss_of_every_node_that_lacks_the_image() {
    let mut rig = Rig::new(2, json!({"rollout": {"maxFailures": 1}}));
    rig.update("n1", Outcome::Updated).update("n2", Outcome::Failed).world.nodes.remove("n2");
    let status = rig.wait(1).wait(100_000).status();
    assert_eq!((status.halt_reason.is_some(), status.failures.len(), &status.deployed_digest), (true, 1, &None));
}

#[test]
fn only_a_rebooting_node_with_no_claim_is_waited_for_when_it_vanishes() {
    let cases: [(Change, _); _] = [
        (|rig| rig.reboot("n1"), true),
        (|rig| rig, false),
        (|rig| rig.reboot("n1").slot("n1", |slot| slot.outcome = Some(Outcome::Updated)), false),
        (|rig| rig.reboot("n1").slot("n1", |slot| slot.claimed = true), false),
        (|rig| rig.reboot("n1").claim("n1", Claim::default()), false),
        (|rig| rig.reboot("n1").wait(1200), false),
    ];
    for (index, (story, kept)) in cases.into_iter().enumerate() {
        let mut rig = Rig::new(3, json!({"rollout": {"maxUnavailable": 2, "maxFailures": 9}}));
        story(rig.settle().update("n2", Outcome::Failed).accept("n1")).world.nodes.remove("n1");
        assert_eq!(rig.wait(1).slot_of("n1").is_some(), kept, "case {index}");
        assert!(rig.status().failures.iter().all(|failure| !failure.joining));
    }
}
