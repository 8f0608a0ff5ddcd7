//! What can be done to a host.

use super::unpin::Unpin;

use bootc_model::{
    image::{Digest, PinnedImage},
    names::UNPIN_SCRIPT,
};

use super::{
    auth::{AUTH_FILE, AuthText},
    staging::{Progress, STAGE_UNIT, STAGING_FILE, Staging},
    view::Arming,
};

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum HostAction {
    WriteAuth(Option<AuthText>),
    Remember(Option<Staging>),
    Pull { image: PinnedImage, enforce_signatures: bool, keep_reboot_flag: bool },
    ClearPull,
    Lock,
    Discard(PinnedImage),
    Unlock { staged: Digest, soft: bool },
    Reboot { past_inhibitors: bool },
    RollBack { failed: Digest, previous: Digest },
    Arm(Arming),
    Disarm,
    HoldUpdateTimer,
    ReleaseUpdateTimer,
    WriteUnpin(Option<Unpin>),
}

impl Staging {
    pub(crate) fn at(&self, progress: Progress) -> HostAction {
        HostAction::Remember(Some(Self { progress, ..self.clone() }))
    }
}

impl std::fmt::Display for HostAction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::WriteAuth(_) => write!(f, "updating /{AUTH_FILE}"),
            Self::Remember(_) => write!(f, "updating /{STAGING_FILE}"),
            Self::Pull { image, .. } => write!(f, "starting to pull {image}"),
            Self::ClearPull => write!(f, "clearing {STAGE_UNIT}"),
            Self::RollBack { .. } => write!(f, "queueing a rollback"),
            Self::Arm(_) => write!(f, "arming the watchdog"),
            Self::Disarm => write!(f, "removing the watchdog"),
            Self::Lock => write!(f, "locking the staged image"),
            Self::Discard(image) => write!(f, "discarding {image}"),
            Self::Unlock { soft: true, .. } => write!(f, "unlocking the staged image for a soft reboot"),
            Self::Unlock { soft: false, .. } => write!(f, "unlocking the staged image"),
            Self::Reboot { .. } => write!(f, "asking for a reboot"),
            Self::HoldUpdateTimer => write!(f, "holding bootc's update timer"),
            Self::ReleaseUpdateTimer => write!(f, "releasing bootc's update timer"),
            Self::WriteUnpin(_) => write!(f, "updating /{UNPIN_SCRIPT}"),
        }
    }
}
