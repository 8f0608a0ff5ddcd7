//! What `bootc status --json` says.

use bootc_model::{
    cause::{Cause, Reason},
    image::{Digest, ImageRef, PinnedImage, Target},
    text::one_line,
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

/// The host's deployments. One that does not come from an image is `None`.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Status {
    pub booted: Option<Deployment>,
    pub staged: Option<Deployment>,
    pub rollback: Option<Deployment>,
    pub rollback_queued: bool,
    pub layered: bool,
    pub read_only: bool,
    pub too_old: Option<Cause>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Deployment {
    /// As it was typed, which may be a tag.
    pub reference: String,
    /// The reference, if it is a well-formed tag in a registry.
    pub follows: Option<String>,
    /// The manifest's digest; for an index, that of this host's platform.
    pub digest: Digest,
    pub version: Option<String>,
    pub architecture: Option<String>,
    /// `None` where bootc is too old to say.
    pub locked: Option<bool>,
    pub soft_reboot_capable: bool,
    pub enforces_signatures: bool,
    /// Its signatures are checked through an ostree remote, which a switch would stop.
    pub uses_remote: bool,
    /// On that backend, `ostree admin` can neither lock nor discard it.
    pub composefs: bool,
}

impl Status {
    pub fn parse(json: &str) -> Result<Self, serde_json::Error> {
        let RawHost { status } = serde_json::from_str(json)?;
        let layered = [&status.booted, &status.staged].into_iter().flatten().any(|entry| entry.incompatible);
        let read_only = status.read_only || status.booted.as_ref().is_some_and(|entry| entry.read_only);
        let [booted, staged, rollback] =
            [status.booted, status.staged, status.rollback].map(|entry| entry?.deployment());
        Ok(Self {
            booted,
            staged,
            rollback,
            rollback_queued: status.rollback_queued,
            layered,
            read_only,
            too_old: None,
        })
    }

    /// Whether the host runs `failed`, and has `previous` to roll back to.
    pub fn leads_back(&self, failed: &Digest, previous: &Digest) -> bool {
        let is = |deployment: &Option<Deployment>, digest: &Digest| {
            deployment.as_ref().is_some_and(|deployment| deployment.digest == *digest)
        };
        is(&self.booted, failed) && is(&self.rollback, previous)
    }

    /// The booted deployment, if this is a host that we may update.
    pub fn updatable(&self) -> Result<&Deployment, Cause> {
        if let Some(cause) = &self.too_old {
            return Err(cause.clone());
        }
        if self.layered {
            return Err(Reason::LayeredPackages.because(
                "The host has locally layered packages, which an update would drop. \
                 Move them into the image, then run `rpm-ostree reset` and reboot.",
            ));
        }
        if self.read_only {
            return Err(
                Reason::NotBootcHost.because("The host runs from a read-only medium, which bootc cannot update.")
            );
        }
        self.booted.as_ref().ok_or_else(|| {
            Reason::NotBootcHost.because(
                "The host is not booted from a bootc image. Reinstall it from one, or take it out of the pool.",
            )
        })
    }
}

impl Deployment {
    /// The digest that was asked for, which for an index survives only in the reference.
    fn requested(&self) -> Option<Digest> {
        self.reference.rsplit_once('@')?.1.parse().ok()
    }

    pub fn lacks_lock(&self) -> bool {
        self.locked == Some(false) && !self.composefs
    }

    pub fn runs(&self, target: &Target) -> bool {
        target.includes(&self.digest) || self.requested().is_some_and(|digest| target.includes(&digest))
    }

    pub fn is(&self, image: &PinnedImage) -> bool {
        self.reference == image.to_string()
    }

    /// `repository@digest`, for the annotations.
    pub fn pinned(&self) -> String {
        let name = self.reference.split('@').next().unwrap_or_default();
        let repository =
            name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(repository, _)| repository);
        format!("{}@{}", one_line(repository, 255), self.requested().as_ref().unwrap_or(&self.digest))
    }
}

#[derive(Deserialize)]
struct RawHost {
    status: RawStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawStatus {
    booted: Option<RawEntry>,
    staged: Option<RawEntry>,
    rollback: Option<RawEntry>,
    rollback_queued: bool,
    read_only: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawEntry {
    image: Option<RawImage>,
    incompatible: bool,
    read_only: bool,
    download_only: Option<bool>,
    soft_reboot_capable: bool,
    composefs: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawImage {
    image: RawReference,
    image_digest: Digest,
    version: Option<String>,
    architecture: Option<String>,
}

#[derive(Deserialize)]
struct RawReference {
    image: String,
    transport: Option<String>,
    #[serde(default)]
    signature: Value,
}

impl RawEntry {
    fn deployment(self) -> Option<Deployment> {
        let image = self.image?;
        let is_tag = image.image.image.parse::<ImageRef>().is_ok_and(|parsed| parsed.digest.is_none());
        let in_registry = image.image.transport.as_deref() == Some("registry");
        Some(Deployment {
            follows: (is_tag && in_registry).then(|| image.image.image.trim().to_owned()),
            enforces_signatures: image.image.signature == "containerPolicy",
            uses_remote: image.image.signature.get("ostreeRemote").is_some(),
            reference: image.image.image,
            digest: image.image_digest,
            version: image.version.map(|version| one_line(&version, 128)),
            architecture: image.architecture.map(|architecture| one_line(&architecture, 32)),
            locked: self.download_only,
            soft_reboot_capable: self.soft_reboot_capable,
            composefs: self.composefs.is_some(),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_annotation_names_the_digest_that_was_asked_for() {
        let [manifest, index] = ["a", "b"].map(|digit| format!("sha256:{}", digit.repeat(64)));
        for (reference, pinned) in [
            ("r.example:5000/os".to_owned(), format!("r.example:5000/os@{manifest}")),
            ("r.example:5000/os:v1".to_owned(), format!("r.example:5000/os@{manifest}")),
            (format!("r.example/os:v1@{index}"), format!("r.example/os@{index}")),
        ] {
            let host =
                json!({"status": {"booted": {"image": {"image": {"image": reference}, "imageDigest": manifest}}}});
            assert_eq!(Status::parse(&host.to_string()).unwrap().updatable().unwrap().pinned(), pinned);
        }
    }

    #[test]
    fn only_a_well_formed_tag_in_a_registry_is_followed() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (reference, transport, followed) in [
            ("r.example/os:v1", "registry", true),
            ("r.example/os", "registry", true),
            (&format!("r.example/os:v1@{digest}"), "registry", false),
            ("localhost/os:v1", "containers-storage", false),
            ("r.example/os:v1'; reboot; '", "registry", false),
        ] {
            let image = json!({"image": {"image": reference, "transport": transport}, "imageDigest": digest});
            let status = Status::parse(&json!({"status": {"booted": {"image": image}}}).to_string()).unwrap();
            assert_eq!(status.booted.unwrap().follows.as_deref(), followed.then_some(reference));
        }
    }

    #[test]
    fn hosts_that_we_must_not_update() {
        for (status, reason) in [
            (json!({"booted": null}), Reason::NotBootcHost),
            (json!({"booted": {"image": null}}), Reason::NotBootcHost),
            (json!({"booted": {"image": null, "incompatible": true}}), Reason::LayeredPackages),
            (json!({"staged": {"image": null, "incompatible": true}}), Reason::LayeredPackages),
        ] {
            let status = Status::parse(&json!({"status": status}).to_string()).unwrap();
            assert_eq!(status.updatable().unwrap_err().reason, reason);
        }
        assert!(Status::parse("{}").is_err());
    }
}
