//! `kubectl bootc cleanup`, for a product that was removed before its pools.

use testbed::karpenter::ClaimSpec;

use crate::{install::shell::*, support::*};

const CLEANUP: &str = "kubectl bootc cleanup";
const DO_NOT_REPAIR: &str = "karpenter.sh/do-not-repair";

/// How many writes the administrator has asked for.
fn writes(s: &Scenario) -> Result<usize> {
    let log = std::fs::read_to_string(s.control_plane().audit_log())?;
    let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let is_write = |event: &Value| !["get", "list", "watch"].iter().any(|verb| event["verb"] == *verb);
    Ok(events.filter(|event| event["user"]["username"] == "admin" && is_write(event)).count())
}

#[test]
fn cleanup_undoes_a_drain_that_the_product_was_removed_in() {
    scenario(Options { karpenter: true, ..Options::with_nodes(1) }, async |s| {
        let (shell, karpenter) = (Shell::of(s).await?, s.karpenter()?);
        karpenter.join(ClaimSpec::new(NodeSpec::new("claimed"))).await?;
        karpenter.wait_for("claimed", "Initialized").await?;
        let claim = karpenter.claim_name("claimed")?;
        // It writes as the administrator, whose writes are counted below.
        karpenter.stop();
        s.annotate(Kind::Node, "claimed", DO_NOT_REPAIR, Some("false")).await?;
        for node in ["claimed", "node-1"] {
            s.block_drain(node).await?;
        }
        s.patch(Kind::Node, "node-1", json!({"spec": {"unschedulable": true}})).await?;
        let login = Credentials::new("robot", "password").auth_json(s.registry().address());
        s.create(Kind::Secret, json!({"metadata": {"name": "pull"}, "stringData": {".dockerconfigjson": login}}))
            .await?;
        let spec = json!({"rollout": {"maxUnavailable": 2}, "pullSecretRef": {"name": "pull", "namespace": NAMESPACE}});
        s.create_pool(&s.push("v2").await?.reference(), spec).await?;
        for node in ["claimed", "node-1"] {
            s.wait_node(node, "Draining", "PDBBlocked").await?;
        }
        assert!(s.get(Kind::Claim, &claim).await?.traces().contains(&DO_NOT_REPAIR));

        let error = shell.refusal(CLEANUP).await?;
        assert!(error.contains("would race this") && error.contains("--force"), "{error}");
        s.coordinator().stop().await?;
        assert!(shell.refusal(CLEANUP).await?.contains("still running (bootc-agent-"));

        // The agents' pods stay, so that it takes --force.
        for machine in s.machines().all() {
            machine.stop_agent().await?;
        }
        s.delete(Kind::Pool, POOL).await?;
        let before = (writes(s)?, s.list(Kind::Slot).await?);
        let plan = shell.run(&format!("{CLEANUP} --dry-run")).await?;
        assert_eq!((writes(s)?, s.list(Kind::Slot).await?), before);
        assert!(plan.contains("would refuse without --force"), "{plan}");

        let done = shell.run(&format!("{CLEANUP} --force")).await?;
        for step in [
            "uncordon and restore nodes/claimed",
            "restore nodes/node-1",
            &format!("restore nodeclaims/{claim}"),
            "delete leases/workers-slot-0",
            "delete leases/workers-slot-1",
            "delete leases/bootc-coordinator",
            "delete configmaps/bootc-targets",
            "delete secrets/bootc-pull-secrets",
            "remove our finalizer from bootcnodepools/workers",
        ] {
            assert!(plan.lines().any(|line| line == format!("{step} (dry run)")), "{step}: {plan}");
            assert!(done.lines().any(|line| line == step), "{step}: {done}");
        }
        s.wait_gone(Kind::Pool, POOL).await?;
        let claimed = s.get(Kind::Node, "claimed").await?;
        assert_eq!((claimed.traces(), claimed.annotation(DO_NOT_REPAIR)), (vec![DO_NOT_REPAIR], Some("false")));
        assert_eq!(s.get(Kind::Node, "node-1").await?.traces(), ["a cordon"]);
        assert_eq!(s.get(Kind::Claim, &claim).await?.traces(), [""; 0]);
        assert!(s.find(Kind::Secret, "pull").await?.is_some());

        shell.run("kubectl delete daemonset bootc-agent --namespace bootc-system --cascade=foreground").await?;
        assert!(shell.run(CLEANUP).await?.contains("Nothing of bootc-rollout's is left"));

        // What it could not reach does no harm: the staged image is locked, and a reboot drops it.
        s.machine("node-1")?.reboot().await?;
        assert_eq!(s.booted("node-1")?, "v1");
        assert!(s.host_status("node-1")?["staged"].is_null());
        assert!(!s.machine("node-1")?.host().root().join("run/bootc-rollout").exists());
        Ok(())
    });
}
