//! Our view of a Node, and the patch that changes our part of it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    image::{Digest, digest_in},
    labels::Labels,
    names,
    object::{Condition, Id, Metadata, Raw, View, true_condition},
    operation::Operation,
    owned::{Field, Fields},
    record::{Gate, Record},
    report::Report,
    skew::Minor,
    stored::{self, Stored},
    text::{is_on, one_line},
};

#[derive(Clone, Debug, Default, PartialEq, Hash, Deserialize)]
#[serde(from = "Raw<RawSpec, RawStatus>")]
pub struct Node {
    pub id: Id,
    pub deleting: bool,
    /// Without those that we have set.
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// The NodeClaim that owns it, which is what makes a node Karpenter's.
    pub claim: Option<ClaimRef>,
    pub skip: bool,
    pub retry: Option<String>,
    /// Each condition's status, by type.
    pub conditions: Labels,
    /// OpenShift's Machine Config Operator manages it.
    pub has_machine_config: bool,
    pub ready: bool,
    /// The boot that posted the status.
    pub boot_id: String,
    pub kubelet: Option<Minor>,
    /// When the kubelet last posted Ready, by the host's clock.
    pub heartbeat: Option<Timestamp>,
    pub volumes: Vec<Volume>,
    pub ours: Ours,
}

/// Everything on a Node that we may change.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Ours {
    pub report: Report,
    pub record: Stored<Record>,
    pub fields: Fields,
    /// Whether the gate's taint is there. We only ever lift it.
    pub tainted: bool,
    /// The answers to hooks, by name. We only ever remove them.
    pub hooks: BTreeMap<String, Digest>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct ClaimRef {
    pub name: String,
    pub uid: String,
}

/// One that is attached to the node.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Volume {
    pub name: String,
    /// If not, its detach is under way.
    pub mounted: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    pub effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<String>,
}

impl Taint {
    pub fn is_gate(&self) -> bool {
        self.key == names::GATE_TAINT && self.effect == "NoSchedule"
    }
}

impl Node {
    /// The record, unless it was copied from another Node of the same name.
    pub fn record(&self) -> Option<&Record> {
        self.ours.record.present().filter(|record| record.node_uid == self.id.uid)
    }

    pub fn architecture(&self) -> Option<&str> {
        self.labels.get("kubernetes.io/arch")
    }

    /// The update in progress.
    pub fn operation(&self) -> Option<&Operation> {
        self.record()?.operation.as_deref()
    }

    /// Whether the node has never been admitted, and so is not capacity.
    pub fn is_gated(&self) -> bool {
        match self.record().and_then(|record| record.gate.as_ref()) {
            Some(Gate::Closed { .. }) => true,
            Some(Gate::Admitted { .. }) => false,
            None => self.ours.tainted || self.is_unregistered(),
        }
    }

    /// The other programs that update or reboot it.
    pub fn rivals<'a>(&self, with_pods: &'a [String]) -> impl Iterator<Item = &'a str> + use<'a> {
        with_pods.iter().map(String::as_str).chain(self.has_machine_config.then_some("the Machine Config Operator"))
    }

    pub fn is_unregistered(&self) -> bool {
        self.taints.iter().any(|taint| taint.key == "karpenter.sh/unregistered")
    }

    /// The merge patch that makes our part `wanted`; `None` if it already is.
    pub fn patch(&self, wanted: &Ours) -> Option<Value> {
        let mut patch = json!({});
        if self.ours.report != wanted.report {
            wanted.report.write(&self.ours.report, &mut patch);
        }
        if self.ours.record != wanted.record {
            patch["metadata"]["annotations"][names::RECORD] = json!(wanted.record.present().map(stored::to_json));
        }
        self.ours.fields.diff(&wanted.fields, &mut patch);
        for hook in self.ours.hooks.keys().filter(|hook| !wanted.hooks.contains_key(*hook)) {
            patch["metadata"]["annotations"][format!("{}{hook}", names::HOOK_PREFIX)] = Value::Null;
        }
        if self.ours.tainted && !wanted.tainted {
            // The list is atomic; the patch's resourceVersion keeps other people's taints safe.
            patch["spec"]["taints"] = json!(self.taints.iter().filter(|taint| !taint.is_gate()).collect::<Vec<_>>());
        }
        (patch != json!({})).then_some(patch)
    }
}

impl Ours {
    /// The update in its record, whichever Node that record is of.
    pub fn operation(&self) -> Option<&Operation> {
        self.record.present()?.operation.as_deref()
    }

    /// What remains once we have given back these fields.
    pub fn undone(&self, which: &[Field]) -> Self {
        let mut ours = self.clone();
        if let Stored::Present(record) = &mut ours.record {
            record.owned.undo(which, &mut ours.fields);
        }
        ours
    }

    /// What remains once nothing of ours is left. A record that we cannot read
    /// stays, since it is the only account of what was changed.
    pub fn erased(&self) -> Self {
        let record = match &self.record {
            Stored::Absent | Stored::Present(_) => Stored::Absent,
            unreadable @ Stored::Unreadable(_) => unreadable.clone(),
        };
        Self { report: Report::default(), record, ..self.undone(Field::ALL) }
    }
}

