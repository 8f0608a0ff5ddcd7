//! Images: their references, what it means to run one, and the logins for their registries.

pub mod login;
mod pull_secret;
mod reference;
mod target;

pub use pull_secret::{Login, PullSecret};
pub use reference::{Digest, ImageRef, InvalidImage, PinnedImage, digest_in};
pub use target::{Platform, Resolved, Target};
