//! What must be well before a node, or a rollout, goes on: signatures, hooks, units, conditions and a query.

use std::{fs, path::Path, process::Stdio};

use jiff::{SignedDuration, Timestamp};
use kube::api::{Patch, PatchParams};
use tokio::process::{Child, Command};

use crate::{failures::groups::*, policy::prometheus::Prometheus, policy::turns::*, support::*};

#[test]
fn a_rollout_waits_for_signatures_hooks_units_conditions_and_prometheus() {
    let mut options =
        busy_groups(&[("signed", 1), ("checked", 1), ("hooked", 1), ("mute", 1), ("silent", 1), ("watched", 2)]);
    options.coordinator_args.push("--health-check-interval=2s".into());
    scenario(options, async |s| {
        // A first install must not use up the patience of the other stories.
        Tools::prometheus().await?;
        let v2 = s.push("v2").await?;
        futures::try_join!(
            the_hosts_policy_decides_whether_an_image_is_staged(s, &v2),
            a_node_is_verified_once_its_units_and_conditions_are_right(s, &v2),
            hooks_are_answered_with_the_digest_by_hand_or_by_the_example_responder(s, &v2),
            unanswered_hooks_run_into_the_timeouts(s, &v2),
            any_result_or_no_answer_holds_a_grant_and_a_soak(s, &v2),
        )
        .map(drop)
    });
}

async fn the_hosts_policy_decides_whether_an_image_is_staged(s: &Scenario, image: &Image) -> Result<()> {
    let set_policy = |requirement: &str| {
        let rules = json!({s.registry().address().to_string(): [{"type": requirement}]});
        let policy = json!({"default": [{"type": "reject"}], "transports": {"docker": rules}});
        anyhow::Ok(fs::write(
            s.machine("signed-1")?.host().root().join("etc/containers/policy.json"),
            policy.to_string(),
        )?)
    };
    set_policy("sigstoreSigned")?;
    roll_out(s, "signed", image, json!({"image": {"requireSignature": true}})).await?;
    assert_says(&s.wait_node("signed-1", "Staging", "StagingFailed").await?, "signature policy refused it");
    assert!(s.wait_condition("signed", "Degraded", "NodeDegraded").await?.contains("signature"));
    assert!(s.host_status("signed-1")?["staged"].is_null());

    // No simulated image is signed, so this stands for a signature that the policy accepts.
    set_policy("insecureAcceptAnything")?;
    s.wait_rolled_out("signed", image).await?;
    assert_eq!(s.host_status("signed-1")?["booted"]["image"]["image"]["signature"], "containerPolicy");
    Ok(())
}

async fn a_node_is_verified_once_its_units_and_conditions_are_right(s: &Scenario, image: &Image) -> Result<()> {
    let set_condition = async |status: &str| {
        let patch = Patch::Strategic(json!({"status": {"conditions": [{"type": "KernelDeadlock", "status": status}]}}));
        s.api(Kind::Node).patch_status("checked-1", &PatchParams::default(), &patch).await
    };
    let health = json!({"units": ["app.service"], "nodeConditions": [{"type": "KernelDeadlock", "status": "False"}]});
    roll_out(s, "checked", image, json!({"health": health})).await?;
    assert_says(&s.wait_node("checked-1", "Verifying", "WaitingForHealth").await?, "app.service");

    let unit =
        ["--unit=app", "--property=Type=oneshot", "--property=RemainAfterExit=yes", "--", "bootc", "status", "--json"];
    let started = s.machine("checked-1")?.run(&[&["systemd-run"], &unit[..]].concat()).await?;
    assert!(started.status.success(), "{started:?}");
    wait_said(s, "checked-1", "WaitingForHealth", &["KernelDeadlock is missing"]).await?;
    set_condition("True").await?;
    wait_said(s, "checked-1", "WaitingForHealth", &["KernelDeadlock is True"]).await?;
    assert!(s.get(Kind::Node, "checked-1").await?.is_cordoned());
    set_condition("False").await?;
    s.wait_rolled_out("checked", image).await.map(drop)
}

/// Runs the shipped responder in the testbed's directory, with a shell command as its check.
fn spawn_responder(s: &Scenario, hook: &str, check: &str) -> Result<Child> {
    let kubectl = s.kubectl();
    let tools = Path::new(kubectl.as_std().get_program()).parent().context("kubectl has no directory")?;
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/examples/hook-responder.sh"));
    command.args([hook, "sh", "-c", check, "check"]).current_dir(s.dir()).stdout(Stdio::null()).kill_on_drop(true);
    command.envs(kubectl.as_std().get_envs().filter_map(|(key, value)| Some((key, value?))));
    command.env("PATH", format!("{}:{}", tools.display(), std::env::var("PATH")?)).env("INTERVAL", "1");
    Ok(command.spawn()?)
}

