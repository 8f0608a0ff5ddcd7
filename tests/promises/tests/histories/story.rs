//! Builds a history step by step. Each step takes 10 ms unless the story waits.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use promises::Actor::{Agent, Coordinator, Other};
use promises::{Actor, Deployment, Entry, Event, History, HostEvent, Kind, Promise};
use serde_json::{Value, json};

pub const OLD: &str = "os@sha256:old";
pub const NEW: &str = "os@sha256:new";
pub const GATE: &str = "bootc.dev/os-not-ready";
pub const PROTECTION: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
pub const SLOT: &str = "w-slot-0";

pub struct Story {
    pub history: History,
    objects: BTreeMap<(Kind, String), Value>,
    now: Timestamp,
}

/// A JSON merge patch.
fn merge(object: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object() else {
        *object = patch.clone();
        return;
    };
    for (key, value) in fields {
        match (value, object.as_object_mut()) {
            (Value::Null, Some(map)) => drop(map.remove(key)),
            (Value::Null, None) => {}
            _ => merge(&mut object[key], value),
        }
    }
}

fn deployment(image: &str) -> Deployment {
    Deployment { reference: image.to_owned(), digest: image.trim_start_matches("os@").to_owned() }
}

pub fn condition(kind: &str, status: &str) -> Value {
    json!({"status": {"conditions": [{"type": kind, "status": status}]}})
}

impl Story {
    /// Pool `w` with its defaults but no watchdog, and nodes n1 to n3 that have long been waiting for a slot.
    pub fn new() -> Self {
        let mut story = Self { history: History::default(), objects: BTreeMap::new(), now: Timestamp::UNIX_EPOCH };
        story.pool(Other, json!({"spec": {"nodeSelector": {}, "rollback": {"watchdog": false}}})).targets(json!({}));
        for node in ["n1", "n2", "n3"] {
            story.join(node, OLD, &[]).stage(node);
        }
        story.wait(10);
        story
    }

    #[track_caller]
    pub fn keeps_all(&self) {
        let report = promises::check(&self.history);
        assert!(report.holds(), "{report}");
    }

    /// Asserts that `promise` alone is broken, by a breach that mentions `words`.
    #[track_caller]
    pub fn breaks(&self, promise: Promise, words: &str) {
        let report = promises::check(&self.history);
        assert!(report.breaches.iter().all(|b| b.promise == promise), "{report}");
        assert!(report.breaches.iter().any(|b| b.message.contains(words)), "{report}");
    }

    pub fn event(&mut self, event: Event) -> &mut Self {
        self.now += SignedDuration::from_millis(10);
        self.history.entries.push(Entry { at: self.now, event });
        self
    }

    /// Lets time pass, with the leader renewing its Lease and every agent polling its host.
    pub fn wait(&mut self, seconds: u32) -> &mut Self {
        for _ in 0..seconds {
            self.now += SignedDuration::from_secs(1);
            self.write(Kind::Lease, "bootc-coordinator", Coordinator, json!({}));
            for node in ["n1", "n2", "n3"] {
                self.command(node, "bootc status", false);
            }
        }
        self
    }

    pub fn write(&mut self, kind: Kind, name: &str, by: Actor, patch: Value) -> &mut Self {
        let version = self.history.entries.len().to_string();
        let object = self.objects.entry((kind, name.to_owned())).or_insert_with(|| {
            let uid = format!("{name}#{version}");
            json!({"metadata": {"name": name, "uid": uid, "creationTimestamp": self.now}})
        });
        merge(object, &patch);
        object["metadata"]["resourceVersion"] = version.into();
        let object = object.clone();
        self.event(Event::Applied { kind, object, by })
    }

    pub fn delete(&mut self, kind: Kind, name: &str, by: Actor) -> &mut Self {
        let mut object = self.objects.remove(&(kind, name.to_owned())).unwrap();
        object["metadata"]["resourceVersion"] = self.history.entries.len().to_string().into();
        self.event(Event::Deleted { kind, object, by })
    }

