//! The changes that we make to other people's objects, and their undo.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{names, object::Metadata};

/// The only value that we ever write to a [`Field`].
const ON: &str = "true";

/// Something on a Node or NodeClaim that is not ours, but that we switch on for an update.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Field {
    Cordon,
    LoadBalancerExclusion,
    DoNotDisrupt,
    DoNotRepair,
    ScaleDownDisabled,
}

impl Field {
    pub const DRAIN: &[Self] = &[Self::Cordon, Self::LoadBalancerExclusion];
    pub const KARPENTER: &[Self] = &[Self::DoNotDisrupt, Self::DoNotRepair];
    pub const CLUSTER_AUTOSCALER: &[Self] = &[Self::ScaleDownDisabled];
    pub const PROTECTION: &[Self] = &[Self::DoNotDisrupt, Self::DoNotRepair, Self::ScaleDownDisabled];
    pub const ALL: &[Self] =
        &[Self::Cordon, Self::LoadBalancerExclusion, Self::DoNotDisrupt, Self::DoNotRepair, Self::ScaleDownDisabled];

    fn place(self) -> Place {
        match self {
            Self::Cordon => Place::Unschedulable,
            Self::LoadBalancerExclusion => Place::Label(names::EXCLUDE_FROM_LOAD_BALANCERS),
            Self::DoNotDisrupt => Place::Annotation(names::DO_NOT_DISRUPT),
            Self::DoNotRepair => Place::Annotation("karpenter.sh/do-not-repair"),
            Self::ScaleDownDisabled => Place::Annotation("cluster-autoscaler.kubernetes.io/scale-down-disabled"),
        }
    }
}

enum Place {
    Unschedulable,
    Label(&'static str),
    Annotation(&'static str),
}

/// The present values of an object's [`Field`]s.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Fields(BTreeMap<Field, String>);

impl Fields {
    pub fn read(metadata: &Metadata, unschedulable: bool) -> Self {
        let value = |field: Field| match field.place() {
            Place::Unschedulable => unschedulable.then(|| ON.to_owned()),
            Place::Label(key) => metadata.labels.get(key).cloned(),
            Place::Annotation(key) => metadata.annotations.get(key).cloned(),
        };
        Self(Field::ALL.iter().filter_map(|&field| Some((field, value(field)?))).collect())
    }

    pub fn is_on(&self, field: Field) -> bool {
        // The label works by being there; kubeadm sets it to "".
        self.0.get(&field).is_some_and(|value| value == ON || field == Field::LoadBalancerExclusion)
    }

    pub fn are_on(&self, fields: &[Field]) -> bool {
        fields.iter().all(|&field| self.is_on(field))
    }

    pub fn set(&mut self, field: Field, value: Option<String>) {
        match value {
            Some(value) => self.0.insert(field, value),
            None => self.0.remove(&field),
        };
    }

    /// Adds to a merge patch what turns `self` into `wanted`.
    pub fn diff(&self, wanted: &Self, patch: &mut Value) {
        for field in Field::ALL.iter().filter(|field| self.0.get(field) != wanted.0.get(field)) {
            let value = wanted.0.get(field);
            match field.place() {
                Place::Unschedulable => patch["spec"]["unschedulable"] = json!(value.map(|_| true)),
                Place::Label(key) => patch["metadata"]["labels"][key] = json!(value),
                Place::Annotation(key) => patch["metadata"]["annotations"][key] = json!(value),
            }
        }
    }
}

/// The fields that we switched on, each with its value before. It is stored on
/// the object changed, in the same write as the change.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct Owned(BTreeMap<Field, Option<String>>);

impl Owned {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn any_of(&self, which: &[Field]) -> bool {
        which.iter().any(|field| self.0.contains_key(field))
    }

    /// Switches fields on. One that is on already stays its owner's.
    pub fn switch_on(&mut self, which: &[Field], fields: &mut Fields) {
        for &field in which {
            if !fields.is_on(field) {
                self.0.insert(field, fields.0.insert(field, ON.to_owned()));
            }
        }
    }

    /// Gives fields back: each returns to its earlier value if it still has ours.
    pub fn undo(&mut self, which: &[Field], fields: &mut Fields) {
        for &field in which {
            if let Some(before) = self.0.remove(&field)
                && fields.0.get(&field).is_some_and(|value| value == ON)
            {
                fields.set(field, before);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_goes_back_only_if_we_set_it_and_it_is_still_ours() {
        use Field::{DoNotDisrupt, LoadBalancerExclusion};
        for (case, field, before, meanwhile, after) in [
            ("unset", DoNotDisrupt, None, None, None),
            ("someone else's true", DoNotDisrupt, Some("true"), None, Some("true")),
            ("another value", DoNotDisrupt, Some("false"), None, Some("false")),
            ("changed meanwhile", DoNotDisrupt, Some("false"), Some(Some("later")), Some("later")),
            ("removed meanwhile", DoNotDisrupt, Some("false"), Some(None), None),
            ("kubeadm's label", LoadBalancerExclusion, Some(""), None, Some("")),
        ] {
            let (mut fields, mut owned) = (Fields::default(), Owned::default());
            fields.set(field, before.map(String::from));
            owned.switch_on(&[field], &mut fields);
            owned.switch_on(&[field], &mut fields);
            assert!(fields.is_on(field), "{case}");
            if let Some(value) = meanwhile {
                fields.set(field, value.map(String::from));
            }
            owned.undo(Field::ALL, &mut fields);
            assert_eq!(fields.0.get(&field).map(String::as_str), after, "{case}");
            assert!(owned.is_empty(), "{case}");
        }
    }
}
