//! Follows one kind of object and keeps every version of it.
//!
//! kube's watcher hides when it lists again, and a cache keeps only the newest version, so this
//! speaks the protocol itself.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::StreamExt;
use http::Request;
use jiff::Timestamp;
use kube::Client;
use kube::api::WatchEvent;
use promises::Kind;
use serde::de::IgnoredAny;
use serde_json::Value;
use tokio::sync::Notify;

use crate::sync::lock;
use crate::wait;

/// Short, because the versions between a CRD's arrival and our first list are lost.
const RETRY: Duration = Duration::from_millis(200);
const GONE: u16 = 410;
const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

pub(super) struct Source {
    kind: Kind,
    /// Ends where a further query parameter can follow.
    url: &'static str,
    /// The name of its CRD, if it needs one.
    definition: Option<&'static str>,
}

pub(super) const SOURCES: [Source; 6] = [
    Source { kind: Kind::Pod, url: "/api/v1/pods?", definition: None },
    Source { kind: Kind::Node, url: "/api/v1/nodes?", definition: None },
    Source {
        kind: Kind::NodeClaim,
        url: "/apis/karpenter.sh/v1/nodeclaims?",
        definition: Some("nodeclaims.karpenter.sh"),
    },
    Source { kind: Kind::Lease, url: "/apis/coordination.k8s.io/v1/namespaces/bootc-system/leases?", definition: None },
    Source {
        kind: Kind::Pool,
        url: "/apis/node.bootc.dev/v1alpha1/bootcnodepools?",
        definition: Some("bootcnodepools.node.bootc.dev"),
    },
    Source {
        kind: Kind::Targets,
        url: "/api/v1/namespaces/bootc-system/configmaps?fieldSelector=metadata.name%3Dbootc-targets&",
        definition: None,
    },
];

/// One version of an object, as it arrived.
#[derive(Clone)]
pub(super) struct Seen {
    pub at: Timestamp,
    pub kind: Kind,
    pub revision: u64,
    /// The revision of the object's version before this one.
    pub replaces: Option<u64>,
    pub deleted: bool,
    pub object: Value,
}

pub(super) struct Watch {
    client: Client,
    source: Source,
    log: Mutex<Log>,
    interrupt: Notify,
}

#[derive(Default)]
struct Log {
    versions: Vec<Seen>,
    /// By UID: where the newest version is in `versions`.
    newest: HashMap<String, usize>,
    listed: bool,
}

struct Listing {
    revision: u64,
    objects: Vec<Value>,
}

pub(super) fn uid(object: &Value) -> &str {
    object["metadata"]["uid"].as_str().unwrap_or_default()
}

pub(super) fn revision(object: &Value) -> Option<u64> {
    object["metadata"]["resourceVersion"].as_str()?.parse().ok()
}

impl Log {
    fn has(&self, object: &Value) -> bool {
        let newest = self.newest.get(uid(object));
        newest.is_some_and(|&index| Some(self.versions[index].revision) >= revision(object))
    }

    /// The objects that we think exist, although they are older than `listing` and not in it.
    fn vanished(&self, listing: &Listing) -> Vec<Value> {
        let newest = self.newest.values().map(|&index| &self.versions[index]);
        newest
            .filter(|seen| !seen.deleted && seen.revision <= listing.revision)
            .filter(|seen| listing.objects.iter().all(|object| uid(object) != uid(&seen.object)))
            .map(|seen| seen.object.clone())
            .collect()
    }

    fn push(&mut self, kind: Kind, mut object: Value, deleted: bool) {
        if let Some(metadata) = object["metadata"].as_object_mut() {
            metadata.remove("managedFields");
        }
        let previous = self.newest.insert(uid(&object).to_owned(), self.versions.len());
        let replaces = previous.map(|index| self.versions[index].revision);
        let revision = revision(&object).unwrap_or_default();
        self.versions.push(Seen { at: Timestamp::now(), kind, revision, replaces, deleted, object });
    }
}

impl Watch {
    pub(super) fn new(client: Client, source: Source) -> Self {
        Self { client, source, log: Mutex::default(), interrupt: Notify::new() }
    }

