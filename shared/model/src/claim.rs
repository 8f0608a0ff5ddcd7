//! Our view of a Karpenter NodeClaim.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    names,
    node::Taint,
    object::{Condition, Id, Raw, View, true_condition},
    owned::{Field, Fields, Owned},
    stored::{self, Stored},
    text::one_line,
    time::{after, parse_go_duration},
};

const TERMINATION_DEADLINE: &str = "karpenter.sh/nodeclaim-termination-timestamp";

#[derive(Clone, Debug, Default, PartialEq, Hash, Deserialize)]
#[serde(from = "Raw<RawSpec, RawStatus>")]
pub struct Claim {
    pub id: Id,
    pub deleted_at: Option<Timestamp>,
    pub expiry: Expiry,
    /// Whether our gate is among its `startupTaints`.
    pub starts_gated: bool,
    pub registered: bool,
    pub initialized: bool,
    pub drifted: bool,
    pub rebooting: bool,
    pub terminating: bool,
    /// Node repair has given up on it.
    pub condemned: bool,
    /// The reason of the `DisruptionReason` condition, while that is True.
    pub disruption: Option<String>,
    pub fields: Fields,
    pub record: Stored<ClaimRecord>,
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub enum Expiry {
    #[default]
    Never,
    At(Timestamp),
    Malformed(String),
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct ClaimRecord {
    owned: Owned,
}

impl Claim {
    /// The patch that protects the claim, if it needs one.
    pub fn protect(&self) -> Option<Value> {
        self.patch(|owned, fields| owned.switch_on(Field::KARPENTER, fields))
    }

    /// The patch that undoes [`Self::protect`], if there is anything to undo.
    pub fn release(&self) -> Option<Value> {
        self.patch(|owned, fields| owned.undo(Field::ALL, fields))
    }

    fn patch(&self, change: impl FnOnce(&mut Owned, &mut Fields)) -> Option<Value> {
        let before = match &self.record {
            Stored::Absent => ClaimRecord::default(),
            Stored::Present(record) => record.clone(),
            Stored::Unreadable(_) => return None,
        };
        let (mut record, mut fields) = (before.clone(), self.fields.clone());
        change(&mut record.owned, &mut fields);
        let text = (!record.owned.is_empty()).then(|| stored::to_json(&record));
        let mut patch = json!({"metadata": {"annotations": {names::CLAIM_RECORD: text}}});
        self.fields.diff(&fields, &mut patch);
        (record != before || fields != self.fields).then_some(patch)
    }
}

/// What we know of the claim behind a Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Ownership {
    /// The Node has no owner reference to a claim.
    #[default]
    None,
    Claim(Box<Claim>),
    /// It has one, but the cluster does not serve NodeClaims.
    NoCrd,
    /// No claim has the name and UID that the reference gives.
    Missing(String),
    /// We could not find out, which never means "no Karpenter".
    Unknown(String),
}

impl Ownership {
    pub fn claim(&self) -> Option<&Claim> {
        match self {
            Self::Claim(claim) => Some(claim),
            Self::None | Self::NoCrd | Self::Missing(_) | Self::Unknown(_) => None,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawSpec {
    startup_taints: Option<Vec<Taint>>,
    expire_after: Value,
    termination_grace_period: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawStatus {
    conditions: Option<Vec<Condition>>,
}

impl From<Raw<RawSpec, RawStatus>> for Claim {
    fn from(Raw { metadata, spec, status }: Raw<RawSpec, RawStatus>) -> Self {
        let conditions = status.conditions.unwrap_or_default();
        let is = |kind| true_condition(&conditions, kind).is_some();
        // 720h is Karpenter's default.
        let lifetime = if spec.expire_after.is_null() { Some("720h") } else { spec.expire_after.as_str() };
        let expiry = match (lifetime.and_then(parse_go_duration), metadata.creation_timestamp) {
            _ if lifetime == Some("Never") => Expiry::Never,
            (Some(lifetime), Some(created)) => Expiry::At(after(created, lifetime)),
            _ => Expiry::Malformed(one_line(&spec.expire_after.to_string(), 64)),
        };
        // Repair leaves no reason, only a deadline. Every deletion sets that too, to the end of the grace period.
        let deadline = metadata.annotations.get(TERMINATION_DEADLINE).and_then(|time| time.parse::<Timestamp>().ok());
        let grace = spec.termination_grace_period.as_str().and_then(parse_go_duration);
        let ordinary = metadata.deletion_timestamp.zip(grace).map(|(deleted, grace)| after(deleted, grace));
        Self {
            id: metadata.id(),
            deleted_at: metadata.deletion_timestamp,
            expiry,
            starts_gated: spec.startup_taints.iter().flatten().any(Taint::is_gate),
            registered: is("Registered"),
            initialized: is("Initialized"),
            drifted: is("Drifted"),
            rebooting: is("Rebooting"),
            terminating: is("InstanceTerminating"),
            condemned: deadline.is_some() && deadline != ordinary,
            disruption: true_condition(&conditions, "DisruptionReason")
                .map(|condition| one_line(&condition.reason, 128)),
            fields: Fields::read(&metadata, false),
            record: Stored::parse(metadata.annotations.get(names::CLAIM_RECORD).map(String::as_str)),
        }
    }
}

impl View for Claim {
    const GROUP: &'static str = "karpenter.sh";
    const PLURAL: &'static str = "nodeclaims";

    fn id(&self) -> &Id {
        &self.id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_expires_by_its_own_age() {
        let at = |time: &str| Expiry::At(time.parse().unwrap());
        for (spec, expiry) in [
            (json!({"expireAfter": "1h30m", "future": 1}), at("2027-01-01T01:30:00Z")),
            (json!({}), at("2027-01-31T00:00:00Z")),
            (json!({"expireAfter": "Never"}), Expiry::Never),
            (json!({"expireAfter": "soon"}), Expiry::Malformed("\"soon\"".into())),
            (json!({"expireAfter": 5}), Expiry::Malformed("5".into())),
        ] {
            let claim = json!({"metadata": {"creationTimestamp": "2027-01-01T00:00:00Z"}, "spec": spec});
            assert_eq!(serde_json::from_value::<Claim>(claim).unwrap().expiry, expiry);
        }
    }

    #[test]
    fn repair_is_told_from_other_deletions_by_its_deadline() {
        let at = |time: &str| format!("2027-01-01T{time}Z");
        for (deadline, grace, condemned) in [
            (None, None, false),
            (Some("00:00:00"), None, true),
            (Some("00:00:00"), Some("1h"), true),
            (Some("01:00:01"), Some("1h"), false),
        ] {
            let annotations = json!(deadline.map(|time| json!({TERMINATION_DEADLINE: at(time)})).unwrap_or(json!({})));
            let claim = json!({
                "metadata": {"deletionTimestamp": at("00:00:01"), "annotations": annotations},
                "spec": {"terminationGracePeriod": grace},
            });
            assert_eq!(serde_json::from_value::<Claim>(claim).unwrap().condemned, condemned, "{deadline:?} {grace:?}");
        }
    }

    #[test]
    fn each_annotation_is_owned_separately() {
        let claim = |annotations: Value| {
            serde_json::from_value::<Claim>(json!({"metadata": {"annotations": annotations}})).unwrap()
        };
        let before = claim(json!({names::DO_NOT_DISRUPT: "true", "karpenter.sh/do-not-repair": "false"}));
        assert_eq!(before.release(), None);
        let mut annotations = before.protect().unwrap()["metadata"]["annotations"].take();
        assert_eq!(annotations.get(names::DO_NOT_DISRUPT), None);
        annotations[names::DO_NOT_DISRUPT] = json!("true");
        let protected = claim(annotations);
        assert_eq!(protected.protect(), None);
        let undo = json!({names::CLAIM_RECORD: null, "karpenter.sh/do-not-repair": "false"});
        assert_eq!(protected.release().unwrap()["metadata"]["annotations"], undo);
    }
}
