//! The daemons' requests, as the API server logged them: counting them, and sending them again.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fmt,
    fs::File,
    io::{BufRead, BufReader},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use http::Method;
use jiff::Timestamp;
use kube::Client;
use serde_json::Value;
use testbed::ControlPlane;

use crate::api;

pub const POLICY: &str = include_str!("audit-policy.yaml");
const ACCOUNTS: &str = "system:serviceaccount:bootc-system:";

#[derive(Debug, Default)]
pub struct Request {
    pub received: Timestamp,
    pub answered: Timestamp,
    /// The node of the agent that made it; `None` for the coordinator.
    pub agent: Option<String>,
    pub verb: String,
    pub resource: String,
    pub name: String,
    pub uri: String,
    pub accepted: bool,
    pub body: Value,
}

/// Those received since then, in order.
pub fn since(control_plane: &ControlPlane, start: Timestamp) -> Result<Vec<Request>> {
    let mut requests = Vec::new();
    for line in BufReader::new(File::open(control_plane.audit_log())?).lines() {
        let event = serde_json::from_str(&line?).ok();
        requests.extend(event.and_then(Request::of).filter(|request| request.received >= start));
    }
    requests.sort_by_key(|request| request.received);
    Ok(requests)
}

impl Request {
    fn of(mut event: Value) -> Option<Self> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (user, object) = (&event["user"], &event["objectRef"]);
        let by_agent = user["username"].as_str()?.strip_prefix(ACCOUNTS)? == "bootc-agent";
        (event["stage"] == "ResponseComplete").then_some(())?;
        let subresource = object["subresource"].as_str().map_or(String::new(), |part| format!("/{part}"));
        Some(Self {
            received: event["requestReceivedTimestamp"].as_str()?.parse().ok()?,
            answered: event["stageTimestamp"].as_str()?.parse().ok()?,
            agent: by_agent.then(|| text(&user["extra"]["authentication.kubernetes.io/node-name"][0])),
            verb: text(&event["verb"]),
            resource: text(&object["resource"]) + &subresource,
            name: text(&object["name"]),
            uri: text(&event["requestURI"]),
            accepted: event["responseStatus"]["code"].as_u64()? < 300,
            body: event["requestObject"].take(),
        })
    }

    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
    }

    pub fn is_election(&self) -> bool {
        self.resource == "leases" && self.name == "bootc-coordinator"
    }

    /// Whether it is part of a node's way through the gate or an update, as opposed to telling of it.
    pub fn is_on_the_path(&self) -> bool {
        let reads_or_moves = !self.is_write() || matches!(self.resource.as_str(), "nodes" | "leases");
        self.accepted && reads_or_moves && self.verb != "watch" && !self.resource.is_empty() && !self.is_election()
    }

    /// Sends it again without its preconditions, and says how long the answer took.
    pub async fn replay(&self, client: &Client) -> Result<Duration> {
        let (method, mut body) = match self.verb.as_str() {
            "create" => (Method::POST, self.body.clone()),
            "patch" => (Method::PATCH, self.body.clone()),
            "delete" => (Method::DELETE, Value::Null),
            _ => (Method::GET, Value::Null),
        };
        if let Some(Value::Object(metadata)) = body.get_mut("metadata") {
            metadata.retain(|key, _| key != "uid" && key != "resourceVersion");
        }
        let (request, began) = (api::request(method, &self.uri, &body)?, Instant::now());
        client.request_text(request).await.with_context(|| format!("repeating {} {}", self.verb, self.uri))?;
        Ok(began.elapsed())
    }
}

/// The requests of a rollout, for each node updated.
pub struct Tally {
    by_kind: BTreeMap<&'static str, usize>,
    nodes: usize,
}

impl Tally {
    const STORED: &str = "writes stored";
    const REFUSED: &str = "writes refused";

    pub fn of(requests: &[Request], nodes: usize) -> Self {
        let (mut by_kind, mut accepted_slots, mut reports) = (BTreeMap::new(), HashSet::new(), HashMap::new());
        for request in requests {
            let (metadata, notes) = (&request.body["metadata"], &request.body["metadata"]["annotations"]);
            let kind = match (request.resource.as_str(), request.verb.as_str()) {
                (_, "watch") => continue,
                _ if !request.is_write() => "reads",
                _ if request.is_election() => "timed renewals",
                ("pods/eviction", _) => "evictions",
                ("events", _) => "Events",
                ("bootcnodepools/status", _) => "pool status",
                _ if !request.accepted => Self::REFUSED,
                // The first renewal of a slot is its acceptance, and counts.
                ("leases", "patch") if notes.as_object().is_none_or(serde_json::Map::is_empty) => {
                    if accepted_slots.insert(&metadata["uid"]) { Self::STORED } else { "timed renewals" }
                }
                ("nodes", _) if let Some(phase) = notes.get("bootc.dev/phase") => {
                    let says = (phase, &notes["bootc.dev/reason"]);
                    let only_words = notes.get("bootc.dev/record").is_none() && request.body.get("spec").is_none();
                    if reports.insert(&request.name, says) == Some(says) && only_words {
                        "progress"
                    } else {
                        Self::STORED
                    }
                }
                // Once for the whole rollout, whatever its size.
                ("configmaps", _) => "targets",
                _ => Self::STORED,
            };
            *by_kind.entry(kind).or_default() += 1;
        }
        Self { by_kind, nodes }
    }

    fn per_node(&self, kind: &str) -> f64 {
        self.by_kind.get(kind).map_or(0.0, |count| *count as f64 / self.nodes as f64)
    }

    /// Those that the server refused, as a conflict or as too many, included.
    pub fn writes(&self) -> f64 {
        self.per_node(Self::STORED) + self.per_node(Self::REFUSED) + self.per_node("targets")
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.by_kind.keys().map(|kind| format!("{kind} {:.2}", self.per_node(kind))).collect();
        write!(f, "{:.2} writes per node ({})", self.writes(), parts.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_timed_renewals_and_mere_words_are_left_out() {
        let patch = |resource: &str, notes: Value| Request {
            verb: "patch".into(),
            resource: resource.into(),
            accepted: true,
            body: json!({"metadata": {"uid": "uid", "annotations": notes}}),
            ..Request::default()
        };
        let staging = json!({"bootc.dev/phase": "Staging"});
        for (requests, writes) in [
            ([patch("leases", json!({})), patch("leases", json!({}))], 1.0),
            ([patch("leases", json!({})), patch("leases", json!({"bootc.dev/fenced": "now"}))], 2.0),
            ([patch("nodes", staging.clone()), patch("nodes", staging.clone())], 1.0),
            ([patch("nodes", staging.clone()), patch("nodes", json!({"bootc.dev/phase": "Staged"}))], 2.0),
            ([patch("nodes", staging.clone()), Request { accepted: false, ..patch("nodes", staging) }], 2.0),
        ] {
            assert_eq!(Tally::of(&requests, 1).writes(), writes, "{requests:?}");
        }
    }
}
