//! Records what happens in a cluster, as a history for the promise checker.

mod attempt;
mod audit;
mod hosts;
mod watch;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use futures::future::try_join_all;
use jiff::Timestamp;
use kube::Client;
use promises::{Actor, Entry, Event, History};
use simhost::Host;
use tokio::task::JoinSet;

use audit::Audit;
use watch::{SOURCES, Watch};

/// Keeps every version of the Nodes, pods, NodeClaims, Leases, pools and targets, until it is dropped.
pub struct Recorder {
    watches: Vec<Arc<Watch>>,
    audit_log: PathBuf,
    _tasks: JoinSet<()>,
}

impl Recorder {
    /// Starts recording on the current runtime. A kind that is not served yet is picked up later.
    pub async fn start(client: Client, audit_log: &Path) -> Result<Self> {
        let watches = SOURCES.map(|source| Arc::new(Watch::new(client.clone(), source)));
        let tasks = watches.iter().cloned().map(|watch| async move { watch.run().await }).collect();
        try_join_all(watches.iter().map(|watch| watch.catch_up())).await?;
        Ok(Self { watches: watches.into(), audit_log: audit_log.to_owned(), _tasks: tasks })
    }

    /// Lists everything again. A restarted API server cannot resume a watch, so whatever is
    /// written between its return and this call is recorded only in its last version.
    pub async fn start_over(&self) -> Result<()> {
        try_join_all(self.watches.iter().map(|watch| watch.start_over())).await.map(drop)
    }

    /// Everything up to now, with the events of `hosts`, which are named by their nodes.
    ///
    /// The cluster may be busy meanwhile. All sources are cut at one point, so that the history
    /// holds no effect without its cause.
    pub async fn history(&self, hosts: &[(String, Host)]) -> Result<History> {
        let now = Timestamp::now();
        let revisions = try_join_all(self.watches.iter().map(|watch| watch.catch_up())).await?;
        let revision = revisions.into_iter().flatten().min().unwrap_or_default();

        let audit = Audit::read(&self.audit_log).await?;
        let mut versions: Vec<_> = self.watches.iter().flat_map(|w| w.until(revision)).collect();
        versions.sort_by_key(|seen| seen.revision);
        let writes = versions.into_iter().map(|seen| {
            let (at, by) = audit.writer(&seen).unwrap_or((seen.at, Actor::Other));
            let (kind, object) = (seen.kind, seen.object);
            let event =
                if seen.deleted { Event::Deleted { kind, object, by } } else { Event::Applied { kind, object, by } };
            Entry { at, event }
        });

        let writes = writes.collect();
        let mut timed = audit.evictions;
        for (node, host) in hosts {
            timed.extend(hosts::entries(node, host)?);
        }
        timed.retain(|entry| entry.at <= now);
        timed.sort_by_key(|entry| entry.at);
        Ok(History { entries: interleave(writes, timed) })
    }
}

/// Merges by time, but leaves the writes in the order of their revisions.
fn interleave(writes: Vec<Entry>, timed: Vec<Entry>) -> Vec<Entry> {
    let mut timed = timed.into_iter().peekable();
    let mut entries = Vec::new();
    for write in writes {
        entries.extend(std::iter::from_fn(|| timed.next_if(|entry| entry.at < write.at)));
        entries.push(write);
    }
    entries.extend(timed);
    entries
}
