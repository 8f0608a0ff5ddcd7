//! The BootcNodePool: as it is on the wire, and as we understand it.

mod halt;
mod schema;
mod settings;
mod signer;
mod spec;
mod status;
mod validation;
mod view;

pub use halt::Halt;
pub use schema::IntOrString;
pub use settings::{Canary, Cap, DEFAULT_RECOVERY_TIMEOUT, Query, Settings};
pub use signer::{Identity, Signer, fingerprint};
pub use spec::{
    BootcNodePool, DrainMode, OnDrainTimeout, PrometheusSpec, SecretRef, UnmanagedPods, WantedCondition, WindowSpec,
};
pub use status::{
    CanaryStatus, DegradedWorkload, EarlierHalt, Ground, NodeFailure, PoolCondition, PoolStatus, Refusal, RolloutId,
    Verified,
};
pub use view::Pool;
