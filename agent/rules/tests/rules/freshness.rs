//! Which reads each step of an update rests on.

use std::time::Duration;

use bootc_agent_rules::{Decision, Effect, Freshness, needs_budgets, needs_pods};
use bootc_model::{cause::Reason, owned::Field, report::Phase, time::after};

use crate::rig::{Change, Rig};

/// Each step up to the next wait, with the reads that it needs. The rules get the pods only as the loop gives them.
fn steps(rig: &mut Rig) -> Vec<(String, Freshness)> {
    let mut steps = Vec::new();
    loop {
        let decision = rig.decide();
        if !needs_pods(rig.seen.node.operation(), &rig.seen.host) {
            let mut blind = rig.clone();
            blind.seen.pods = None;
            assert_eq!(blind.decide(), decision);
        }
        let name = match &decision {
            Decision::WriteNode(change) if change.ours.fields.is_on(Field::Cordon) && !rig.is_on(Field::Cordon) => {
                "Cordon".to_owned()
            }
            Decision::WriteNode(change) => change.ours.report.phase.unwrap().to_string(),
            Decision::Run(Effect::Host(action)) => format!("{action:?}"),
            Decision::Run(Effect::Slot(_, change)) => format!("{change:?}"),
            Decision::Run(effect) => format!("{effect:?}"),
            Decision::Wait { .. } => return steps,
        };
        steps.push((name.chars().take_while(char::is_ascii_alphabetic).collect(), decision.reads().cluster));
        rig.step();
    }
}

#[test]
fn whatever_takes_a_node_down_rests_on_fresh_reads() {
    let mut rig = Rig::new();
    assert!(steps(&mut rig).iter().all(|(_, needs)| *needs == Freshness::Carried), "staging needs no reads");

    let down = steps(rig.grant());
    assert!(down.iter().all(|(_, needs)| *needs >= Freshness::Read), "{down:?}");
    let with = |pods| Vec::from_iter(down.iter().filter(|(_, needs)| *needs == pods).map(|(name, _)| name));
    assert_eq!(with(Freshness::ReadWithCachedPods), ["Cordon"]);
    assert_eq!(with(Freshness::ReadWithPods), ["Evict", "Fence"]);
    assert_eq!(with(Freshness::ReadWithRecentPods), ["Rebooting", "Reboot"]);

    let back = steps(rig.reboot(false).post_ready());
    assert_eq!(back.iter().map(|(_, needs)| *needs).max(), Some(Freshness::Read), "{back:?}");
    assert!(rig.is_restored());
}

#[test]
fn a_slot_is_accepted_on_a_recent_look_at_the_host_and_renewed_with_a_list_of_the_pods() {
    let reads = |rig: &Rig| (rig.decide().reads().cluster, rig.decide().reads().recent_host);
    assert_eq!(reads(Rig::new().settle().grant()), (Freshness::Read, true));
    let mut rig = Rig::new().draining();
    rig.now = after(rig.now, Duration::from_secs(20));
    rig.until(|rig| matches!(rig.decide(), Decision::Run(Effect::Slot(..))));
    assert_eq!(reads(&rig), (Freshness::ReadWithPods, false));
}

#[test]
fn pods_are_watched_from_the_staged_image_to_the_reboot() {
    let needs = |rig: &Rig| needs_pods(rig.seen.node.operation(), &rig.seen.host);
    let mut rig = Rig::new();
    assert!(!needs(&rig) && needs(rig.settle()));
    let mut rig = rig.rebooting();
    rig.seen.host.staging = Default::default();
    assert!(needs(&rig) && !needs(rig.reboot(false)));
}

#[test]
fn budgets_are_read_as_a_node_joins_the_queue_and_before_its_cordon() {
    let needs = |rig: &mut Rig| needs_budgets(&rig.seen.node.clone(), Some(rig.pool()));
    let mut rig = Rig::new();
    assert!(needs(rig.until(|rig| rig.seen.node.ours.report.phase == Some(Phase::Staging))));
    assert!(!needs(rig.settle()));
    let asking: [Change; _] = [
        |rig| rig.pool().alone = true,
        |rig| rig.pool().policy.wait_for_budgets = true,
        |rig| rig.seen.node.ours.report.reason = Some(Reason::DrainImpossible),
        |rig| _ = rig.grant().until(|rig| rig.record().operation.is_some()),
    ];
    for (index, change) in asking.into_iter().enumerate() {
        let mut rig = rig.clone();
        change(&mut rig);
        assert!(needs(&mut rig), "case {index}");
    }
    assert!(!needs(&mut rig.draining()));
}
