//! Upgrades from the last release, which comes from the repository's history.

use std::process::Command;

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
