//! The annotations that keep autoscalers away: who gets which, when, and what they go back to.

use std::{cell::Cell, time::Instant};

use kube::api::{Patch, PatchParams};

use crate::{autoscalers::autoscaling::*, support::*};

const ON: Option<&str> = Some("true");
const OFF: Option<&str> = Some("false");

fn protections(object: &Object) -> [Option<&str>; 3] {
    [DO_NOT_DISRUPT, DO_NOT_REPAIR, SCALE_DOWN_DISABLED].map(|key| object.annotation(key))
}

#[test]
fn only_a_slot_holder_is_protected_and_from_its_own_autoscaler() {
    scenario(with_karpenter(&["plain"]), async |s| {
        launch(s, [claim("owned")]).await?;
        let nodes = [("owned", [ON, ON, None]), ("plain", [None, None, ON])];
        for (node, _) in nodes {
            s.block_drain(node).await?;
        }
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({"rollout": {"maxUnavailable": 0}})).await?;
        for (node, _) in nodes {
            wait_deferred(s, node, "WaitingForSlot").await?;
        }
        ensure_claims_are_clean(s).await?;

        set_cap(s, POOL, 2).await?;
        for (node, expected) in nodes {
            assert_eq!(protections(&s.wait_node(node, "Draining", "PDBBlocked").await?), expected);
        }
        assert_eq!(protections(&claim_of(s, "owned").await?), [ON, ON, None]);

        // Without its protection a node is given back, and tries again later.
        for (node, key) in [("owned", DO_NOT_REPAIR), ("plain", SCALE_DOWN_DISABLED)] {
            s.annotate(Kind::Node, node, key, None).await?;
            let stood_down = |(_, version, _): (_, &Value, _)| {
                let version = Object(version.clone());
                version.ours("phase") == "Staged" && version.ours("reason") == "ProtectionRemoved"
            };
            until("the node to stand down", async || Ok(s.history().await?.node(node).any(stood_down))).await?;
            s.unblock_drain(node).await?;
        }
        s.wait_rolled_out(POOL, &v2).await?;

        let history = s.history().await?;
        for (node, _) in nodes {
            assert_eq!(marks(&s.get(Kind::Node, node).await?), [""; 0]);
            let versions: Vec<_> = history.node(node).map(|(_, version, _)| Object(version.clone())).collect();
            for version in versions.iter().filter(|it| ["Staging", "Staged", "UpToDate"].contains(&it.ours("phase"))) {
                assert_eq!(marks(version), [""; 0], "{version:?}");
            }
            let protected = versions.iter().position(|version| protections(version).contains(&ON));
            assert!(protected.is_some() && protected < versions.iter().position(Object::is_cordoned), "{node}");
        }
        ensure_claims_are_clean(s).await
    });
}

#[test]
fn each_annotation_on_each_object_goes_back_to_its_own_earlier_value() {
    scenario(with_karpenter(&["plain-off", "plain-on"]), async |s| {
        launch(s, ["preset", "changed"].map(claim)).await?;
        let (preset, changed) = (claim_name(s, "preset").await?, claim_name(s, "changed").await?);
        for (kind, name, key, value) in [
            (Kind::Node, "preset", DO_NOT_DISRUPT, ON),
            (Kind::Node, "preset", DO_NOT_REPAIR, OFF),
            (Kind::Claim, &preset, DO_NOT_DISRUPT, OFF),
            (Kind::Claim, &preset, DO_NOT_REPAIR, ON),
            (Kind::Claim, &changed, DO_NOT_DISRUPT, OFF),
            (Kind::Node, "plain-off", SCALE_DOWN_DISABLED, OFF),
            (Kind::Node, "plain-on", SCALE_DOWN_DISABLED, ON),
        ] {
            s.annotate(kind, name, key, value).await?;
        }
        s.patch(Kind::Node, "preset", json!({"spec": {"unschedulable": true}})).await?;
        s.machine("changed")?.hold_status(true);
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({"rollout": {"maxUnavailable": 4}})).await?;

        s.wait_node("changed", "Verifying", "WaitingForReady").await?;
        s.annotate(Kind::Node, "changed", DO_NOT_REPAIR, Some("theirs")).await?;
        s.annotate(Kind::Claim, &changed, DO_NOT_DISRUPT, None).await?;
        s.machine("changed")?.hold_status(false);
        s.wait_rolled_out(POOL, &v2).await?;

        for (kind, name, expected) in [
            (Kind::Node, "preset", [ON, OFF, None]),
            (Kind::Claim, &preset, [OFF, ON, None]),
            (Kind::Node, "changed", [None, Some("theirs"), None]),
            (Kind::Claim, &changed, [None; 3]),
            (Kind::Node, "plain-off", [None, None, OFF]),
            (Kind::Node, "plain-on", [None, None, ON]),
        ] {
            let object = s.get(kind, name).await?;
            assert_eq!((protections(&object), object.ours("claim-record")), (expected, ""), "{name}");
        }
        assert!(s.get(Kind::Node, "preset").await?.is_cordoned());
        Ok(())
    });
}

