//! The ways in which real registries want a login, and what a lookup costs them.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::{rollout::evidence::*, support::*};

#[test]
fn an_identity_token_serves_the_coordinator_and_the_hosts_and_can_be_replaced() {
    scenario(Options::with_nodes(1), async |s| {
        let (registry, mut spec) = (s.registry(), secret_ref("pull"));
        spec["rollout"] = no_slots()["rollout"].take();
        s.create_pool(&registry.tagged("stable"), spec).await?;
        s.create(Kind::Secret, json!({"metadata": {"name": "pull"}})).await?;
        // As `az acr login` leaves it, and with no user at all.
        let null_user = "MDAwMDAwMDAtMDAwMC0wMDAwLTAwMDAtMDAwMDAwMDAwMDAwOg==";
        for (name, auth) in [("v2", null_user), ("v3", "")] {
            let (image, token) = (s.push(name).await?, format!("refresh+{name}&="));
            registry.set_auth(RegistryAuth::IdentityToken(token.clone()));
            registry.set_tag("stable", &image).await?;
            let config = json!({"auths": {registry.address().to_string(): {"auth": auth, "identitytoken": token}}});
            s.patch(Kind::Secret, "pull", json!({"stringData": {".dockerconfigjson": config.to_string()}})).await?;
            wait_staged(s, "node-1", &image).await?;
        }
        Ok(())
    });
}

#[test]
fn a_registry_that_hides_its_repositories_gets_the_login_and_an_unchanged_tag_costs_one_head() {
    scenario(Options::with_nodes(0), async |s| {
        let (registry, login) = (s.registry(), Credentials::new("robot", "password"));
        put_secret(s, "pull", &login).await?;
        s.create_pool(&registry.tagged("none"), secret_ref("pull")).await?;
        for (name, status) in [("v2", StatusCode::FORBIDDEN), ("v3", StatusCode::NOT_FOUND)] {
            let image = s.push(name).await?;
            registry.set_auth(RegistryAuth::Hidden(login.clone(), status));
            s.edit_pool(json!({"image": {"ref": registry.tagged(name)}})).await?;
            wait_target(s, POOL, &image).await?;
        }
        let before = registry.requests().len();
        until("three more lookups", async || Ok(registry.requests().len() >= before + 3)).await?;
        let requests = registry.requests().split_off(before);
        assert!(requests.iter().all(|it| it.method == "HEAD" && it.path.ends_with("/v3")), "{requests:?}");
        // A challenge and its answer would come within milliseconds.
        assert!(
            requests.windows(2).all(|pair| pair[1].at.duration_since(pair[0].at).as_millis() > 200),
            "{requests:?}"
        );
        Ok(())
    });
}

#[test]
fn a_credential_helper_is_asked_again_when_its_login_expires() {
    scenario(Options { coordinator: false, ..Options::with_nodes(0) }, async |s| {
        let (registry, helper, answer) = (s.registry(), s.dir().join("helper"), s.dir().join("answer"));
        let address = registry.address();
        let script =
            format!("#!/bin/sh\n[ \"$1 $(/bin/cat)\" = 'get {address}' ] && exec /bin/cat '{}'\n", answer.display());
        fs::write(&helper, script)?;
        fs::set_permissions(&helper, fs::Permissions::from_mode(0o700))?;
        s.coordinator().spawn_rival(&[&format!("--credential-helpers={address}={}", helper.display())], None)?;
        s.wait(Kind::Crd, "bootcnodepools.node.bootc.dev", "a name", |crd| {
            crd.condition("Established")["status"] == "True"
        })
        .await?;
        registry.set_auth(RegistryAuth::Expiring(Credentials::new("AWS", "none")));
        s.create_pool(&registry.tagged("stable"), json!({})).await?;
        wait_says(s, POOL, "Degraded", "TagResolutionError", "the credential helper").await?;

        for (name, user) in [("v2", "AWS"), ("v3", "AWS"), ("v4", "hidden"), ("v5", "<token>")] {
            let (image, secret) = (s.push(name).await?, format!("secret-of-{name}"));
            fs::write(&answer, json!({"Username": user, "Secret": secret}).to_string())?;
            registry.set_auth(match user {
                "<token>" => RegistryAuth::IdentityToken(secret),
                "hidden" => RegistryAuth::Hidden(Credentials::new(user, &secret), StatusCode::NOT_FOUND),
                _ => RegistryAuth::Expiring(Credentials::new(user, &secret)),
            });
            registry.set_tag("stable", &image).await?;
            wait_target(s, POOL, &image).await?;
        }
        let said = fs::read_to_string(s.coordinator().log_file().with_file_name("coordinator-2.log"))?
            + &serde_json::to_string(&s.history().await?)?;
        assert!(!said.contains("secret-of-"));
        Ok(())
    });
}
