//! Five rollouts are stuck for five reasons, and the plugin alone finds each cause and its cure.

use std::{process::Stdio, time::Duration};

use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{plugin::user::User, support::*};

const NODES: [&str; 6] = ["budget-1", "capped-1", "capped-2", "manual-1", "pull-1", "halt-1"];
const POOLS: [&str; 5] = ["budget", "capped", "manual", "pull", "halt"];

fn options() -> Options {
    let mut nodes = NODES.map(|name| NodeSpec::new(name).label("group", &name[..name.len() - 2]));
    // A failed pull is not tried again, so its reason stays.
    nodes[4].agent_args.push("--staging-backoff=1h".into());
    Options { nodes: nodes.into(), ..Options::default() }
}

#[test]
fn the_plugin_explains_and_clears_five_stuck_rollouts() {
    scenario(options(), async |s| {
        let user = User::of(s);
        let v2 = s.push("v2").await?;
        let broken = s.registry().push(&ImageSpec::new("broken").fault(ImageFault::BoundImageFails)).await?;
        get_stuck(s, &v2, &broken).await?;
        status_shows_them(&user).await?;
        plan_writes_nothing(s, &user).await?;
        user.bootc("wait halt", 3, &["NodeDegraded"]).await?;
        user.bootc("wait manual --timeout 1s", 4, &["WaitingForApproval", "why pool/manual"]).await?;
        user.bootc("doctor", 0, &["[ok] crd", "[ok] leader", "[ok] agents"]).await?;

        let uncordon = user.why("capped-1", &["capped-2 (cordoned)"]).await?;
        user.run(&uncordon, 0, &[]).await?;
        let retry = user.why("halt-1", &["RolledBack"]).await?;
        user.run(&retry, 0, &["retry"]).await?;
        let edit = user.why("pull-1", &["StagingFailed", "bound images"]).await?;
        user.run(&format!("KUBE_EDITOR='sed -i /ref:/s/{}/{}/' {edit}", broken.digest, v2.digest), 0, &[]).await?;
        a_watch_sees_an_approval_take_effect(&user, &v2).await?;
        a_blocked_drain_is_named_and_its_slot_released(s, &user).await?;
        for pool in POOLS {
            user.bootc(&format!("wait {pool} --timeout 90s"), 0, &[]).await?;
        }
        for node in NODES {
            user.check(s.booted(node)? == "v2", format!("{node} was not updated"));
        }
        user.bootc("why halt-1", 0, &["Nothing holds it"]).await?;

        the_other_verbs_steer(s, &user).await?;
        s.machine("pull-1")?.stop_agent().await?;
        let doctor = async || Ok(user.shell("kubectl bootc doctor")?.output().await?.status.code() == Some(3));
        until("the doctor to miss an agent", doctor).await?;
        user.bootc("doctor", 3, &["[FAILED] agents", "pull-1"]).await?;
        user.verdict()
    });
}

async fn get_stuck(s: &Scenario, v2: &Image, broken: &Image) -> Result<()> {
    s.block_drain("budget-1").await?;
    s.patch(Kind::Node, "capped-2", json!({"spec": {"unschedulable": true}})).await?;
    for pool in POOLS {
        let image = if pool == "pull" { broken } else { v2 };
        let spec = if pool == "manual" { json!({"rollout": {"approval": "Manual"}}) } else { json!({}) };
        s.create_named_pool(pool, json!({"group": pool}), &image.reference(), spec).await?;
    }
    s.wait_rolled_out("halt", v2).await?;
    let machine = s.machine("halt-1")?;
    ensure!(machine.run(&["bootc", "rollback"]).await?.status.success());
    machine.reboot().await?;

    s.wait_node("halt-1", "Failed", "RolledBack").await?;
    s.wait_condition("halt", "Stalled", "NodeDegraded").await?;
    s.wait_node("budget-1", "Draining", "PDBBlocked").await?;
    s.wait_node("capped-1", "Staged", "WaitingForSlot").await?;
    s.wait_node("capped-2", "UpToDate", "RunsTarget").await?;
    s.wait_node("manual-1", "Staged", "WaitingForApproval").await?;
    s.wait_condition("manual", "Ready", "WaitingForApproval").await?;
    s.wait_node("pull-1", "Staging", "StagingFailed").await?;
    until("only the blocked drain to hold a slot", async || Ok(s.list(Kind::Slot).await?.len() == 1)).await
}

async fn status_shows_them(user: &User<'_>) -> Result<()> {
    let reasons = ["PDBBlocked", "BudgetUsed", "WaitingForApproval", "StagingFailed", "RolledBack"];
    user.bootc("status", 0, &[&reasons[..], &NODES, &["1/2", "slot-0"]].concat()).await?;
    user.bootc("status budget -o wide", 0, &["MESSAGE", "default/pinned-budget-1"]).await?;

    let json: Value = serde_json::from_str(&user.bootc("status budget -o json", 0, &[]).await?)?;
    let yaml: Value = serde_saphyr::from_str(&user.bootc("status budget -o yaml", 0, &[]).await?)?;
    for status in [json, yaml] {
        let node = &status["pools"][0]["nodes"][0];
        user.check(node["reason"] == "PDBBlocked" && node["slot"] == "budget-slot-0", format!("wrong: {status}"));
    }
    for (pool, culprit) in POOLS.into_iter().zip(["pinned-budget-1", "capped-2", "approve", "pull-1", "halt-1"]) {
        user.why(pool, &[culprit]).await?;
    }
    Ok(())
}