/// The node joins gated, because lifting the gate is our only write to the list of taints.
#[test]
fn a_competing_writer_loses_no_taint_and_no_annotation() {
    scenario(with_karpenter(&[]), async |s| {
        let claim = s.karpenter()?.join(claim("a").gated()).await?;
        let done = Cell::new(false);
        let updates = async {
            let v2 = s.push("v2").await?;
            s.create_pool(&v2.reference(), json!({})).await?;
            s.wait_rolled_out(POOL, &v2).await?;
            s.wait(Kind::Node, "a", "its admission", |node| !node.is_gated()).await?;
            for version in 3..10 {
                let image = s.push(&format!("v{version}")).await?;
                s.edit_pool(json!({"image": {"ref": image.reference()}})).await?;
                s.wait_rolled_out(POOL, &image).await?;
                if agent_met_a_conflict(s)? {
                    done.set(true);
                    return Ok(());
                }
            }
            anyhow::bail!("the writers never collided")
        };
        tokio::try_join!(updates, compete(s, Kind::Node, "a", &done), compete(s, Kind::Claim, &claim, &done))?;
        let node = s.get(Kind::Node, "a").await?;
        assert!(marks(&node).is_empty() && !node.is_gated(), "{node:?}");
        ensure_claims_are_clean(s).await
    });
}

/// Counts up in an annotation and, on a Node, in a taint. Fails if either is ever not as it left them.
async fn compete(s: &Scenario, kind: Kind, name: &str, done: &Cell<bool>) -> Result<()> {
    const KEY: &str = "example.com/rival";
    let mut written: Option<String> = None;
    let mut count = 0;
    while !done.get() {
        let burst = Instant::now();
        for _ in 0..5 {
            let object = s.get(kind, name).await?;
            ensure!(object.annotation(KEY) == written.as_deref(), "an annotation on {name} was lost");
            count += 1;
            let version = &object["metadata"]["resourceVersion"];
            let mut patch = json!({"metadata": {"resourceVersion": version, "annotations": {KEY: count.to_string()}}});
            if kind == Kind::Node {
                let mut taints = object["spec"]["taints"].as_array().cloned().unwrap_or_default();
                let own = taints.extract_if(.., |taint| taint["key"] == KEY).next().unwrap_or_default();
                ensure!(own["value"].as_str() == written.as_deref(), "a taint on {name} was lost");
                taints.push(json!({"key": KEY, "value": count.to_string(), "effect": "PreferNoSchedule"}));
                patch["spec"]["taints"] = json!(taints);
            }
            match s.api(kind).patch(name, &PatchParams::default(), &Patch::Merge(patch)).await {
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                answer => written = answer.map(|_| Some(count.to_string()))?,
            }
        }
        // Pauses that grow with the machine's load leave the agent room for a write.
        tokio::time::sleep(burst.elapsed() * 3).await;
    }
    Ok(())
}

fn agent_met_a_conflict(s: &Scenario) -> Result<bool> {
    let log = std::fs::read_to_string(s.control_plane().audit_log())?;
    Ok(log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()).any(|event| {
        event["user"]["username"] == format!("system:serviceaccount:{NAMESPACE}:bootc-agent")
            && event["objectRef"]["resource"] == "nodes"
            && event["responseStatus"]["code"] == 409
    }))
}
