//! Which reads each step of an update rests on.

use bootc_agent_rules::{Decision, Effect, Freshness, needs_pods};
use bootc_model::owned::Field;

use crate::rig::Rig;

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
