//! The host as the rules know it: what is seen of it, and what can be done to it.

mod action;
mod auth;
mod staging;
mod status;
mod unpin;
mod view;

pub use action::HostAction;
pub use auth::{AUTH_FILE, AuthFiles, AuthText};
pub use staging::{Progress, STAGE_UNIT, STAGING_FILE, Staging};
pub use status::{Deployment, Status};
pub use unpin::Unpin;
pub use view::{Arming, Facts, HostView, System, Unit, UpdateTimer, Watchdog};
