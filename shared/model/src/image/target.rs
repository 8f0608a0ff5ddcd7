//! What it means for a host to run an image.

use serde::{Deserialize, Serialize};

use super::{Digest, PinnedImage};

/// An image to run, with every digest under which a host may already run it.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    pub image: PinnedImage,
    /// Empty unless the image is an index that the coordinator could read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub platforms: Vec<Platform>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also_accept: Vec<Digest>,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Platform {
    pub digest: Digest,
    pub architecture: String,
}

/// What a registry says that a reference points at.
#[derive(Clone, Debug, PartialEq)]
pub struct Resolved {
    pub digest: Digest,
    pub platforms: Vec<Platform>,
}

impl Target {
    pub fn digest(&self) -> &Digest {
        &self.image.digest
    }

    pub fn includes(&self, digest: &Digest) -> bool {
        self.digest() == digest
            || self.platforms.iter().any(|platform| platform.digest == *digest)
            || self.also_accept.contains(digest)
    }

    /// Whether it was put together from what nodes run. An index is never one of its own platforms.
    pub fn is_inferred(&self) -> bool {
        self.platforms.iter().any(|platform| platform.digest == *self.digest())
    }

    pub fn lacks(&self, architecture: &str) -> bool {
        !self.platforms.is_empty() && self.platforms.iter().all(|platform| platform.architecture != architecture)
    }
}

impl From<PinnedImage> for Target {
    fn from(image: PinnedImage) -> Self {
        Self { image, platforms: Vec::new(), also_accept: Vec::new() }
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    fn digest(digit: &str) -> Digest {
        format!("sha256:{}", digit.repeat(64)).parse().unwrap()
    }

    #[test]
    fn a_target_includes_its_platforms_and_aliases() {
        let target = Target {
            image: format!("r.example/os@{}", digest("a")).parse().unwrap(),
            platforms: vec![Platform { digest: digest("b"), architecture: "amd64".into() }],
            also_accept: vec![digest("c")],
        };
        assert_eq!(["a", "b", "c", "d"].map(|d| target.includes(&digest(d))), [true, true, true, false]);
        assert!(target.lacks("arm64") && !target.lacks("amd64"));
        assert!(!Target::from(target.image).lacks("arm64"));
    }
}
