//! Building the small OCI images that simulated hosts boot.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::names::sha256;

const INDEX: &str = "application/vnd.oci.image.index.v1+json";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";
/// A tar archive with no files.
const EMPTY_ARCHIVE: [u8; 1024] = [0; 1024];

/// What goes wrong on a host that updates to an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum ImageFault {
    /// The host never comes back.
    NoBoot,
    /// systemd runs, but the kubelet and the agent do not.
    NotReady,
    /// The host boots the old image.
    FinalizeFails,
    /// The switch fails after staging.
    BoundImageFails,
    /// The node is Ready, but every pod on it crashes, except the product's own.
    CrashesPods,
}

/// An image to push.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageSpec {
    pub(super) name: String,
    /// Those of an index; none for a lone amd64 manifest.
    architectures: Vec<String>,
    fault: Option<ImageFault>,
    labels: BTreeMap<String, String>,
    /// Beside the one that every image has: a byte, and how often it is repeated.
    layers: Vec<(u8, usize)>,
}

/// An image in the registry.
#[derive(Clone, Debug)]
pub struct Image {
    pub repository: String,
    /// The index's, if it is one.
    pub digest: String,
    /// The digest of each architecture's manifest.
    pub platforms: BTreeMap<String, String>,
    pub(super) manifest: Blob,
}

impl Image {
    /// `repository@digest`.
    pub fn reference(&self) -> String {
        format!("{}@{}", self.repository, self.digest)
    }
}

impl ImageSpec {
    /// A good amd64 image. `name` is its tag and its version label.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            architectures: Vec::new(),
            fault: None,
            labels: BTreeMap::new(),
            layers: Vec::new(),
        }
    }

    /// Makes it an index with a manifest for each of `architectures`.
    pub fn multi_arch(mut self, architectures: &[&str]) -> Self {
        self.architectures = architectures.iter().map(|&name| name.to_owned()).collect();
        self
    }

    /// Makes it a bad image.
    pub fn fault(mut self, fault: ImageFault) -> Self {
        self.fault = Some(fault);
        self
    }

    /// Gives it another kernel than the usual, which rules out a soft reboot.
    pub fn kernel(self, kernel: &str) -> Self {
        self.label("testbed.bootc.dev/kernel", kernel).label("ostree.linux", kernel)
    }

    /// Gives it another kubelet than the usual, without saying so in the product's label.
    pub fn kubelet(self, version: &str) -> Self {
        self.label("testbed.bootc.dev/kubelet", version)
    }

    /// Adds or replaces a label. An empty value removes it.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.to_owned());
        self
    }

    /// Adds a layer. Images that are given the same arguments share it.
    pub fn layer(mut self, byte: u8, size: usize) -> Self {
        self.layers.push((byte, size));
        self
    }

    /// The digest that it has once pushed.
    pub fn digest(&self) -> String {
        self.build().top.digest()
    }

    pub(super) fn build(&self) -> Built {
        let contents =
            [EMPTY_ARCHIVE.to_vec()].into_iter().chain(self.layers.iter().map(|(byte, size)| vec![*byte; *size]));
        let layers = Vec::from_iter(contents.map(|bytes| Blob { media_type: LAYER, bytes }));
        let mut blobs = layers.clone();
        let mut platform = |architecture: &str| {
            let config = self.config(architecture, &layers);
            let manifest = json!({
                "schemaVersion": 2,
                "mediaType": MANIFEST,
                "config": config.descriptor(),
                "layers": Vec::from_iter(layers.iter().map(Blob::descriptor)),
            });
            blobs.push(config);
            (architecture.to_owned(), Blob::json(MANIFEST, &manifest))
        };
        let (top, platforms) = if self.architectures.is_empty() {
            let only = platform("amd64");
            (only.1.clone(), vec![only])
        } else {
            let platforms: Vec<_> = self.architectures.iter().map(|name| platform(name)).collect();
            (index(&platforms), platforms)
        };
        Built { blobs, platforms, top }
    }

    fn config(&self, architecture: &str, layers: &[Blob]) -> Blob {
        let mut labels = json!({
            "containers.bootc": "1",
            "org.opencontainers.image.version": self.name,
        });
        if let Some(fault) = self.fault {
            labels["testbed.bootc.dev/fault"] = json!(fault);
        }
        for (key, value) in &self.labels {
            labels[key] = json!(value);
        }
        labels.as_object_mut().into_iter().for_each(|labels| labels.retain(|_, value| value != ""));
        let config = json!({
            "architecture": architecture,
            "os": "linux",
            "config": {"Labels": labels},
            "rootfs": {"type": "layers", "diff_ids": Vec::from_iter(layers.iter().map(Blob::digest))},
        });
        Blob::json(CONFIG, &config)
    }
}

fn index(platforms: &[(String, Blob)]) -> Blob {
    let entry = |(architecture, manifest): &(String, Blob)| {
        let mut entry = manifest.descriptor();
        entry["platform"] = json!({"architecture": architecture, "os": "linux"});
        entry
    };
    let manifests: Vec<_> = platforms.iter().map(entry).collect();
    let index = json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests});
    Blob::json(INDEX, &index)
}

/// An image's parts, in the order that a registry wants them.
pub(super) struct Built {
    pub(super) blobs: Vec<Blob>,
    pub(super) platforms: Vec<(String, Blob)>,
    pub(super) top: Blob,
}

impl Built {
    pub(super) fn into_image(self, repository: String) -> Image {
        let platforms = self.platforms.into_iter();
        Image {
            repository,
            digest: self.top.digest(),
            platforms: platforms.map(|(name, blob)| (name, blob.digest())).collect(),
            manifest: self.top,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Blob {
    pub(super) media_type: &'static str,
    pub(super) bytes: Vec<u8>,
}

impl Blob {
    fn json(media_type: &'static str, document: &Value) -> Self {
        let bytes = document.to_string().into_bytes();
        Self { media_type, bytes }
    }

    pub(super) fn manifest(bytes: Vec<u8>) -> Result<Self> {
        let is_index = serde_json::from_slice::<Value>(&bytes)?["manifests"].is_array();
        Ok(Self { media_type: if is_index { INDEX } else { MANIFEST }, bytes })
    }

    pub(super) fn digest(&self) -> String {
        format!("sha256:{}", sha256(&self.bytes))
    }

    fn descriptor(&self) -> Value {
        json!({"mediaType": self.media_type, "digest": self.digest(), "size": self.bytes.len()})
    }
}

pub(super) fn check_tag(tag: &str) -> Result<()> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
    ensure!(
        (1..=128).contains(&tag.len()) && tag.bytes().all(allowed) && !tag.starts_with(['.', '-']),
        "{tag:?} is not an image name: use up to 128 letters, digits and `_`, \
         with `.` and `-` after the first"
    );
    Ok(())
}
