//! The real agent's memory and requests, after an update that drained a full node.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;
use testbed::{ImageSpec, Testbed};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};

use crate::{
    api,
    audit::{self, Tally},
    figures::{AGENT_RSS, Figures, IDLE_REQUESTS, WRITES},
    objects,
    programs::{Programs, memory},
};

const NODES: usize = 3;
const NODE: &str = "node-1";
const PODS: usize = 110;
/// Longer than a watch lasts, and than the agent goes without a look at its host.
const MINUTES: u32 = 6;

/// `idling` is told once the cluster is at rest.
pub async fn run(programs: &Programs, figures: &Figures, shrink: u32, idling: oneshot::Sender<()>) -> Result<()> {
    let testbed = Testbed::start(programs.testbed(NODES)).await?;
    let (client, machine) = (testbed.client(), testbed.machine(NODE)?);
    let agent = || machine.agent().context("the agent is not running");
    let push = async |name| testbed.registry().push(&ImageSpec::new(name)).await;
    let fill = async || {
        let pod = |index| objects::pod(&format!("web-{index}"), NODE);
        api::each(0..PODS, async |index| api::create(&client, objects::PODS, &pod(index)).await.map(drop)).await
    };
    objects::roll_out(&client, &push("v1").await?, json!(1), NODES).await?;
    fill().await?;

    let (began, drainer, mut peak, v2) = (Timestamp::now(), agent()?, 0.0, push("v2").await?);
    let follow_drainer = async {
        // The reboot ends that process.
        while let Ok(so_far) = memory(&drainer, "VmHWM") {
            peak = so_far;
            sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    };
    tokio::try_join!(objects::roll_out(&client, &v2, json!(1), NODES), follow_drainer)?;
    let requests = audit::since(testbed.control_plane(), began)?;
    let evicted = requests.iter().filter(|request| request.resource == "pods/eviction" && request.accepted).count();
    ensure!(evicted == PODS, "{evicted} pods were evicted, not {PODS}");
    let tally = Tally::of(&requests, NODES);
    figures.detail(format!("{NODES} real agents, one with {PODS} pods: {tally}"));
    figures.record(WRITES, tally.writes());

    // The last agent has yet to start its watches.
    sleep(Duration::from_secs(3)).await;
    idling.send(()).ok();
    let (began, clock, mut resting) = (Timestamp::now(), Instant::now(), Vec::new());
    for minute in 1..=MINUTES {
        sleep(Duration::from_secs(60) / shrink).await;
        resting.push(memory(&agent()?, "VmRSS")?);
        // An idle node is not a still one: its kubelet posts its status, and its pods come back.
        let heartbeat = json!({"status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": Timestamp::now()}]}});
        let nodes = Api::<k8s_openapi::api::core::v1::Node>::all(client.clone());
        nodes.patch_status(NODE, &PatchParams::default(), &Patch::Strategic(heartbeat)).await?;
        if minute == 2 {
            fill().await?;
        }
    }
    let hours = clock.elapsed().as_secs_f64() / 3600.0;
    let mut requests = audit::since(testbed.control_plane(), began)?;
    requests.retain(|request| request.agent.is_some() && request.verb != "watch");
    figures.record(IDLE_REQUESTS, requests.len() as f64 / NODES as f64 / hours);
    resting.iter().for_each(|rss| figures.record(AGENT_RSS, *rss));
    let own = memory(&agent()?, "RssAnon")?;

    machine.stop_agent().await?;
    machine.start_agent().await?;
    sleep(Duration::from_secs(5)).await;
    figures.detail(format!(
        "agent: {:.1} MiB when drained, {:.1} with its pods back ({own:.1} of it not file-backed), {:.1} when started \
         among them; {peak:.1} at the peak of the drain",
        resting[0],
        resting[resting.len() - 1],
        memory(&agent()?, "VmRSS")?,
    ));
    testbed.check_promises().await.map(drop)
}
