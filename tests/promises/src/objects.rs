//! The API objects, read down to what the promises speak of. Missing fields read as empty.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;

pub const GATE: &str = "bootc.dev/os-not-ready";
pub const MANAGED: &str = "bootc.dev/managed";

const SIGNAL_TAINTS: [&str; 7] = [
    "karpenter.sh/disrupted",
    "karpenter.sh/rebooting",
    "ToBeDeletedByClusterAutoscaler",
    "aws-node-termination-handler/spot-itn",
    "aws-node-termination-handler/asg-lifecycle-termination",
    "aws-node-termination-handler/scheduled-maintenance",
    "aws-node-termination-handler/rebalance-recommendation",
];
const SIGNAL_CONDITIONS: [&str; 3] = ["DisruptionReason", "InstanceTerminating", "Rebooting"];

pub type Strings = BTreeMap<String, String>;

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// With or without quotes.
fn number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.trim().parse().ok())
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn strings(value: &Value) -> Strings {
    let entries = value.as_object().into_iter().flatten();
    entries.map(|(key, value)| (key.clone(), text(value))).collect()
}

pub fn is_true(object: &Value, condition: &str) -> bool {
    items(&object["status"]["conditions"]).iter().any(|c| c["type"] == condition && c["status"] == "True")
}

/// The digest of `repository@digest`.
pub fn digest_of(image: &str) -> &str {
    image.rsplit_once('@').map_or(image, |(_, digest)| digest)
}

/// Whether an annotation is one that the product writes about a node. People write the other two.
pub fn is_report(key: &str) -> bool {
    key.starts_with("bootc.dev/") && !matches!(key, "bootc.dev/skip" | "bootc.dev/retry")
}

pub struct Meta {
    pub name: String,
    pub uid: String,
    pub created: Option<Timestamp>,
    pub deleting: bool,
    pub labels: Strings,
    pub annotations: Strings,
    pub finalizers: Vec<String>,
}

impl Meta {
    fn read(object: &Value) -> Self {
        let meta = &object["metadata"];
        Self {
            name: text(&meta["name"]),
            uid: text(&meta["uid"]),
            created: text(&meta["creationTimestamp"]).parse().ok(),
            deleting: meta["deletionTimestamp"].is_string(),
            labels: strings(&meta["labels"]),
            annotations: strings(&meta["annotations"]),
            finalizers: items(&meta["finalizers"]).iter().map(text).collect(),
        }
    }

    /// The annotation `bootc.dev/<key>`.
    pub fn ours(&self, key: &str) -> Option<&str> {
        self.annotations.get(&format!("bootc.dev/{key}")).map(String::as_str)
    }
}

/// A Node or a NodeClaim: the two things that the product marks.
pub struct Machine {
    pub meta: Meta,
    pub cordoned: bool,
    pub ready: bool,
    /// Keys and effects.
    pub taints: Vec<(String, String)>,
    /// The name of the NodeClaim that owns a Node.
    pub claim: Option<String>,
    /// Whether an autoscaler shows on this object that it is taking the machine.
    pub signal: bool,
    /// A claim's `Registered` condition.
    pub registered: bool,
    /// Whether the gate is among a claim's `startupTaints`.
    pub starts_gated: bool,
}

/// A taint of the same key with another effect is not the gate.
pub fn is_gate(key: &str, effect: &str) -> bool {
    key == GATE && effect == "NoSchedule"
}

