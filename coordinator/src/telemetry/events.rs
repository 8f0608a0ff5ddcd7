//! Kubernetes Events. Each is named for what it marks, so that neither a retry nor a new leader repeats it.

use bootc_coordinator_rules::Event;
use bootc_k8s::Objects;
use bootc_model::{
    object::{Id, View},
    time::whole_seconds,
};
use jiff::Timestamp;
use kube::Client;
use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::sync::mpsc;

use crate::leader::Term;

/// Enough for every node of a large pool to begin staging at once.
const BACKLOG: usize = 16_384;

/// A queue, so that a slow Events API never delays a slot.
pub struct Events(mpsc::Sender<(Event, Timestamp)>);

impl Events {
    /// The queue, and the work that empties it.
    pub fn start<'a>(client: &Client, term: &'a Term) -> (Self, impl Future<Output = ()> + use<'a>) {
        let (sender, mut queue) = mpsc::channel::<(Event, Timestamp)>(BACKLOG);
        // Events about cluster-scoped objects live in `default`.
        let events = Objects::<Created>::within(client, "default");
        let sending = async move {
            let mut failing = false;
            while let Some((event, at)) = queue.recv().await {
                term.confirm().await;
                let error = events
                    .create(&to_json(&event, whole_seconds(at)))
                    .await
                    .err()
                    .filter(|error| error.code != Some(409));
                if let Some(error) = error.as_ref().filter(|_| !failing) {
                    tracing::warn!("Events are being lost: {error}");
                }
                failing = error.is_some();
            }
        };
        (Self(sender), sending)
    }

    /// An Event that does not fit in the queue is dropped: the status and the annotations say the same.
    pub fn send(&self, event: Event) {
        self.0.try_send((event, Timestamp::now())).ok();
    }
}

fn to_json(event: &Event, at: Timestamp) -> serde_json::Value {
    let (api_version, kind) = if event.on_pool { ("node.bootc.dev/v1alpha1", "BootcNodePool") } else { ("v1", "Node") };
    let hash = format!("{:x}", Sha256::digest(format!("{} {} {}", event.subject.uid, event.occasion, event.reason)));
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": format!("bootc.{hash:.32}")},
        "involvedObject": {
            "apiVersion": api_version, "kind": kind, "name": event.subject.name, "uid": event.subject.uid,
        },
        "type": if event.warns { "Warning" } else { "Normal" },
        "reason": event.reason,
        "message": event.message,
        "source": {"component": "bootc-coordinator"},
        "firstTimestamp": at,
        "lastTimestamp": at,
        "count": 1,
    })
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct Created {
    metadata: Id,
}

impl View for Created {
    const GROUP: &'static str = "";
    const PLURAL: &'static str = "events";

    fn id(&self) -> &Id {
        &self.metadata
    }
}