    pub fn uid(&self, kind: Kind, name: &str) -> Value {
        self.objects[&(kind, name.to_owned())]["metadata"]["uid"].clone()
    }

    pub fn pool(&mut self, by: Actor, patch: Value) -> &mut Self {
        self.write(Kind::Pool, "w", by, patch)
    }

    pub fn cap(&mut self, cap: Value) -> &mut Self {
        self.pool(Other, json!({"spec": {"rollout": {"maxUnavailable": cap}}}))
    }

    /// Publishes the new image as the target, with `extra` merged into the pool's entry.
    pub fn targets(&mut self, extra: Value) -> &mut Self {
        let mut pool = json!({"uid": self.uid(Kind::Pool, "w"), "target": {"image": NEW}});
        merge(&mut pool, &extra);
        self.publish(json!([pool]))
    }

    pub fn publish(&mut self, pools: Value) -> &mut Self {
        let data = json!({"data": {"targets.json": json!({"pools": pools}).to_string()}});
        self.write(Kind::Targets, "bootc-targets", Coordinator, data)
    }

    pub fn node(&mut self, node: &str, by: Actor, patch: Value) -> &mut Self {
        self.write(Kind::Node, node, by, patch)
    }

    pub fn annotate(&mut self, node: &str, by: Actor, annotations: Value) -> &mut Self {
        self.node(node, by, json!({"metadata": {"annotations": annotations}}))
    }

    pub fn phase(&mut self, node: &str, phase: &str, reason: &str) -> &mut Self {
        self.annotate(node, Agent, json!({"bootc.dev/phase": phase, "bootc.dev/reason": reason}))
    }

    pub fn taints(&mut self, node: &str, by: Actor, keys: &[&str]) -> &mut Self {
        let taints: Vec<_> = keys.iter().map(|key| json!({"key": key, "effect": "NoSchedule"})).collect();
        self.node(node, by, json!({"spec": {"taints": taints}}))
    }

    pub fn cordon(&mut self, node: &str, by: Actor, on: bool) -> &mut Self {
        self.node(node, by, json!({"spec": {"unschedulable": on}}))
    }

    pub fn protect(&mut self, node: &str, on: bool) -> &mut Self {
        self.annotate(node, Agent, json!({PROTECTION: on.then_some("true")}))
    }

    pub fn join(&mut self, node: &str, image: &str, taints: &[&str]) -> &mut Self {
        self.disk(node, image, None, false)
            .taints(node, Other, taints)
            .node(node, Other, condition("Ready", "True"))
            .annotate(node, Agent, json!({"bootc.dev/pool": "w", "bootc.dev/desired-image": NEW}))
    }

    /// Gives the node a registered NodeClaim called `claim`.
    pub fn own(&mut self, node: &str) -> &mut Self {
        let owners = json!([{"kind": "NodeClaim", "name": "claim"}]);
        self.write(Kind::NodeClaim, "claim", Other, condition("Registered", "True"))
            .node(node, Other, json!({"metadata": {"ownerReferences": owners}}))
            .wait(5)
    }

    pub fn host(&mut self, node: &str, what: HostEvent) -> &mut Self {
        self.event(Event::Host { node: node.to_owned(), what })
    }

    pub fn command(&mut self, node: &str, line: &str, by_hand: bool) -> &mut Self {
        let argv = line.split(' ').map(str::to_owned).collect();
        self.host(node, HostEvent::Command { argv, by_hand })
    }

    pub fn disk(&mut self, node: &str, booted: &str, staged: Option<&str>, locked: bool) -> &mut Self {
        let what = HostEvent::Deployments {
            booted: Some(deployment(booted)),
            staged: staged.map(deployment),
            staged_locked: locked,
            rollback_queued: false,
            switching: false,
        };
        self.host(node, what)
    }

