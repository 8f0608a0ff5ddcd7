//! How the requests of a fleet of idle agents are spread when the API server comes back.
//!
//! Requests are timed as they leave the agents: a busy server would spread them by itself. The agents share an
//! identity and their idle connections, which keeps this process within its limit of open files.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use bootc_daemon::Readiness;
use kube::Client;
use tokio::{task::JoinSet, time::sleep};

use crate::{
    api,
    figures::Figures,
    host::Host,
    programs::file_limit,
    site::{Seat, Site},
};

const OUTAGE: Duration = Duration::from_secs(30);
/// An idle agent's: its Node, the targets and its pods.
const WATCHES: usize = 3;
/// A fleet in step would send nearly all of its requests in one or two seconds.
const BUSIEST_SHARE: f64 = 0.15;

#[derive(Default)]
struct Log {
    sent: Vec<Instant>,
    refused: usize,
    /// By agent, the paths that it has begun to watch.
    watching: std::collections::BTreeSet<(usize, String)>,
}

pub async fn run(site: &Site<'_>, nodes: &[(Seat, Host)], figures: &Figures) -> Result<()> {
    let (control_plane, needed) = (&site.cluster.control_plane, nodes.len() * WATCHES + 2000);
    ensure!(file_limit()? >= needed, "the outage needs a limit of {needed} open files; raise `ulimit -n`");
    let token = testbed::service_account_token(&site.client, "bootc-agent", None).await?;
    let (shared, log) = (api::client(&control_plane.endpoint()?, &token)?, Arc::<Mutex<Log>>::default());
    let watching = || log.lock().unwrap().watching.len();
    let (mut agents, mut readiness) = (JoinSet::new(), Vec::new());
    for (index, (seat, host)) in nodes.iter().enumerate() {
        let (flags, client, host, ready) =
            (seat.flags(), logging(&shared, index, &log), host.clone(), Readiness::default());
        readiness.push(ready.clone());
        agents.spawn_local(async move { bootc_agent::run(&flags, client, host, ready).await });
        if index % 100 == 99 {
            api::until("agents to start", async || Ok(watching() >= (index - 99) * WATCHES)).await?;
        }
    }
    let all_back = async || Ok(watching() >= nodes.len() * WATCHES && readiness.iter().all(Readiness::is_ready));
    api::until("the agents to watch", all_back).await?;

    control_plane.stop_api_server();
    sleep(OUTAGE).await;
    *log.lock().unwrap() = Log::default();
    let began = Instant::now();
    // One that is starved while it starts gives up, and a kubelet would start it again.
    let mut starts = 1;
    while let Err(error) = control_plane.start_api_server().await {
        ensure!(starts < 3, "the API server did not come back in {starts} starts: {error:#}");
        figures.detail(format!("start {starts} of the API server failed: {error:#}"));
        control_plane.stop_api_server();
        starts += 1;
    }
    api::until("the agents to return", all_back).await?;
    let took = began.elapsed().as_secs();
    agents.shutdown().await;

    let Log { sent, refused, .. } = &*log.lock().unwrap();
    let mut by_second = BTreeMap::<_, usize>::new();
    sent.iter().for_each(|at| *by_second.entry(at.duration_since(began).as_secs()).or_default() += 1);
    let busiest = by_second.into_values().max().unwrap_or_default();
    let share = busiest as f64 / sent.len() as f64;
    figures.detail(format!(
        "{} agents after {OUTAGE:?} without an API server: all back {took} s after its start, with {} requests \
         ({refused} failed); {busiest} in the busiest second",
        nodes.len(),
        sent.len(),
    ));
    let claim = format!("no second has more than {:.0}% of them ({:.1}%)", BUSIEST_SHARE * 100.0, share * 100.0);
    figures.claim(&claim, share <= BUSIEST_SHARE);
    Ok(())
}

fn logging(shared: &Client, agent: usize, log: &Arc<Mutex<Log>>) -> Client {
    let (shared, log) = (shared.clone(), log.clone());
    let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let (shared, log, uri) = (shared.clone(), log.clone(), request.uri().clone());
        async move {
            log.lock().unwrap().sent.push(Instant::now());
            let answer = shared.send(request).await;
            let mut log = log.lock().unwrap();
            if !answer.as_ref().is_ok_and(|answer| answer.status().is_success()) {
                log.refused += 1;
            } else if uri.query().is_some_and(|query| query.contains("watch=true")) {
                log.watching.insert((agent, uri.path().to_owned()));
            }
            answer
        }
    });
    Client::new(service, "default")
}
