//! Faults of the control plane, and of every daemon's way to it.

use std::time::Duration;

use anyhow::Result;
use testbed::{ApiFault, ApiProxy, StatusCode};
use tokio::time::sleep;

use super::{EFFECT, Evidence, Scene};
use crate::cluster::{until, within};

/// Longer than a leader's term, and than a slot's duration.
const SPELL: Duration = Duration::from_secs(8);

/// The proxies, and what they had hit before this fault.
struct Network {
    proxies: Vec<ApiProxy>,
    hits_before: usize,
}

impl Network {
    fn of(scene: &Scene) -> Self {
        let proxies = scene.cluster.proxies();
        Self { hits_before: proxies.iter().map(ApiProxy::hits).sum(), proxies }
    }

    fn each(&self, action: impl Fn(&ApiProxy)) {
        self.proxies.iter().for_each(action);
    }

    fn total(&self, count: impl Fn(&ApiProxy) -> usize) -> usize {
        self.proxies.iter().map(count).sum()
    }

    fn evidence(&self, what: &str) -> Option<String> {
        let hits = self.total(ApiProxy::hits) - self.hits_before;
        (hits > 0).then(|| format!("{hits} {what}"))
    }

    /// Refuses the daemons, so that none of their writes is lost to the audit log or to the recording.
    fn shut(&self) {
        self.each(|proxy| proxy.fail(StatusCode::SERVICE_UNAVAILABLE));
    }

    async fn shut_and_empty(&self, scene: &Scene<'_>) -> Result<()> {
        self.shut();
        until("the requests under way to end", async || Ok(self.total(ApiProxy::forwarding) == 0)).await?;
        scene.release().await?;
        scene.cluster.recorder().start_over().await
    }

    async fn reopen(&self, scene: &Scene<'_>) -> Result<()> {
        scene.cluster.control_plane().start_api_server().await?;
        scene.cluster.recorder().start_over().await?;
        self.each(ApiProxy::heal);
        Ok(())
    }

    /// Ends every watch with 410, after holding its events back for a while.
    async fn compact(&self) {
        self.each(ApiProxy::stall_watches);
        sleep(Duration::from_millis(1500)).await;
        self.each(|proxy| proxy.disturb(ApiFault::Compacted, 1.0));
        self.each(ApiProxy::cut_watches);
        sleep(Duration::from_millis(200)).await;
        self.each(ApiProxy::heal);
    }

    /// Nothing but its own deadline frees a daemon from a connection that has died without a word.
    async fn abandoned(&self) -> Result<()> {
        until("the daemons to give up their dead connections", async || Ok(self.total(ApiProxy::hanging) == 0)).await
    }
}

pub async fn restart_api_server(scene: &Scene<'_>) -> Evidence {
    let network = Network::of(scene);
    network.shut_and_empty(scene).await?;
    scene.cluster.control_plane().stop_api_server();
    network.reopen(scene).await?;
    Ok(network.evidence("requests failed before a new API server was ready"))
}

pub async fn restart_etcd(scene: &Scene<'_>) -> Evidence {
    let (network, control_plane) = (Network::of(scene), scene.cluster.control_plane());
    network.shut_and_empty(scene).await?;
    control_plane.stop_etcd();
    network.each(ApiProxy::heal);
    sleep(SPELL).await;
    let stuck = network.total(ApiProxy::forwarding);
    network.shut();
    control_plane.start_etcd().await?;
    network.reopen(scene).await?;
    Ok((stuck > 0).then(|| format!("{stuck} requests hung until a new etcd was up")))
}

/// Hits half of the requests, so that a daemon gets part of the way.
pub async fn disturb(scene: &Scene<'_>, what: ApiFault) -> Evidence {
    let network = Network::of(scene);
    network.each(|proxy| proxy.disturb(what, 0.5));
    network.each(ApiProxy::cut_watches);
    scene.release().await?;
    sleep(SPELL).await;
    network.each(ApiProxy::heal);
    Ok(network.evidence("requests were hit"))
}

pub async fn lose_requests(scene: &Scene<'_>) -> Evidence {
    let network = Network::of(scene);
    // So that lists and new watches are among them.
    network.compact().await;
    network.each(|proxy| proxy.disturb(ApiFault::LoseRequest, 0.5));
    scene.release().await?;
    sleep(SPELL / 2).await;
    network.each(ApiProxy::heal);
    let lost = network.total(ApiProxy::hanging);
    network.abandoned().await?;
    Ok((lost > 0).then(|| format!("{lost} requests were never answered")))
}

pub async fn silence_watches(scene: &Scene<'_>) -> Evidence {
    let network = Network::of(scene);
    network.each(ApiProxy::silence_watches);
    scene.release().await?;
    within(EFFECT, async || Ok(network.total(ApiProxy::hanging) > 0)).await?;
    network.abandoned().await?;
    Ok(network.evidence("watch events were swallowed"))
}

pub async fn compact_watches(scene: &Scene<'_>) -> Evidence {
    let network = Network::of(scene);
    scene.release().await?;
    for _ in 0..3 {
        network.compact().await;
        sleep(Duration::from_secs(1)).await;
    }
    Ok(network.evidence("watches ended with 410"))
}
