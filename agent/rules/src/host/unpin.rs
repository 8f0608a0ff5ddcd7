//! The script that makes a host follow its earlier tag again. An update pins the host to a digest, and once the
//! node has left its pool, nothing in the cluster remembers the tag.

use bootc_model::names::{IN_POOL_FILE, UNPIN_SCRIPT};

use super::Deployment;

/// The script's text.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Unpin(pub String);

impl Unpin {
    /// `None` unless the deployment follows a tag.
    pub fn to(deployment: &Deployment) -> Option<Self> {
        // It has parsed as a reference, so it has no quote in it.
        let tag = deployment.follows.as_ref()?;
        let checked = deployment.enforces_signatures || deployment.uses_remote;
        let flag = if checked { " --enforce-container-sigpolicy" } else { "" };
        Some(Self(format!(
            "#!/bin/sh\n\
             # Makes this host follow the tag that it had before bootc-rollout pinned it to a digest.\n\
             # Its next reboot applies that tag's image, and bootc's update timer reboots it without a drain.\n\
             set -ex\n\
             systemd-run --collect --property=Type=oneshot -- bootc switch{flag} '{tag}'\n\
             rm -f /{IN_POOL_FILE} /{UNPIN_SCRIPT}\n"
        )))
    }
}
