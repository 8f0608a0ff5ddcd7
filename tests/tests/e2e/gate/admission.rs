//! Which nodes lose the startup taint, and when.

use testbed::karpenter::Write;

use crate::gate::joining::*;
use crate::support::*;

const UNREGISTERED: &str = "karpenter.sh/unregistered";

#[test]
fn a_stale_node_updates_before_admission_and_a_current_one_needs_no_coordinator() {
    scenario(cluster_of([]), async |s| {
        let v2 = s.push("v2").await?;
        s.create_pool(&s.registry().tagged("v2"), json!({})).await?;
        s.wait_rolled_out(POOL, &v2).await?;

        s.coordinator().stop().await?;
        s.machines().add(NodeSpec::new("stale").gated()).await?;
        s.machines().add(NodeSpec::new("current").image("v2").gated()).await?;
        wait_admitted(s, "current").await?;
        assert!(s.wait_node("stale", "Staged", "WaitingForSlot").await?.is_gated());

        s.coordinator().start().await?;
        wait_admitted(s, "stale").await?;
        assert_eq!(s.booted("stale")?, "v2");
        let history = s.history().await?;
        assert_admitted_as_it_came(&history, "current", "v2");
        assert_updated_at_the_gate(&history, "stale", "v2");
        Ok(())
    });
}

#[test]
fn the_taint_stays_until_a_current_node_is_ready_readable_and_in_a_pool() {
    let names = ["unready", "unreadable", "stray"];
    scenario(cluster_of(names.map(|name| NodeSpec::new(name).gated())), async |s| {
        set_role(s, "stray", "none").await?;
        let unready = s.machine("unready")?;
        unready.hold_status(true);
        let not_ready = json!({"conditions": [{"type": "Ready", "status": "False", "reason": "KubeletNotReady"}]});
        s.patch_status(Kind::Node, "unready", not_ready).await?;
        let unreadable = s.machine("unreadable")?;
        unreadable.stop_agent().await?;
        unreadable.host().set_faults(|faults| faults.status_fails = true)?;
        unreadable.start_agent().await?;
        s.create_pool(&s.push("v1").await?.reference(), json!({})).await?;

        assert!(s.wait_node("unready", "UpToDate", "WaitingForReady").await?.is_gated());
        let in_pool = |node: &Object| node.ours("pool") == POOL && node.ours("reason") == "HostUnreadable";
        assert!(s.wait(Kind::Node, "unreadable", "HostUnreadable", in_pool).await?.is_gated());
        let stray = s.wait_node("stray", "Unmanaged", "NoPool").await?;
        assert!(stray.is_gated() && stray.ours("message").contains("Label the node for a pool"), "{stray:?}");

        unready.hold_status(false);
        unreadable.host().set_faults(|faults| faults.status_fails = false)?;
        set_role(s, "stray", "worker").await?;
        for node in names {
            wait_admitted(s, node).await?;
            assert_admitted_as_it_came(&s.history().await?, node, "v1");
        }
        Ok(())
    });
}

#[test]
fn a_taint_added_later_or_with_another_effect_is_never_lifted() {
    let mut no_execute = NodeSpec::new("no-execute").gated();
    no_execute.taints[0].effect = "NoExecute".to_owned();
    let nodes = [NodeSpec::new("never-gated"), NodeSpec::new("once-gated").gated(), no_execute];
    scenario(Options { karpenter: true, ..cluster_of(nodes) }, async |s| {
        s.create_pool(&s.push("v1").await?.reference(), json!({"rollout": {"maxUnavailable": "100%"}})).await?;
        s.karpenter()?.launch(gated_claim("claimed", "v1")).await?;
        s.karpenter()?.wait_for("claimed", "Initialized").await?;
        for node in ["never-gated", "once-gated", "claimed"] {
            wait_admitted(s, node).await?;
            s.taint(node, GATE_TAINT, Some("NoSchedule")).await?;
        }

        // A whole update, with the agent's restart, is every chance to mistake the taint for the gate.
        let v2 = s.push("v2").await?;
        s.edit_pool(json!({"image": {"ref": v2.reference()}})).await?;
        s.wait_rolled_out(POOL, &v2).await?;
        let history = s.history().await?;
        for node in ["never-gated", "once-gated", "claimed", "no-execute"] {
            assert!(s.wait_node(node, "UpToDate", "RunsTarget").await?.is_gated(), "{node}");
            assert_eq!(lanes_of(&history, node), ["slot"], "{node}");
        }
        Ok(())
    });
}

