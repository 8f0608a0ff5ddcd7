//! Tells from the API server's audit log which writes the daemons made, and when.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};
use jiff::Timestamp;
use promises::{Actor, Entry, Event};
use serde_json::Value;

use super::attempt::Attempt;
use super::watch::{Seen, revision, uid};

const ACCOUNTS: &str = "system:serviceaccount:bootc-system:";
const NODE_NAME: &str = "authentication.kubernetes.io/node-name";

/// When the API server received a request, and from whom.
type Request = (Timestamp, Actor);

#[derive(Default)]
pub(super) struct Audit {
    /// By the revision that the request produced.
    writes: HashMap<u64, Request>,
    /// By the object's UID: the answer to a deletion does not carry its revision.
    deletions: HashMap<String, Request>,
    /// The API server may carry out a write after its client has given up or died, and then logs no answer.
    unanswered: Vec<(Request, Attempt)>,
    pub evictions: Vec<Entry>,
}

impl Audit {
    pub(super) async fn read(path: &Path) -> Result<Self> {
        let log = tokio::fs::read(path).await.with_context(|| format!("reading {}", path.display()))?;
        let parse = move || Self::parse(&String::from_utf8_lossy(&log));
        Ok(tokio::task::spawn_blocking(parse).await?)
    }

    fn parse(log: &str) -> Self {
        let mut audit = Self::default();
        // Most lines are other people's, and the last may be half written.
        let lines = log.lines().filter(|line| line.contains(ACCOUNTS));
        for event in lines.filter_map(|line| serde_json::from_str(line).ok()) {
            audit.add(&event);
        }
        audit
    }

    fn add(&mut self, event: &Value) -> Option<()> {
        let by = match event["user"]["username"].as_str()?.strip_prefix(ACCOUNTS)? {
            "bootc-agent" => Actor::Agent,
            "bootc-coordinator" => Actor::Coordinator,
            _ => return None,
        };
        let at = event["requestReceivedTimestamp"].as_str()?.parse().ok()?;
        if event["requestURI"].as_str()?.contains("dryRun=") {
            return None;
        }
        let target = &event["objectRef"];
        if target["subresource"] == "eviction" {
            let node = event["user"]["extra"][NODE_NAME][0].as_str()?.to_owned();
            let pod = format!("{}/{}", target["namespace"].as_str()?, target["name"].as_str()?);
            self.evictions.push(Entry {
                at,
                event: Event::Evicted { node, pod, granted: event["responseStatus"]["code"] == 201 },
            });
            return Some(());
        }
        match event["responseStatus"]["code"].as_u64()? {
            ..300 => {}
            300..500 => return None,
            500.. => {
                self.unanswered.push(((at, by), Attempt::of(event)?));
                return Some(());
            }
        }

        let answer = &event["responseObject"];
        let metadata = &answer["metadata"];
        let unblocked =
            metadata["deletionTimestamp"].is_string() && metadata["finalizers"].as_array().is_none_or(Vec::is_empty);
        if event["verb"] == "delete" || unblocked {
            let uid = answer["details"]["uid"].as_str().unwrap_or(uid(answer));
            self.deletions.insert(uid.to_owned(), (at, by));
        } else if revision(&event["requestObject"]) != revision(answer) {
            // A write that changes nothing is answered with the version that was there already.
            self.writes.entry(revision(answer)?).or_insert((at, by));
        }
        Some(())
    }

    /// The daemon's request that produced `seen`, if one did.
    pub(super) fn writer(&self, seen: &Seen) -> Option<Request> {
        let request =
            if seen.deleted { self.deletions.get(uid(&seen.object)) } else { self.writes.get(&seen.revision) };
        let unanswered = self.unanswered.iter().filter(|(_, attempt)| attempt.led_to(seen)).map(|(request, _)| request);
        // This catches the writes that changed nothing and named no version.
        request.into_iter().chain(unanswered).copied().find(|(received, _)| *received <= seen.at)
    }
}

#[cfg(test)]
mod tests {
    use promises::Kind;
    use serde_json::json;

    use super::*;

    /// The writer of a Node's `version`, after one request of the agent's that ended with `code`.
    fn writer(verb: &str, body: &Value, code: u16, version: &Seen) -> Option<Actor> {
        let event = json!({
            "verb": verb,
            "user": {"username": format!("{ACCOUNTS}bootc-agent")},
            "requestURI": "/api/v1/nodes/n",
            "requestReceivedTimestamp": Timestamp::UNIX_EPOCH,
            "requestObject": body,
            "responseStatus": {"code": code},
        });
        Audit::parse(&event.to_string()).writer(version).map(|(_, by)| by)
    }

    fn version(replaces: Option<u64>, spec: Value) -> Seen {
        let object = json!({"metadata": {"name": "n", "uid": "u", "resourceVersion": "9"}, "spec": spec});
        Seen { at: Timestamp::now(), kind: Kind::Node, revision: 9, replaces, deleted: false, object }
    }

    #[test]
    fn a_patch_without_an_answer_wrote_the_next_version_if_that_has_its_changes() {
        let lift = json!({"metadata": {"uid": "u", "resourceVersion": "7"}, "spec": {"taints": []}});
        let lifted = version(Some(7), json!({"providerID": "p"}));
        assert_eq!(writer("patch", &lift, 504, &lifted), Some(Actor::Agent));
        assert_eq!(writer("patch", &lift, 409, &lifted), None);
        assert_eq!(writer("patch", &lift, 504, &version(Some(8), json!({}))), None);
        assert_eq!(writer("patch", &lift, 504, &version(Some(7), json!({"taints": [{"key": "k"}]}))), None);
    }

    #[test]
    fn a_creation_or_a_deletion_without_an_answer_is_known_by_its_effect() {
        let new = json!({"metadata": {"name": "n"}, "spec": {"providerID": "p"}});
        assert_eq!(writer("create", &new, 504, &version(None, json!({"providerID": "p"}))), Some(Actor::Agent));
        assert_eq!(writer("create", &new, 504, &version(None, json!({"providerID": "q"}))), None);
        assert_eq!(writer("create", &new, 504, &version(Some(7), json!({"providerID": "p"}))), None);

        let only = |uid: &str| json!({"preconditions": {"uid": uid}});
        let gone = Seen { deleted: true, ..version(Some(7), json!({})) };
        assert_eq!(writer("delete", &only("u"), 504, &gone), Some(Actor::Agent));
        assert_eq!(writer("delete", &only("other"), 504, &gone), None);
        assert_eq!(writer("delete", &only("u"), 504, &version(Some(7), json!({}))), None);
    }
}
