//! What an agent tells people about its node, in the Node's annotations.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    cause::{Cause, Reason},
    image::{Digest, digest_in},
    names,
    object::Metadata,
    subject::Subject,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, strum::Display, strum::EnumString)]
pub enum Phase {
    UpToDate,
    Staging,
    Staged,
    Draining,
    Rebooting,
    Verifying,
    Failed,
    Unmanaged,
}

impl Phase {
    /// Whether the node counts as unavailable, with or without its Lease.
    pub fn is_disruptive(self) -> bool {
        matches!(self, Self::Draining | Self::Rebooting | Self::Verifying)
    }
}

/// The annotations as they stand; the default is a node that we say nothing about.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Report {
    pub pool: Option<String>,
    /// Whether the `bootc.dev/managed` label is there and is ours. Without `pool`, it is bootc-operator's.
    pub managed: bool,
    pub phase: Option<Phase>,
    pub reason: Option<Reason>,
    pub subject: Option<Subject>,
    pub message: Option<String>,
    pub since: Option<Timestamp>,
    pub desired_image: Option<String>,
    pub booted_image: Option<String>,
    pub staged_image: Option<String>,
    pub rollback_image: Option<String>,
    pub booted_version: Option<String>,
}

impl Report {
    pub fn read(metadata: &Metadata) -> Self {
        let text = |key: &str| metadata.annotations.get(key).cloned();
        Self {
            pool: text(names::POOL),
            managed: metadata.labels.contains_key(names::MANAGED_LABEL)
                && metadata.annotations.contains_key(names::POOL),
            phase: text("bootc.dev/phase").and_then(|phase| phase.parse().ok()),
            reason: text("bootc.dev/reason").map(|reason| reason.as_str().into()),
            subject: text("bootc.dev/subject").and_then(|subject| Subject::parse(&subject)),
            message: text("bootc.dev/message"),
            since: text("bootc.dev/since").and_then(|since| since.parse().ok()),
            desired_image: text("bootc.dev/desired-image"),
            booted_image: text("bootc.dev/booted-image"),
            staged_image: text("bootc.dev/staged-image"),
            rollback_image: text("bootc.dev/rollback-image"),
            booted_version: text("bootc.dev/booted-version"),
        }
    }

    /// Adds to a merge patch the whole report, in place of `before`.
    pub fn write(&self, before: &Self, patch: &mut Value) {
        if self.managed != before.managed {
            patch["metadata"]["labels"][names::MANAGED_LABEL] = json!(self.managed.then_some(""));
        }
        for (key, value) in [
            (names::POOL, json!(self.pool)),
            ("bootc.dev/phase", json!(self.phase)),
            ("bootc.dev/reason", json!(self.reason)),
            ("bootc.dev/subject", json!(self.subject)),
            ("bootc.dev/message", json!(self.message)),
            ("bootc.dev/since", json!(self.since)),
            ("bootc.dev/desired-image", json!(self.desired_image)),
            ("bootc.dev/booted-image", json!(self.booted_image)),
            ("bootc.dev/staged-image", json!(self.staged_image)),
            ("bootc.dev/rollback-image", json!(self.rollback_image)),
            ("bootc.dev/booted-version", json!(self.booted_version)),
        ] {
            patch["metadata"]["annotations"][key] = value;
        }
    }

    pub fn cause(&self) -> Option<Cause> {
        Some(self.reason.clone()?.because(self.message.as_deref().unwrap_or_default()).about(self.subject.clone()))
    }

    pub fn booted_digest(&self) -> Option<Digest> {
        digest_in(self.booted_image.as_ref()?)
    }
}

#[cfg(test)]
mod tests {

    use crate::cause::Reason;

    #[test]
    fn a_reason_reads_back_as_written() {
        for (text, reason) in [
            ("WaitingForSlot", Reason::WaitingForSlot),
            ("PDBBlocked", Reason::PdbBlocked),
            ("Expired", Reason::Expired),
            ("GarbageCollected", Reason::Other("GarbageCollected".into())),
        ] {
            assert_eq!((Reason::from(text), reason.to_string()), (reason, text.to_owned()));
        }
    }
}
