//! What lies staged on a host while it waits, and what becomes of its pulls.

use simhost::HostEventKind;

use crate::{rollout::evidence::*, support::*};

/// The name of the image that is staged and locked, if there is one.
fn locked(s: &Scenario, node: &str) -> Result<Option<String>> {
    let staged = &s.host_status(node)?["staged"];
    Ok(staged["image"]["version"].as_str().filter(|_| staged["downloadOnly"] == true).map(str::to_owned))
}

async fn wait_locked(s: &Scenario, node: &str, name: &str) -> Result<()> {
    until(&format!("{name} to be locked on {node}"), async || Ok(locked(s, node)?.as_deref() == Some(name))).await
}

async fn wait_pulls(s: &Scenario, node: &str, count: usize) -> Result<()> {
    until(&format!("pull {count} on {node}"), async || Ok(pulls(s, node)?.len() >= count)).await
}

async fn by_hand(s: &Scenario, node: &str, argv: &[&str]) -> Result<()> {
    let output = s.machine(node)?.run(argv).await?;
    ensure!(output.status.success(), "{argv:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

#[test]
fn a_waiting_image_is_locked_so_that_an_unplanned_reboot_changes_nothing() {
    scenario(cluster_of(["staged", "in-mid-pull"].map(NodeSpec::new)), async |s| {
        let v2 = s.push("v2").await?;
        // Here bootc has staged the image unlocked, and is still at work when the host goes down.
        set_faults(s, "in-mid-pull", |faults| faults.hold_bound_images = true)?;
        s.create_pool(&v2.reference(), no_slots()).await?;
        wait_staged(s, "staged", &v2).await?;
        assert_eq!(locked(s, "staged")?.as_deref(), Some("v2"));
        until("the image to be deployed", async || Ok(s.host_status("in-mid-pull")?["staged"].is_object())).await?;

        let (staged, in_mid_pull) = (s.machine("staged")?, s.machine("in-mid-pull")?);
        tokio::try_join!(staged.reboot(), in_mid_pull.reboot())?;
        set_faults(s, "in-mid-pull", |faults| faults.hold_bound_images = false)?;
        for node in ["staged", "in-mid-pull"] {
            assert_eq!(s.booted(node)?, "v1", "{node}");
            wait_locked(s, node, "v2").await?;
        }

        // Going back to the running image leaves nothing staged.
        let v1 = s.push("v1").await?;
        s.edit_pool(json!({"image": {"ref": v1.reference()}})).await?;
        for node in ["staged", "in-mid-pull"] {
            s.wait_node(node, "UpToDate", "RunsTarget").await?;
            assert_eq!(s.host_status(node)?["staged"], Value::Null, "{node}");
            ensure_undisturbed(&s.history().await?, node)?;
        }
        Ok(())
    });
}

#[test]
fn a_pull_outlives_its_agent_but_not_its_target_and_a_failed_one_leaves_nothing() {
    let mut nodes = ["restarted", "retargeted", "bound-image"].map(loner);
    // No second try, which would stage the image again.
    nodes[2].agent_args.push("--staging-backoff=1h".into());
    scenario(cluster_of(nodes), async |s| {
        let (v2, v3) = (s.push("v2").await?, s.push("v3").await?);
        let reboot_flag = s.machine("retargeted")?.host().root().join("run/reboot-required");
        let broken = s.registry().push(&ImageSpec::new("broken").fault(ImageFault::BoundImageFails)).await?;
        create_pool_for(s, "bound-image", &broken.reference(), json!({})).await?;
        for name in ["restarted", "retargeted"] {
            set_faults(s, name, |faults| faults.hold_pulls = true)?;
            create_pool_for(s, name, &v2.reference(), no_slots()).await?;
            wait_pulls(s, name, 1).await?;
        }

        // One agent comes back in mid-pull, and the next after the pull has ended and locked its image.
        let machine = s.machine("restarted")?;
        machine.stop_agent().await?;
        machine.start_agent().await?;
        let agent = machine.agent().context("no agent runs")?;
        agent.started().await?;
        until("the agent to be ready", async || Ok(agent.probe("/readyz").await?.is_success())).await?;
        machine.stop_agent().await?;
        set_faults(s, "restarted", |faults| faults.hold_pulls = false)?;
        wait_locked(s, "restarted", "v2").await?;
        machine.start_agent().await?;
        wait_staged(s, "restarted", &v2).await?;
        assert_eq!(pulls(s, "restarted")?, [v2.reference()]);

        // Someone else asks for a reboot in mid-pull.
        std::fs::write(&reboot_flag, "")?;
        edit(s, "retargeted", json!({"image": {"ref": v3.reference()}})).await?;
        wait_pulls(s, "retargeted", 2).await?;
        set_faults(s, "retargeted", |faults| faults.hold_pulls = false)?;
        wait_staged(s, "retargeted", &v3).await?;
        assert_eq!(pulls(s, "retargeted")?, [v2.reference(), v3.reference()]);
        let events = s.machine("retargeted")?.host().events()?;
        let staged_v2 = events.iter().any(|event| {
            matches!(&event.kind, HostEventKind::Deployments { staged: Some(it), .. } if it.digest == v2.digest)
        });
        assert!(!staged_v2, "the abandoned pull went on");
        assert!(reboot_flag.exists(), "it took another's reboot flag with it");

        assert_eq!(wait_message(s, "bound-image", "bound images").await?.ours("reason"), "StagingFailed");
        until("the image to be discarded", async || Ok(s.host_status("bound-image")?["staged"].is_null())).await?;
        let history = s.history().await?;
        assert_eq!(history.phases("bound-image"), ["Staging"]);
        ensure_undisturbed(&history, "bound-image")
    });
}

#[test]
fn changes_made_by_hand_are_noticed_and_put_right() {
    let mut nodes = ["unlocked", "discarded", "replaced"].map(NodeSpec::new);
    // A switch leaves a time stamp, so it needs no poll.
    nodes[2].agent_args.push("--bootc-poll-interval=1h".into());
    scenario(cluster_of(nodes), async |s| {
        let (v1, v2, other) = (s.push("v1").await?, s.push("v2").await?, s.push("other").await?);
        s.create_pool(&v1.reference(), no_slots()).await?;
        s.wait_rolled_out(POOL, &v1).await?;
        by_hand(s, "replaced", &["bootc", "switch", &other.reference()]).await?;
        let node = wait_message(s, "replaced", "Someone else has staged").await?;
        assert_eq!([node.ours("phase"), node.ours("staged-image")], ["UpToDate", &other.reference()]);

        s.edit_pool(json!({"image": {"ref": v2.reference()}})).await?;
        for node in ["unlocked", "discarded", "replaced"] {
            wait_staged(s, node, &v2).await?;
        }
        by_hand(s, "unlocked", &["bootc", "upgrade", "--from-downloaded"]).await?;
        by_hand(s, "discarded", &["ostree", "admin", "undeploy", "0"]).await?;
        by_hand(s, "replaced", &["bootc", "switch", &other.reference()]).await?;
        for (node, count) in [("unlocked", 1), ("discarded", 2), ("replaced", 2)] {
            wait_locked(s, node, "v2").await?;
            assert_eq!(pulls(s, node)?.len(), count, "{node}");
        }

        // A person may also finish the update.
        let machine = s.machine("unlocked")?;
        machine.stop_agent().await?;
        by_hand(s, "unlocked", &["bootc", "upgrade", "--from-downloaded"]).await?;
        machine.reboot().await?;
        machine.start_agent().await?;
        let node = s.wait_node("unlocked", "UpToDate", "RunsTarget").await?;
        assert_eq!([node.ours("booted-version"), node.ours("rollback-image")], ["v2", &v1.reference()]);
        ensure_undisturbed(&s.history().await?, "unlocked")
    });
}

#[test]
fn a_hosts_signature_check_is_kept() {
    let mut nodes = ["enforcing", "lenient"].map(NodeSpec::new);
    nodes[0].host.enforce_sigpolicy = true;
    scenario(cluster_of(nodes), async |s| {
        let signature =
            |node| Ok::<_, anyhow::Error>(s.host_status(node)?["booted"]["image"]["image"]["signature"].clone());
        let (v2, before) = (s.push("v2").await?, signature("enforcing")?);
        assert_ne!(before, Value::Null);
        s.create_pool(&v2.reference(), json!({"rollout": {"maxUnavailable": 2}})).await?;
        s.wait_rolled_out(POOL, &v2).await?;
        assert_eq!([signature("enforcing")?, signature("lenient")?], [before, Value::Null]);
        Ok(())
    });
}
