//! A slot outlasts its holder's absence and its coordinator, but not its Node, and an offer lapses.

use crate::{failures::groups::*, support::*};

#[test]
fn the_next_node_waits_for_one_that_is_down_whatever_happens_to_its_lease() {
    let options =
        Options { coordinator_args: vec!["--slot-duration=3s".into()], ..groups(&[("kept", 2), ("lost", 2)]) };
    scenario(options, async |s| {
        let v2 = s.push("v2").await?;
        for (pool, node) in [("kept", "kept-1"), ("lost", "lost-1")] {
            set_faults(s, node, |faults| faults.hold_boot = true)?;
            roll_out(s, pool, &v2, json!({"rollout": {"rebootTimeoutSeconds": 0}})).await?;
        }
        wait_off(s, "kept-1").await?;
        wait_off(s, "lost-1").await?;
        wait_progress(s, "kept", &["Slots overdue: kept-1"]).await?;
        let slot = held_slot(s, "kept-1").await?;

        s.coordinator().stop().await?;
        s.delete(Kind::Slot, held_slot(s, "lost-1").await?.name()).await?;
        s.coordinator().start().await?;
        // This takes more than three durations of the Lease.
        wait_not_ready(s, "kept-1").await?;
        wait_progress(s, "lost", &["lost-1 (updating without a slot)"]).await?;
        wait_progress(s, "kept", &["Slots overdue: kept-1", "1 staged"]).await?;
        assert_eq!(held_slot(s, "kept-1").await?.uid(), slot.uid());

        release_boot(s, "kept-1").await?;
        release_boot(s, "lost-1").await?;
        for pool in ["kept", "lost"] {
            s.wait_rolled_out(pool, &v2).await?;
        }
        let history = s.history().await?;
        for (first, second) in [("kept-1", "kept-2"), ("lost-1", "lost-2")] {
            assert!(grants(&history, second)[0].0 > uncordoned_at(&history, first)?, "{second} started early");
            assert_eq!(history.reboots(first), 1);
        }
        let mut pools = history.versions(promises::Kind::Pool);
        assert!(pools.all(|(_, pool, _)| failures(&Object(pool.clone())).is_empty()), "no timeout, so no failure");
        Ok(())
    });
}

#[test]
fn a_deleted_holder_frees_its_slot_but_a_failed_read_does_not() {
    scenario(Options { proxy_coordinator: true, ..groups(&[("gone", 2)]) }, async |s| {
        let proxy = s.coordinator().api_proxy().context("no proxy")?;
        let refused = || proxy.requests().iter().filter(|request| request.refused).count();
        s.block_drain("gone-1").await?;
        let v2 = s.push("v2").await?;
        roll_out(s, "gone", &v2, json!({})).await?;
        s.wait_node("gone-1", "Draining", "PDBBlocked").await?;
        let slot = held_slot(s, "gone-1").await?;

        proxy.fail_matching(StatusCode::NOT_FOUND, "/nodes");
        proxy.cut_watches();
        until("Nodes to be asked for in vain", async || Ok(refused() >= 3)).await?;
        assert_eq!(held_slot(s, "gone-1").await?.uid(), slot.uid());

        // Now the watch tells of the deletion, but no read confirms it.
        proxy.fail_matching(StatusCode::NOT_FOUND, "/nodes/gone-1");
        s.machines().destroy("gone-1").await?;
        s.delete(Kind::Node, "gone-1").await?;
        until("the holder to be asked for in vain", async || {
            Ok(proxy.requests().iter().filter(|it| it.refused && it.path.contains("/nodes/gone-1")).count() >= 2)
        })
        .await?;
        assert_eq!(held_slot(s, "gone-1").await?.uid(), slot.uid());

        proxy.heal();
        let pool = s.wait_rolled_out("gone", &v2).await?;
        assert_eq!((failures(&pool), s.booted("gone-2")?.as_str()), (vec![], "v2"));
        Ok(())
    });
}

#[test]
fn a_machine_whose_node_is_deleted_in_its_reboot_keeps_its_slot_and_is_no_failure() {
    scenario(groups(&[("n", 2)]), async |s| {
        set_faults(s, "n-1", |faults| faults.hold_boot = true)?;
        let v2 = s.push("v2").await?;
        roll_out(s, "n", &v2, json!({})).await?;
        wait_off(s, "n-1").await?;
        s.wait_node("n-2", "Staged", "WaitingForSlot").await?;
        s.delete(Kind::Node, "n-1").await?;
        wait_progress(s, "n", &["0/1 updated", "1 staged"]).await?;

        let returned = jiff::Timestamp::now();
        release_boot(s, "n-1").await?;
        wait_updated(s, "n-2", &v2).await?;
        let history = s.history().await?;
        assert!(grants(&history, "n-2")[0].0 > returned && history.reboots("n-1") == 1);
        let mut pools = history.versions(promises::Kind::Pool);
        assert!(pools.all(|(_, pool, _)| failures(&Object(pool.clone())).is_empty()));
        Ok(())
    });
}

