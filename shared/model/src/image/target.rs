//! What it means for a host to run an image.

use serde::{Deserialize, Serialize};

use super::{Digest, ImageRef, PinnedImage, Release};
use crate::stored::is_default;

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
    /// That of an image which is no index.
    #[serde(default, skip_serializing_if = "is_default")]
    pub architecture: Option<String>,
    /// Kept here, since the registry may no longer have the image when its tag has moved on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub release: Release,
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
    /// One for each platform that the registry has. Empty if they were not read.
    pub configs: Vec<Config>,
}

/// What one platform's config says, as far as the checks go.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    /// `None` for an artifact that is no image.
    pub architecture: Option<String>,
    pub bootable: bool,
    pub release: Release,
    /// The label's text.
    pub kubelet: Option<String>,
}

impl From<Digest> for Resolved {
    fn from(digest: Digest) -> Self {
        Self { digest, platforms: Vec::new(), configs: Vec::new() }
    }
}

impl Resolved {
    /// `known` fills in for configs that were not read, if it has the same digest.
    pub fn target(&self, image: &ImageRef, known: Option<&Target>) -> Target {
        let known = known.filter(|known| *known.digest() == self.digest);
        let (architecture, release) = match (self.configs.first(), known) {
            (Some(first), _) => {
                (first.architecture.clone().filter(|_| self.platforms.is_empty()), first.release.clone())
            }
            (None, Some(known)) => (known.architecture.clone(), known.release.clone()),
            (None, None) => Default::default(),
        };
        Target {
            platforms: self.platforms.clone(),
            architecture,
            release,
            ..image.pinned_to(self.digest.clone()).into()
        }
    }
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

    /// Empty if they are not known.
    pub fn architectures(&self) -> impl Iterator<Item = &str> {
        self.platforms.iter().map(|platform| &platform.architecture).chain(&self.architecture).map(String::as_str)
    }

    pub fn lacks(&self, architecture: &str) -> bool {
        self.architectures().next().is_some() && self.architectures().all(|has| has != architecture)
    }
}

impl From<PinnedImage> for Target {
    fn from(image: PinnedImage) -> Self {
        Self { image, platforms: Vec::new(), also_accept: Vec::new(), architecture: None, release: Release::default() }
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
            architecture: None,
            release: Release::default(),
        };
        assert_eq!(["a", "b", "c", "d"].map(|d| target.includes(&digest(d))), [true, true, true, false]);
        assert!(target.lacks("arm64") && !target.lacks("amd64"));
        let unread = Target::from(target.image);
        assert!(!unread.lacks("arm64") && Target { architecture: Some("amd64".into()), ..unread }.lacks("arm64"));
    }
}
