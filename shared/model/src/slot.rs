//! A slot: the Lease that allows one node to go down.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use crate::{
    image::PinnedImage,
    lease::{RawLease, lease_seconds, micro_time},
    names,
    object::{Id, View},
    stored::FORMAT_VERSION,
    workload::Baseline,
};

const IMAGE: &str = "bootc.dev/image";
const FENCED: &str = "bootc.dev/fenced";
const OUTCOME: &str = "bootc.dev/outcome";
const CLAIMED: &str = "bootc.dev/claimed";
const EXCUSED: &str = "bootc.dev/excused";
const WORKLOADS: &str = "bootc.dev/workloads";
const VERSION: &str = "bootc.dev/format-version";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Lane {
    /// Nodes in service, capped by `rollout.maxUnavailable`.
    Update,
    /// Gated nodes, capped by `join.maxConcurrent`.
    Join,
}

impl Lane {
    pub fn of(gated: bool) -> Self {
        if gated { Self::Join } else { Self::Update }
    }

    /// The name of a pool's slot. Names are unique in a namespace, so the API
    /// server itself refuses a second holder.
    pub fn slot_name(self, pool: &str, index: usize) -> String {
        let lane = match self {
            Self::Update => "slot",
            Self::Join => "join",
        };
        // The cut is the same for every index, and leaves room for any.
        match pool.get(..200).filter(|_| pool.len() > 220) {
            None => format!("{pool}-{lane}-{index}"),
            Some(start) => {
                let hash = format!("{:x}", Sha256::digest(pool));
                format!("{}-{hash:.20}-{lane}-{index}", start.trim_end_matches(['.', '-']))
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::EnumString)]
pub enum Outcome {
    Updated,
    Failed,
    Declined,
}

#[derive(Clone, Debug, PartialEq, Hash, Deserialize)]
#[serde(from = "RawLease")]
pub struct Slot {
    pub id: Id,
    pub lane: Lane,
    pub pool_uid: String,
    pub node_uid: String,
    pub node: String,
    /// Its holder had a NodeClaim, which nobody may remember once both are gone.
    pub claimed: bool,
    /// `None` if the annotation is damaged; no agent accepts such a slot.
    pub image: Option<PinnedImage>,
    pub duration: Duration,
    /// Set once the slot is accepted. It is by the holder's clock.
    pub renewed: Option<Timestamp>,
    pub fenced: bool,
    pub outcome: Option<Outcome>,
    /// Why the image is not to blame if this holder's Node vanishes.
    pub excused: Option<String>,
    /// Those that lose a Ready pod to this update.
    pub workloads: Vec<Baseline>,
    /// A newer release wrote it, so we count it and leave it alone.
    pub newer: bool,
}

impl Slot {
    /// Its holder has finished, and has moved workloads.
    pub fn awaits_recovery(&self) -> bool {
        self.outcome.is_some() && !self.workloads.is_empty() && !self.newer
    }
}

/// A slot to create.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Offer {
    pub name: String,
    pub pool: String,
    pub pool_uid: String,
    pub node: String,
    pub node_uid: String,
    pub claimed: bool,
    pub image: PinnedImage,
}

impl Offer {
    pub fn lease(&self, duration: Duration, now: Timestamp) -> Value {
        let mut lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {
                "name": self.name,
                "labels": {names::POOL_UID_LABEL: self.pool_uid, names::NODE_UID_LABEL: self.node_uid},
                "annotations": {names::POOL: self.pool, IMAGE: self.image, VERSION: FORMAT_VERSION.to_string()},
            },
            "spec": {
                "holderIdentity": self.node,
                "leaseDurationSeconds": lease_seconds(duration),
                "acquireTime": micro_time(now),
            },
        });
        if self.claimed {
            lease["metadata"]["annotations"][CLAIMED] = json!("true");
        }
        lease
    }
}

/// A change to an existing slot.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum SlotChange {
    /// The first renewal is the acceptance.
    Renew,
    NoteWorkloads(Vec<Baseline>),
    Fence,
    /// A broken holder goes on to a newer image inside the slot that it has.
    Retarget(PinnedImage),
    Finish(Outcome),
    Excuse(Option<String>),
}

impl SlotChange {
    pub fn patch(&self, now: Timestamp) -> Value {
        let renewal = json!({"renewTime": micro_time(now)});
        let (annotations, spec) = match self {
            Self::Renew => (json!({}), renewal),
            Self::NoteWorkloads(all) => (json!({WORKLOADS: json!(all).to_string()}), renewal),
            Self::Fence => (json!({FENCED: micro_time(now)}), renewal),
            Self::Retarget(image) => (json!({IMAGE: image, FENCED: null, EXCUSED: null}), renewal),
            Self::Finish(outcome) => (json!({OUTCOME: outcome}), json!({})),
            Self::Excuse(why) => (json!({EXCUSED: why}), json!({})),
        };
        json!({"metadata": {"annotations": annotations}, "spec": spec})
    }
}

impl From<RawLease> for Slot {
    fn from(RawLease { metadata, spec }: RawLease) -> Self {
        let id = metadata.id();
        let label = |key| metadata.labels.get(key).cloned().unwrap_or_default();
        let note = |key| metadata.annotations.get(key);
        Self {
            lane: Lane::of(id.name.rsplit('-').nth(1) == Some("join")),
            id,
            pool_uid: label(names::POOL_UID_LABEL),
            node_uid: label(names::NODE_UID_LABEL),
            node: spec.holder_identity,
            claimed: note(CLAIMED).is_some(),
            image: note(IMAGE).and_then(|image| image.parse().ok()),
            duration: Duration::from_secs(spec.lease_duration_seconds.unwrap_or(60).max(1).into()),
            renewed: spec.renew_time,
            fenced: note(FENCED).is_some(),
            outcome: note(OUTCOME).and_then(|outcome| outcome.parse().ok()),
            excused: note(EXCUSED).cloned(),
            workloads: note(WORKLOADS).and_then(|list| serde_json::from_str(list).ok()).unwrap_or_default(),
            newer: note(VERSION).and_then(|version| version.parse::<u32>().ok()) > Some(FORMAT_VERSION),
        }
    }
}

impl View for Slot {
    const GROUP: &'static str = "coordination.k8s.io";
    const PLURAL: &'static str = "leases";

    fn id(&self) -> &Id {
        &self.id
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::labels::is_subdomain;

    #[test]
    fn slot_names_are_valid_and_distinct_wherever_a_long_pool_name_has_its_dot() {
        let mut names = BTreeSet::new();
        for dot in 1..251 {
            for last in ["a", "b"] {
                let pool = format!("{}.{}{last}", "x".repeat(dot), "y".repeat(251 - dot));
                assert_eq!(pool.len(), 253);
                let name = Lane::Update.slot_name(&pool, 99_999);
                assert!(is_subdomain(&name), "{name}");
                assert!(names.insert(name));
            }
        }
        assert_eq!(Lane::Join.slot_name("workers", 2), "workers-join-2");
    }

    #[test]
    fn the_lane_is_read_from_the_end_of_the_name() {
        for (name, lane) in [("a-join-0-slot-1", Lane::Update), ("a-slot-join-1", Lane::Join)] {
            let slot: Slot = serde_json::from_value(json!({"metadata": {"name": name}})).unwrap();
            assert_eq!(slot.lane, lane);
        }
    }
}
