//! Images: their references, what it means to run one, how two differ, and the logins for their registries.

mod change;
pub mod login;
mod pull_secret;
mod reference;
mod release;
mod target;

pub use change::{Change, PackageChange, PackageChanges, Packages};
pub use pull_secret::{Login, PullSecret};
pub use reference::{Digest, ImageRef, InvalidImage, PinnedImage, digest_in};
pub use release::Release;
pub use target::{Config, Platform, Resolved, Target};