#[test]
fn a_new_node_of_the_same_name_inherits_nothing() {
    scenario(groups(&[("again", 2)]), async |s| {
        s.block_drain("again-1").await?;
        s.block_drain("again-2").await?;
        let v2 = s.push("v2").await?;
        roll_out(s, "again", &v2, json!({})).await?;
        let old = s.wait_node("again-1", "Draining", "PDBBlocked").await?;
        s.wait_node("again-2", "Staged", "WaitingForSlot").await?;

        // The coordinator never sees the name unused.
        s.coordinator().stop().await?;
        s.delete(Kind::Node, "again-1").await?;
        s.machine("again-1")?.restart_kubelet().await?;
        let new = s.wait(Kind::Node, "again-1", "a new UID", |node| node.uid() != old.uid()).await?;
        s.coordinator().start().await?;
        s.wait_node("again-2", "Draining", "PDBBlocked").await?;
        assert!(!s.wait_node("again-1", "Staged", "WaitingForSlot").await?.is_cordoned());
        assert_eq!(slot_of(s, "again-1").await?, None);

        s.unblock_drain("again-1").await?;
        s.unblock_drain("again-2").await?;
        assert_eq!(failures(&s.wait_rolled_out("again", &v2).await?), []);
        let (_, last) = grants(&s.history().await?, "again-1").pop().context("no grant")?;
        assert_eq!(last["metadata"]["labels"]["bootc.dev/node-uid"], new.uid());
        Ok(())
    });
}

#[test]
fn an_offer_to_a_stopped_agent_lapses_and_blocks_nobody() {
    scenario(Options { coordinator_args: vec!["--offer-timeout=4s".into()], ..groups(&[("mute", 2)]) }, async |s| {
        let v2 = s.push("v2").await?;
        roll_out(s, "mute", &v2, json!({"rollout": {"paused": true}})).await?;
        // So that the agent leaves word that it wants a slot, and no coordinator has acted on it.
        s.wait_node("mute-2", "Staged", "Paused").await?;
        s.run_pod("batch", "mute-1", json!({"annotations": {"karpenter.sh/do-not-disrupt": "true"}})).await?;
        s.annotate(Kind::Node, "mute-2", "bootc.dev/skip", Some("true")).await?;
        edit(s, "mute", json!({"rollout": {"paused": false}})).await?;
        s.wait_node("mute-1", "Staged", "BlockingPod").await?;
        s.coordinator().stop().await?;
        s.delete(Kind::Pod, "batch").await?;
        s.wait_node("mute-1", "Staged", "WaitingForSlot").await?;
        s.machine("mute-1")?.stop_agent().await?;
        s.annotate(Kind::Node, "mute-2", "bootc.dev/skip", None).await?;
        s.wait_node("mute-2", "Staged", "WaitingForSlot").await?;
        s.coordinator().start().await?;

        wait_updated(s, "mute-2", &v2).await?;
        let history = s.history().await?;
        let (offered, _) = grants(&history, "mute-1").into_iter().next().context("mute-1 had no offer")?;
        assert!(offered < grants(&history, "mute-2")[0].0);
        assert!(versions(&history, "mute-1").all(|(_, node)| !node.is_cordoned()));

        s.machine("mute-1")?.start_agent().await?;
        assert_eq!(failures(&s.wait_rolled_out("mute", &v2).await?), []);
        Ok(())
    });
}

#[test]
fn the_coordinator_is_evicted_from_its_own_node_and_its_successor_keeps_the_grant() {
    scenario(Options { coordinator_in_cluster: true, ..Options::with_nodes(3) }, async |s| {
        let (mut homes, others): (Vec<_>, Vec<_>) =
            s.machines().all().into_iter().partition(|machine| machine.coordinator().is_some());
        let home = homes.pop().context("the coordinator runs nowhere")?;
        let hold_others = |held| others.iter().try_for_each(|it| it.host().set_faults(|it| it.hold_pulls = held));
        hold_others(true)?;
        set_volumes(s, home.name(), &["stuck"], &[]).await?;
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({})).await?;
        s.wait_node(home.name(), "Draining", "WaitingForVolumes").await?;
        let slot = held_slot(s, home.name()).await?;

        until("the coordinator to leave", async || Ok(home.coordinator().is_none())).await?;
        hold_others(false)?;
        wait_progress(s, POOL, &["2 staged"]).await?;
        assert_eq!(held_slot(s, home.name()).await?.uid(), slot.uid());

        set_volumes(s, home.name(), &[], &[]).await?;
        s.wait_rolled_out(POOL, &v2).await?;
        let history = s.history().await?;
        assert!(history.evictions(home.name()).any(|(_, pod)| pod.starts_with("bootc-system/bootc-coordinator")));
        for machine in s.machines().all() {
            assert_eq!((s.booted(machine.name())?.as_str(), history.reboots(machine.name())), ("v2", 1));
        }
        Ok(())
    });
}
