//! Asking a registry what a reference points at, for the coordinator and the plugin.

mod answer;
mod challenge;
mod client;
mod mirror;

pub use answer::{LookupError, body};
pub use client::Registry;
pub use mirror::{Mirror, mirrored};
