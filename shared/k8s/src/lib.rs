//! Reading, watching and writing the model's objects on an API server.

mod apis;
mod client;
mod error;
mod objects;
mod ownership;
pub mod workloads;

pub use apis::{Apis, WATCHED};
pub use client::{client, connect, release};
pub use error::{ApiError, call};
pub use objects::Objects;
pub use ownership::ownership;
