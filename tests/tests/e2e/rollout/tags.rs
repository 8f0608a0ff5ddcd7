//! From a reference to a digest, over the registry's protocol.

use crate::{rollout::evidence::*, support::*};

#[test]
fn a_moved_tag_starts_a_rollout_that_outlasts_a_failing_registry() {
    scenario(Options::with_nodes(1), async |s| {
        let (v1, v2, v3) = (s.push("v1").await?, s.push("v2").await?, s.push("v3").await?);
        let registry = s.registry();
        registry.set_tag("stable", &v1).await?;
        s.create_pool(&registry.tagged("stable"), no_slots()).await?;
        assert!(s.wait_rolled_out(POOL, &v1).await?["status"]["nextTagResolutionTime"].is_string());

        registry.set_tag("stable", &v2).await?;
        wait_staged(s, "node-1", &v2).await?;
        registry.fail(RegistryFault::Status(StatusCode::SERVICE_UNAVAILABLE));
        registry.set_tag("stable", &v3).await?;
        let pool = wait_says(s, POOL, "Degraded", "TagResolutionError", "503").await?;
        assert_eq!(pool["status"]["targetDigest"], v2.digest);

        // Neither this pool's rollout nor another pool waits for a lookup that hangs.
        registry.fail_only(RequestKind::Tag, RegistryFault::Hang);
        create_pool_for(s, "by-digest", &v3.reference(), json!({})).await?;
        s.edit_pool(json!({"rollout": null})).await?;
        wait_target(s, "by-digest", &v3).await?;
        s.wait_rolled_out(POOL, &v2).await?;
        wait_says(s, POOL, "Degraded", "TagResolutionError", "no answer").await?;

        registry.heal();
        wait_target(s, POOL, &v3).await?;
        s.wait_rolled_out(POOL, &v3).await?;
        assert_eq!(pulls(s, "node-1")?, [v2.reference(), v3.reference()]);
        Ok(())
    });
}

#[test]
fn a_changed_ref_is_resolved_at_once_in_every_form() {
    let options = Options { coordinator_args: vec!["--tag-resolution-interval=1h".into()], ..Options::with_nodes(0) };
    scenario(options, async |s| {
        let (v1, v2, v3) = (s.push("v1").await?, s.push("v2").await?, s.push("v3").await?);
        let (latest, registry) = (s.push("latest").await?, s.registry());
        s.create_pool(&registry.tagged("v1"), json!({})).await?;
        wait_target(s, POOL, &v1).await?;
        for (reference, image, follows_a_tag) in [
            (registry.tagged("v2"), &v2, true),
            (v1.reference(), &v1, false),
            (format!("{}@{}", registry.tagged("v2"), v3.digest), &v3, false),
            (registry.repository(), &latest, true),
        ] {
            s.edit_pool(json!({"image": {"ref": reference}})).await?;
            let pool = wait_target(s, POOL, image).await?;
            assert_eq!(pool["status"]["nextTagResolutionTime"].is_string(), follows_a_tag, "{reference}");
        }

        // The old digest is never paired with a repository that may not have it.
        let elsewhere = format!("{}/elsewhere", registry.address());
        s.edit_pool(json!({"image": {"ref": elsewhere}})).await?;
        wait_says(s, POOL, "Degraded", "TagResolutionError", &elsewhere).await?;
        let history = s.history().await?;
        let mut published = history.versions(promises::Kind::Targets);
        assert!(published.all(|(_, targets, _)| !targets.to_string().contains("elsewhere@")));
        Ok(())
    });
}

#[test]
fn a_lookup_answers_token_and_basic_challenges() {
    scenario(Options::with_nodes(0), async |s| {
        let registry = s.registry();
        registry.set_auth(RegistryAuth::AnonymousToken);
        let public = s.push("public").await?;
        s.create_pool(&registry.tagged("public"), json!({})).await?;
        wait_target(s, POOL, &public).await?;
        assert!(registry.count(RequestKind::Token) > 0);

        for (name, scheme) in [("token", RegistryAuth::Token as fn(_) -> _), ("basic", RegistryAuth::Basic)] {
            let (image, credentials) = (s.push(name).await?, Credentials::new("robot", &format!("{name}:pass word")));
            registry.set_auth(scheme(credentials.clone()));
            s.edit_pool(json!({"image": {"ref": registry.tagged(name)}, "pullSecretRef": null})).await?;
            wait_says(s, POOL, "Degraded", "TagResolutionError", "401").await?;

            put_secret(s, name, &Credentials::new("robot", "wrong")).await?;
            s.edit_pool(secret_ref(name)).await?;
            wait_says(s, POOL, "Degraded", "TagResolutionError", &format!("{NAMESPACE}/{name}")).await?;
            put_secret(s, name, &credentials).await?;
            wait_target(s, POOL, &image).await?;
        }
        Ok(())
    });
}
