//! What a NodeClaim tells us, and what we do when it is odd, unreadable or of a kind that is not served.

use std::time::Duration;

use testbed::karpenter::install_crds;

use crate::{autoscalers::autoscaling::*, autoscalers::written_claims::*, support::*};

#[test]
fn a_node_that_expires_too_soon_is_not_started_and_a_drifted_one_goes_last() {
    scenario(with_karpenter(&[]), async |s| {
        let karpenter = s.karpenter()?;
        // Longer than either default timeout, but shorter than the two together.
        let expiring = claim("a-expiring").expire_after(Duration::from_secs(45 * 60));
        launch(s, [expiring, claim("b-drifted").in_node_pool("edited")]).await?;
        karpenter.drift("edited").await?;
        karpenter.wait_for("b-drifted", "Drifted").await?;
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({"rollout": {"maxUnavailable": 0}})).await?;
        s.wait_node("b-drifted", "Staged", "WaitingForSlot").await?;
        launch(s, [claim("c-latest").expire_after(Duration::from_secs(2 * 3600))]).await?;
        s.wait_node("c-latest", "Staged", "WaitingForSlot").await?;

        set_cap(s, POOL, 1).await?;
        s.wait_node("b-drifted", "UpToDate", "RunsTarget").await?;
        ensure_says(&wait_deferred(s, "a-expiring", "ExpiresSoon").await?, &karpenter.claim_name("a-expiring")?)?;
        s.edit_pool(json!({"rollout": {"drainTimeoutSeconds": 600, "rebootTimeoutSeconds": 600}})).await?;
        s.wait_rolled_out(POOL, &v2).await?;

        let history = s.history().await?;
        let slots = history.versions(promises::Kind::Lease).map(|(_, lease, _)| lease);
        let slots = slots.filter(|lease| lease["metadata"]["labels"]["bootc.dev/pool-uid"].is_string());
        let mut turns: Vec<_> = slots.map(|slot| &slot["spec"]["holderIdentity"]).collect();
        turns.dedup();
        assert_eq!(turns, ["c-latest", "b-drifted", "a-expiring"]);
        Ok(())
    });
}

#[test]
fn an_odd_claim_defers_its_own_node_at_most_and_says_why() {
    let nodes = ["malformed", "statusless", "unfamiliar", "unreasoned"].map(NodeSpec::new).into();
    scenario(Options { nodes, ..Options::default() }, async |s| {
        serve_any_claim(s).await?;
        let malformed = adopt(s, "malformed", json!({"spec": {"expireAfter": "a fortnight"}})).await?;
        let statusless = s.create(Kind::Claim, json!({"metadata": {"name": "bare"}})).await?;
        set_owner(s, "statusless", statusless.name(), statusless.uid()).await?;
        let spec = json!({"future": {"field": [1]}, "startupTaints": [{"key": "example.com/no-effect"}]});
        let unfamiliar = adopt(s, "unfamiliar", json!({"spec": spec})).await?;
        let registered = json!({"type": "Registered", "status": "True"});
        let conditions = json!([registered, {"type": "Future", "status": "True", "future": 1}, {}]);
        s.patch_status(Kind::Claim, unfamiliar.name(), json!({"future": true, "conditions": conditions})).await?;
        let unreasoned = adopt(s, "unreasoned", json!({})).await?;
        let conditions = json!([registered, {"type": "DisruptionReason", "status": "True"}]);
        s.patch_status(Kind::Claim, unreasoned.name(), json!({"conditions": conditions})).await?;

        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({})).await?;
        s.wait_node("unfamiliar", "UpToDate", "RunsTarget").await?;
        for (node, reason, words) in [
            ("malformed", "NodeClaimUnknown", "a fortnight"),
            ("statusless", "WaitingForRegistration", "registered"),
            ("unreasoned", "AutoscalerSignal", unreasoned.name()),
        ] {
            ensure_says(&wait_deferred(s, node, reason).await?, words)?;
            assert_eq!(grants(&s.history().await?, node), 0, "{node}");
        }

        s.patch(Kind::Claim, malformed.name(), json!({"spec": {"expireAfter": "336h"}})).await?;
        for (claim, node) in [(&statusless, "statusless"), (&unreasoned, "unreasoned")] {
            s.patch_status(Kind::Claim, claim.name(), json!({"nodeName": node, "conditions": [registered]})).await?;
        }
        set_cap(s, POOL, 3).await?;
        s.wait_rolled_out(POOL, &v2).await?;
        for log in s.machines().all().iter().map(Machine::agent_log_file).chain([s.coordinator().log_file()]) {
            assert!(!std::fs::read_to_string(&log)?.contains("panicked"), "{}", log.display());
        }
        ensure_claims_are_clean(s).await
    });
}

