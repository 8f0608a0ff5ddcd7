//! What is seen of a host at one moment.

use super::unpin::Unpin;

use bootc_model::{
    cause::{Cause, Reason},
    image::Digest,
    operation::BootIdentity,
    stored::Stored,
};
use jiff::Timestamp;

use super::{auth::AuthFiles, staging::Staging, status::Status};

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct HostView {
    /// `HostBusy` while our pull runs, since bootc would not answer.
    pub facts: Result<Facts, Cause>,
    pub pull: Unit,
    pub staging: Stored<Staging>,
    pub auth: AuthFiles,
    /// Nothing marks its coming, so the loop fills it in afresh for every decision.
    pub reboot_flag: bool,
    pub watchdog: Watchdog,
    pub update_timer: UpdateTimer,
    pub unpin: Option<Unpin>,
}

impl Default for HostView {
    fn default() -> Self {
        Self {
            facts: Err(Reason::HostBusy.because("The host is pulling an image.")),
            pull: Unit::Absent,
            staging: Stored::Absent,
            auth: AuthFiles::default(),
            reboot_flag: false,
            watchdog: Watchdog::default(),
            update_timer: UpdateTimer::Unknown,
            unpin: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Facts {
    pub status: Status,
    pub system: System,
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub enum Unit {
    #[default]
    Absent,
    Running,
    Succeeded,
    Failed {
        log: String,
    },
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct System {
    pub boot: BootIdentity,
    /// When this userspace started; a soft reboot resets it.
    pub started: Option<Timestamp>,
    pub stopping: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub enum UpdateTimer {
    /// The host could not be read.
    #[default]
    Unknown,
    Free,
    /// Some of our files are there, but the service could still run, or does.
    PartlyHeld,
    Held,
}

/// The line that arms the watchdog's script.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Arming(pub String);

impl Arming {
    /// The script empties its state when it fires.
    pub fn spent() -> Self {
        Self(String::new())
    }

    pub fn new(seconds: u32, armed_for: &Digest, return_to: &Digest) -> Self {
        Self(format!("1 {seconds} {armed_for} {return_to}\n"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Watchdog {
    pub armed: Option<Arming>,
    /// Whether any of its files is there. A rollback brings back the old `/etc`, with its units.
    pub present: bool,
    /// `/etc` does not survive a reboot, and the image does not ship the timer enabled.
    pub impossible: bool,
}
