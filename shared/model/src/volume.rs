//! Our views of a PersistentVolumeClaim and its volume: under which name a Node has it attached.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};

use crate::object::{Id, Raw, View};

/// Whether a volume source, other than a CSI volume, is attached to a node.
pub fn is_disk(source: &str) -> bool {
    ["awsElasticBlockStore", "azureDisk", "cinder", "fc", "gcePersistentDisk", "iscsi", "rbd", "vsphereVolume"]
        .contains(&source)
}

/// A volume that a pod has attached to its node, if its driver attaches at all.
#[derive(Clone, Debug, PartialEq)]
pub enum Attachment {
    /// As in the Node's `volumesAttached`.
    Named(String),
    /// Each of the older plugins names its volumes in a way of its own.
    Unnamed,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct VolumeClaim {
    #[serde(rename = "metadata")]
    id: Id,
    #[serde(default)]
    pub spec: VolumeClaimSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VolumeClaimSpec {
    pub volume_name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Raw<RawSpec, IgnoredAny>")]
pub struct PersistentVolume {
    id: Id,
    pub attachment: Option<Attachment>,
}

#[derive(Default, Deserialize)]
struct RawSpec {
    csi: Option<RawCsi>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawCsi {
    driver: String,
    volume_handle: String,
}

impl From<Raw<RawSpec, IgnoredAny>> for PersistentVolume {
    fn from(Raw { metadata, spec, .. }: Raw<RawSpec, IgnoredAny>) -> Self {
        let named =
            spec.csi.map(|csi| Attachment::Named(format!("kubernetes.io/csi/{}^{}", csi.driver, csi.volume_handle)));
        let unnamed = spec.others.keys().any(|key| is_disk(key)).then_some(Attachment::Unnamed);
        Self { id: metadata.id(), attachment: named.or(unnamed) }
    }
}

impl View for VolumeClaim {
    const GROUP: &'static str = "";
    const PLURAL: &'static str = "persistentvolumeclaims";

    fn id(&self) -> &Id {
        &self.id
    }
}

impl View for PersistentVolume {
    const GROUP: &'static str = "";
    const PLURAL: &'static str = "persistentvolumes";

    fn id(&self) -> &Id {
        &self.id
    }
}
