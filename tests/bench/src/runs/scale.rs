//! The coordinator's processor time and memory at 500 and at 5,000 nodes.
//!
//! Both pools update the same number of nodes under the same cap; the rest are current. A cap that grew with the
//! pool would share each turn's cost among more nodes, and flatter the ratio.

use std::time::Duration;

use anyhow::{Result, ensure};
use http::StatusCode;
use serde_json::json;
use testbed::Daemon;

use super::outage;
use crate::{
    api,
    figures::{COORDINATOR_RSS, CPU_GROWTH, Figures},
    fleet::{Fleet, Member},
    objects,
    programs::{Programs, cpu, memory},
    site::Site,
};

const SAMPLE: usize = 300;
const AT_ONCE: usize = 30;
const HOST_TIME: Duration = Duration::from_secs(2);
/// As in the chart.
const SCRAPE_INTERVAL: Duration = Duration::from_secs(30);

pub async fn run(programs: &Programs, figures: &Figures, shrink: u32) -> Result<()> {
    let (nodes, sample) = (5000 / shrink as usize, SAMPLE / shrink as usize);
    let small = update_sample(programs, figures, nodes / 10, sample, None).await?;
    update_sample(programs, figures, nodes, sample, Some(small)).await.map(drop)
}

/// Returns the milliseconds of processor time for each node updated. The large run is given those of the `small` one.
async fn update_sample(
    programs: &Programs,
    figures: &Figures,
    nodes: usize,
    sample: usize,
    small: Option<f64>,
) -> Result<f64> {
    let site = Site::start(programs).await?;
    let [old, new] = &site.images;
    let targets = site.publish(new, json!(AT_ONCE)).await?;
    let members = api::each(0..sample, async |index| Member::add(&site, index, old).await).await?;
    let mut all = api::each(sample..nodes, async |index| site.add_current(index, new, &targets).await).await?;
    let coordinator = site.coordinator().await?;
    objects::pool_reaches(&site.client, new, nodes - sample, nodes).await?;

    let (before, began, mut fleet) = (cpu(&coordinator)?, std::time::Instant::now(), Fleet::default());
    members.iter().try_for_each(|member| fleet.start(&site, member, HOST_TIME))?;
    tokio::select! {
        updated = fleet.during(objects::pool_reaches(&site.client, new, nodes, nodes)) => updated?,
        Err(error) = keep_scraping(&coordinator) => return Err(error),
    }
    let (spent, took) = (cpu(&coordinator)? - before, began.elapsed());
    let per_node = spent.as_secs_f64() * 1000.0 / sample as f64;
    ensure!(fleet.most_down.get() <= AT_ONCE, "{} nodes were down at once", fleet.most_down.get());
    drop(fleet);
    scrape(&coordinator).await?;
    let peak = memory(&coordinator, "VmHWM")?;
    figures.detail(format!(
        "coordinator at {nodes} nodes: {per_node:.2} ms for each of {sample} updated in {} s; {peak:.1} MiB at most",
        took.as_secs()
    ));

    if let Some(small) = small {
        figures.record(CPU_GROWTH, per_node / small);
        figures.record(COORDINATOR_RSS, peak);
        all.extend(members.into_iter().map(|member| (member.seat, member.host)));
        outage::run(&site, &all, figures).await?;
        // The outage cost it the lead, so it lists everything again. A new target shows when it has.
        objects::set_pool(&site.client, old, json!(AT_ONCE)).await?;
        objects::pool_reaches(&site.client, old, 0, nodes).await?;
        scrape(&coordinator).await?;
        figures.record(COORDINATOR_RSS, memory(&coordinator, "VmHWM")?);
    }
    Ok(per_node)
}

async fn scrape(coordinator: &Daemon) -> Result<()> {
    ensure!(coordinator.probe("/metrics").await? == StatusCode::OK, "the coordinator serves no metrics");
    Ok(())
}

/// The gauges are worked out when they are asked for, which takes longer in a larger cluster.
async fn keep_scraping(coordinator: &Daemon) -> Result<()> {
    loop {
        tokio::time::sleep(SCRAPE_INTERVAL).await;
        scrape(coordinator).await?;
    }
}
