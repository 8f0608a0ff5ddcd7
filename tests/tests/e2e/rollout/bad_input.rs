//! Mistakes in pools and on hosts: each is named, disturbs nobody, and clears once it is corrected.

use crate::{rollout::evidence::*, support::*};

/// A pool and its one node.
struct Mistake {
    name: &'static str,
    wrong: Value,
    reason: &'static str,
    /// What the message must have in it.
    cause: String,
    /// An edit of the spec, if that is the cure.
    right: Value,
}

fn mistakes(s: &Scenario, good: &Image) -> Vec<Mistake> {
    let image = |reference: &str| json!({"image": {"ref": reference}});
    let cap = |cap: Value| json!({"rollout": {"maxUnavailable": cap}});
    let selector = |expressions: Value| json!({"nodeSelector": {"matchExpressions": expressions}});
    let elsewhere = json!({"pullSecretRef": {"name": "pull", "namespace": "default"}});
    let unpushed = format!("{}@{}", good.repository, ImageSpec::new("unpushed").digest());
    let (good, nothing) = (image(&good.reference()), json!({}));
    let mistake = |name, wrong, reason, cause: &str, right: &Value| Mistake {
        name,
        wrong,
        reason,
        cause: cause.to_owned(),
        right: right.clone(),
    };
    vec![
        mistake("unqualified", image("myos:latest"), "InvalidSpec", "myos:latest", &good),
        mistake("malformed", image(&s.registry().tagged("not a tag")), "InvalidSpec", "not a tag", &good),
        mistake(
            "selector",
            selector(json!([{"key": "pool", "operator": "Near"}])),
            "InvalidSpec",
            "Near",
            &selector(Value::Null),
        ),
        mistake("cap", cap(json!("many")), "InvalidSpec", "maxUnavailable", &cap(json!(1))),
        mistake("no-secret", secret_ref("absent"), "SecretError", "bootc-system/absent", &nothing),
        mistake("far-secret", elsewhere, "SecretError", "--pull-secret-namespaces", &json!({"pullSecretRef": null})),
        mistake("no-tag", image(&s.registry().tagged("later")), "TagResolutionError", "os:later", &nothing),
        mistake("no-image", image(&unpushed), "NodeDegraded", "StagingFailed", &good),
    ]
}

#[test]
fn a_mistake_in_a_pool_is_named_and_harms_no_other() {
    let names =
        ["unqualified", "malformed", "selector", "cap", "no-secret", "far-secret", "no-tag", "no-image", "fine"];
    scenario(cluster_of(names.map(loner)), async |s| {
        let v2 = s.push("v2").await?;
        let mistakes = mistakes(s, &v2);
        for Mistake { name, wrong, .. } in &mistakes {
            let reference = wrong["image"]["ref"].as_str().map_or(v2.reference(), str::to_owned);
            create_pool_for(s, name, &reference, wrong.clone()).await?;
        }
        for Mistake { name, reason, cause, .. } in &mistakes {
            let pool = wait_says(s, name, "Degraded", reason, cause).await?;
            assert_eq!(["Degraded", "Ready"].map(|kind| &pool.condition(kind)["status"]), ["True", "False"], "{name}");
        }

        create_pool_for(s, "fine", &v2.reference(), json!({})).await?;
        s.wait_rolled_out("fine", &v2).await?;
        let history = s.history().await?;
        for Mistake { name, reason, .. } in &mistakes {
            ensure_undisturbed(&history, name)?;
            ensure!(*reason == "NodeDegraded" || history.phases(name).is_empty(), "{name} was adopted");
        }

        put_secret(s, "absent", &Credentials::new("user", "password")).await?;
        s.registry().set_tag("later", &v2).await?;
        for Mistake { name, right, .. } in &mistakes {
            edit(s, name, right.clone()).await?;
        }
        for Mistake { name, .. } in &mistakes {
            s.wait_rolled_out(name, &v2).await?;
            s.wait_condition(name, "Degraded", "Healthy").await?;
            assert_eq!(s.booted(name)?, "v2", "{name}");
        }
        Ok(())
    });
}

