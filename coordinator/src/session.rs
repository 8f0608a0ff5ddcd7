//! Connecting, winning the election and leading, again and again until we are stopped.

use std::{path::Path, time::Duration};

use anyhow::Context;
use bootc_daemon::{Backoff, Readiness, Stop};
use bootc_model::time::after;
use jiff::Timestamp;
use kube::{Client, Config};
use tokio::time::Instant;

use crate::{
    crd,
    flags::Flags,
    leader::{Election, Term},
    outage::Outages,
    run,
    telemetry::Metrics,
};

const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// Windows are given in minutes.
const CLOCK_STEP: Duration = Duration::from_secs(60);
const KUBECONFIG: &str = "kubeconfig";

pub async fn run(flags: &Flags, readiness: &Readiness, metrics: &Metrics, stop: Stop) -> anyhow::Result<()> {
    let mut election = Election::new(flags.election.leader_lease_duration);
    let sessions = async {
        loop {
            let changed = kubeconfig_change(flags);
            tokio::select! {
                () = changed => tracing::info!("a kubeconfig has changed; connecting again"),
                () = session(flags, readiness, metrics, &mut election) => {}
            }
        }
    };
    tokio::select! {
        () = sessions => {}
        () = stop => {}
    }
    election.resign().await;
    Ok(())
}

async fn session(flags: &Flags, readiness: &Readiness, metrics: &Metrics, election: &mut Election) {
    let mut backoff = Backoff::default();
    // A hosted control plane's kubeconfig may not be there yet.
    let (managed, electorate) = loop {
        match connect(flags).await {
            Ok(clients) => break clients,
            Err(error) => readiness.fail(KUBECONFIG, error),
        }
        backoff.wait().await;
    };
    readiness.recover(KUBECONFIG);

    let outages = Outages::default();
    let lead = async |term: &Term| {
        if flags.install_crd {
            crd::install(&managed, term, readiness).await;
        }
        // A leader counts on from the time at which it began, and would judge windows by a wrong one for ever.
        loop {
            tokio::select! {
                () = clock_step(Timestamp::now) => {
                    tracing::warn!("the clock was set; starting over as a new leader would");
                }
                () = run::lead(&managed, flags, term, readiness, metrics, &outages) => return,
            }
        }
    };
    let namespace = flags.election.leader_election_namespace.as_ref().unwrap_or(&flags.common.namespace);
    let work = async {
        if flags.election.leader_elect {
            election.run(&electorate, namespace, readiness, lead).await
        } else {
            lead(&Term::endless()).await
        }
    };
    tokio::join!(work, outages.follow(&managed, readiness));
}

async fn connect(flags: &Flags) -> anyhow::Result<(Client, Client)> {
    let managed = bootc_k8s::connect(flags.common.kubeconfig.as_deref(), None).await?;
    let electorate = match flags.election.leader_election_kubeconfig.as_deref() {
        None => managed.clone(),
        Some(path) if path == Path::new("in-cluster") => {
            bootc_k8s::client(Config::incluster().context("not running in a pod")?)?
        }
        Some(path) => bootc_k8s::connect(Some(path), None).await?,
    };
    Ok((managed, electorate))
}

/// Resolves once `wall_clock` has gained or lost more than [`CLOCK_STEP`] on the monotonic clock.
async fn clock_step(mut wall_clock: impl FnMut() -> Timestamp) {
    let (start, began) = (wall_clock(), Instant::now());
    while wall_clock().duration_since(after(start, began.elapsed())).unsigned_abs() <= CLOCK_STEP {
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
}

/// Resolves once a kubeconfig differs from what it is now.
fn kubeconfig_change(flags: &Flags) -> impl Future<Output = ()> {
    let usual = std::env::var_os("KUBECONFIG").map(|paths| std::env::split_paths(&paths).collect());
    let mut paths: Vec<_> = flags.common.kubeconfig.clone().map(|path| vec![path]).or(usual).unwrap_or_default();
    paths.extend(flags.election.leader_election_kubeconfig.clone());
    let contents = move || paths.iter().map(|path| std::fs::read(path).ok()).collect::<Vec<_>>();
    let before = contents();
    async move {
        while contents() == before {
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_clock_that_is_set_either_way_is_noticed() {
        for (step, noticed) in [(3600, true), (-3600, true), (5, false), (-5, false)] {
            let mut readings = [0, step].into_iter().map(|second| Timestamp::from_second(second).unwrap());
            assert_eq!(clock_step(|| readings.next().unwrap()).now_or_never().is_some(), noticed, "{step}");
        }
    }
}
