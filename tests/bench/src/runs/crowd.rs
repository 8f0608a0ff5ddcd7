//! The real daemons with nothing to do, in a cluster of 3 nodes and in one of 1,000 with 30,000 pods.

use std::{ops::Range, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;

use crate::{
    api, audit,
    figures::Figures,
    objects,
    programs::{Programs, memory},
    site::{self, Seat, Site},
};

const PODS_PER_NODE: usize = 30;
const WATCHED_FOR: Duration = Duration::from_secs(15);
/// Two starts of one program differ by about this much, in MiB.
const NOISE: f64 = 0.5;

struct Sample {
    agent_rss: f64,
    starting_requests: usize,
    idle_requests: usize,
    coordinator_rss: f64,
    coordinator_writes: usize,
}

pub async fn run(programs: &Programs, figures: &Figures, shrink: u32) -> Result<()> {
    let site = Site::start(programs).await?;
    let (image, name) = (&site.images[0], objects::node_name(0));
    let targets = site.publish(image, json!(1)).await?;
    let host = site.cluster.install_host(&name, &image.reference()).await?;
    let (seat, _) = site.add(&objects::node(&name, &site::boot_id(&host)?)).await?;
    let grow = async |nodes: Range<usize>| {
        let others = nodes.clone().filter(|index| *index > 0);
        api::each(others, async |index| site.add_current(index, image, &targets).await.map(drop)).await?;
        let pod = |index| objects::pod(&format!("web-{index}"), &objects::node_name(index / PODS_PER_NODE));
        let pods = nodes.start * PODS_PER_NODE..nodes.end * PODS_PER_NODE;
        api::each(pods, async |index| api::create(&site.client, objects::PODS, &pod(index)).await.map(drop)).await
    };

    let mut samples = Vec::new();
    for nodes in [0..3, 3..1000 / shrink as usize] {
        let size = nodes.end;
        grow(nodes).await?;
        let sample = observe(&site, &seat, &host, size).await?;
        let Sample { agent_rss, starting_requests, idle_requests, coordinator_rss, coordinator_writes } = sample;
        figures.detail(format!(
            "{size} nodes, {} pods: agent {agent_rss:.1} MiB, {starting_requests} requests to start, {idle_requests} \
             in the next {WATCHED_FOR:?}; coordinator {coordinator_rss:.1} MiB, {coordinator_writes} writes",
            size * PODS_PER_NODE
        ));
        samples.push(sample);
    }
    let (few, many) = (&samples[0], &samples[1]);
    let no_dearer = many.agent_rss <= few.agent_rss + NOISE
        && many.starting_requests <= few.starting_requests
        && many.idle_requests <= few.idle_requests;
    figures.claim("an agent costs no more in the large cluster", no_dearer);
    figures.claim("an unchanged status is not written again", many.coordinator_writes == 0);
    Ok(())
}

async fn observe(site: &Site<'_>, seat: &Seat, host: &simhost::Host, nodes: usize) -> Result<Sample> {
    let (token, coordinator) = (site.token(seat).await?, site.coordinator().await?);
    // The first run reports on the node, so that the second starts alike in both clusters.
    let (began, first) = (Timestamp::now(), site.agent(seat, &token, host)?);
    objects::pool_reaches(&site.client, &site.images[0], nodes, nodes).await?;
    site.settle(began).await?;
    drop(first);

    let (started, agent) = (Timestamp::now(), site.agent(seat, &token, host)?);
    site.settle(started).await?;
    let settled = Timestamp::now();
    tokio::time::sleep(WATCHED_FOR).await;
    let mut requests = audit::since(&site.cluster.control_plane, started)?;
    requests.retain(|request| request.verb != "watch" && !request.is_election());
    let of_agent = || requests.iter().filter(|request| request.agent.is_some());
    let sample = Sample {
        agent_rss: memory(&agent, "VmRSS")?,
        starting_requests: of_agent().filter(|request| request.received < settled).count(),
        idle_requests: of_agent().filter(|request| request.received >= settled).count(),
        coordinator_rss: memory(&coordinator, "VmHWM")?,
        coordinator_writes: requests.iter().filter(|request| request.agent.is_none() && request.is_write()).count(),
    };
    coordinator.terminate().await?;
    Ok(sample)
}