#[test]
fn nothing_is_lifted_or_rebooted_before_karpenter_has_registered_the_node() {
    scenario(Options { karpenter: true, ..cluster_of([]) }, async |s| {
        let karpenter = s.karpenter()?;
        s.create_pool(&s.push("v2").await?.reference(), json!({})).await?;
        let [current, stripped] = ["current", "stripped"].map(|node| karpenter.hold(Write::Registered, node));
        karpenter.launch(gated_claim("current", "v2")).await?;
        karpenter.launch(gated_claim("stripped", "v1")).await?;
        stripped.reached().await?;
        s.taint("stripped", GATE_TAINT, None).await?;

        assert!(s.wait_node("current", "UpToDate", "WaitingForRegistration").await?.is_gated());
        s.wait_node("stripped", "Staged", "WaitingForRegistration").await?;
        current.release();
        karpenter.wait_for("current", "Initialized").await?;
        assert_eq!(lanes_of(&s.history().await?, "stripped"), [""; 0]);

        // After a crash Karpenter patches the Node once more, which brings back the taint that was removed too early.
        karpenter.stop();
        stripped.release();
        karpenter.start()?;
        karpenter.wait_for("stripped", "Initialized").await?;
        wait_admitted(s, "stripped").await?;
        let history = s.history().await?;
        assert_admitted_as_it_came(&history, "current", "v2");
        assert_updated_at_the_gate(&history, "stripped", "v2");
        Ok(())
    });
}

/// The test plays Karpenter itself, because the real one would register each node before its agent had seen it.
#[test]
fn a_taint_that_arrives_only_with_registration_is_the_gate() {
    let nodes = [NodeSpec::new("stale").taint(UNREGISTERED), NodeSpec::new("no-hint").image("v2")];
    scenario(Options { karpenter_crds: true, ..cluster_of(nodes) }, async |s| {
        s.create_pool(&s.push("v2").await?.reference(), json!({})).await?;
        s.wait_node("stale", "Staged", "WaitingForRegistration").await?;
        s.wait_node("no-hint", "UpToDate", "RunsTarget").await?;

        for (node, phase) in [("stale", "Staged"), ("no-hint", "UpToDate")] {
            let taints = json!([{"key": GATE_TAINT, "effect": "NoSchedule"}]);
            let class = json!({"group": "testbed.bootc.dev", "kind": "SimulatedNodeClass", "name": "default"});
            let spec = json!({"nodeClassRef": class, "requirements": [], "startupTaints": taints});
            let claim = s.create(Kind::Claim, json!({"metadata": {"name": node}, "spec": spec})).await?;
            let owner = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "name": node, "uid": claim.uid()});
            s.patch(Kind::Node, node, json!({"metadata": {"ownerReferences": [owner]}, "spec": {"taints": taints}}))
                .await?;
            assert!(s.wait_node(node, phase, "WaitingForRegistration").await?.is_gated());

            let now = jiff::Timestamp::now().strftime("%FT%TZ").to_string();
            let registered =
                json!({"type": "Registered", "status": "True", "reason": "Registered", "lastTransitionTime": now});
            s.patch_status(Kind::Claim, node, json!({"nodeName": node, "conditions": [registered]})).await?;
            wait_admitted(s, node).await?;
        }
        let history = s.history().await?;
        assert_updated_at_the_gate(&history, "stale", "v2");
        assert_admitted_as_it_came(&history, "no-hint", "v2");
        Ok(())
    });
}
