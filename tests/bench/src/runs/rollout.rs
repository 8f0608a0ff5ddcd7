//! A whole rollout of 1,000 nodes: how long it takes, and what it writes beside one of 10.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::json;

use crate::{
    api,
    audit::{self, Tally},
    figures::{Figures, ROLLOUT, WRITES},
    fleet::{Fleet, Member},
    objects,
    programs::Programs,
    site::Site,
};

const WAVES: u32 = 10;
const HOST_TIME: Duration = Duration::from_secs(30);

pub async fn run(programs: &Programs, figures: &Figures, shrink: u32) -> Result<()> {
    let nodes = 1000 / shrink as usize;
    let (_, few) = roll_out(programs, 10, Duration::from_secs(1)).await?;
    figures.detail(format!("10 nodes: {few}"));
    let (took, many) = roll_out(programs, nodes, HOST_TIME / shrink).await?;
    figures.detail(format!("{nodes} nodes: {many}"));
    figures.claim(&format!("no more writes per node at {nodes} nodes than at 10"), many.writes() <= few.writes());
    figures.record(WRITES, few.writes().max(many.writes()));

    let ideal = (WAVES * HOST_TIME / shrink).as_secs_f64();
    figures.detail(format!("rollout: {:.1} s, of which the hosts need {ideal:.0} s", took.as_secs_f64()));
    figures.record(ROLLOUT, took.as_secs_f64() / ideal);
    Ok(())
}

/// The time runs from the edit of the pool until its status says that the image is deployed.
async fn roll_out(programs: &Programs, nodes: usize, host_time: Duration) -> Result<(Duration, Tally)> {
    let site = Site::start(programs).await?;
    let ([old, new], cap) = (&site.images, json!(format!("{}%", 100 / WAVES)));
    site.publish(old, cap.clone()).await?;
    let (created, mut fleet) = (Timestamp::now(), Fleet::default());
    let _coordinator = site.coordinator().await?;
    for member in api::each(0..nodes, async |index| Member::add(&site, index, old).await).await? {
        fleet.start(&site, &member, host_time)?;
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    fleet.during(objects::pool_reaches(&site.client, old, nodes, nodes)).await?;
    site.settle(created).await?;

    let (began, clock) = (Timestamp::now(), Instant::now());
    fleet.during(objects::roll_out(&site.client, new, cap, nodes)).await?;
    let (took, most_down) = (clock.elapsed(), fleet.most_down.get());
    ensure!(most_down <= nodes.div_ceil(WAVES as usize), "{most_down} of {nodes} nodes were down at once");
    Ok((took, Tally::of(&audit::since(&site.cluster.control_plane, began)?, nodes)))
}
