//! Everything a host remembers, apart from its files and its logs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::events::{Deployment, HostEventKind};
use crate::process::Process;
use crate::settings::HostOptions;
use crate::units::Unit;

#[derive(Debug, Serialize, Deserialize)]
pub struct State {
    pub options: HostOptions,
    pub phase: Phase,
    /// Goes up whenever the host's processes are meant to die. See [`crate::store::Session`].
    pub epoch: u64,
    /// How many times the kernel has started.
    pub boots: u32,
    pub boot_id: String,
    pub soft_reboots: u32,
    /// In seconds since 1970.
    pub userspace_started: i64,
    /// While the host is off, the deployment it last ran.
    pub booted: Entry,
    pub staged: Option<Staged>,
    pub rollback: Option<Entry>,
    pub rollback_queued: bool,
    /// What `/run/nextroot` holds.
    pub next_root: Option<Entry>,
    /// The deployment that the last shutdown made the default, until it has booted.
    pub finalized: Option<Entry>,
    /// Why the last shutdown did not.
    pub finalize_error: Option<String>,
    pub last_serial: u32,
    /// A staged deployment that a reboot lost. Its files stay until the next is staged.
    pub abandoned: Option<Entry>,
    /// By the reference that each was pulled under, as it was typed.
    pub stored: BTreeMap<String, Image>,
    /// The drop-ins of bootc's update service by their paths, as systemd last read them.
    pub update_drop_ins: BTreeMap<String, String>,
    /// The `bootc switch` that holds the sysroot lock.
    pub switch: Option<Process>,
    pub units: BTreeMap<String, Unit>,
}

/// `soft` says whether the kernel stays up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Up,
    ShuttingDown { soft: bool },
    Off { soft: bool },
}

/// A deployment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Unique on its host, which tells two deployments of one image apart.
    pub serial: u32,
    /// ostree's `deploySerial`, which counts the deployments of one image that are on disk.
    pub copy: u32,
    /// `None` for a plain ostree deployment.
    pub origin: Option<Origin>,
    pub image: Image,
    pub layered_packages: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Staged {
    pub entry: Entry,
    pub locked: bool,
}

/// Where a deployment's image came from. bootc compares all of it, as typed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub reference: String,
    pub transport: String,
    pub enforce_sigpolicy: bool,
}

/// The image of one platform.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    pub digest: String,
    pub architecture: String,
    pub version: Option<String>,
    pub created: Option<String>,
    pub kernel: Option<String>,
    pub kubelet: Option<String>,
    pub fault: Option<ImageFault>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ImageFault {
    NoBoot,
    NotReady,
    FinalizeFails,
    BoundImageFails,
    CrashesPods,
}

impl State {
    /// A host that is installed and has never been on.
    pub fn installed(options: HostOptions, origin: Origin, image: Image) -> Self {
        Self {
            stored: BTreeMap::from([(origin.reference.clone(), image.clone())]),
            update_drop_ins: BTreeMap::new(),
            phase: Phase::Off { soft: false },
            epoch: 0,
            boots: 0,
            boot_id: String::new(),
            soft_reboots: 0,
            userspace_started: 0,
            booted: Entry {
                serial: 0,
                copy: 0,
                origin: (!options.plain_ostree).then_some(origin),
                image,
                layered_packages: options.layered_packages,
            },
            staged: None,
            rollback: None,
            rollback_queued: false,
            next_root: None,
            finalized: None,
            finalize_error: None,
            last_serial: 0,
            abandoned: None,
            switch: None,
            units: BTreeMap::new(),
            options,
        }
    }

    /// `spec.image`: the staged deployment's origin if there is one, else the booted one's.
    pub fn spec(&self) -> Option<&Origin> {
        let staged = self.staged.as_ref().map(|staged| &staged.entry);
        staged.unwrap_or(&self.booted).origin.as_ref()
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.staged.iter().map(|staged| &staged.entry).chain([&self.booted]).chain(&self.rollback)
    }

    pub fn soft_reboot_capable(&self, entry: &Entry) -> bool {
        entry.image.kernel == self.booted.image.kernel
    }

    pub fn kubelet_runs(&self) -> bool {
        self.booted.image.fault != Some(ImageFault::NotReady)
    }

    pub fn is_off(&self) -> bool {
        matches!(self.phase, Phase::Off { .. })
    }

    pub fn deployments(&self) -> HostEventKind {
        let staged = self.staged.as_ref();
        // A finalized deployment counts as staged until it boots, so one event shows the move.
        let waiting = staged.map(|staged| &staged.entry).or(self.finalized.as_ref());
        HostEventKind::Deployments {
            booted: self.booted.deployment().filter(|_| !self.options.not_ostree),
            staged: waiting.and_then(Entry::deployment),
            staged_locked: staged.is_some_and(|staged| staged.locked),
            rollback_queued: self.rollback_queued,
            switching: self.switch.is_some() || self.units.values().any(Unit::is_switching),
        }
    }
}

impl Entry {
    fn deployment(&self) -> Option<Deployment> {
        Some(Deployment { reference: self.origin.as_ref()?.reference.clone(), digest: self.image.digest.clone() })
    }
}
