//! The testbed's cloud: machines are added to it and destroyed.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::api::PostParams;
use kube::{Api, Client};
use simhost::Host;
use tokio::runtime::Handle;

use crate::api_proxy::ApiProxy;
use crate::daemon::Launcher;
use crate::kubelet::{self, Cache, Kubelet};
use crate::machine::Machine;
use crate::names::short;
use crate::node_spec::NodeSpec;
use crate::sync::lock;

/// A handle to all of a testbed's machines.
#[derive(Clone)]
pub struct Machines(Arc<Inner>);

struct Inner {
    config: Config,
    cache: Cache,
    /// Oldest first, the destroyed ones included.
    machines: Mutex<Vec<Machine>>,
    /// The names of the machines that exist or are being installed.
    names: Mutex<HashSet<String>>,
    /// Zones are dealt in turn.
    added: AtomicUsize,
}

/// What all machines have in common.
pub(crate) struct Config {
    pub(crate) runtime: Handle,
    /// The kubelets' client, for use on `runtime` alone.
    pub(crate) client: Client,
    pub(crate) dir: PathBuf,
    /// The executable that acts as each of a host's programs.
    pub(crate) host_program: PathBuf,
    pub(crate) repository: String,
    pub(crate) zones: usize,
    pub(crate) agent: Launcher,
    pub(crate) proxy_agents: bool,
    pub(crate) coordinator: Launcher,
}

impl Machines {
    pub(crate) fn new(config: Config) -> Self {
        Self(Arc::new(Inner {
            cache: Cache::start(&config.runtime, &config.client),
            config,
            machines: Mutex::default(),
            names: Mutex::default(),
            added: AtomicUsize::default(),
        }))
    }

    /// Installs and boots a host with its kubelet, and returns once its Node exists.
    pub async fn add(&self, spec: NodeSpec) -> Result<Machine> {
        let name = spec.name.clone();
        let fresh = lock(&self.0.names).insert(name.clone());
        ensure!(fresh, "there is a machine named {name} already");
        let turn = self.0.added.fetch_add(1, Ordering::SeqCst);
        let node = spec.node(&format!("zone-{}", turn % self.0.config.zones + 1));

        let install = self.0.config.runtime.spawn(self.clone().install(spec, node));
        let installed = install.await.context("the testbed has stopped")?;
        if installed.is_err() {
            lock(&self.0.names).remove(&name);
        }
        let machine = installed.with_context(|| format!("adding {name}"))?;
        machine.registered().await?;
        Ok(machine)
    }

    async fn install(self, spec: NodeSpec, node: Node) -> Result<Machine> {
        let config = &self.0.config;
        check_node(&config.client, &node).await?;

        let dir = self.unused_dir(&spec.name)?;
        let image = if spec.image.contains('/') { spec.image } else { format!("{}:{}", config.repository, spec.image) };
        let architecture = spec.host.architecture.clone();
        let (host_dir, program) = (dir.join("host"), config.host_program.clone());
        let install = move || Host::install(&host_dir, &program, &image, spec.host);
        let host = tokio::task::spawn_blocking(install).await??;
        let boots = matches!(host.power()?, simhost::Power::Up(boot) if boot.kubelet_runs);
        ensure!(boots, "no kubelet starts on that image");

        let mut agent = config.agent.clone();
        agent.args.extend(spec.agent_args);
        let start_proxy = || ApiProxy::start(&config.runtime, &agent.endpoint);
        let proxy = config.proxy_agents.then(start_proxy).transpose()?;
        if let Some(proxy) = &proxy {
            agent.endpoint = proxy.endpoint().clone();
        }
        let kubelet = Kubelet::new(kubelet::Config {
            name: spec.name,
            node,
            architecture,
            host,
            dir,
            client: config.client.clone(),
            cache: self.0.cache.clone(),
            agent,
            coordinator: config.coordinator.clone(),
        });
        let machine = Machine::start(&config.runtime, kubelet, proxy);
        lock(&self.0.machines).push(machine.clone());
        Ok(machine)
    }

    /// A name can come back; an underscore is in no node's name.
    fn unused_dir(&self, name: &str) -> Result<PathBuf> {
        let (parent, name) = (&self.0.config.dir, short(name));
        let mut dir = parent.join(&name);
        let mut generation = 1;
        while dir.exists() {
            generation += 1;
            dir = parent.join(format!("{name}_{generation}"));
        }
        fs::create_dir_all(&dir).with_context(|| format!("creating {}", dir.display()))?;
        Ok(dir)
    }

    /// Cuts a machine's power for good and frees its name. As in a cloud,
    /// deleting its Node is someone else's job.
    pub async fn destroy(&self, name: &str) -> Result<()> {
        self.get(name)?.destroy().await?;
        lock(&self.0.names).remove(name);
        Ok(())
    }

    /// The machine whose Node has this name.
    pub fn get(&self, name: &str) -> Result<Machine> {
        let found = self.all().into_iter().find(|machine| machine.name() == name);
        found.with_context(|| format!("there is no machine named {name}"))
    }

    /// Every machine that has not been destroyed.
    pub fn all(&self) -> Vec<Machine> {
        let mut machines = self.including_destroyed();
        machines.retain(|machine| !machine.is_destroyed());
        machines
    }

    /// Every machine that there has been, oldest first.
    pub fn including_destroyed(&self) -> Vec<Machine> {
        lock(&self.0.machines).clone()
    }
}

/// Has the API server judge the name, labels and taints now: a kubelet would
/// only retry for ever.
async fn check_node(client: &Client, node: &Node) -> Result<()> {
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    match Api::<Node>::all(client.clone()).create(&dry_run, node).await {
        Ok(_) => Ok(()),
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
        Err(kube::Error::Api(status)) => Err(anyhow::Error::msg(status.message)),
        Err(error) => Err(error.into()),
    }
}
