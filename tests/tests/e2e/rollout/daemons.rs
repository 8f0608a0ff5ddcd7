//! Both daemons as processes: logs, probes, the way they stop, and what they cost at rest.

use std::path::Path;

use crate::{rollout::evidence::*, support::*};

#[test]
fn both_daemons_log_json_answer_probes_and_stop_cleanly() {
    let json_logs = vec!["--log-format=json".to_owned()];
    let options = Options { agent_args: json_logs.clone(), coordinator_args: json_logs, ..Options::with_nodes(1) };
    scenario(options, async |s| {
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({})).await?;
        s.wait_rolled_out(POOL, &v2).await?;

        for (name, daemon) in
            [("bootc-agent", s.machine("node-1")?.agent()), ("bootc-coordinator", s.coordinator().daemon())]
        {
            let daemon = daemon.with_context(|| format!("{name} does not run"))?;
            assert_eq!(daemon.probe("/healthz").await?, StatusCode::OK, "{name}");
            until("readiness", async || Ok(daemon.probe("/readyz").await? == StatusCode::OK)).await?;
            let log = std::fs::read_to_string(daemon.log_file())?;
            assert_eq!(daemon.terminate().await?.code(), Some(0), "{name}");

            assert!(log.contains("node-1") || log.contains("Rebooting"), "{name} did not log the update: {log}");
            for line in log.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
                let entry: Value = serde_json::from_str(line).with_context(|| format!("{name} logged {line}"))?;
                assert!(["timestamp", "level", "message"].iter().all(|key| entry[key].is_string()), "{line}");
            }

            let program = Path::new(env!("CARGO_BIN_EXE_testbed")).with_file_name(name);
            let version = output_of(tokio::process::Command::new(program).arg("--version")).await?;
            assert_eq!(version.trim(), format!("{name} {}", env!("CARGO_PKG_VERSION")));
        }
        Ok(())
    });
}

/// The agent's polls of its host are the clock.
async fn wait_polls(s: &Scenario, node: &str, count: usize) -> Result<()> {
    let before = bootc_runs(s, node, "status")?.len();
    until("the agent to poll its host", async || Ok(bootc_runs(s, node, "status")?.len() >= before + count)).await
}

#[test]
fn an_idle_agent_makes_no_requests_but_its_watches() {
    let options = Options {
        proxy_agents: true,
        agent_args: vec!["--bootc-poll-interval=2s".into()],
        ..cluster_of([loner("member"), NodeSpec::new("in-no-pool")])
    };
    scenario(options, async |s| {
        let v2 = s.push("v2").await?;
        put_secret(s, "pull", &Credentials::new("user", "password")).await?;
        create_pool_for(s, "member", &s.registry().tagged("v2"), secret_ref("pull")).await?;
        s.wait_rolled_out("member", &v2).await?;
        // The node controller takes its taints off some time after a reboot.
        s.machine("member")?.ready().await?;
        wait_polls(s, "member", 2).await?;

        // Meanwhile the tag is looked up, the pool's status changes, and kubelets send heartbeats.
        let start = jiff::Timestamp::now();
        for node in ["member", "in-no-pool"] {
            wait_polls(s, node, 3).await?;
        }
        for machine in s.machines().all() {
            let mut requests = machine.api_proxy().context("no proxy")?.requests();
            assert!(requests.iter().all(|request| !request.path.contains("bootcnodepools")));
            requests.retain(|request| request.at > start && !request.path.contains("watch=true"));
            assert!(requests.is_empty(), "{}: {requests:#?}", machine.name());
        }
        Ok(())
    });
}