async fn plan_writes_nothing(s: &Scenario, user: &User<'_>) -> Result<()> {
    let administrators_writes = || {
        let log = std::fs::read_to_string(s.control_plane().audit_log())?;
        let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let is_write = |event: &Value| !["get", "list", "watch"].iter().any(|verb| event["verb"] == *verb);
        let events = events.filter(|event| !event["requestURI"].to_string().contains("dryRun=All"));
        anyhow::Ok(events.filter(|event| event["user"]["username"] == "admin" && is_write(event)).count())
    };
    let reference = s.push("v3").await?.reference();
    for (file, name) in [("edited.yaml", "capped"), ("rival.yaml", "rival")] {
        let spec = json!({
            "nodeSelector": {"matchLabels": {"group": "capped"}},
            "image": {"ref": reference},
            "rollout": {"maxUnavailable": 2},
        });
        let pool = json!({"apiVersion": "node.bootc.dev/v1alpha1", "kind": "BootcNodePool", "metadata": {"name": name}, "spec": spec});
        std::fs::write(s.dir().join(file), serde_saphyr::to_string(&pool)?)?;
    }

    let before = administrators_writes()?;
    user.bootc("plan budget", 0, &["Wave 1: budget-1", "default/pinned-budget-1 would now block"]).await?;
    user.bootc("plan capped", 0, &["Up to date: capped-2", "no slot: capped-1"]).await?;
    user.bootc("plan -f edited.yaml", 0, &["selects 2 nodes", &reference, "Wave 1: capped-", " in about "]).await?;
    user.bootc("plan -f - < rival.yaml", 0, &["another pool", "capped-1", "No node would update"]).await?;
    user.check(before > 0 && administrators_writes()? == before, "plan wrote something");
    Ok(())
}

async fn a_watch_sees_an_approval_take_effect(user: &User<'_>, image: &Image) -> Result<()> {
    let mut watch = user.shell("exec kubectl bootc status manual --watch")?.stdout(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(watch.stdout.take().context("no pipe")?).lines();
    let mut read_to = async |word: &str| loop {
        let line = tokio::time::timeout(Duration::from_secs(90), lines.next_line()).await;
        let line = line.with_context(|| format!("the watch never showed {word}"))??.context("the watch ended")?;
        println!("{line}");
        user.check(!line.contains('\x1b'), "the watch sent escape codes into a pipe");
        if line.contains(word) {
            return anyhow::Ok(());
        }
    };
    read_to("WaitingForApproval").await?;
    let approve = user.why("manual-1", &["WaitingForApproval"]).await?;
    user.run(&approve, 0, &["approved", &image.digest]).await?;
    read_to("1/1").await
}

async fn a_blocked_drain_is_named_and_its_slot_released(s: &Scenario, user: &User<'_>) -> Result<()> {
    // Only its owner can say whether a budget may give, so the command just shows it.
    let show = user.why("budget-1", &["PDBBlocked", "default/pinned-budget-1", "budget pinned-budget-1"]).await?;
    user.run(&show, 0, &["pinned-budget-1"]).await?;

    let state = async || {
        let skipped = s.get(Kind::Node, "budget-1").await?.ours("skip") == "true";
        anyhow::Ok((s.find(Kind::Slot, "budget-slot-0").await?.is_some(), skipped))
    };
    user.bootc("release budget-1", 1, &["The risk", "retry", "nothing was changed", "--yes"]).await?;
    user.check(state().await? == (true, false), "release went ahead without --yes");
    user.bootc("release budget-1 --yes", 0, &["released"]).await?;
    user.check(state().await? == (false, true), "release did not free the slot and mark the node");
    s.wait(Kind::Node, "budget-1", "to be given back", |node| !node.is_cordoned()).await?;

    s.unblock_drain("budget-1").await?;
    user.bootc("why budget-1", 0, &["Skipped", "$ kubectl bootc unskip budget-1"]).await?;
    user.bootc("unskip budget-1", 0, &["no longer skipped"]).await?;
    s.wait_node("budget-1", "UpToDate", "RunsTarget").await.map(drop)
}

async fn the_other_verbs_steer(s: &Scenario, user: &User<'_>) -> Result<()> {
    let v3 = s.push("v3").await?;
    s.patch(Kind::Pool, "manual", json!({"spec": {"image": {"ref": v3.reference()}}})).await?;
    s.wait_condition("manual", "Ready", "WaitingForApproval").await?;

    user.bootc("pause manual", 0, &["paused"]).await?;
    s.wait_condition("manual", "Ready", "Paused").await?;
    user.run(&user.why("manual", &["Paused"]).await?, 0, &["resumed"]).await?;
    s.wait_condition("manual", "Ready", "WaitingForApproval").await?;

    user.bootc("expedite manual", 0, &[&v3.digest]).await?;
    user.check(s.get(Kind::Pool, "manual").await?.ours("expedite") == v3.digest, "expedite wrote no digest");
    user.bootc("reject manual", 0, &[&v3.digest]).await?;
    user.bootc("wait manual --timeout 90s", 3, &["rejected"]).await?;
    user.run(&user.why("manual", &["rejected"]).await?, 0, &[]).await?;
    s.wait_condition("manual", "Ready", "WaitingForApproval").await?;

    user.bootc("skip manual-1", 0, &["skipped"]).await?;
    user.bootc("retry manual-1", 0, &["node/manual-1"]).await?;
    let node = s.get(Kind::Node, "manual-1").await?;
    user.check(node.ours("skip") == "true" && !node.ours("retry").is_empty(), "skip or retry wrote nothing");
    Ok(())
}
