//! Asking a registry about an image, for the coordinator and the plugin. No layer of an image is ever fetched.
//!
//! This speaks the distribution protocol itself, because the client crates hide `Retry-After` and fill in defaults for
//! short names.

mod answer;
mod challenge;
mod compare;
mod credentials;
mod documents;
mod mirror;
mod referrers;
mod repository;
mod resolve;
mod sbom;
mod signatures;

pub use answer::{LookupError, body};
pub use compare::compare;
pub use credentials::{Credentials, Helper};
pub use mirror::{Mirror, mirrored};
pub use referrers::SIGNING_PREDICATE;
pub use repository::{Registry, Repository};
pub use resolve::{locate, resolve};
pub use signatures::{Signature, find_signature};
