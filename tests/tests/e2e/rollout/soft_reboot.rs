//! Soft reboots, and the full ones that stand in for them.

use crate::{rollout::evidence::*, support::*};

#[test]
fn a_reboot_is_soft_only_where_pool_image_and_host_all_allow_it() {
    let mut nodes =
        ["soft", "new-kernel", "old-systemd", "old-bootc", "cannot-prepare"].map(|name| node_in(POOL, name));
    nodes[1].image = "old-kernel".into();
    nodes[3].host.bootc_version = [1, 6, 0];
    let options = Options {
        images: vec![ImageSpec::new(FIRST_IMAGE), ImageSpec::new("old-kernel").kernel("5.14")],
        ..cluster_of(nodes.into_iter().chain([loner("by-default")]))
    };
    scenario(options, async |s| {
        let (v2, v3) = (s.push("v2").await?, s.push("v3").await?);
        set_faults(s, "old-systemd", |faults| faults.no_soft_reboot_counter = true)?;
        set_faults(s, "cannot-prepare", |faults| faults.soft_reboot_fails = true)?;
        let spec = json!({"disruption": {"rebootPolicy": "AllowSoftReboot"}, "rollout": {"maxUnavailable": "100%"}});
        create_pool_for(s, POOL, &v2.reference(), spec).await?;
        create_pool_for(s, "by-default", &v2.reference(), json!({})).await?;
        s.wait_rolled_out(POOL, &v2).await?;
        s.wait_rolled_out("by-default", &v2).await?;
        let history = s.history().await?;
        for machine in s.machines().all() {
            let node = machine.name();
            assert_eq!((s.booted(node)?, boots(&history, node)), ("v2".to_owned(), vec![node == "soft"]), "{node}");
        }

        // What the first update left in /run survives a soft reboot, and must not confuse the second.
        let only_soft = json!({"matchLabels": {"kubernetes.io/hostname": "soft"}});
        s.edit_pool(json!({"nodeSelector": only_soft, "image": {"ref": v3.reference()}})).await?;
        s.wait_rolled_out(POOL, &v3).await?;
        assert_eq!((s.booted("soft")?, boots(&s.history().await?, "soft")), ("v3".to_owned(), vec![true, true]));
        assert!(!s.get(Kind::Node, "soft").await?.is_cordoned());
        Ok(())
    });
}
