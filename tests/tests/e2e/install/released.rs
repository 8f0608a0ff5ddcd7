//! Upgrades from the last release, which comes from the repository's history.

use std::{
    collections::BTreeSet,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use testbed::NodeSpec;

use crate::{
    install::{helm_release::UPGRADE, shell::*},
    support::*,
};

fn released(arguments: &[&str]) -> Result<String> {
    let output = Command::new(checkout().join("tests/released.sh")).args(arguments).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

#[test]
fn a_pool_that_was_in_the_values_outlives_the_upgrade_which_does_not_wait_for_its_rollout() {
    scenario(Options::with_nodes(1).without_product(), async |s| {
        let v2 = s.push("v2").await?;
        let spec = json!({"nodeSelector": {}, "image": {"ref": v2.reference()}, "rollout": {"paused": true}});
        let shell =
            Shell::of(s).await?.with_values(&json!({"pools": {POOL: {"spec": spec}}}))?.with("OLD", released(&[])?);
        shell
            .run(
                r#"helm install bootc-rollout "$OLD/deploy/chart" -n bootc-system --create-namespace --values $VALUES"#,
            )
            .await?;
        s.wait_node("node-1", "Staged", "Paused").await?;
        let before = s.get(Kind::Pool, POOL).await?;

        assert!(shell.refusal(UPGRADE).await?.contains("--set pools=null"));
        shell.run(&format!("{UPGRADE} --set pools=null --wait --timeout 90s")).await?;
        shell.run(UPGRADE).await?;
        let after = s.get(Kind::Pool, POOL).await?;
        assert_eq!((after.uid(), &after["spec"]), (before.uid(), &before["spec"]));
        assert!(after["metadata"]["deletionTimestamp"].is_null() && after.condition("Ready")["status"] == "False");
        Ok(())
    });
}

#[test]
fn an_update_outlives_an_upgrade_in_which_the_agents_go_first() {
    upgrade_in_mid_update("bootc-agent", async |s| s.wait_node("node-3", "UpToDate", "RunsTarget").await.map(drop));
}

#[test]
fn an_update_outlives_an_upgrade_in_which_the_coordinator_goes_first_and_old_agents_get_no_further_slot() {
    upgrade_in_mid_update("bootc-coordinator", async |s| {
        let is_named = |pool: &Object| pool["status"]["waitingFor"].to_string().contains("node-3 (AgentTooOld)");
        s.wait(Kind::Pool, POOL, "node-3 to be deferred", is_named).await?;
        assert_eq!(s.history().await?.slots_of("node-3").count(), 0);
        Ok(())
    });
}

/// Under the released daemons, one node is in its drain, one is being verified and one waits. Then `first` is upgraded.
fn upgrade_in_mid_update(first: &str, meanwhile: impl AsyncFnOnce(&Scenario) -> Result<()>) {
    let old = PathBuf::from(released(&["--build"]).unwrap());
    let (new, mixed) = (Path::new(env!("CARGO_BIN_EXE_testbed")).parent().unwrap(), tempfile::tempdir().unwrap());
    for name in ["bootc-agent", "bootc-coordinator"] {
        symlink(if name == first { new } else { &old }.join(name), mixed.path().join(name)).unwrap();
    }
    scenario(Options { daemons: Some(old), ..Options::default() }, async |s| {
        let v2 = s.push("v2").await?;
        s.block_drain("node-1").await?;
        s.machine("node-2")?.hold_status(true);
        s.annotate(Kind::Node, "node-3", "bootc.dev/skip", Some("true")).await?;
        s.create_pool(&v2.reference(), json!({"rollout": {"maxUnavailable": 2}})).await?;
        s.wait_node("node-1", "Draining", "PDBBlocked").await?;
        s.wait_node("node-2", "Verifying", "WaitingForReady").await?;
        s.annotate(Kind::Node, "node-3", "bootc.dev/skip", None).await?;
        s.wait_node("node-3", "Staged", "WaitingForSlot").await?;

        s.swap_daemons(mixed.path()).await?;
        s.machine("node-2")?.hold_status(false);
        s.wait_node("node-2", "UpToDate", "RunsTarget").await?;
        until("the slot of node-2 to be freed", async || Ok(slot_of(s, "node-2").await?.is_none())).await?;
        s.machines().add(NodeSpec::new("node-4").image("v2").gated()).await?;
        s.wait(Kind::Node, "node-4", "its admission", |node| !node.is_gated()).await?;
        meanwhile(s).await?;

        s.swap_daemons(new).await?;
        s.unblock_drain("node-1").await?;
        s.wait_rolled_out(POOL, &v2).await?;
        let history = s.history().await?;
        for node in ["node-1", "node-2", "node-3"] {
            let slots =
                BTreeSet::from_iter(history.slots_of(node).map(|(_, lease, _)| lease["metadata"]["uid"].as_str()));
            assert_eq!((history.reboots(node), slots.len()), (1, 1), "{node}");
        }
        Ok(())
    });
}
