//! The watchdog on hosts of several kinds: where it is armed, and what it leaves behind.

use std::path::Path;

use promises::HostEvent;

use crate::{failures::groups::*, going_back::way_back::*, support::*};

/// Does what an image's build would do with the shipped units.
fn bake_units(s: &Scenario, node: &str) -> Result<()> {
    let shipped = Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/watchdog");
    let directory = s.machine(node)?.host().root().join("usr/lib/systemd/system");
    std::fs::create_dir_all(directory.join("timers.target.wants"))?;
    for unit in WATCHDOG_UNITS {
        std::fs::copy(shipped.join(unit), directory.join(unit))?;
    }
    let timer = WATCHDOG_UNITS[0];
    Ok(std::os::unix::fs::symlink(format!("../{timer}"), directory.join("timers.target.wants").join(timer))?)
}

#[test]
fn the_watchdog_leaves_nothing_behind_and_needs_baked_units_where_etc_is_transient() {
    let mut options = groups(&[("good", 1), ("soft", 1), ("transient", 2), ("baked", 1)]);
    options.nodes[2..].iter_mut().for_each(|node| node.host.transient_etc = true);
    options.nodes[3].host.composefs = true;
    scenario(options, async |s| {
        bake_units(s, "baked-1")?;
        let config = s.machine("good-1")?.host().root().join("usr/lib/ostree/prepare-root.conf");
        std::fs::write(config, "[root]\ntransient = true\n")?;
        let v2 = s.push("v2").await?;
        let bad = s.registry().push(&ImageSpec::new("bad").fault(ImageFault::NotReady)).await?;
        let (on, brief) = (json!({"watchdog": true}), json!({"rebootTimeoutSeconds": 5}));
        let soft = json!({"rebootPolicy": "AllowSoftReboot"});
        roll_out(s, "good", &v2, json!({"rollback": on, "hooks": {"afterBoot": ["smoke"]}})).await?;
        roll_out(s, "soft", &bad, json!({"rollback": on, "rollout": brief, "disruption": soft})).await?;
        roll_out(s, "transient", &v2, json!({"rollback": on})).await?;
        roll_out(s, "baked", &bad, json!({"rollback": on, "rollout": brief})).await?;

        s.wait_node("good-1", "Verifying", "WaitingForHook").await?;
        until("the watchdog to count down", async || is_active(s, "good-1", WATCHDOG_UNITS[1]).await).await?;
        s.annotate(Kind::Node, "good-1", "hook.bootc.dev/smoke", Some(&v2.digest)).await?;
        s.wait_rolled_out("good", &v2).await?;
        s.wait_rolled_out("transient", &v2).await?;
        for node in ["soft-1", "baked-1"] {
            assert!(wait_back_in_service(s, node, "RolledBack").await?.ours("message").contains("watchdog"));
        }

        let history = s.history().await?;
        assert!(history.host_events("soft-1").any(|(_, event)| matches!(event, HostEvent::Booted { soft: true, .. })));
        for (node, rollbacks) in [("good-1", 0), ("soft-1", 1), ("transient-1", 0), ("transient-2", 0), ("baked-1", 1)]
        {
            ensure_no_watchdog(s, node).await?;
            assert_eq!((history.reboots(node), toggles(&history, node)), (1 + rollbacks, rollbacks), "{node}");
            let mut before_drain = versions(&history, node).take_while(|(_, node)| !node.is_cordoned());
            let warned =
                before_drain.any(|(_, node)| node.ours("message").contains("cannot be armed: /etc is transient"));
            assert_eq!(warned, node.starts_with("transient"), "{node}");
        }
        Ok(())
    });
}
