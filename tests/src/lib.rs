//! A real Kubernetes control plane and registry on loopback, with simulated
//! bootc nodes that run the real agent and coordinator under their shipped RBAC.
//!
//! ```no_run
//! # async fn example() -> anyhow::Result<()> {
//! use testbed::{ImageSpec, NodeSpec, Options, Testbed};
//!
//! let testbed = Testbed::start(Options::with_nodes(3)).await?;
//! let v2 = testbed.registry().push(&ImageSpec::new("v2")).await?;
//! testbed.registry().set_tag("stable", &v2).await?;
//! testbed.machines().add(NodeSpec::new("late").gated()).await?;
//! testbed.machine("node-1")?.power_off().await?;
//! println!("{}", testbed.check_promises().await?);
//! # Ok(())
//! # }
//! ```

mod access;
mod api_proxy;
mod bare;
mod control_plane;
mod coordinator;
mod daemon;
pub mod karpenter;
mod kubelet;
mod machine;
mod machines;
mod manifests;
mod names;
mod net;
mod node_spec;
mod process;
mod recorder;
mod registry;
mod sigstore;
mod sync;
mod testbed;
mod tools;
mod wait;
mod workdir;

pub use http::StatusCode;
pub use nix::sys::signal::Signal;

pub use crate::access::{Endpoint, service_account_token};
pub use crate::api_proxy::{ApiFault, ApiProxy, ApiRequest};
pub use crate::bare::BareCluster;
pub use crate::control_plane::ControlPlane;
pub use crate::coordinator::Coordinator;
pub use crate::daemon::Daemon;
pub use crate::machine::Machine;
pub use crate::machines::Machines;
pub use crate::manifests::apply;
pub use crate::names::{GATE_TAINT, NAMESPACE, NEVER_READY, NEVER_TERMINATES, SAFE_TO_EVICT};
pub use crate::node_spec::{FIRST_IMAGE, NodeSpec};
pub use crate::recorder::Recorder;
pub use crate::registry::{
    Credentials, Image, ImageFault, ImageSpec, Registry, RegistryAuth, RegistryFault, RegistryRequest, RequestKind,
};
pub use crate::sigstore::{Cosign, SignatureFormat, SignedBy};
pub use crate::testbed::{Options, Testbed};
pub use crate::tools::{Tools, cache_dir, run_confined};