    pub fn stage(&mut self, node: &str) -> &mut Self {
        self.command(node, "bootc switch", false).disk(node, OLD, Some(NEW), true).phase(
            node,
            "Staged",
            "WaitingForSlot",
        )
    }

    pub fn grant(&mut self, slot: &str, node: &str) -> &mut Self {
        let labels = json!({
            "bootc.dev/pool-uid": self.uid(Kind::Pool, "w"),
            "bootc.dev/node-uid": self.uid(Kind::Node, node),
        });
        let lease = json!({
            "metadata": {"labels": labels, "annotations": {"bootc.dev/image": NEW}},
            "spec": {"holderIdentity": node},
        });
        self.write(Kind::Lease, slot, Coordinator, lease)
    }

    pub fn renew(&mut self, slot: &str) -> &mut Self {
        self.write(Kind::Lease, slot, Agent, json!({"spec": {"renewTime": self.now}}))
    }

    pub fn mark_slot(&mut self, slot: &str, key: &str, value: &str) -> &mut Self {
        let annotations = json!({format!("bootc.dev/{key}"): value});
        self.write(Kind::Lease, slot, Agent, json!({"metadata": {"annotations": annotations}}))
    }

    pub fn evict(&mut self, node: &str) -> &mut Self {
        self.event(Event::Evicted { node: node.to_owned(), pod: "default/web".to_owned(), granted: true })
    }

    /// From the grant to the first eviction.
    pub fn drain(&mut self, slot: &str, node: &str) -> &mut Self {
        self.grant(slot, node).renew(slot).phase(node, "Draining", "").protect(node, true);
        self.cordon(node, Agent, true).evict(node)
    }

    pub fn commit(&mut self, slot: &str, node: &str) -> &mut Self {
        self.mark_slot(slot, "fenced", "true").phase(node, "Rebooting", "")
    }

    pub fn reboot(&mut self, node: &str, into: &str) -> &mut Self {
        self.disk(node, OLD, Some(NEW), false)
            .host(node, HostEvent::RebootRequested { by_hand: false })
            .boot(node, into)
    }

    /// From the new image back to the old one.
    pub fn roll_back(&mut self, node: &str) -> &mut Self {
        let queued = HostEvent::Deployments {
            booted: Some(deployment(NEW)),
            staged: None,
            staged_locked: false,
            rollback_queued: true,
            switching: false,
        };
        self.host(node, queued).host(node, HostEvent::RebootRequested { by_hand: false }).boot(node, OLD)
    }

    pub fn boot(&mut self, node: &str, into: &str) -> &mut Self {
        let boot_id = self.now.to_string();
        self.host(node, HostEvent::Down)
            .host(node, HostEvent::Booted { boot_id, soft: false })
            .disk(node, into, None, false)
    }

    /// Undoes the drain, finishes and frees the slot.
    pub fn finish(&mut self, slot: &str, node: &str, phase: &str, outcome: &str) -> &mut Self {
        self.cordon(node, Agent, false).protect(node, false).phase(node, phase, "");
        self.mark_slot(slot, "outcome", outcome).delete(Kind::Lease, slot, Coordinator)
    }

    pub fn update(&mut self, node: &str) -> &mut Self {
        self.drain(SLOT, node).commit(SLOT, node).reboot(node, NEW);
        self.phase(node, "Verifying", "").finish(SLOT, node, "UpToDate", "Updated")
    }

    /// An update that comes back on the old image.
    pub fn fail(&mut self, node: &str) -> &mut Self {
        self.drain(SLOT, node).commit(SLOT, node).reboot(node, OLD);
        self.finish(SLOT, node, "Failed", "Failed").wait(5)
    }

    /// What an agent does when its pool is deleted.
    pub fn leave(&mut self, node: &str) -> &mut Self {
        let keys = ["pool", "phase", "reason", "desired-image"];
        let nulls = keys.map(|key| (format!("bootc.dev/{key}"), Value::Null));
        self.disk(node, OLD, None, false).annotate(node, Agent, Value::from_iter(nulls))
    }
}