impl Machine {
    pub fn read(object: &Value) -> Self {
        let meta = Meta::read(object);
        let spec = &object["spec"];
        let taints: Vec<_> =
            items(&spec["taints"]).iter().map(|taint| (text(&taint["key"]), text(&taint["effect"]))).collect();
        Self {
            cordoned: spec["unschedulable"] == true,
            ready: is_true(object, "Ready"),
            claim: items(&object["metadata"]["ownerReferences"])
                .iter()
                .find(|owner| owner["kind"] == "NodeClaim")
                .map(|owner| text(&owner["name"])),
            signal: meta.deleting
                || taints.iter().any(|(key, _)| SIGNAL_TAINTS.contains(&key.as_str()))
                || SIGNAL_CONDITIONS.iter().any(|c| is_true(object, c)),
            registered: is_true(object, "Registered"),
            starts_gated: items(&spec["startupTaints"]).iter().any(|t| is_gate(&text(&t["key"]), &text(&t["effect"]))),
            taints,
            meta,
        }
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|(k, _)| k == key)
    }

    pub fn gated(&self) -> bool {
        self.taints.iter().any(|(key, effect)| is_gate(key, effect))
    }

    pub fn skipped(&self) -> bool {
        self.meta.ours("skip") == Some("true")
    }

    pub fn pool(&self) -> Option<&str> {
        self.meta.ours("pool")
    }

    pub fn phase(&self) -> &str {
        self.meta.ours("phase").unwrap_or_default()
    }

    pub fn in_flight(&self) -> bool {
        matches!(self.phase(), "Draining" | "Rebooting" | "Verifying")
    }

    /// Staged, and reporting no blocker.
    pub fn wants_slot(&self) -> bool {
        self.phase() == "Staged" && self.meta.ours("reason") == Some("WaitingForSlot")
    }

    /// Staged, and reporting no blocker but the pool's windows.
    pub fn awaits_window(&self) -> bool {
        self.phase() == "Staged" && self.meta.ours("reason") == Some("OutsideWindow")
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    Update,
    Join,
}

pub struct Slot {
    pub meta: Meta,
    pub lane: Lane,
    pub index: usize,
    pub holder: String,
    pub node_uid: String,
    pub pool_uid: String,
    pub accepted: bool,
}

impl Slot {
    /// `None` for a Lease that is not a slot.
    pub fn read(object: &Value) -> Option<Self> {
        let meta = Meta::read(object);
        let (stem, index) = meta.name.rsplit_once('-')?;
        Some(Self {
            lane: if stem.ends_with("-join") { Lane::Join } else { Lane::Update },
            index: index.parse().ok()?,
            holder: text(&object["spec"]["holderIdentity"]),
            node_uid: meta.labels.get("bootc.dev/node-uid")?.clone(),
            pool_uid: meta.labels.get("bootc.dev/pool-uid")?.clone(),
            accepted: object["spec"]["renewTime"].is_string(),
            meta,
        })
    }

    pub fn digest(&self) -> &str {
        digest_of(self.meta.ours("image").unwrap_or_default())
    }

    pub fn outcome(&self) -> Option<&str> {
        self.meta.ours("outcome")
    }

    pub fn fenced(&self) -> bool {
        self.meta.ours("fenced").is_some()
    }

    /// Accepted and not yet finished.
    pub fn in_use(&self) -> bool {
        self.accepted && self.outcome().is_none()
    }
}

pub struct Pool {
    pub meta: Meta,
    pub spec: Value,
    pub target_digest: String,
    /// The UIDs in `status.failures`.
    pub failures: Vec<String>,
    /// The UIDs in `status.canary.nodes`, until the canary has passed or the rollout has halted.
    pub canaries: Vec<String>,
    pub next_window: Option<Timestamp>,
    /// For its failures, and not by a rejection.
    pub halted: bool,
    pub observed_retry: String,
    /// The UIDs of the controllers in `status.degradedWorkloads`.
    pub degraded: Vec<String>,
}

impl Pool {
    pub fn read(object: &Value) -> Self {
        let status = &object["status"];
        let on_trial = status["canary"]["passed"] != true && status["haltReason"].is_null();
        Self {
            meta: Meta::read(object),
            spec: object["spec"].clone(),
            target_digest: text(&status["targetDigest"]),
            failures: items(&status["failures"]).iter().map(|f| text(&f["uid"])).collect(),
            canaries: items(&status["canary"]["nodes"]).iter().filter(|_| on_trial).map(text).collect(),
            halted: status["haltReason"].as_str().is_some_and(|why| !why.contains("bootc.dev/rejected")),
            observed_retry: text(&status["observedRetry"]),
            degraded: items(&status["degradedWorkloads"]).iter().map(|it| text(&it["controller"])).collect(),
            next_window: text(&status["nextWindowTime"]).parse().ok(),
        }
    }

    pub fn selects(&self, node: &Machine) -> bool {
        selects(&self.spec["nodeSelector"], &node.meta.labels)
    }

