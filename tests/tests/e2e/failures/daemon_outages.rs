//! Daemons that are killed, frozen or cut off from the API.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::{failures::groups::*, support::*};

const LEADER_LEASE: &str = "bootc-coordinator";

async fn kill_both(s: &Scenario, node: &str) -> Result<()> {
    let machine = s.machine(node)?;
    s.coordinator().kill();
    machine.agent().context("no agent")?.kill();
    wait_probe(&s.coordinator().start().await?, true).await?;
    wait_probe(&eventually("a new agent", async || Ok(machine.agent())).await?, true).await
}

#[test]
fn killing_both_daemons_in_every_phase_loses_nothing() {
    // Without an election, no successor waits for the dead leader's Lease.
    scenario(Options { coordinator_args: vec!["--leader-elect=false".into()], ..groups(&[("n", 1)]) }, async |s| {
        set_faults(s, "n-1", |faults| (faults.hold_pulls, faults.ignore_reboot) = (true, true))?;
        s.machine("n-1")?.hold_status(true);
        s.block_drain("n-1").await?;
        let v2 = s.push("v2").await?;
        roll_out(s, "n", &v2, json!({"rollout": {"paused": true}})).await?;
        s.wait_node("n-1", "Staging", "Pulling").await?;
        until("the pull", async || Ok(!commands(&s.history().await?, "n-1", "switch").is_empty())).await?;
        kill_both(s, "n-1").await?;

        set_faults(s, "n-1", |faults| faults.hold_pulls = false)?;
        s.wait_node("n-1", "Staged", "Paused").await?;
        let pulls = commands(&s.history().await?, "n-1", "switch");
        kill_both(s, "n-1").await?;

        edit(s, "n", json!({"rollout": {"paused": false}})).await?;
        s.wait_node("n-1", "Draining", "PDBBlocked").await?;
        let slot = held_slot(s, "n-1").await?;
        kill_both(s, "n-1").await?;

        s.unblock_drain("n-1").await?;
        s.wait(Kind::Node, "n-1", "Rebooting", |node| node.ours("phase") == "Rebooting").await?;
        kill_both(s, "n-1").await?;

        set_faults(s, "n-1", |faults| faults.ignore_reboot = false)?;
        s.wait_node("n-1", "Verifying", "WaitingForReady").await?;
        kill_both(s, "n-1").await?;
        assert_eq!(held_slot(s, "n-1").await?.uid(), slot.uid());

        s.machine("n-1")?.hold_status(false);
        s.wait_rolled_out("n", &v2).await?;
        let history = s.history().await?;
        assert_eq!(history.phases("n-1"), ["Staging", "Staged", "Draining", "Rebooting", "Verifying", "UpToDate"]);
        assert_eq!((history.reboots("n-1"), commands(&history, "n-1", "switch")), (1, pulls));
        s.delete(Kind::Pool, "n").await?;
        s.wait_gone(Kind::Pool, "n").await?;
        s.ensure_no_trace().await
    });
}

#[test]
fn a_node_in_mid_update_finishes_with_the_coordinator_down() {
    scenario(groups(&[("n", 1)]), async |s| {
        s.block_drain("n-1").await?;
        let v2 = s.push("v2").await?;
        roll_out(s, "n", &v2, json!({})).await?;
        s.wait_node("n-1", "Draining", "PDBBlocked").await?;
        let slot = held_slot(s, "n-1").await?;

        s.coordinator().stop().await?;
        s.unblock_drain("n-1").await?;
        assert!(!wait_updated(s, "n-1", &v2).await?.is_cordoned());
        s.wait(Kind::Slot, slot.name(), "its outcome", |slot| slot.ours("outcome") == "Updated").await?;
        s.coordinator().start().await?;
        s.wait_rolled_out("n", &v2).await.map(drop)
    });
}

/// The holder of the leader Lease, once that is not `former`.
async fn leader_after(s: &Scenario, former: &Value) -> Result<Value> {
    let holder = |lease: &Object| lease["spec"]["holderIdentity"].clone();
    let changed = |lease: &Object| holder(lease).is_string() && holder(lease) != *former;
    Ok(holder(&s.wait(Kind::Slot, LEADER_LEASE, "a new leader", changed).await?))
}

fn writes_since(proxy: &ApiProxy, since: Timestamp) -> Vec<String> {
    let is_write = |it: &ApiRequest| it.at > since && it.method != "GET" && !it.path.contains(LEADER_LEASE);
    proxy.requests().into_iter().filter(is_write).map(|it| format!("{} {}", it.method, it.path)).collect()
}

