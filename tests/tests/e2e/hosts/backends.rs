//! Hosts other than a recent bootc on ostree: composefs, and older versions.

use crate::{failures::groups::*, going_back::way_back::*, rollout::evidence::*, support::*};

#[test]
fn a_composefs_host_updates_and_goes_back_and_says_that_it_cannot_show_a_signature_check() {
    let mut options = groups(&[("rejected", 1), ("unhealthy", 1), ("dead", 1), ("signed", 1)]);
    options.nodes.iter_mut().for_each(|node| node.host.composefs = true);
    scenario(options, async |s| {
        let (v2, brief) = (s.push("v2").await?, json!({"rebootTimeoutSeconds": 5}));
        let dead = s.registry().push(&ImageSpec::new("dead").fault(ImageFault::NotReady)).await?;
        roll_out(s, "rejected", &v2, json!({})).await?;
        roll_out(s, "unhealthy", &v2, json!({"health": {"units": ["gpu.service"]}, "rollout": brief})).await?;
        roll_out(s, "dead", &dead, json!({"rollback": {"watchdog": true}, "rollout": brief})).await?;
        roll_out(s, "signed", &v2, json!({"image": {"requireSignature": true}})).await?;

        s.wait_rolled_out("rejected", &v2).await?;
        s.annotate(Kind::Pool, "rejected", "bootc.dev/rejected", Some(&v2.digest)).await?;
        for (node, reason) in
            [("rejected-1", "RunsLastGoodImage"), ("unhealthy-1", "VerificationTimedOut"), ("dead-1", "RolledBack")]
        {
            wait_back_in_service(s, node, reason).await?;
            let history = s.history().await?;
            assert_eq!((history.reboots(node), toggles(&history, node)), (2, 1), "{node}");
        }
        assert_eq!(wait_message(s, "signed-1", "composefs").await?.ours("reason"), "StagingFailed");
        assert!(pulls(s, "signed-1")?.is_empty());
        Ok(())
    });
}

#[test]
fn an_old_bootc_that_waits_for_its_lock_keeps_its_drain_and_an_older_one_is_refused_by_name() {
    let mut nodes = ["old", "too-old"].map(loner);
    (nodes[0].host.bootc_version, nodes[1].host.bootc_version) = ([1, 6, 0], [1, 1, 3]);
    scenario(cluster_of(nodes), async |s| {
        let v2 = s.push("v2").await?;
        s.block_drain("old").await?;
        for pool in ["old", "too-old"] {
            create_pool_for(s, pool, &v2.reference(), json!({})).await?;
        }
        s.wait_node("old", "Draining", "PDBBlocked").await?;

        let lock = s.machine("old")?.host().lock_sysroot()?;
        let asked = bootc_runs(s, "old", "status")?.len();
        until("bootc to wait", async || Ok(bootc_runs(s, "old", "status")?.len() > asked)).await?;
        drop(lock);
        until("the answer to be used", async || Ok(bootc_runs(s, "old", "status")?.len() > asked + 1)).await?;
        s.unblock_drain("old").await?;
        s.wait_rolled_out("old", &v2).await?;
        assert_eq!(grants(&s.history().await?, "old").len(), 1);

        let node = s.wait_node("too-old", "Unmanaged", "BootcTooOld").await?;
        assert!(node.ours("message").contains("bootc 1.1.3") && node.ours("message").contains("1.1.4"), "{node:?}");
        assert!(pulls(s, "too-old")?.is_empty());
        Ok(())
    });
}