    /// The cap of `lane` in a pool of `nodes`; `None` if the spec's is malformed.
    pub fn cap(&self, lane: Lane, nodes: usize) -> Option<usize> {
        let (value, default) = match lane {
            Lane::Update => (&self.spec["rollout"]["maxUnavailable"], 1),
            Lane::Join => (&self.spec["join"]["maxConcurrent"], nodes),
        };
        match value {
            Value::Null => Some(default),
            Value::String(text) if let Some(percent) = text.trim().strip_suffix('%') => {
                Some(percent.trim().parse::<usize>().ok()?.checked_mul(nodes)?.div_ceil(100))
            }
            value => number(value)?.try_into().ok(),
        }
    }

    pub fn counts_other_outages(&self) -> bool {
        self.spec["rollout"]["countOtherOutages"] != false
    }

    pub fn max_failures(&self) -> u64 {
        number(&self.spec["rollout"]["maxFailures"]).unwrap_or(2)
    }

    pub fn has_watchdog(&self) -> bool {
        let rollback = &self.spec["rollback"];
        rollback["watchdog"].as_bool().or(rollback["node"].as_bool()).unwrap_or(true)
    }
}

fn selects(selector: &Value, labels: &Strings) -> bool {
    let meets = |expression: &Value| {
        let value = labels.get(&text(&expression["key"]));
        let listed = value.is_some_and(|v| items(&expression["values"]).iter().any(|x| x == v));
        match expression["operator"].as_str() {
            Some("In") => listed,
            Some("NotIn") => !listed,
            Some("Exists") => value.is_some(),
            Some("DoesNotExist") => value.is_none(),
            _ => false,
        }
    };
    strings(&selector["matchLabels"]).iter().all(|(key, value)| labels.get(key) == Some(value))
        && items(&selector["matchExpressions"]).iter().all(meets)
}

/// One pool's entry in the targets.
pub struct Target {
    pub pool_uid: String,
    selector: Value,
    /// The target's own digest, then the others that count as it.
    digests: Vec<String>,
    last_good: Vec<String>,
    previous_good: Vec<String>,
    pub hold: Option<String>,
    /// The UIDs of the Nodes that may try once more.
    pub excused: Vec<String>,
    /// After how many seconds a stale node is admitted anyway.
    pub admit_after: Option<i64>,
}

impl Target {
    /// The entries of the ConfigMap; none if it is unreadable.
    pub fn read_all(config_map: &Value) -> Vec<Self> {
        let targets: Value = serde_json::from_str(&text(&config_map["data"]["targets.json"])).unwrap_or_default();
        items(&targets["pools"]).iter().map(Self::read).collect()
    }

    fn read(pool: &Value) -> Self {
        let digests = |image: &Value| -> Vec<String> {
            let own = image["image"].as_str().map(|image| digest_of(image).to_owned());
            own.into_iter()
                .chain(items(&image["platforms"]).iter().map(|p| text(&p["digest"])))
                .chain(items(&image["alsoAccept"]).iter().map(text))
                .collect()
        };
        let policy = &pool["policy"];
        Self {
            pool_uid: text(&pool["uid"]),
            selector: pool["selector"].clone(),
            digests: digests(&pool["target"]),
            last_good: digests(&pool["lastGood"]),
            previous_good: digests(&pool["previousGood"]),
            hold: pool["hold"].as_str().map(str::to_owned),
            excused: items(&pool["excused"]).iter().map(text).collect(),
            admit_after: policy["joinTimeoutSeconds"].as_i64().filter(|_| policy["admitOnTimeout"] == true),
        }
    }

    pub fn selects(&self, node: &Machine) -> bool {
        selects(&self.selector, &node.meta.labels)
    }

    pub fn digest(&self) -> Option<&str> {
        self.digests.first().map(String::as_str)
    }

    pub fn halted(&self) -> bool {
        self.hold.as_deref() == Some("Halted")
    }

    /// Whether the gate may open for a node that runs `digest`.
    pub fn accepts(&self, digest: &str) -> bool {
        let among = |digests: &[String]| digests.iter().any(|d| d == digest);
        let paused_on_good = self.hold.as_deref() == Some("Paused") && self.last_good == self.digests;
        (among(&self.digests) && !self.halted())
            || (among(&self.last_good) && self.hold.is_some())
            || (among(&self.previous_good) && paused_on_good)
    }
}