#[test]
fn a_host_that_cannot_be_updated_is_named_while_the_rest_go_on() {
    let cases = [
        ("no-bootc", "NotBootcHost", "bootc"),
        ("layered", "LayeredPackages", "layered packages"),
        ("garbled", "HostUnreadable", "bootc status"),
        ("failing", "HostUnreadable", "Input/output error"),
        ("record", "RecordUnreadable", "bootc.dev/record"),
    ];
    let mut nodes = cases.map(|(name, ..)| node_in(POOL, name));
    (nodes[0].host.no_bootc, nodes[1].host.layered_packages) = (true, true);
    scenario(cluster_of(nodes.into_iter().chain([node_in(POOL, "sound"), loner("other")])), async |s| {
        let (v1, v2) = (s.push("v1").await?, s.push("v2").await?);
        create_pool_for(s, POOL, &v1.reference(), json!({"rollout": {"maxUnavailable": "100%"}})).await?;
        s.wait_node("record", "UpToDate", "RunsTarget").await?;
        set_faults(s, "garbled", |faults| faults.status_output = Some("{\"status\": [".into()))?;
        set_faults(s, "failing", |faults| faults.status_fails = true)?;
        s.annotate(Kind::Node, "record", "bootc.dev/record", Some("{damaged")).await?;
        for (name, reason, cause) in cases {
            let node = s.wait(Kind::Node, name, reason, |node| node.ours("reason") == reason).await?;
            assert!(node.ours("message").contains(cause), "{node:?}");
        }

        s.edit_pool(json!({"image": {"ref": v2.reference()}})).await?;
        create_pool_for(s, "other", &v2.reference(), json!({})).await?;
        s.wait_rolled_out("other", &v2).await?;
        let progress = "1/6 updated; 0 pending, 0 staging, 0 staged, 0 rebooting, 5 degraded";
        let pool = wait_says(s, POOL, "UpToDate", "RolloutInProgress", progress).await?;
        assert_eq!(pool.condition("Degraded")["reason"], "NodeDegraded");
        assert_eq!(pool["status"]["degradedCount"], 5);
        let history = s.history().await?;
        for (name, ..) in cases {
            ensure_undisturbed(&history, name)?;
            ensure!(pulls(s, name)?.is_empty(), "{name} pulled an image");
        }

        s.machine("no-bootc")?.host().set_bootc_installed(true)?;
        s.machine("layered")?.host().set_layered_packages(false)?;
        set_faults(s, "garbled", |faults| faults.status_output = None)?;
        set_faults(s, "failing", |faults| faults.status_fails = false)?;
        s.annotate(Kind::Node, "record", "bootc.dev/record", None).await?;
        s.wait_rolled_out(POOL, &v2).await?;
        s.wait_condition(POOL, "Degraded", "Healthy").await.map(drop)
    });
}

#[test]
fn damaged_or_missing_targets_make_a_node_wait_and_are_written_again() {
    scenario(Options::with_nodes(1), async |s| {
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), no_slots()).await?;
        wait_staged(s, "node-1", &v2).await?;
        let damage =
            async || s.patch(Kind::ConfigMap, "bootc-targets", json!({"data": {"targets.json": "{damaged"}})).await;

        s.coordinator().stop().await?;
        damage().await?;
        assert_eq!(wait_message(s, "node-1", "bootc-targets is damaged").await?.ours("reason"), "TargetsUnreadable");
        s.delete(Kind::ConfigMap, "bootc-targets").await?;
        let node = wait_message(s, "node-1", "bootc-targets is missing").await?;
        assert_eq!([node.ours("pool"), node.ours("staged-image")], [POOL, &v2.reference()]);
        s.coordinator().start().await?;
        s.wait_node("node-1", "Staged", "WaitingForSlot").await?;

        damage().await?;
        s.wait(Kind::ConfigMap, "bootc-targets", "its repair", |targets| {
            targets["data"]["targets.json"].as_str().is_some_and(|text| text.contains(&v2.digest))
        })
        .await?;
        ensure_undisturbed(&s.history().await?, "node-1")?;

        s.edit_pool(json!({"rollout": null})).await?;
        s.wait_rolled_out(POOL, &v2).await?;
        assert_eq!(pulls(s, "node-1")?, [v2.reference()]);
        Ok(())
    });
}
