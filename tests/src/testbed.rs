//! A whole cluster with the product installed, started and stopped as one.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{Api, Client};
use promises::{History, Report};

use crate::access::service_account_token;
use crate::api_proxy::ApiProxy;
use crate::control_plane::{ControlPlane, KUBELET};
use crate::coordinator::Coordinator;
use crate::daemon::{AGENT, COORDINATOR, Daemon, Launcher};
use crate::karpenter::{self, Karpenter};
use crate::machine::Machine;
use crate::machines::{self, Machines};
use crate::node_spec::{FIRST_IMAGE, NodeSpec};
use crate::recorder::Recorder;
use crate::registry::{ImageSpec, Registry};
use crate::sync::{Background, lock};
use crate::tools::own_program;
use crate::workdir::Workdir;
use crate::{manifests, wait};

/// How many hosts are installed at a time.
const INSTALLS: usize = 8;

/// What to start. The default is three nodes on `v1`, with both daemons.
#[derive(Clone, Debug)]
pub struct Options {
    /// Where its files go. Unset: a temporary directory, kept if the test panics.
    pub dir: Option<PathBuf>,
    /// For a test that stops etcd or the API server. Without this or `dir`, see [`ControlPlane::borrow`].
    pub own_api_server: bool,
    /// Where `testbed` and the daemons are. Unset: beside the running executable.
    pub bin_dir: Option<PathBuf>,
    /// Where the agent and the coordinator are, if not there.
    pub daemons: Option<PathBuf>,
    /// The first nodes. Only `images` are there to install them from.
    pub nodes: Vec<NodeSpec>,
    /// Pushed before any node is installed.
    pub images: Vec<ImageSpec>,
    /// Nodes are dealt in turn to `zone-1` … `zone-<zones>`.
    pub zones: usize,
    /// Whether any of the product's manifests are applied; see [`Options::without_product`].
    pub manifests: bool,
    /// Whether the agent's DaemonSet is applied.
    pub agents: bool,
    /// For every agent, after the testbed's timers, which they override.
    pub agent_args: Vec<String>,
    /// Puts an [`ApiProxy`] of its own in front of each agent.
    pub proxy_agents: bool,
    /// Whether the coordinator is started. Without it there is no pool CRD.
    pub coordinator: bool,
    /// Runs the coordinator as the one pod of its Deployment.
    pub coordinator_in_cluster: bool,
    /// For every coordinator, after the testbed's timers, which they override.
    pub coordinator_args: Vec<String>,
    /// Puts an [`ApiProxy`] in front of the coordinator.
    pub proxy_coordinator: bool,
    /// Gives each daemon a wall clock of its own; see [`Daemon::set_clock`].
    pub settable_clocks: bool,
    /// Installs Karpenter's CRDs and starts it. The first nodes are never its own.
    pub karpenter: bool,
    /// Installs only its CRDs, for a test that writes the claims itself.
    pub karpenter_crds: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self::with_nodes(3)
    }
}

impl Options {
    /// The defaults, with `node-1` to `node-<count>`.
    pub fn with_nodes(count: usize) -> Self {
        Self {
            dir: None,
            own_api_server: false,
            bin_dir: None,
            daemons: None,
            nodes: NodeSpec::workers(count),
            images: vec![ImageSpec::new(FIRST_IMAGE)],
            zones: 1,
            manifests: true,
            agents: true,
            agent_args: Vec::new(),
            proxy_agents: false,
            coordinator: true,
            coordinator_in_cluster: false,
            coordinator_args: Vec::new(),
            proxy_coordinator: false,
            settable_clocks: false,
            karpenter: false,
            karpenter_crds: false,
        }
    }

    /// Leaves the install to the test. The daemons then run in their pods only.
    pub fn without_product(self) -> Self {
        Self { manifests: false, agents: false, coordinator: false, ..self }
    }
}

/// A running cluster. Dropping it ends everything that it started.
pub struct Testbed {
    client: Client,
    background: Background,
    machines: Machines,
    coordinator: Arc<Coordinator>,
    karpenter: Option<Karpenter>,
    recorder: Recorder,
    /// Of the agent and of the coordinator.
    programs: [Arc<Mutex<PathBuf>>; 2],
    // These are dropped in this order, the reverse of their start.
    registry: Registry,
    control_plane: ControlPlane,
    workdir: Workdir,
}

