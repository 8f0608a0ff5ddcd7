//! After the reboot: a stale Ready proves nothing, and a node that never gets a fresh one stays out of service.

use promises::HostEvent;

use crate::{failures::groups::*, support::*};

#[test]
fn a_ready_from_before_the_reboot_does_not_verify_a_node() {
    scenario(groups(&[("full", 1), ("soft", 1)]), async |s| {
        let cases = [("full", "full-1", "RebootOnly"), ("soft", "soft-1", "AllowSoftReboot")];
        let v2 = s.push("v2").await?;
        for (pool, node, policy) in cases {
            s.machine(node)?.hold_status(true);
            roll_out(s, pool, &v2, json!({"disruption": {"rebootPolicy": policy}})).await?;
        }
        for (pool, node, _) in cases {
            assert!(s.wait_node(node, "Verifying", "WaitingForReady").await?.is_cordoned());
            assert_eq!((s.booted(node)?.as_str(), held_slot(s, node).await?.ours("outcome")), ("v2", ""));
            s.machine(node)?.hold_status(false);
            s.wait_rolled_out(pool, &v2).await?;

            let history = s.history().await?;
            let last_boot = history.host_events(node).filter_map(|(_, event)| match event {
                HostEvent::Booted { soft, .. } => Some(*soft),
                _ => None,
            });
            assert_eq!((last_boot.last(), history.reboots(node)), (Some(pool == "soft"), 1));
        }
        Ok(())
    });
}

#[test]
fn a_node_that_fails_verification_keeps_cordon_and_slot_until_it_is_ready_or_fixed() {
    scenario(groups(&[("late", 1), ("fixed", 1)]), async |s| {
        let cases = [("late", "late-1"), ("fixed", "fixed-1")];
        let (v2, v3) = (s.push("v2").await?, s.push("v3").await?);
        for (pool, node) in cases {
            s.machine(node)?.hold_status(true);
            roll_out(s, pool, &v2, json!({"rollout": {"rebootTimeoutSeconds": 3}, "rollback": {"node": false}}))
                .await?;
        }
        for (pool, node) in cases {
            s.wait_node(node, "Failed", "VerificationTimedOut").await?;
            assert!(s.wait_condition(pool, "Degraded", "RolloutHalted").await?.contains(node));
            assert!(s.get(Kind::Node, node).await?.is_cordoned());
            assert_eq!(held_slot(s, node).await?.ours("outcome"), "");
        }

        edit(s, "fixed", json!({"image": {"ref": v3.reference()}, "rollout": {"rebootTimeoutSeconds": 600}})).await?;
        s.machine("late-1")?.hold_status(false);
        assert!(!wait_updated(s, "late-1", &v2).await?.is_cordoned());
        until("the slot to be freed", async || Ok(slot_of(s, "late-1").await?.is_none())).await?;

        s.wait_node("fixed-1", "Verifying", "WaitingForReady").await?;
        assert_eq!(s.booted("fixed-1")?, "v3");
        s.machine("fixed-1")?.hold_status(false);
        assert_eq!(failures(&s.wait_rolled_out("fixed", &v3).await?), []);
        let history = s.history().await?;
        let accepted = history.slots_of("fixed-1").filter(|(_, slot, _)| slot["spec"]["renewTime"].is_string());
        let mut slots: Vec<_> = accepted.map(|(_, slot, _)| &slot["metadata"]["uid"]).collect();
        slots.dedup();
        assert_eq!((slots.len(), history.reboots("fixed-1"), history.reboots("late-1")), (1, 2, 1));
        assert!(uncordoned_at(&history, "fixed-1")? > commands(&history, "fixed-1", "reboot")[1]);
        Ok(())
    });
}
