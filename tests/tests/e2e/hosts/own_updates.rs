//! bootc's own timer and the tag that a host followed: while it is in a pool, and after.

use simhost::Power;

use crate::{going_back::way_back::is_active, install::shell::Shell, rollout::evidence::*, support::*};

const SERVICE: &str = "bootc-fetch-apply-updates.service";

async fn ensure_timer_is_held(s: &Scenario, node: &str) -> Result<()> {
    let machine = s.machine(node)?;
    machine.host().fire_update_timer()?;
    // A service that did start is still running, or has taken the host down.
    ensure!(!is_active(s, node, SERVICE).await? && matches!(machine.host().power()?, Power::Up(_)), "{node} upgrades");
    Ok(())
}

#[test]
fn the_update_timer_does_nothing_in_a_pool_and_a_host_can_follow_its_tag_again_afterwards() {
    let mut nodes = ["plain", "transient", "in-mid-upgrade"].map(NodeSpec::new);
    nodes[1].host.transient_etc = true;
    scenario(cluster_of(nodes), async |s| {
        let (v2, tag) = (s.push("v2").await?, s.registry().tagged(FIRST_IMAGE));
        set_faults(s, "in-mid-upgrade", |faults| faults.hold_pulls = true)?;
        s.machine("in-mid-upgrade")?.host().fire_update_timer()?;
        s.create_pool(&v2.reference(), no_slots()).await?;
        until("the upgrade to be stopped", async || Ok(!is_active(s, "in-mid-upgrade", SERVICE).await?)).await?;
        set_faults(s, "in-mid-upgrade", |faults| faults.hold_pulls = false)?;
        for node in ["plain", "transient", "in-mid-upgrade"] {
            wait_staged(s, node, &v2).await?;
            ensure_timer_is_held(s, node).await?;
        }

        s.edit_pool(json!({"rollout": {"maxUnavailable": 3}})).await?;
        s.wait_rolled_out(POOL, &v2).await?;
        let drop_in = s.machine("transient")?.host().root().join(format!("run/systemd/system/{SERVICE}.d"));
        until("the hold to be back", async || Ok(drop_in.exists())).await?;
        // From the start of a boot, with no agent to help.
        let (machine, shell) = (s.machine("plain")?, Shell::of(s).await?);
        machine.stop_agent().await?;
        machine.reboot().await?;
        set_faults(s, "plain", |faults| faults.hold_pulls = true)?;
        ensure_timer_is_held(s, "plain").await?;
        set_faults(s, "plain", |faults| faults.hold_pulls = false)?;
        machine.start_agent().await?;

        s.delete(Kind::Pool, POOL).await?;
        s.wait_gone(Kind::Pool, POOL).await?;
        let root = machine.host().root();
        assert!(!root.join(format!("etc/systemd/system/{SERVICE}.d")).exists() && !drop_in.exists());
        // The timer is free again, and the pin gives it nothing to do.
        machine.host().fire_update_timer()?;
        until("the service to end", async || Ok(!is_active(s, "plain", SERVICE).await?)).await?;
        assert_eq!((s.booted("plain")?.as_str(), &s.host_status("plain")?["staged"]), ("v2", &Value::Null));

        assert!(shell.run("kubectl bootc cleanup --dry-run").await?.contains("stay pinned to their digest"));
        let commands = shell.run("kubectl bootc cleanup --show-unpin").await?;
        assert!(commands.contains("will reboot the node without a drain"), "{commands}");
        let command = commands.lines().find(|line| line.contains("node/plain ")).context("no command")?;
        let script = root.join(command.split_once(" chroot /host sh /").context("no script")?.1);
        machine.host().run_script(&script)?;
        assert_eq!(s.host_status("plain")?["staged"]["image"]["image"]["image"], tag);
        assert!(!script.exists());
        machine.host().fire_update_timer()?;
        until("the timer to apply the tag", async || Ok(s.booted("plain")? == FIRST_IMAGE)).await
    });
}
