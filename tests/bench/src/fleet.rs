//! Nodes as tasks: the agent's own loop, over its own connections, on a host in memory.

use std::{cell::Cell, rc::Rc, time::Duration};

use anyhow::{Result, anyhow};
use bootc_agent::run;
use bootc_daemon::Readiness;
use serde_json::json;
use testbed::Image;
use tokio::task::JoinSet;

use crate::{
    api,
    host::Host,
    objects::{self, NODES},
    site::{Seat, Site},
};

/// How long an agent outlives its request for a reboot.
const SHUTDOWN: Duration = Duration::from_millis(500);

pub struct Member {
    pub seat: Seat,
    pub host: Host,
    token: String,
}

impl Member {
    pub async fn add(site: &Site<'_>, index: usize, image: &Image) -> Result<Self> {
        let host = Host::on(&image.reference().parse()?);
        let (seat, _) = site.add(&objects::node(&objects::node_name(index), &host.boot_id())).await?;
        Ok(Self { token: site.token(&seat).await?, seat, host })
    }
}

/// Dropping it ends the agents.
#[derive(Default)]
pub struct Fleet {
    nodes: JoinSet<Result<()>>,
    down: Rc<Cell<usize>>,
    pub most_down: Rc<Cell<usize>>,
}

impl Fleet {
    /// `host_time` runs from the request for a reboot until the kubelet posts its status and the agent starts.
    pub fn start(&mut self, site: &Site, member: &Member, host_time: Duration) -> Result<()> {
        let (endpoint, kubelet) = (site.cluster.control_plane.endpoint()?, site.client.clone());
        let (flags, host, token) = (member.seat.flags(), member.host.clone(), member.token.clone());
        let (status, down, most_down) =
            (format!("{NODES}/{}/status", member.seat.name), self.down.clone(), self.most_down.clone());
        self.nodes.spawn_local(async move {
            loop {
                let shutdown = async {
                    host.going_down.notified().await;
                    let back = tokio::time::Instant::now() + host_time;
                    down.update(|down| down + 1);
                    most_down.update(|most| most.max(down.get()));
                    tokio::time::sleep(SHUTDOWN).await;
                    back
                };
                let back = tokio::select! {
                    ended = run(&flags, api::client(&endpoint, &token)?, host.clone(), Readiness::default()) => return ended,
                    back = shutdown => back,
                };
                tokio::time::sleep_until(back).await;
                host.reboot();
                down.update(|down| down - 1);
                api::patch(&kubelet, &status, &json!({"status": {"nodeInfo": {"bootID": host.boot_id()}}})).await?;
            }
        });
        Ok(())
    }

    /// Does `work`, unless a node ends first.
    pub async fn during<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            outcome = work => outcome,
            Some(ended) = self.nodes.join_next() => Err(anyhow!("a node ended: {ended:?}")),
        }
    }
}
