//! Kubernetes Events. Each is named for what it marks, so that neither a retry nor a new leader repeats it.

use bootc_shared::{
    api::{Id, Objects, View},
    node::Node,
    pool::{DegradedWorkload, PoolStatus},
    text::one_line,
    time::whole_seconds,
    workload::Baseline,
};
use jiff::Timestamp;
use kube::Client;
use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::sync::mpsc;

use super::Transition;
use crate::leader::Term;

/// Enough for every node of a large pool to begin staging at once.
const BACKLOG: usize = 16_384;

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    on_pool: bool,
    subject: Id,
    /// What sets this occurrence apart from others of the same reason.
    occasion: String,
    reason: String,
    warns: bool,
    message: String,
}

impl Event {
    pub(super) fn on_node(node: &Node, reason: String, warns: bool, message: &str) -> Self {
        let occasion = format!("{:?}{:?}", node.ours.report.desired_image, node.retry);
        Self { on_pool: false, subject: node.id.clone(), occasion, reason, warns, message: one_line(message, 1024) }
    }
}

/// What a change of a pool's status means.
pub fn of_pool(pool: &Id, before: &PoolStatus, after: &PoolStatus) -> Vec<Transition> {
    let digest = after.target_digest.as_deref().unwrap_or_default();
    let event = |reason: &str, warns, message: String| {
        let occasion = format!("{digest}{:?}{:?}", after.target_since, after.observed_retry);
        Transition::Event(Event {
            on_pool: true,
            subject: pool.clone(),
            occasion,
            reason: reason.to_owned(),
            warns,
            message: one_line(&message, 1024),
        })
    };
    let condition =
        |status: &PoolStatus, kind| status.conditions.iter().find(|it| it.kind == kind && it.status == "True").cloned();
    let moved = before.target_digest != after.target_digest;
    let mut transitions = Vec::new();

    if moved && before.target_digest.is_some() && after.next_tag_resolution_time.is_some() {
        transitions.push(event("ImageUpdateAvailable", false, format!("The tag now points at {digest}.")));
    }
    if moved && after.update_available {
        transitions.push(event("RolloutStarted", false, format!("The pool is rolling out {digest}.")));
    }
    if after.deployed_digest != before.deployed_digest && !after.update_available {
        transitions.push(event("RolloutCompleted", false, format!("Every node runs {digest}.")));
    }
    if let Some(fault) = condition(after, "Degraded")
        .filter(|fault| condition(before, "Degraded").is_none_or(|old| old.reason != fault.reason))
    {
        transitions.push(event(&fault.reason, true, fault.message));
    }
    for DegradedWorkload { baseline: Baseline { workload, .. }, .. } in &after.degraded_workloads {
        if before.degraded_workloads.iter().all(|old| old.baseline.workload != *workload) {
            let message = format!("{workload} has not recovered from a drain within rollout.recoveryTimeout.");
            let mut told = event("WorkloadDegraded", true, message);
            if let Transition::Event(event) = &mut told {
                event.occasion.push_str(&workload.uid);
            }
            transitions.push(told);
        }
    }
    let failed =
        after.failures.iter().filter(|failure| moved || before.failures.iter().all(|old| old.uid != failure.uid));
    transitions.extend(failed.map(|_| Transition::Failed { pool: pool.name.clone() }));
    transitions
}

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
                    .create(&event.to_json(whole_seconds(at)))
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

impl Event {
    fn to_json(&self, at: Timestamp) -> serde_json::Value {
        let (api_version, kind) =
            if self.on_pool { ("node.bootc.dev/v1alpha1", "BootcNodePool") } else { ("v1", "Node") };
        let hash = format!("{:x}", Sha256::digest(format!("{} {} {}", self.subject.uid, self.occasion, self.reason)));
        json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": format!("bootc.{hash:.32}")},
            "involvedObject": {
                "apiVersion": api_version, "kind": kind, "name": self.subject.name, "uid": self.subject.uid,
            },
            "type": if self.warns { "Warning" } else { "Normal" },
            "reason": self.reason,
            "message": self.message,
            "source": {"component": "bootc-coordinator"},
            "firstTimestamp": at,
            "lastTimestamp": at,
            "count": 1,
        })
    }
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
