//! One OS under several digests: indexes, their platforms, and `alsoAccept`.

use crate::{rollout::evidence::*, support::*};

const ALL: &[&str] = &["amd64", "arm64", "s390x"];

#[test]
fn each_platform_reboots_once_and_a_missing_one_is_reported_and_never_drained() {
    let nodes = [
        node_in(POOL, "amd64"),
        node_in(POOL, "arm64").architecture("arm64"),
        node_in(POOL, "s390x").architecture("s390x"),
        loner("no-index").architecture("arm64"),
    ];
    let options = Options { images: vec![ImageSpec::new(FIRST_IMAGE).multi_arch(ALL)], ..cluster_of(nodes) };
    scenario(options, async |s| {
        let v2 = s.registry().push(&ImageSpec::new("v2").multi_arch(&ALL[..2])).await?;
        let amd64_only = s.push("amd64-only").await?;
        create_pool_for(s, POOL, &s.registry().tagged("v2"), json!({"rollout": {"maxUnavailable": 3}})).await?;
        create_pool_for(s, "no-index", &amd64_only.reference(), json!({})).await?;
        assert_eq!(wait_message(s, "s390x", "linux/s390x").await?.ours("reason"), "PlatformMissing");
        wait_says(s, POOL, "Degraded", "NodeDegraded", "linux/s390x").await?;
        wait_says(s, POOL, "UpToDate", "RolloutInProgress", "The image has no platform for: s390x").await?;
        wait_says(s, "no-index", "Degraded", "ImageRefused", "it is for amd64, and the pool's nodes are arm64").await?;
        assert!(pulls(s, "s390x")?.is_empty() && pulls(s, "no-index")?.is_empty());

        let pool = wait_says(s, POOL, "UpToDate", "RolloutInProgress", "2/3 updated").await?;
        assert_eq!(pool["status"]["targetDigest"], v2.digest);
        for node in ["amd64", "arm64"] {
            s.wait_node(node, "UpToDate", "RunsTarget").await?;
            assert_eq!(s.host_status(node)?["booted"]["image"]["imageDigest"], v2.platforms[node]);
        }
        let history = s.history().await?;
        ensure_undisturbed(&history, "s390x")?;
        ensure_undisturbed(&history, "no-index")?;

        // The missing platform is added. The other manifests are the same, so their nodes are current.
        let complete = s.registry().push(&ImageSpec::new("v2").multi_arch(ALL)).await?;
        edit(s, "no-index", json!({"image": {"ref": complete.reference()}})).await?;
        for pool in [POOL, "no-index"] {
            s.wait_rolled_out(pool, &complete).await?;
            s.wait_condition(pool, "Degraded", "Healthy").await?;
        }
        let history = s.history().await?;
        assert_eq!(["amd64", "arm64", "s390x", "no-index"].map(|node| history.reboots(node)), [1; 4]);
        Ok(())
    });
}

#[test]
fn a_host_that_runs_the_same_os_under_another_digest_is_not_rebooted() {
    let nodes = [
        NodeSpec::new("by-tag").image("v2").architecture("arm64"),
        NodeSpec::new("twin").image("twin"),
        NodeSpec::new("stale"),
    ];
    let (v2, twin) = (ImageSpec::new("v2").multi_arch(ALL), ImageSpec::new("twin"));
    let options = Options { images: vec![ImageSpec::new(FIRST_IMAGE), v2.clone(), twin.clone()], ..cluster_of(nodes) };
    scenario(options, async |s| {
        let v2 = s.registry().push(&v2).await?;
        s.create_pool(&v2.reference(), json!({"image": {"alsoAccept": [twin.digest()]}})).await?;
        assert_eq!(s.wait_rolled_out(POOL, &v2).await?["status"]["updatedCount"], 3);
        assert_eq!(s.booted("stale")?, "v2");
        let history = s.history().await?;
        for node in ["by-tag", "twin"] {
            ensure_undisturbed(&history, node)?;
            assert_eq!(history.phases(node), ["UpToDate"], "{node}");
        }

        s.edit_pool(json!({"image": {"alsoAccept": null}, "rollout": {"maxUnavailable": 0}})).await?;
        wait_staged(s, "twin", &v2).await?;
        wait_says(s, POOL, "UpToDate", "RolloutInProgress", "2/3 updated").await.map(drop)
    });
}