async fn hooks_are_answered_with_the_digest_by_hand_or_by_the_example_responder(
    s: &Scenario,
    image: &Image,
) -> Result<()> {
    s.annotate(Kind::Node, "hooked-1", "hook.bootc.dev/storage", Some(&ImageSpec::new("v1").digest())).await?;
    roll_out(s, "hooked", image, json!({"hooks": {"beforeDrain": ["storage"], "afterBoot": ["smoke"]}})).await?;
    let node = s.wait_node("hooked-1", "Draining", "WaitingForHook").await?;
    assert_says(&node, &format!("hook.bootc.dev/storage={}", image.digest));
    assert!(!node.is_cordoned());
    s.annotate(Kind::Node, "hooked-1", "hook.bootc.dev/storage", Some(&image.digest)).await?;
    s.wait_node("hooked-1", "Verifying", "WaitingForHook").await?;

    let _responder = spawn_responder(s, "smoke", r#"echo "$1" >> checked; test -e well"#)?;
    let checked = || fs::read_to_string(s.dir().join("checked")).unwrap_or_default();
    until("a failed check to be repeated", async || Ok(checked().lines().count() >= 2)).await?;
    assert!(s.wait_node("hooked-1", "Verifying", "WaitingForHook").await?.is_cordoned());
    fs::write(s.dir().join("well"), "")?;
    s.wait_rolled_out("hooked", image).await?;
    assert!(checked().lines().all(|node| node == "hooked-1"), "{}", checked());
    Ok(())
}

async fn unanswered_hooks_run_into_the_timeouts(s: &Scenario, image: &Image) -> Result<()> {
    // Force overrules pods, but not a hook.
    let before = json!({"rollout": {"drainTimeoutSeconds": 5}, "drain": {"onTimeout": "Force"}, "hooks": {"beforeDrain": ["never"]}});
    let after =
        json!({"rollout": {"rebootTimeoutSeconds": 5}, "rollback": {"node": false}, "hooks": {"afterBoot": ["never"]}});
    roll_out(s, "mute", image, before).await?;
    roll_out(s, "silent", image, after).await?;
    wait_said(s, "mute-1", "DrainTimedOut", &["hook.bootc.dev/never"]).await?;
    assert!(s.wait_node("silent-1", "Failed", "VerificationTimedOut").await?.is_cordoned());
    assert!(versions(&s.history().await?, "mute-1").all(|(_, node)| !node.is_cordoned()));
    Ok(())
}

async fn any_result_or_no_answer_holds_a_grant_and_a_soak(s: &Scenario, image: &Image) -> Result<()> {
    let mut prometheus = Prometheus::reserve().await?;
    let health = json!({"prometheus": {"url": prometheus.url(), "query": "app_errors >"}});
    roll_out(s, "watched", image, json!({"health": health, "rollout": {"canary": {"soak": "1h"}}})).await?;
    assert!(s.wait_condition("watched", "Ready", "HealthCheckFailed").await?.contains("gives no answer"));

    prometheus.set_errors(1);
    prometheus.start(s.dir()).await?;
    wait_progress(s, "watched", &["query fails", "parse error"]).await?;
    edit(s, "watched", json!({"health": {"prometheus": {"query": "app_errors > 0 or absent(app_errors)"}}})).await?;
    wait_progress(s, "watched", &["has results: app_errors"]).await?;
    ensure_no_grant(s, "watched-1").await?;
    ensure_no_grant(s, "watched-2").await?;

    prometheus.set_errors(0);
    wait_soak(s, "watched").await?;
    prometheus.set_errors(1);
    wait_progress(s, "watched", &["has results: app_errors"]).await?;
    edit(s, "watched", json!({"rollout": {"canary": {"soak": "3s"}}})).await?;
    let pool = wait_progress(s, "watched", &["1/2 updated", "has results: app_errors"]).await?;
    assert!(pool["status"]["canary"]["soakingSince"].is_null(), "{pool:?}");

    let recovered = Timestamp::now();
    prometheus.set_errors(0);
    assert_eq!(failures(&s.wait_rolled_out("watched", image).await?), []);
    let history = s.history().await?;
    let second = first_grant(&history, "watched-1")?.max(first_grant(&history, "watched-2")?);
    assert!(second >= recovered + SignedDuration::from_secs(3));
    Ok(())
}
