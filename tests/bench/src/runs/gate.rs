//! From an agent's start to the taint lifted, on a node that runs its pool's image.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bootc_model::time::between;
use jiff::Timestamp;
use serde_json::json;
use testbed::GATE_TAINT;

use crate::{
    api, audit,
    figures::{Figures, GATE, median},
    objects::{self, NODES},
    programs::Programs,
    site::{self, Site},
};

const SAMPLES: usize = 21;

pub async fn run(programs: &Programs, figures: &Figures) -> Result<()> {
    let site = Site::start(programs).await?;
    site.publish(&site.images[0], json!(1)).await?;
    let mut samples = Vec::new();
    for index in 0..SAMPLES {
        samples.push(sample(&site, &objects::node_name(index)).await?);
    }
    let [agent, status, bare] = [0, 1, 2].map(|part| median(samples.iter().map(|sample| sample[part])));
    figures.detail(format!("gate: {agent:.1} ms; `bootc status` {status:.1} ms, the same requests bare {bare:.1} ms"));
    figures.record(GATE, agent / (status + bare));
    Ok(())
}

/// The times of the agent, of `bootc status`, and of the agent's requests sent bare.
async fn sample(site: &Site<'_>, name: &str) -> Result<[Duration; 3]> {
    let host = site.cluster.install_host(name, &site.images[0].reference()).await?;
    let mut node = objects::node(name, &site::boot_id(&host)?);
    node["spec"]["taints"] = json!([{"key": GATE_TAINT, "effect": "NoSchedule"}]);
    let (seat, _) = site.add(&node).await?;
    let path = format!("{NODES}/{name}");
    let gated = api::get(&site.client, &path).await?;
    // The API server remembers a token that it has checked, so each side has its own.
    let (token, bare_token) = (site.token(&seat).await?, site.token(&seat).await?);

    let started = Timestamp::now();
    let agent = site.agent(&seat, &token, &host)?;
    let requests = api::wait_for("the taint to be lifted", async || {
        agent.check()?;
        let mut requests = audit::since(&site.cluster.control_plane, started)?;
        requests.retain(audit::Request::is_on_the_path);
        let lift = requests.iter().position(|request| request.body["spec"].get("taints").is_some());
        Ok(lift.map(|lift| requests.drain(..=lift).collect::<Vec<_>>()))
    })
    .await?;
    drop(agent);
    let took = between(started, requests[requests.len() - 1].answered);

    let reset = json!({"metadata": {"annotations": null}, "spec": {"taints": gated["spec"]["taints"]}});
    api::patch(&site.client, &path, &reset).await?;
    let began = Instant::now();
    let status =
        std::process::Command::new(host.bin_dir().join("bootc")).args(["status", "--json"]).env_clear().output()?;
    let status_took = began.elapsed();
    ensure!(status.status.success(), "`bootc status` failed: {status:?}");
    let (client, mut bare) = (api::client(&site.cluster.control_plane.endpoint()?, &bare_token)?, Duration::ZERO);
    for request in &requests {
        bare += request.replay(&client).await?;
    }
    Ok([took, status_took, bare])
}
