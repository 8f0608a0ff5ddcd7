//! What a new machine is made of, and the Node that it registers.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{self, Node, Taint};
use kube::api::ObjectMeta;
use simhost::HostOptions;

use crate::names::{GATE_TAINT, short};

/// The image that machines are installed from, unless their spec names another.
pub const FIRST_IMAGE: &str = "v1";

/// A machine to add. Its Node is labelled `role=worker`, and with its OS,
/// architecture, host name and zone.
#[derive(Clone, Debug)]
pub struct NodeSpec {
    pub name: String,
    /// A tag in the testbed's registry, or a whole reference.
    pub image: String,
    /// Added to the usual labels, and overriding them.
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// Its startup taints: the Node has them whenever it registers.
    pub taints: Vec<Taint>,
    pub provider_id: Option<String>,
    /// The architecture here is the Node's too.
    pub host: HostOptions,
    /// For this node's agent, after those for all agents.
    pub agent_args: Vec<String>,
}

impl NodeSpec {
    /// An ordinary worker, installed from [`FIRST_IMAGE`].
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            image: FIRST_IMAGE.to_owned(),
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            taints: Vec::new(),
            provider_id: None,
            host: HostOptions::default(),
            agent_args: Vec::new(),
        }
    }

    /// `node-1` to `node-<count>`.
    pub fn workers(count: usize) -> Vec<Self> {
        (1..=count).map(|i| Self::new(&format!("node-{i}"))).collect()
    }

    /// Installs it from a tag in the testbed's registry, or from a whole reference.
    pub fn image(mut self, image: &str) -> Self {
        image.clone_into(&mut self.image);
        self
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.to_owned());
        self
    }

    /// Adds a `NoSchedule` startup taint.
    pub fn taint(mut self, key: &str) -> Self {
        self.taints.push(Taint { key: key.to_owned(), effect: "NoSchedule".to_owned(), ..Taint::default() });
        self
    }

    /// Makes it join with the product's startup taint.
    pub fn gated(self) -> Self {
        self.taint(GATE_TAINT)
    }

    pub fn architecture(mut self, architecture: &str) -> Self {
        architecture.clone_into(&mut self.host.architecture);
        self
    }

    pub(crate) fn node(&self, zone: &str) -> Node {
        let usual = [
            ("role", "worker"),
            ("kubernetes.io/os", "linux"),
            ("kubernetes.io/arch", &self.host.architecture),
            ("kubernetes.io/hostname", &short(&self.name)),
            ("topology.kubernetes.io/zone", zone),
        ]
        .map(|(key, value)| (key.to_owned(), value.to_owned()));
        Node {
            metadata: ObjectMeta {
                name: Some(self.name.clone()),
                labels: Some(usual.into_iter().chain(self.labels.clone()).collect()),
                annotations: Some(self.annotations.clone()),
                ..ObjectMeta::default()
            },
            spec: Some(v1::NodeSpec {
                provider_id: self.provider_id.clone(),
                taints: Some(self.taints.clone()),
                ..v1::NodeSpec::default()
            }),
            status: None,
        }
    }
}