impl Testbed {
    /// Returns once all nodes are Ready, their agents run and the pool CRD is served.
    pub async fn start(options: Options) -> Result<Self> {
        let mut testbed = Self::start_empty(&options).await?;
        if options.karpenter {
            let (machines, log) = (testbed.machines.clone(), testbed.dir().join("logs/karpenter.log"));
            let install = Karpenter::install(testbed.background.handle(), &testbed.control_plane, machines, log);
            testbed.karpenter = Some(install.await?);
        } else if options.karpenter_crds {
            karpenter::install_crds(&testbed.client).await?;
        }
        for image in &options.images {
            testbed.registry.push(image).await?;
        }
        let coordinator = if options.coordinator && !options.coordinator_in_cluster {
            Some(testbed.coordinator.start().await?)
        } else {
            None
        };
        let machines: Vec<Machine> =
            stream::iter(options.nodes).map(|spec| testbed.machines.add(spec)).buffered(INSTALLS).try_collect().await?;

        testbed.controllers_started().await?;
        for machine in machines {
            machine.ready().await?;
            if options.agents {
                machine.agent_started().await?;
            }
        }
        if options.coordinator {
            testbed.pools_served(coordinator.as_ref()).await?;
        }
        Ok(testbed)
    }

    /// Starts the control plane and the registry, and applies the manifests.
    async fn start_empty(options: &Options) -> Result<Self> {
        ensure!(options.zones > 0, "a testbed needs at least one zone");
        let program = |name| own_program(options.bin_dir.as_deref(), name);
        let host_program = program("testbed")?;
        let programs =
            daemons_in(options.daemons.as_deref().or(options.bin_dir.as_deref()))?.map(|it| Arc::new(it.into()));
        let [agent_program, coordinator_program] = programs.clone();
        let clock_library = options.settable_clocks.then(|| program("libsimclock.so")).transpose()?;

        let workdir = Workdir::claim(options.dir.as_deref())?;
        let dir = workdir.path();
        let background = Background::start(&dir.join("logs/testbed.log"))?;
        let runtime = background.handle();
        let own = options.own_api_server || options.dir.is_some();
        let mut control_plane = if own { ControlPlane::start(dir).await? } else { ControlPlane::borrow(dir).await? };
        control_plane.start_controllers()?;
        let registry_log = dir.join("logs/registry.log");
        let registry = Registry::start(runtime, control_plane.tools(), &registry_log).await?;

        let client = control_plane.client()?;
        let in_cluster = options.coordinator && options.coordinator_in_cluster;
        let token = if options.manifests {
            manifests::install(&client, options.agents, in_cluster).await?;
            service_account_token(&client, COORDINATOR, None).await?
        } else {
            String::new()
        };

        let endpoint = control_plane.endpoint()?;
        let (inside, audit_log) = (control_plane.client_on(runtime)?, control_plane.audit_log());
        let recorder = runtime.spawn(async move { Recorder::start(inside, &audit_log).await }).await??;
        let start_proxy = || ApiProxy::start(runtime, &endpoint);
        let proxy = options.proxy_coordinator.then(start_proxy).transpose()?;
        let coordinator = Launcher {
            program: coordinator_program,
            endpoint: proxy.as_ref().map_or(&endpoint, ApiProxy::endpoint).clone(),
            args: options.coordinator_args.clone(),
            env: Vec::new(),
            clock_library: clock_library.clone(),
        };
        let kubelets_client = {
            let _inside = runtime.enter();
            endpoint.client(Some(&control_plane.token(KUBELET)))?
        };
        let machines = Machines::new(machines::Config {
            runtime: runtime.clone(),
            client: kubelets_client,
            dir: dir.join("nodes"),
            host_program,
            repository: registry.repository(),
            zones: options.zones,
            agent: Launcher {
                program: agent_program,
                endpoint,
                args: options.agent_args.clone(),
                env: Vec::new(),
                clock_library,
            },
            proxy_agents: options.proxy_agents,
            coordinator: coordinator.clone(),
        });
        Ok(Self {
            client,
            coordinator: Coordinator::new(runtime, coordinator, token, dir, proxy),
            background,
            machines,
            karpenter: None,
            recorder,
            programs,
            registry,
            control_plane,
            workdir,
        })
    }

    /// No pod can be created until the controller manager has made this account.
    async fn controllers_started(&self) -> Result<()> {
        let accounts = Api::<ServiceAccount>::namespaced(self.client(), "default");
        wait::value("the controller manager", || async {
            self.control_plane.check()?;
            Ok(accounts.get_opt("default").await?.map(drop))
        })
        .await
    }

    /// Waits until kubectl would find the pool's kind. Discovery lags the CRD.
    async fn pools_served(&self, coordinator: Option<&Daemon>) -> Result<()> {
        wait::value("the coordinator to install its CRD", || async {
            coordinator.map(Daemon::check).transpose()?;
            let groups = self.client.list_api_groups_aggregated().await?.items;
            let mut resources = groups.iter().flat_map(|group| &group.versions).flat_map(|version| &version.resources);
            let served = resources.any(|kind| kind.resource.as_deref() == Some("bootcnodepools"));
            Ok(served.then_some(()))
        })
        .await
    }

