//! Faults of the daemons' processes.

use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use testbed::{Daemon, Signal};
use tokio::time::sleep;

use super::{EFFECT, Evidence, Scene};
use crate::cluster::{Kind, LEADER_LEASE, log_of, within};

const KILLS: usize = 4;

/// In its snare, and then at whatever point each new process has reached.
pub async fn kill_agent(scene: &Scene<'_>) -> Evidence {
    let mut killed = 0;
    for round in 0..KILLS {
        let agent = scene.cluster.agent(scene.node).await?;
        sleep(Duration::from_millis((scene.strike.variant * round % 500) as u64)).await;
        killed += usize::from(agent.exit_status().is_none());
        agent.kill();
        scene.release().await?;
    }
    Ok((killed > 0).then(|| format!("{killed} processes were killed")))
}

pub async fn kill_leader(scene: &Scene<'_>) -> Evidence {
    let leader = scene.cluster.leader().await?;
    leader.kill();
    scene.release().await?;
    let successor = scene.cluster.leader().await?;
    Ok((successor.pid() != leader.pid()).then(|| "another process took over".to_owned()))
}

pub async fn freeze_leader(scene: &Scene<'_>) -> Evidence {
    let leader = scene.cluster.leader().await?;
    let defeats = || Ok::<_, anyhow::Error>(log_of(&leader)?.matches("no longer leading").count());
    let holder =
        async || scene.cluster.get(Kind::Lease, LEADER_LEASE).await.map(|it| it["spec"]["holderIdentity"].clone());
    leader.signal(Signal::SIGSTOP);
    let (defeats_before, frozen) = (defeats()?, holder().await?);
    scene.release().await?;
    let replaced = within(EFFECT, async || Ok(holder().await? != frozen)).await?;
    // Its caches are to be well out of date when it wakes.
    sleep(Duration::from_secs(2)).await;
    leader.signal(Signal::SIGCONT);
    let noticed = within(EFFECT, async || Ok(defeats()? > defeats_before)).await?;
    Ok((replaced && noticed).then(|| "the standby took over, and the old leader woke to find its term over".to_owned()))
}

/// Steps the node's clock by `hours` and the leader's by as much the other way. They stay so until the rollout ends.
pub async fn step_clocks(scene: &Scene<'_>, hours: i64) -> Evidence {
    let offset = SignedDuration::from_hours(hours);
    let (agent, leader) = (scene.cluster.agent(scene.node).await?, scene.cluster.leader().await?);
    agent.set_clock(offset)?;
    leader.set_clock(-offset)?;
    // A wait that began before the step has to end after it.
    sleep(Duration::from_secs(3)).await;
    scene.release().await?;
    let shown = within(EFFECT, async || Ok(logs_with(&agent, offset)? && logs_with(&leader, -offset)?)).await?;
    Ok(shown.then(|| format!("the agent logs at {hours:+} h, and the leader at {:+} h", -hours)))
}

/// Whether the last line of its log is by a clock that is `offset` from ours.
fn logs_with(daemon: &Daemon, offset: SignedDuration) -> Result<bool> {
    let log = log_of(daemon)?;
    let last = log.lines().rev().find_map(|line| line.split(' ').next()?.parse::<Timestamp>().ok());
    Ok(last.is_some_and(|last| (last.duration_since(Timestamp::now()) - offset).abs() < SignedDuration::from_mins(5)))
}
