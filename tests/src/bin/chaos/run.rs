//! One run: a rollout for each round of faults, then the pool's deletion, then the checker's verdict.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use jiff::SignedDuration;
use testbed::{Image, ImageSpec};

use crate::Tally;
use crate::cluster::{Cluster, Kind, NODES, PATIENCE, POOL, TAG, say, until, within};
use crate::faults::Fault;
use crate::outcome;
use crate::schedule::{Schedule, Strike};
use crate::snare::Snare;

/// One image on its way to every node.
pub struct Rollout<'a> {
    pub cluster: &'a Cluster,
    pub image: Image,
}

pub async fn run(seed: u64, faults: &[Fault], dir: &Path, tally: &mut Tally) -> Result<()> {
    let began = Instant::now();
    let cluster = Cluster::start(dir).await?;
    let played = play(&cluster, seed, faults, tally).await;
    if played.is_err() {
        cluster.control_plane().start_etcd().await?;
        cluster.control_plane().start_api_server().await?;
        println!("{}", outcome::describe(&cluster).await?);
    }
    // After a failure too, since the report may say why.
    let report = cluster.report().await?;
    print!("{report}");
    played?;
    ensure!(report.holds(), "a promise was broken");
    say(format_args!("Seed {seed} passed in {} s\n", began.elapsed().as_secs()));
    Ok(())
}

async fn play(cluster: &Cluster, seed: u64, faults: &[Fault], tally: &mut Tally) -> Result<()> {
    let mut schedule = Schedule::new(seed, faults);
    let policy = schedule.policy();
    say(format_args!("Seed {seed}: {policy}"));
    let first = Rollout::prepare(cluster, 1, &[]).await?;
    first.begin().await?;
    cluster.create_pool(policy).await?;
    outcome::converge(&first, false).await?;

    for version in 2.. {
        let strikes = schedule.next_round();
        if strikes.is_empty() {
            return delete_pool(cluster, version).await;
        }
        say(format_args!("Rolling out v{version}"));
        let snares: Vec<_> = strikes.iter().map(|strike| (strike.node, strike.snare)).collect();
        let rollout = Rollout::prepare(cluster, version, &snares).await?;
        rollout.begin().await?;
        let effects = try_join_all(strikes.iter().map(|strike| rollout.suffer(strike))).await?;
        for (strike, took_effect) in strikes.iter().zip(effects) {
            if took_effect {
                *tally.entry(strike.fault).or_default() += 1;
            } else {
                schedule.try_again(strike);
            }
        }
        outcome::converge(&rollout, strikes.iter().any(|strike| strike.fault.may_fail_a_node())).await?;
        // Only now, because a rollout must end even while the clocks disagree.
        let agents = try_join_all(NODES.map(|node| cluster.agent(node))).await?;
        for daemon in agents.iter().chain(&cluster.coordinators().await?) {
            daemon.set_clock(SignedDuration::ZERO)?;
        }
    }
    Ok(())
}

/// In mid-rollout, when there is most to clean up.
async fn delete_pool(cluster: &Cluster, version: u32) -> Result<()> {
    let snares = [(NODES[0], Snare::Draining), (NODES[1], Snare::Staged), (NODES[2], Snare::PullingBoundImages)];
    let rollout = Rollout::prepare(cluster, version, &snares).await?;
    rollout.begin().await?;
    for (node, snare) in snares {
        until(&format!("{node} to be {snare:?}"), async || snare.has_caught(&rollout, node).await).await?;
    }
    say(format_args!("Deleting the pool on its way to v{version}"));
    cluster.delete(Kind::Pool, POOL).await?;
    outcome::leave_nothing(cluster).await
}

impl<'a> Rollout<'a> {
    async fn prepare(cluster: &'a Cluster, version: u32, snares: &[(&str, Snare)]) -> Result<Self> {
        let rollout = Self { cluster, image: cluster.registry().push(&ImageSpec::new(&format!("v{version}"))).await? };
        for node in NODES.into_iter().filter(|node| !snares.contains(&(node, Snare::Verifying))) {
            Snare::Verifying.release(&rollout, node).await?;
        }
        try_join_all(snares.iter().map(|(node, snare)| snare.set(cluster, node))).await?;
        Ok(rollout)
    }

    async fn begin(&self) -> Result<()> {
        self.cluster.registry().set_tag(TAG, &self.image).await
    }

    /// Returns once the fault is over, with whether it took effect.
    async fn suffer(&self, strike: &Strike) -> Result<bool> {
        let Strike { fault, node, snare, .. } = strike;
        // A node that never gets there is for the end of the round to explain.
        let caught = within(PATIENCE, async || snare.has_caught(self, node).await).await?;
        let mut evidence = None;
        if caught {
            say(format_args!("  {fault}, with {node} {snare:?}"));
            evidence = fault.inflict(self, strike).await?;
        }
        snare.release(self, node).await?;
        say(format_args!("  {fault} is over: {}", evidence.as_deref().unwrap_or("it had NO EFFECT")));
        Ok(evidence.is_some())
    }
}