/// The value of `bootc.dev/retry`, bounded because it is copied into records and the targets.
pub fn retry_value(metadata: &Metadata) -> Option<String> {
    metadata.annotations.get(names::RETRY).map(|value| one_line(value, 128))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawSpec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawStatus {
    conditions: Vec<Condition>,
    node_info: RawInfo,
    volumes_attached: Vec<RawVolume>,
    volumes_in_use: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawInfo {
    #[serde(rename = "bootID")]
    boot_id: String,
    #[serde(rename = "kubeletVersion")]
    kubelet: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawVolume {
    name: String,
}

impl From<Raw<RawSpec, RawStatus>> for Node {
    fn from(Raw { metadata, spec, status }: Raw<RawSpec, RawStatus>) -> Self {
        let ready = true_condition(&status.conditions, "Ready");
        let mut owners = metadata.owner_references.iter();
        let claim = owners.find(|owner| owner.api_version == "karpenter.sh/v1" && owner.kind == "NodeClaim");
        let record = Stored::<Record>::parse(metadata.annotations.get(names::RECORD).map(String::as_str));
        // If our own labels could move a node out of its pool, it would leave and join for ever.
        let excluded_by_us =
            record.present().is_some_and(|record| record.owned.any_of(&[Field::LoadBalancerExclusion]));
        let is_ours =
            |key: &str| key == names::MANAGED_LABEL || (key == names::EXCLUDE_FROM_LOAD_BALANCERS && excluded_by_us);
        let answer = |(key, value): (&String, &String)| {
            Some((key.strip_prefix(names::HOOK_PREFIX)?.to_owned(), digest_in(value)?))
        };
        let volume = |RawVolume { name }| Volume { mounted: status.volumes_in_use.contains(&name), name };
        Self {
            id: metadata.id(),
            deleting: metadata.deletion_timestamp.is_some(),
            labels: metadata.labels.iter().filter(|(key, _)| !is_ours(key)).collect(),
            claim: claim.map(|owner| ClaimRef { name: owner.name.clone(), uid: owner.uid.clone() }),
            skip: is_on(metadata.annotations.get(names::SKIP)),
            retry: retry_value(&metadata),
            conditions: status
                .conditions
                .iter()
                .map(|it| (one_line(&it.kind, 316), one_line(&it.status, 16)))
                .collect(),
            has_machine_config: metadata.annotations.contains_key("machineconfiguration.openshift.io/currentConfig"),
            ready: ready.is_some(),
            heartbeat: ready.and_then(|ready| ready.last_heartbeat_time),
            volumes: status.volumes_attached.into_iter().map(volume).collect(),
            kubelet: Minor::parse(&status.node_info.kubelet),
            boot_id: status.node_info.boot_id,
            ours: Ours {
                report: Report::read(&metadata),
                record,
                fields: Fields::read(&metadata, spec.unschedulable),
                tainted: spec.taints.iter().any(Taint::is_gate),
                hooks: metadata.annotations.iter().filter_map(answer).collect(),
            },
            taints: spec.taints,
        }
    }
}

impl View for Node {
    const GROUP: &'static str = "";
    const PLURAL: &'static str = "nodes";

    fn id(&self) -> &Id {
        &self.id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lifting_the_gate_keeps_every_other_taint_whole() {
        let others = [
            json!({"key": names::GATE_TAINT, "effect": "NoExecute"}),
            json!({"key": "a", "value": "b", "effect": "NoExecute", "timeAdded": "2027-01-01T00:00:00Z"}),
        ];
        let taints = json!([others[0], {"key": names::GATE_TAINT, "effect": "NoSchedule"}, others[1]]);
        let node: Node = serde_json::from_value(json!({"metadata": {}, "spec": {"taints": taints}})).unwrap();
        assert_eq!(node.patch(&node.ours), None);
        assert_eq!(
            node.patch(&Ours { tainted: false, ..node.ours.clone() }),
            Some(json!({"spec": {"taints": others}}))
        );
    }

    #[test]
    fn selectors_do_not_see_our_own_labels() {
        for (owned, seen) in [(json!({"loadBalancerExclusion": null}), None), (json!({}), Some("true"))] {
            let record = json!({"version": 1, "nodeUid": "", "owned": owned}).to_string();
            let labels = json!({names::MANAGED_LABEL: "", names::EXCLUDE_FROM_LOAD_BALANCERS: "true"});
            let node: Node =
                serde_json::from_value(json!({"metadata": {"labels": labels, "annotations": {names::RECORD: record}}}))
                    .unwrap();
            assert_eq!(
                (node.labels.get(names::MANAGED_LABEL), node.labels.get(names::EXCLUDE_FROM_LOAD_BALANCERS)),
                (None, seen)
            );
        }
    }

    #[test]
    fn erasing_keeps_a_record_that_cannot_be_read() {
        let annotations = json!({names::RECORD: "{", names::POOL: "workers"});
        let node: Node = serde_json::from_value(json!({"metadata": {"annotations": annotations}})).unwrap();
        let patch = node.patch(&node.ours.erased()).unwrap();
        assert_eq!(patch["metadata"]["annotations"].get(names::POOL), Some(&Value::Null));
        assert_eq!(patch["metadata"]["annotations"].get(names::RECORD), None);
    }
}
