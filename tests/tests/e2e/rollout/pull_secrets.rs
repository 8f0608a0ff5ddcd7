//! The pool's credentials: where they go on a host, and where they never show.

use std::{fs, os::unix::fs::PermissionsExt};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{rollout::evidence::*, support::*};

const AUTH_FILE: &str = "run/ostree/auth.json";

/// Waits until the host's file holds exactly `auths`, and checks that nobody else may read it.
async fn wait_auths(machine: &Machine, auths: &Value) -> Result<()> {
    let path = machine.host().root().join(AUTH_FILE);
    until("the credentials to reach the host", async || {
        let Ok(text) = fs::read_to_string(&path) else { return Ok(false) };
        Ok(serde_json::from_str::<Value>(&text)?["auths"] == *auths)
    })
    .await?;
    assert_eq!(fs::metadata(path)?.permissions().mode() & 0o777, 0o600);
    Ok(())
}

fn encoded(credentials: &Credentials) -> String {
    BASE64_STANDARD.encode(format!("{}:{}", credentials.user, credentials.password))
}

/// Fails if a log, or any version of a Node, a pool, a slot or the targets, gives the credentials away.
async fn ensure_unsaid(s: &Scenario, credentials: &Credentials) -> Result<()> {
    let mut texts = vec![("the history".to_owned(), serde_json::to_string(&s.history().await?)?)];
    for log in s.machines().all().iter().map(Machine::agent_log_file).chain([s.coordinator().log_file()]) {
        texts.push((log.display().to_string(), fs::read_to_string(log)?));
    }
    let whole = BASE64_STANDARD.encode(credentials.auth_json(s.registry().address()));
    for (place, text) in texts {
        let forms = [&credentials.password, &encoded(credentials), &whole];
        ensure!(forms.iter().all(|form| !text.contains(*form)), "the credentials are in {place}");
    }
    Ok(())
}

#[test]
fn a_pull_secret_joins_the_hosts_own_credentials_for_as_long_as_the_pool_names_it() {
    let (ours, own) = (Credentials::new("robot", "the-pools-password"), Credentials::new("host", "the-hosts-password"));
    let own_file = json!({"auths": {"other.invalid": {"auth": encoded(&own)}}});
    let mut node = NodeSpec::new("node-1");
    node.host.auth_json = Some(own_file.to_string());
    scenario(cluster_of([node]), async |s| {
        let (v2, machine) = (s.push("v2").await?, s.machine("node-1")?);
        let mut merged = own_file["auths"].clone();
        merged[s.registry().address().to_string()] = json!({"auth": encoded(&ours)});
        s.registry().set_auth(RegistryAuth::Token(ours.clone()));
        put_secret(s, "pull", &ours).await?;
        s.create_pool(&s.registry().tagged("v2"), secret_ref("pull")).await?;

        // The update's reboot empties /run.
        s.wait_rolled_out(POOL, &v2).await?;
        wait_auths(&machine, &merged).await?;
        assert_eq!(pulls(s, "node-1")?.len(), 1, "the pull did not wait for the credentials");

        s.registry().set_auth(RegistryAuth::Open);
        s.edit_pool(json!({"pullSecretRef": null})).await?;
        let root = machine.host().root();
        until("the credentials to leave the host", async || Ok(!root.join(AUTH_FILE).exists())).await?;
        s.wait_gone(Kind::Secret, "bootc-pull-secrets").await?;
        assert_eq!(fs::read_to_string(root.join("etc/ostree/auth.json"))?, own_file.to_string());
        ensure_unsaid(s, &ours).await?;
        ensure_unsaid(s, &own).await
    });
}

#[test]
fn nothing_of_the_hosts_beats_the_pools_login_and_an_empty_one_hides_nothing() {
    scenario(cluster_of(["narrower", "helper", "empty"].map(loner)), async |s| {
        let (right, wrong) = (Credentials::new("robot", "the-right-password"), Credentials::new("host", "a-stale-one"));
        let (v2, registry) = (s.push("v2").await?, s.registry().address().to_string());
        let reference = v2.reference();
        let repository = reference.split('@').next().context("no repository")?;
        s.registry().set_auth(RegistryAuth::Basic(right.clone()));
        put_secret(s, "pull", &right).await?;
        let config = json!({"auths": {&registry: {}}}).to_string();
        s.create(Kind::Secret, json!({"metadata": {"name": "empty"}, "stringData": {".dockerconfigjson": config}}))
            .await?;
        for (node, secret, own) in [
            ("narrower", "pull", json!({"auths": {repository: {"auth": encoded(&wrong)}}})),
            ("helper", "pull", json!({"credHelpers": {&registry: "cloud"}})),
            ("empty", "empty", json!({"auths": {&registry: {"auth": encoded(&right)}}})),
        ] {
            fs::write(s.machine(node)?.host().root().join("etc/ostree/auth.json"), own.to_string())?;
            let mut spec = secret_ref(secret);
            spec["rollout"] = no_slots()["rollout"].take();
            create_pool_for(s, node, &reference, spec).await?;
            wait_staged(s, node, &v2).await?;
        }
        Ok(())
    });
}

#[test]
fn expired_credentials_are_reported_by_their_source_and_new_ones_work_without_a_restart() {
    scenario(cluster_of(["with-secret", "with-own"].map(loner)), async |s| {
        let (old, new) = (Credentials::new("robot", "expired-password"), Credentials::new("robot", "fresh-password"));
        let (v2, address) = (s.push("v2").await?, s.registry().address());
        let own_file = s.machine("with-own")?.host().root().join("etc/ostree/auth.json");
        s.registry().set_auth(RegistryAuth::Basic(new.clone()));
        fs::write(&own_file, old.auth_json(address))?;
        put_secret(s, "pull", &old).await?;
        let mut spec = secret_ref("pull");
        spec["rollout"] = no_slots()["rollout"].take();
        create_pool_for(s, "with-secret", &v2.reference(), spec).await?;
        create_pool_for(s, "with-own", &v2.reference(), no_slots()).await?;

        let mut agents = Vec::new();
        for (name, source) in [("with-secret", "Secret bootc-system/pull"), ("with-own", "host's own credentials")] {
            let node = s.wait_node(name, "Staging", "StagingFailed").await?;
            let message = node.ours("message");
            assert!(message.contains(&address.to_string()) && message.contains(source), "{message}");
            wait_says(s, name, "Degraded", "NodeDegraded", source).await?;
            agents.push((name, s.machine(name)?.agent().context("no agent runs")?));
        }

        put_secret(s, "pull", &new).await?;
        fs::write(&own_file, new.auth_json(address))?;
        wait_auths(&s.machine("with-secret")?, &json!({address.to_string(): {"auth": encoded(&new)}})).await?;
        for (name, agent) in agents {
            wait_staged(s, name, &v2).await?;
            s.wait_condition(name, "Degraded", "Healthy").await?;
            agent.check()?;
        }
        ensure_unsaid(s, &old).await?;
        ensure_unsaid(s, &new).await
    });
}
