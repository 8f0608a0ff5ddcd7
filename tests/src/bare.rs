//! An API server with the product's rights and policies, and nothing that runs by itself.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use simhost::{Host, HostOptions};
use tokio::runtime::Handle;

use crate::access::service_account_token;
use crate::control_plane::ControlPlane;
use crate::daemon::{AGENT, COORDINATOR, Daemon, Files, Launcher};
use crate::manifests;
use crate::registry::Registry;
use crate::tools::own_program;
use crate::workdir::Workdir;

/// For clusters too large for a [`Testbed`](crate::Testbed): it has no controllers, kubelets or recorder.
/// A daemon runs until its handle is dropped.
pub struct BareCluster {
    // These are dropped in this order, the reverse of their start.
    pub registry: Registry,
    pub control_plane: ControlPlane,
    workdir: Workdir,
    bin_dir: PathBuf,
}

impl BareCluster {
    /// `bin_dir` is as in [`Options`](crate::Options).
    pub async fn start(bin_dir: &Path, audit_policy: &str) -> Result<Self> {
        let workdir = Workdir::claim(None)?;
        let control_plane = ControlPlane::start_auditing(workdir.path(), audit_policy).await?;
        let log = workdir.path().join("logs/registry.log");
        let registry = Registry::start(&Handle::current(), control_plane.tools(), &log).await?;
        manifests::install(&control_plane.client()?, false, false).await?;
        Ok(Self { registry, control_plane, workdir, bin_dir: bin_dir.to_owned() })
    }

    /// `args` follow the testbed's timers, and so override them.
    pub async fn start_coordinator(&self, args: &[String]) -> Result<Daemon> {
        let token = service_account_token(&self.control_plane.client()?, COORDINATOR, None).await?;
        self.launcher(COORDINATOR, args)?.coordinator(&self.files(COORDINATOR), &token)
    }

    /// Returns as soon as the process exists.
    pub fn start_agent(&self, args: &[String], token: &str, node: &str, host: &Host) -> Result<Daemon> {
        self.launcher(AGENT, args)?.agent(&self.files(node), token, node, host)
    }

    /// Installs and boots a simulated host.
    pub async fn install_host(&self, name: &str, image: &str) -> Result<Host> {
        let (dir, program) =
            (self.workdir.path().join("nodes").join(name), own_program(Some(&self.bin_dir), "testbed")?);
        let image = image.to_owned();
        tokio::task::spawn_blocking(move || Host::install(&dir, &program, &image, HostOptions::default())).await?
    }

    fn launcher(&self, program: &str, args: &[String]) -> Result<Launcher> {
        let (program, endpoint) = (own_program(Some(&self.bin_dir), program)?, self.control_plane.endpoint()?);
        Ok(Launcher {
            program: Arc::new(program.into()),
            endpoint,
            args: args.to_vec(),
            env: Vec::new(),
            clock_library: None,
        })
    }

    fn files(&self, name: &str) -> Files {
        Files::new(&self.workdir.path().join("control-plane"), &self.workdir.path().join("logs"), name)
    }
}
