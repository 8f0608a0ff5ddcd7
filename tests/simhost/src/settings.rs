//! What a test chooses about a host: how it is installed, and what goes wrong on it.

use serde::{Deserialize, Serialize};

/// How a host is installed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostOptions {
    /// As OCI spells it; `amd64` by default.
    pub architecture: String,
    /// The booted deployment has locally layered packages.
    pub layered_packages: bool,
    /// There is no `bootc` executable.
    pub no_bootc: bool,
    /// bootc is there, but the system was not booted by ostree: `booted` is null.
    pub not_ostree: bool,
    /// The booted deployment was not made from an image: its `image` is null.
    pub plain_ostree: bool,
    /// The host runs from a live medium.
    pub read_only: bool,
    /// The transport of the booted reference; `registry` by default.
    pub transport: String,
    /// The booted reference defers to `containers-policy.json`.
    pub enforce_sigpolicy: bool,
    /// As major, minor and patch. Up to 1.6 it has neither download-only deployments nor soft reboots.
    pub bootc_version: [u32; 3],
    /// The composefs backend, under a boot loader with which it inverts `rollbackQueued`.
    pub composefs: bool,
    /// `bootc-fetch-apply-updates.timer` is enabled, as it is by default and in Fedora's images.
    pub update_timer: bool,
    /// The journal has no earlier boots.
    pub volatile_journal: bool,
    /// Nothing written to `/etc` survives a reboot.
    pub transient_etc: bool,
    /// The content of `/etc/ostree/auth.json`, which the installation uses too.
    pub auth_json: Option<String>,
}

impl Default for HostOptions {
    fn default() -> Self {
        Self {
            architecture: "amd64".to_owned(),
            layered_packages: false,
            no_bootc: false,
            not_ostree: false,
            plain_ostree: false,
            read_only: false,
            transport: "registry".to_owned(),
            enforce_sigpolicy: false,
            bootc_version: [1, 16, 9],
            composefs: false,
            update_timer: true,
            volatile_journal: false,
            transient_etc: false,
            auth_json: None,
        }
    }
}

impl HostOptions {
    pub(crate) fn has_old_bootc(&self) -> bool {
        self.bootc_version < [1, 7, 0]
    }
}

/// What goes wrong on a host. Faults last, across reboots too, until they are cleared.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Faults {
    /// A switch blocks before it pulls, holding the sysroot lock.
    pub hold_pulls: bool,
    /// A switch blocks after it has staged, unlocked, as it does while it pulls bound images.
    pub hold_bound_images: bool,
    /// A pull fails for want of space: that of the OS, or that of the bound images after staging.
    pub disk_full: bool,
    /// Every bootc command blocks, holding the sysroot lock.
    pub bootc_hangs: bool,
    /// `bootc status` prints this instead.
    pub status_output: Option<String>,
    /// `bootc status` exits 1.
    pub status_fails: bool,
    /// Something holds a blocking inhibitor, which systemd 257 honours for root too.
    pub reboot_inhibited: bool,
    /// systemd is too old to have `SoftRebootsCount`.
    pub no_soft_reboot_counter: bool,
    /// Preparing a soft reboot fails, after the deployment was unlocked.
    pub soft_reboot_fails: bool,
    /// `ostree admin lock-finalization` fails.
    pub lock_fails: bool,
    /// ostree saves why finalization failed, so `ostree-boot-complete.service` prints it too.
    pub finalize_error_saved: bool,
    /// `ostree-boot-complete.service` fails, whichever image booted.
    pub boot_complete_fails: bool,
    /// `systemctl reboot` is logged as a command and fails.
    pub ignore_reboot: bool,
    /// `Host::boot` leaves the host off.
    pub hold_boot: bool,
}