    pub(super) async fn run(&self) {
        let mut position = None;
        loop {
            tokio::select! {
                followed = self.follow(&mut position) => if let Err(error) = followed {
                    tracing::warn!("recording {:?}: {error:#}", self.source.kind);
                },
                () = self.interrupt.notified() => position = None,
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    /// Returns once a new list has been taken in, if the kind was ever served.
    pub(super) async fn start_over(&self) -> Result<()> {
        if !std::mem::take(&mut lock(&self.log).listed) {
            return Ok(());
        }
        self.interrupt.notify_one();
        wait::until(&format!("a new list of {:?}", self.source.kind), || Ok(lock(&self.log).listed)).await
    }

    /// Waits until all that exists now is recorded. Returns the cluster's revision at the start,
    /// or `None` if the kind is not served.
    pub(super) async fn catch_up(&self) -> Result<Option<u64>> {
        let what = format!("the recording of {:?} to catch up", self.source.kind);
        // A kind that has only just been defined is refused while its cache fills.
        let listing = wait::value(&what, || async {
            match self.list().await {
                Err(kube::Error::Api(status)) if status.code == 429 => Ok(None),
                listing => Ok(Some(listing?)),
            }
        });
        let Some(listing) = listing.await? else {
            return Ok(None);
        };
        wait::until(&what, || {
            let log = lock(&self.log);
            Ok(log.listed && listing.objects.iter().all(|object| log.has(object)) && log.vanished(&listing).is_empty())
        })
        .await?;
        Ok(Some(listing.revision))
    }

    /// The versions up to and including `revision`.
    pub(super) fn until(&self, revision: u64) -> Vec<Seen> {
        let log = lock(&self.log);
        log.versions.iter().filter(|seen| seen.revision <= revision).cloned().collect()
    }

    /// Runs one watch from `position`, after a list if there is none, and moves `position` along.
    async fn follow(&self, position: &mut Option<u64>) -> Result<()> {
        if position.is_none() {
            *position = self.list().await?.map(|listing| self.take_in(listing));
        }
        let Some(from) = *position else {
            return self.defined().await;
        };
        let url = format!("{}watch=true&allowWatchBookmarks=true&resourceVersion={from}", self.source.url);
        let request = Request::get(url).body(Vec::new())?;
        let mut events = pin!(self.client.request_events::<Value>(request).await?);
        while let Some(event) = events.next().await.transpose()? {
            let (object, deleted) = match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, false),
                WatchEvent::Deleted(object) => (object, true),
                WatchEvent::Bookmark(bookmark) => {
                    *position = Some(bookmark.metadata.resource_version.parse()?);
                    continue;
                }
                WatchEvent::Error(status) => {
                    if matches!(status.code, 404 | GONE) {
                        *position = None;
                    }
                    bail!("the watch ended, and versions may be missing: {}", status.message);
                }
            };
            *position = revision(&object);
            lock(&self.log).push(self.source.kind, object, deleted);
        }
        Ok(())
    }

    /// Waits until the kind's CRD exists, or the server ends the watch. Most clusters never get Karpenter's.
    async fn defined(&self) -> Result<()> {
        if let Some(name) = self.source.definition {
            let request = Request::get(format!("{DEFINITIONS}?watch=true&fieldSelector=metadata.name%3D{name}"));
            pin!(self.client.request_events::<IgnoredAny>(request.body(Vec::new())?).await?)
                .next()
                .await
                .transpose()?;
        }
        Ok(())
    }

    /// Records how `listing` differs from what we have, and returns its revision.
    fn take_in(&self, listing: Listing) -> u64 {
        let mut log = lock(&self.log);
        for mut object in log.vanished(&listing) {
            // The deletion's own revision is unknown. It must sort before any successor's.
            let after_last = revision(&object).unwrap_or_default() + 1;
            object["metadata"]["resourceVersion"] = after_last.to_string().into();
            log.push(self.source.kind, object, true);
        }
        for object in listing.objects {
            if !log.has(&object) {
                log.push(self.source.kind, object, false);
            }
        }
        log.listed = true;
        listing.revision
    }

    /// `None` if the kind is not served.
    async fn list(&self) -> kube::Result<Option<Listing>> {
        let request = Request::get(self.source.url).body(Vec::new()).map_err(kube::Error::HttpError)?;
        match self.client.request::<Value>(request).await {
            Ok(mut list) => Ok(Some(Listing {
                revision: revision(&list).unwrap_or_default(),
                objects: list["items"].as_array_mut().map(std::mem::take).unwrap_or_default(),
            })),
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            Err(error) => Err(error),
        }
    }
}
