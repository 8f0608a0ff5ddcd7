//! Which reads each step of an update rests on.

use bootc_shared::owned::Field;

use super::rig::Rig;
use crate::{
    decide::Action,
    freshness::{Freshness, needed, needs_pods},
};

/// Each step up to the next wait, with the reads that it needs. The rules get the pods only as the loop gives them.
fn steps(rig: &mut Rig) -> Vec<(String, Freshness)> {
    let mut steps = Vec::new();
    loop {
        let plan = rig.plan();
        if !needs_pods(rig.seen.node.update(), &rig.seen.host) {
            let mut blind = rig.clone();
            blind.seen.pods = None;
            assert_eq!(blind.plan(), plan);
        }
        let name = match &plan.action {
            _ if plan.ours.fields.is_on(Field::Cordon) && !rig.is_on(Field::Cordon) => "Cordon".to_owned(),
            _ if plan.ours != rig.seen.node.ours => format!("{:?}", plan.ours.report.phase.unwrap()),
            Some(Action::Host(action)) => format!("{action:?}"),
            Some(Action::Slot(_, change)) => format!("{change:?}"),
            Some(action) => format!("{action:?}"),
            None => return steps,
        };
        steps.push((name.chars().take_while(char::is_ascii_alphabetic).collect(), needed(&plan, &rig.seen)));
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