    /// Holds `kubeconfig`, `audit.log`, `logs/` and `nodes/<name>/`.
    pub fn dir(&self) -> &Path {
        self.workdir.path()
    }

    /// An administrator's client, which never retries.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Applies YAML documents on the server side, with strict validation.
    pub async fn apply(&self, yaml: &str) -> Result<()> {
        manifests::apply(&self.client, yaml).await
    }

    /// The pinned kubectl, pointed at this cluster as an administrator.
    pub fn kubectl(&self) -> tokio::process::Command {
        let mut command = self.control_plane.tools().command("kubectl");
        command
            .env("KUBECONFIG", self.control_plane.kubeconfig())
            .env("KUBECACHEDIR", self.dir().join("control-plane/kubectl-cache"));
        let mut command = tokio::process::Command::from(command);
        command.kill_on_drop(true);
        command
    }

    pub fn control_plane(&self) -> &ControlPlane {
        &self.control_plane
    }

    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    pub fn machines(&self) -> &Machines {
        &self.machines
    }

    /// The machine whose Node has this name.
    pub fn machine(&self, name: &str) -> Result<Machine> {
        self.machines.get(name)
    }

    /// The coordinator outside the nodes, whether or not it was started. For
    /// one in the cluster see [`Machine::coordinator`].
    pub fn coordinator(&self) -> &Coordinator {
        &self.coordinator
    }

    /// From now on the agents and the coordinator are those in `dir`. Those that run are restarted, as by an upgrade.
    pub async fn swap_daemons(&self, dir: &Path) -> Result<()> {
        for (current, new) in self.programs.iter().zip(daemons_in(Some(dir))?) {
            *lock(current) = new;
        }
        if self.coordinator.daemon().is_some() {
            self.coordinator.stop().await?;
            self.coordinator.start().await?;
        }
        let restarts = self.machines.all().into_iter().map(async |machine| {
            // Its kubelet starts it again.
            if let Some(coordinator) = machine.coordinator() {
                coordinator.terminate().await?;
            }
            if machine.agent().is_some() {
                machine.stop_agent().await?;
                machine.start_agent().await?;
            }
            anyhow::Ok(())
        });
        futures::future::try_join_all(restarts).await.map(drop)
    }

    /// Karpenter, if it was started.
    pub fn karpenter(&self) -> Result<&Karpenter> {
        self.karpenter.as_ref().context("this testbed was started without Karpenter (`up --karpenter`)")
    }

    /// For [`Recorder::start_over`].
    pub fn recorder(&self) -> &Recorder {
        &self.recorder
    }

    /// All that has happened so far, in the API and on every host there has been.
    pub async fn history(&self) -> Result<History> {
        let machines = self.machines.including_destroyed();
        let hosts = machines.iter().map(|machine| (machine.name().to_owned(), machine.host().clone()));
        self.recorder.history(&hosts.collect::<Vec<_>>()).await
    }

    /// Saves the history as `history.json`, and gives what the checker finds in it.
    pub async fn report(&self) -> Result<Report> {
        let history = self.history().await?;
        let path = self.dir().join("history.json");
        let saved = tokio::fs::write(&path, serde_json::to_vec(&history)?).await;
        saved.with_context(|| format!("writing {}", path.display()))?;
        Ok(promises::check(&history))
    }

    /// Like [`report`](Self::report), but a breach is an error and keeps the directory.
    pub async fn check_promises(&self) -> Result<Report> {
        let report = self.report().await?;
        if !report.holds() {
            self.workdir.keep();
            bail!("a promise was broken\n{report}");
        }
        Ok(report)
    }

    /// Starts one more proxy in front of the API server, for
    /// [`Coordinator::spawn_rival`].
    pub fn new_api_proxy(&self) -> Result<ApiProxy> {
        ApiProxy::start(self.background.handle(), &self.control_plane.endpoint()?)
    }
}

fn daemons_in(dir: Option<&Path>) -> Result<[PathBuf; 2]> {
    Ok([own_program(dir, AGENT)?, own_program(dir, COORDINATOR)?])
}

impl Drop for Testbed {
    fn drop(&mut self) {
        // The kubelets take their pods' processes with them.
        self.background.stop();
        self.coordinator.kill_all();
        for machine in self.machines.all() {
            // A host's units are no children of ours.
            if let Err(error) = machine.host().cut_power() {
                eprintln!("Could not switch {} off: {error:#}", machine.name());
            }
        }
    }
}
