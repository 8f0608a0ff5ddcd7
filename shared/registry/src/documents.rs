//! Manifests, indexes and configs. Only the fields that we use are kept, so a large one costs little.

use bootc_model::{
    image::{Config, Digest, Platform, Release},
    text::{is_on, one_line},
};
use serde::Deserialize;
use sha2::{Digest as _, Sha256, Sha512};

/// An index cannot crowd other pools out of the targets.
const MOST_PLATFORMS: usize = 32;

/// An index has only `manifests`. Go writes an empty list as `null`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    schema_version: u32,
    pub manifests: Option<Vec<Descriptor>>,
    pub config: Option<Descriptor>,
    pub layers: Option<Vec<Descriptor>>,
    pub annotations: Option<Labels>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub artifact_type: Option<String>,
    pub digest: Digest,
    #[serde(default)]
    pub size: u64,
    platform: Option<RawPlatform>,
    pub annotations: Option<Box<Annotations>>,
}

#[derive(Deserialize)]
struct RawPlatform {
    os: String,
    architecture: String,
}

#[derive(Deserialize)]
pub struct Annotations {
    #[serde(rename = "dev.cosignproject.cosign/signature")]
    pub signature: Option<String>,
    #[serde(rename = "dev.sigstore.cosign/certificate")]
    pub certificate: Option<String>,
    #[serde(rename = "dev.sigstore.cosign/bundle")]
    pub log_entry: Option<String>,
    #[serde(rename = "dev.sigstore.bundle.predicateType")]
    pub predicate: Option<String>,
    #[serde(rename = "vnd.docker.reference.type")]
    reference_type: Option<String>,
}

#[derive(Default, Deserialize)]
pub struct Labels {
    #[serde(rename = "containers.bootc")]
    bootc: Option<String>,
    #[serde(rename = "ostree.bootable")]
    bootable: Option<String>,
    #[serde(rename = "org.opencontainers.image.version")]
    version: Option<String>,
    #[serde(rename = "version")]
    older_version: Option<String>,
    #[serde(rename = "org.opencontainers.image.created")]
    created: Option<String>,
    #[serde(rename = "bootc.dev/kubelet-version")]
    kubelet: Option<String>,
    #[serde(rename = "ostree.linux")]
    pub kernel: Option<String>,
    #[serde(rename = "dev.hhd.rechunk.info")]
    pub rechunk: Option<String>,
}

impl Manifest {
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        let manifest = serde_json::from_slice(json).ok().filter(|manifest: &Self| manifest.schema_version == 2);
        Ok(manifest.ok_or("the registry's answer is not an image manifest or index")?)
    }

    /// Without attestations, whose OS is mostly `unknown`.
    pub fn platforms(&self) -> Vec<Platform> {
        let platform = |entry: &Descriptor| {
            let is_attestation = entry.annotations.as_ref().is_some_and(|it| it.reference_type.is_some());
            let platform = entry.platform.as_ref().filter(|platform| platform.os == "linux" && !is_attestation)?;
            Some(Platform { digest: entry.digest.clone(), architecture: one_line(&platform.architecture, 32) })
        };
        self.manifests.iter().flatten().filter_map(platform).take(MOST_PLATFORMS).collect()
    }
}

/// What is no image's config says nothing, and so is not bootable.
pub fn parse_config(json: &[u8]) -> (Config, Labels) {
    #[derive(Default, Deserialize)]
    struct Raw {
        architecture: Option<String>,
        created: Option<String>,
        config: Option<Inner>,
    }
    #[derive(Deserialize)]
    struct Inner {
        #[serde(rename = "Labels")]
        labels: Option<Labels>,
    }
    let raw: Raw = serde_json::from_slice(json).unwrap_or_default();
    let labels = raw.config.and_then(|config| config.labels).unwrap_or_default();
    let config = Config {
        architecture: short(&raw.architecture, 32),
        bootable: is_on(labels.bootc.as_ref()) || is_on(labels.bootable.as_ref()),
        release: Release {
            version: short(&labels.version, 64).or(short(&labels.older_version, 64)),
            // A label may have been inherited from the base image.
            created: [&raw.created, &labels.created].into_iter().flatten().find_map(|it| Release::build_time(it)),
        },
        kubelet: short(&labels.kubelet, 64),
    };
    (config, labels)
}

pub fn short(text: &Option<String>, limit: usize) -> Option<String> {
    Some(one_line(text.as_ref()?, limit)).filter(|text| !text.is_empty())
}

/// It is computed from the content, not taken on the registry's word.
pub fn digest_of(content: &[u8], expected: Option<&Digest>) -> Result<Digest, String> {
    let digest = match expected {
        Some(expected) if expected.to_string().starts_with("sha512:") => {
            format!("sha512:{:x}", Sha512::digest(content))
        }
        _ => format!("sha256:{:x}", Sha256::digest(content)),
    };
    let digest: Digest = digest.parse().map_err(|error| format!("{error}"))?;
    if expected.is_some_and(|expected| *expected != digest) {
        return Err(format!("the registry sent a document with another digest, {digest}"));
    }
    Ok(digest)
}

#[cfg(test)]
mod tests {
    use bootc_model::names::KUBELET_LABEL;
    use serde_json::json;

    use super::*;

    #[test]
    fn an_index_gives_its_linux_platforms() {
        let digest = |digit: &str| format!("sha256:{}", digit.repeat(64));
        let linux = json!({"os": "linux", "architecture": "arm64"});
        let index = json!({"schemaVersion": 2, "manifests": [
            {"digest": digest("a"), "platform": linux},
            {"digest": digest("b"), "platform": {"os": "unknown", "architecture": "unknown"}},
            {"digest": digest("c")},
            {"digest": digest("d"), "platform": linux, "annotations": {"vnd.docker.reference.type": "attestation-manifest"}},
        ]});
        let platforms = Manifest::parse(index.to_string().as_bytes()).unwrap().platforms();
        assert_eq!(platforms, [Platform { digest: digest("a").parse().unwrap(), architecture: "arm64".into() }]);
    }

    #[test]
    fn only_the_document_that_was_asked_for_is_believed() {
        let other = format!("sha256:{}", "a".repeat(64)).parse().unwrap();
        assert!(digest_of(br#"{"schemaVersion":2}"#, Some(&other)).unwrap_err().contains("another digest"));
        assert!(Manifest::parse(b"<html>Please log in</html>").is_err_and(|it| it.contains("not an image manifest")));
    }

    #[test]
    fn a_config_is_bootable_by_either_label() {
        let config = |labels| parse_config(json!({"config": {"Labels": labels}}).to_string().as_bytes()).0;
        for (labels, bootable) in [
            (json!({"containers.bootc": "1"}), true),
            (json!({"ostree.bootable": "true"}), true),
            (json!({"containers.bootc": "0", "ostree.bootable": ""}), false),
            (json!(null), false),
        ] {
            assert_eq!(config(labels.clone()).bootable, bootable, "{labels}");
        }
        assert_eq!(config(json!({KUBELET_LABEL: "1.34\u{202e}"})).kubelet.as_deref(), Some("1.34"));
        assert_eq!(parse_config(b"\xff").0, Config::default());
    }
}
