//! Each kind of bad image: how many nodes it costs, and where its pool ends.

use crate::{failures::groups::*, going_back::way_back::*, support::*};

const FAULTS: [(&str, ImageFault); 4] = [
    ("no-boot", ImageFault::NoBoot),
    ("not-ready", ImageFault::NotReady),
    ("finalize-fails", ImageFault::FinalizeFails),
    ("bound-image-fails", ImageFault::BoundImageFails),
];

/// Gives each fault's group a pool with this policy and an image with that fault.
async fn roll_out_each_fault(s: &Scenario, policy: Value) -> Result<()> {
    for (group, fault) in FAULTS {
        let image = s.registry().push(&ImageSpec::new(group).fault(fault)).await?;
        let mut policy = policy.clone();
        if matches!(fault, ImageFault::NoBoot | ImageFault::NotReady) {
            policy["rollout"]["rebootTimeoutSeconds"] = json!(5);
        }
        if fault == ImageFault::BoundImageFails {
            s.create_named_pool(group, json!({"group": group}), &image.reference(), policy).await?;
        } else {
            roll_out(s, group, &image, policy).await?;
        }
    }
    Ok(())
}

/// The image never gets as far as a slot, so the pool keeps trying and does not halt.
async fn wait_staging_failure(s: &Scenario) -> Result<()> {
    s.wait_node("bound-image-fails-1", "Staging", "StagingFailed").await?;
    s.wait_condition("bound-image-fails", "Degraded", "NodeDegraded").await?;
    let pool = s.get(Kind::Pool, "bound-image-fails").await?;
    ensure!(pool["status"]["haltReason"].is_null() && failures(&pool).is_empty(), "{pool:?}");
    Ok(())
}

async fn wait_lost(s: &Scenario, group: &str, why: &str) -> Result<()> {
    let node = format!("{group}-1");
    assert_eq!(failures(&wait_halted(s, group, why).await?), [(node.as_str(), "RebootTimedOut")]);
    ensure!(s.get(Kind::Node, &node).await?.is_cordoned(), "{node} lost its cordon");
    held_slot(s, &node).await.map(drop)
}

/// For each of [`FAULTS`], how many nodes were cordoned or rebooted, once the others have seen the halt.
async fn costs(s: &Scenario) -> Result<Vec<usize>> {
    let mut costs = Vec::new();
    for (group, fault) in FAULTS {
        let mut machines = s.machines().all();
        machines.retain(|machine| machine.name().starts_with(group));
        let history = s.history().await?;
        for spared in machines.iter().filter(|machine| !was_disturbed(&history, machine.name())) {
            if fault != ImageFault::BoundImageFails {
                s.wait_node(spared.name(), "Staged", "RolloutHalted").await?;
            }
        }
        let history = s.history().await?;
        costs.push(machines.iter().filter(|machine| was_disturbed(&history, machine.name())).count());
    }
    Ok(costs)
}

fn sized(sizes: [usize; 4]) -> Options {
    let mut options = groups(&FAULTS.iter().map(|(group, _)| *group).zip(sizes).collect::<Vec<_>>());
    // Failed pulls would otherwise repeat all through the test.
    options.agent_args.push("--staging-backoff=1h".into());
    options
}

#[test]
fn by_default_a_bad_image_costs_one_node_for_good_or_two_for_a_reboot() {
    scenario(sized([2, 2, 3, 1]), async |s| {
        roll_out_each_fault(s, json!({})).await?;
        for group in ["no-boot", "not-ready"] {
            wait_lost(s, group, "every slot is held by a failed node").await?;
        }
        for (node, _) in failures(&wait_halted(s, "finalize-fails", "maxFailures (2)").await?) {
            wait_back_in_service(s, node, "BootedOldImage").await?;
        }
        wait_staging_failure(s).await?;
        assert_eq!(costs(s).await?, [1, 1, 2, 0]);
        Ok(())
    });
}

#[test]
fn with_a_canary_and_the_watchdog_it_costs_one_node_which_comes_back_if_it_boots_at_all() {
    scenario(sized([2, 2, 2, 1]), async |s| {
        let rollout = json!({"maxUnavailable": 2, "canary": {"nodes": 1, "soak": "1h"}});
        roll_out_each_fault(s, json!({"rollout": rollout, "rollback": {"watchdog": true}})).await?;
        wait_lost(s, "no-boot", "its canary failed").await?;
        for (group, reason, reboots) in [("not-ready", "RolledBack", 2), ("finalize-fails", "BootedOldImage", 1)] {
            let node = format!("{group}-1");
            wait_back_in_service(s, &node, reason).await?;
            assert_eq!(failures(&wait_halted(s, group, "its canary failed").await?).len(), 1);
            ensure_no_watchdog(s, &node).await?;
            let history = s.history().await?;
            assert_eq!((history.reboots(&node), toggles(&history, &node)), (reboots, reboots - 1), "{node}");
        }
        assert!(s.get(Kind::Node, "not-ready-1").await?.ours("message").contains("watchdog"));
        wait_staging_failure(s).await?;
        assert_eq!(costs(s).await?, [1, 1, 1, 0]);
        Ok(())
    });
}
