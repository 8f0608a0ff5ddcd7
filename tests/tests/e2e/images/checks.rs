//! The checks that need no setting: bootable, architecture, kubelet and downgrade.

use super::{ensure_unpublished, wait_refused};
use crate::{plugin::user::User, rollout::evidence::*, support::*};

const KUBELET: &str = "bootc.dev/kubelet-version";

#[test]
fn an_unfit_image_reaches_no_node_and_a_downgrade_waits_for_approval() {
    scenario(Options::with_nodes(1), async |s| {
        let (user, registry) = (User::of(s), s.registry());
        let (v1, v2, v3) = (s.push("v1").await?, s.push("v2").await?, s.push("v3").await?);
        registry.set_tag("stable", &v1).await?;
        s.create_pool(&registry.tagged("stable"), json!({})).await?;
        s.wait_rolled_out(POOL, &v1).await?;

        let mut unfit = Vec::new();
        for (spec, check, words) in [
            (ImageSpec::new("app").label("containers.bootc", ""), "Bootable", "containers.bootc"),
            (ImageSpec::new("arm").multi_arch(&["arm64", "s390x"]), "Architecture", "nodes are amd64"),
            (ImageSpec::new("ahead").label(KUBELET, "v1.35.0"), "Kubelet", "1.35 is newer than the API server, 1.34"),
            (ImageSpec::new("behind").label(KUBELET, "1.30"), "Kubelet", "more than three"),
        ] {
            let image = registry.push(&spec).await?;
            registry.set_tag("stable", &image).await?;
            assert_eq!(wait_refused(s, POOL, &image, check, words).await?["status"]["targetDigest"], v1.digest);
            user.bootc("plan", 3, &["is refused", words]).await?;
            unfit.push(image);
        }
        user.bootc("wait workers", 3, &["ImageRefused"]).await?;
        until("an Event for each", async || {
            let events = user.run("kubectl get events -A --field-selector reason=ImageRefused", 0, &[]).await?;
            Ok(unfit.iter().all(|image| events.contains(&image.digest)))
        })
        .await?;
        ensure_unpublished(s, &Vec::from_iter(&unfit)).await?;
        assert_eq!(pulls(s, "node-1")?, [""; 0]);

        registry.set_tag("stable", &v3).await?;
        s.wait_rolled_out(POOL, &v3).await?;
        registry.set_tag("stable", &v2).await?;
        wait_refused(s, POOL, &v2, "Downgrade", "kubectl bootc approve workers").await?;
        // A new leader that cannot reach the registry still knows.
        registry.fail(RegistryFault::Status(StatusCode::BAD_GATEWAY));
        s.coordinator().stop().await?;
        s.coordinator().start().await?;
        wait_refused(s, POOL, &v2, "Downgrade", "502").await?;
        registry.heal();
        user.why("pool/workers", &[&format!("kubectl bootc approve workers {}", v2.digest)]).await?;
        user.bootc("wait workers --timeout 1s", 4, &["ImageRefused"]).await?;
        ensure_unpublished(s, &[&v2]).await?;
        user.bootc("approve workers", 0, &[&v2.digest, "version v3 → v2"]).await?;
        s.wait_rolled_out(POOL, &v2).await?;

        // The pool has run this one.
        registry.set_tag("stable", &v1).await?;
        s.wait_rolled_out(POOL, &v1).await?;
        user.verdict()
    });
}

#[test]
fn a_first_node_that_comes_back_with_a_skewed_kubelet_fails_the_image() {
    scenario(Options::with_nodes(3), async |s| {
        let (v1, v2) = (s.push("v1").await?, s.registry().push(&ImageSpec::new("v2").kubelet("v1.35.1")).await?);
        s.create_pool(&v1.reference(), json!({})).await?;
        s.wait_rolled_out(POOL, &v1).await?;
        s.edit_pool(json!({"image": {"ref": v2.reference()}})).await?;
        let pool = wait_says(s, POOL, "Degraded", "RolloutHalted", "(KubeletSkew)").await?;
        let first = pool["status"]["failures"][0]["name"].as_str().context("no failure")?;
        s.wait_node(first, "UpToDate", "RunsLastGoodImage").await?;
        let history = s.history().await?;
        assert_eq!(["node-1", "node-2", "node-3"].map(|node| history.reboots(node)).iter().sum::<usize>(), 2);
        assert_eq!((s.booted(first)?, &pool["status"]["lastGoodImage"]), ("v1".into(), &json!(v1.reference())));
        Ok(())
    });
}

#[test]
fn a_digest_whose_configs_cannot_be_read_keeps_its_platforms_and_is_checked_later() {
    scenario(Options::with_nodes(0), async |s| {
        let app = ImageSpec::new("app").label("containers.bootc", "").multi_arch(&["amd64", "arm64"]);
        let app = s.registry().push(&app).await?;
        s.registry().fail_only(RequestKind::Document, RegistryFault::Status(StatusCode::BAD_GATEWAY));
        s.create_pool(&app.reference(), json!({})).await?;
        wait_target(s, POOL, &app).await?;
        s.wait(Kind::ConfigMap, "bootc-targets", "the platforms", |it| it["data"].to_string().contains("arm64"))
            .await?;
        s.registry().heal();
        wait_refused(s, POOL, &app, "Bootable", "containers.bootc").await.map(drop)
    });
}