#[test]
fn a_leader_that_cannot_renew_stops_writing_and_a_standby_takes_over() {
    scenario(Options { proxy_coordinator: true, ..groups(&[("n", 1)]) }, async |s| {
        let (v2, v3) = (s.push("v2").await?, s.push("v3").await?);
        let first = s.coordinator().daemon().context("no coordinator")?;
        let (first_proxy, second_proxy) = (s.coordinator().api_proxy().context("no proxy")?, s.new_api_proxy()?);
        s.wait(Kind::ConfigMap, "bootc-targets", "to exist", |_| true).await?;
        let leader = leader_after(s, &Value::Null).await?;
        s.coordinator().spawn_rival(&[], Some(&second_proxy))?.started().await?;

        // It wakes to the news of a pool, and its term is over. It cannot win another before we have looked.
        first.signal(Signal::SIGSTOP);
        let leader = leader_after(s, &leader).await?;
        first_proxy.fail_matching(StatusCode::INTERNAL_SERVER_ERROR, LEADER_LEASE);
        let deposed = Timestamp::now();
        roll_out(s, "n", &v2, json!({})).await?;
        first.signal(Signal::SIGCONT);
        s.wait_rolled_out("n", &v2).await?;
        assert_eq!(writes_since(first_proxy, deposed), [""; 0]);

        // The second still sees everything and could write anything, but for its Lease.
        second_proxy.fail_matching(StatusCode::INTERNAL_SERVER_ERROR, LEADER_LEASE);
        first_proxy.heal();
        leader_after(s, &leader).await?;
        let deposed = Timestamp::now();
        edit(s, "n", json!({"image": {"ref": v3.reference()}})).await?;
        s.wait_rolled_out("n", &v3).await?;
        assert_eq!(writes_since(&second_proxy, deposed), [""; 0]);
        Ok(())
    });
}

/// The times of the request that was refused most often.
fn most_retried(proxy: &ApiProxy) -> Vec<Timestamp> {
    let mut by_path = BTreeMap::<_, Vec<_>>::new();
    for request in proxy.requests().into_iter().filter(|request| request.refused) {
        by_path.entry(request.path).or_default().push(request.at);
    }
    by_path.into_values().max_by_key(Vec::len).unwrap_or_default()
}

fn log_lines(daemon: &Daemon) -> Result<usize> {
    Ok(std::fs::read_to_string(daemon.log_file())?.lines().count())
}

#[test]
fn while_the_api_refuses_everything_daemons_back_off_and_nothing_reboots() {
    scenario(Options { proxy_agents: true, proxy_coordinator: true, ..groups(&[("n", 3)]) }, async |s| {
        let codes = [StatusCode::FORBIDDEN, StatusCode::NOT_FOUND, StatusCode::TOO_MANY_REQUESTS];
        let machines = s.machines().all();
        for machine in &machines {
            s.block_drain(machine.name()).await?;
        }
        let v2 = s.push("v2").await?;
        roll_out(s, "n", &v2, json!({"rollout": {"maxUnavailable": 3}})).await?;
        let mut cut_off = Vec::new();
        for (machine, code) in machines.iter().zip(codes) {
            s.wait_node(machine.name(), "Draining", "PDBBlocked").await?;
            cut_off.push((machine.agent().context("no agent")?, machine.api_proxy().context("no proxy")?, code));
        }
        let coordinator = s.coordinator().daemon().context("no coordinator")?;
        cut_off.push((coordinator, s.coordinator().api_proxy().context("no proxy")?, codes[0]));

        let mut lines_before = Vec::new();
        for (daemon, proxy, code) in &cut_off {
            lines_before.push(log_lines(daemon)?);
            proxy.fail(*code);
            proxy.cut_watches();
        }
        // The nodes are now empty, and only the API stands between them and their reboots.
        for machine in &machines {
            s.delete(Kind::Pod, &format!("pinned-{}", machine.name())).await?;
        }
        for ((daemon, proxy, code), before) in cut_off.iter().zip(lines_before) {
            wait_probe(daemon, false).await?;
            let tries =
                eventually("retries", async || Ok(Some(most_retried(proxy)).filter(|it| it.len() >= 6))).await?;
            let span = tries[5].duration_since(tries[0]);
            assert!(span > SignedDuration::from_secs(1), "six tries in {span:#} on {code}");
            assert!(daemon.probe("/healthz").await?.is_success());
            assert!(log_lines(daemon)? - before < 25, "{} grows on {code}", daemon.log_file().display());
        }
        let history = s.history().await?;
        assert!(machines.iter().all(|machine| history.reboots(machine.name()) == 0));

        cut_off.iter().for_each(|(_, proxy, _)| proxy.heal());
        assert_eq!(failures(&s.wait_rolled_out("n", &v2).await?), []);
        wait_probe(&cut_off[3].0, true).await
    });
}