#[test]
fn a_claim_that_cannot_be_read_is_unknown_and_never_absent() {
    scenario(Options { proxy_agents: true, ..with_karpenter(&[]) }, async |s| {
        launch(s, [claim("a")]).await?;
        s.block_drain("a").await?;
        let machine = s.machine("a")?;
        let proxy = machine.api_proxy().context("no proxy")?;
        let refuse = |status| {
            proxy.fail_matching(status, "/nodeclaims");
            proxy.cut_watches();
        };
        refuse(StatusCode::FORBIDDEN);
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({})).await?;
        // Discovery still lists the kind, so the 404 does not come from the API server.
        for status in [StatusCode::FORBIDDEN, StatusCode::GATEWAY_TIMEOUT, StatusCode::NOT_FOUND] {
            proxy.fail_matching(status, "/nodeclaims");
            let code = format!("HTTP {}", status.as_u16());
            s.wait(Kind::Node, "a", &code, |node| node.ours("message").contains(&code)).await?;
            wait_deferred(s, "a", "NodeClaimUnknown").await?;
        }
        assert_eq!(grants(&s.history().await?, "a"), 0);

        proxy.heal();
        s.wait_node("a", "Draining", "PDBBlocked").await?;
        refuse(StatusCode::FORBIDDEN);
        wait_deferred(s, "a", "NodeClaimUnknown").await?;

        proxy.heal();
        s.unblock_drain("a").await?;
        s.wait_rolled_out(POOL, &v2).await?;
        ensure_claims_are_clean(s).await
    });
}

#[test]
fn the_kind_may_arrive_and_vanish_and_so_may_the_claim_of_a_draining_node() {
    scenario(Options::with_nodes(1), async |s| {
        set_owner(s, "node-1", "long-gone", "no-such-uid").await?;
        s.block_drain("node-1").await?;
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({})).await?;
        s.wait_node("node-1", "Draining", "PDBBlocked").await?;

        install_crds(&s.client()).await?;
        ensure_says(&wait_deferred(s, "node-1", "NodeClaimMissing").await?, "long-gone")?;
        let claim = adopt(s, "node-1", json!({})).await?;
        s.wait_node("node-1", "Draining", "PDBBlocked").await?;
        assert_eq!(marks(&claim_of(s, "node-1").await?), [DO_NOT_DISRUPT, DO_NOT_REPAIR]);
        s.delete(Kind::Claim, claim.name()).await?;
        ensure_says(&wait_deferred(s, "node-1", "NodeClaimMissing").await?, claim.name())?;

        s.unblock_drain("node-1").await?;
        s.delete(Kind::Crd, "nodeclaims.karpenter.sh").await?;
        s.wait_rolled_out(POOL, &v2).await?;
        assert_eq!(marks(&s.get(Kind::Node, "node-1").await?), [""; 0]);
        let coordinator = s.coordinator().daemon().context("no coordinator runs")?;
        until("the coordinator to be ready", async || Ok(coordinator.probe("/readyz").await?.is_success())).await
    });
}
