//! A real etcd, API server, controller manager and scheduler on loopback.

mod baseline;
mod lending;
mod server;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use anyhow::{Context, Result};
use kube::Client;
use tokio::runtime::Handle;

use self::lending::Loan;
use self::server::{Access, Server};
use crate::access::Endpoint;
use crate::process::Process;
use crate::tools::Tools;

const ADMIN: &str = "admin";
pub(crate) const KUBELET: &str = "testbed:kubelet";
const CONTROLLER_MANAGER: &str = "system:kube-controller-manager";
const SCHEDULER: &str = "system:kube-scheduler";
/// All are administrators. They have names so that the audit policy can tell
/// them apart.
const USERS: [&str; 4] = [ADMIN, KUBELET, CONTROLLER_MANAGER, SCHEDULER];

const AUDIT_POLICY: &str = include_str!("../audit-policy.yaml");
const AUDIT_LOG: &str = "audit.log";

/// For the controller manager and the scheduler alike.
const CLIENT_FLAGS: &[&str] =
    &["--secure-port=0", "--leader-elect=false", "--kube-api-qps=500", "--kube-api-burst=1000"];

const CONTROLLER_MANAGER_FLAGS: &[&str] = &[
    // Without the attach-detach controller a test can play a volume's part.
    "--controllers=daemonset-controller,deployment-controller,replicaset-controller,\
     statefulset-controller,disruption-controller,node-lifecycle-controller,\
     taint-eviction-controller,garbage-collector-controller,pod-garbage-collector-controller,\
     serviceaccount-controller,namespace-controller",
    "--node-monitor-period=1s",
    "--node-monitor-grace-period=10s",
    "--node-startup-grace-period=10s",
];

/// The first lets the API server go without `resource.k8s.io`. The others need
/// a newer etcd, and would only try and fail.
const FEATURE_GATES: &str = "--feature-gates=DynamicResourceAllocation=false,\
                             SizeBasedListCostEstimate=false,WatchListClient=false";

/// A control plane with no nodes. Dropping it stops its programs, the newest
/// first.
pub struct ControlPlane {
    // Fields are dropped in this order.
    controllers: Vec<Process>,
    tenure: Tenure,
    tools: Tools,
    dir: PathBuf,
}

/// Whose etcd and API server they are.
enum Tenure {
    Own(Box<Server>),
    Borrowed(Loan),
}

impl ControlPlane {
    /// Starts etcd and the API server in a directory of their own, and writes
    /// `kubeconfig` and `audit.log` there. Returns once the API server is ready.
    pub async fn start(dir: &Path) -> Result<Self> {
        Self::start_auditing(dir, AUDIT_POLICY).await
    }

    pub(crate) async fn start_auditing(dir: &Path, policy: &str) -> Result<Self> {
        let tools = Tools::install().await?;
        let dir = std::path::absolute(dir)?;
        let server = Server::start(&tools, &dir, policy).await?;
        Self::new(Tenure::Own(server.into()), tools, dir)
    }

    /// Like [`start`](Self::start), but under [`lend_to`](Self::lend_to) etcd and the API server are
    /// borrowed. They are as empty as new ones and nobody else uses them meanwhile, but they cannot be stopped.
    pub async fn borrow(dir: &Path) -> Result<Self> {
        let Some(lender) = std::env::var_os(lending::SOCKET) else {
            return Self::start(dir).await;
        };
        let dir = std::path::absolute(dir)?;
        make_dirs(&dir)?;
        let loan = Loan::take(lender.as_ref(), &dir).await?;
        Self::new(Tenure::Borrowed(loan), Tools::install().await?, dir)
    }

    /// Runs `command`, and keeps API servers for it and its children to [`borrow`](Self::borrow) until it ends.
    pub async fn lend_to(command: tokio::process::Command) -> Result<ExitStatus> {
        lending::lend_to(command).await
    }

    fn new(tenure: Tenure, tools: Tools, dir: PathBuf) -> Result<Self> {
        let this = Self { controllers: Vec::new(), tenure, tools, dir };
        this.endpoint()?.write_kubeconfig(&this.kubeconfig(), &this.token(ADMIN))?;
        Ok(this)
    }

    /// Adds the controller manager and the scheduler, without waiting for them.
    pub fn start_controllers(&mut self) -> Result<()> {
        let state = self.dir.join("control-plane");
        for (program, user, flags) in [
            ("kube-controller-manager", CONTROLLER_MANAGER, CONTROLLER_MANAGER_FLAGS),
            ("kube-scheduler", SCHEDULER, &[]),
        ] {
            let kubeconfig = format!("{program}.kubeconfig");
            self.endpoint()?.write_kubeconfig(&state.join(&kubeconfig), &self.token(user))?;
            let kubeconfig = format!("--kubeconfig={kubeconfig}");
            let flags = [&[kubeconfig.as_str()], CLIENT_FLAGS, flags].concat();
            let process = spawn(&self.tools, &self.dir, program, &flags)?;
            self.controllers.push(process);
        }
        Ok(())
    }

    /// Kills etcd. Its data and its ports are kept.
    pub fn stop_etcd(&self) {
        self.own_server().stop_etcd();
    }

    /// Starts etcd unless it runs, and waits until it listens.
    pub async fn start_etcd(&self) -> Result<()> {
        self.own_server().start_etcd().await
    }

    /// Kills the API server. Its data and its port are kept.
    pub fn stop_api_server(&self) {
        self.own_server().stop_api_server();
    }

    /// Starts the API server unless it runs, and waits until it is ready.
    pub async fn start_api_server(&self) -> Result<()> {
        self.own_server().start_api_server().await
    }

    fn own_server(&self) -> &Server {
        match &self.tenure {
            Tenure::Own(server) => server,
            Tenure::Borrowed(_) => panic!("this API server is borrowed: set `Options::own_api_server`"),
        }
    }

    fn access(&self) -> &Access {
        match &self.tenure {
            Tenure::Own(server) => &server.access,
            Tenure::Borrowed(loan) => &loan.access,
        }
    }

    /// Fails if one of its own programs has ended by itself.
    pub fn check(&self) -> Result<()> {
        if let Tenure::Own(server) = &self.tenure {
            server.check()?;
        }
        self.controllers.iter().try_for_each(Process::check)
    }

    /// The API server's address and certificate.
    pub fn endpoint(&self) -> Result<Endpoint> {
        self.access().endpoint()
    }

    /// A new administrator's client, on the current runtime.
    pub fn client(&self) -> Result<Client> {
        self.access().client()
    }

    /// An administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.join("kubeconfig")
    }

    /// An administrator's client that lives as long as `runtime`.
    pub(crate) fn client_on(&self, runtime: &Handle) -> Result<Client> {
        let _inside = runtime.enter();
        self.client()
    }

    /// The audit log: one JSON event a line, as `audit-policy.yaml` selects them.
    pub fn audit_log(&self) -> PathBuf {
        self.access().dir().join(AUDIT_LOG)
    }

    /// The installed programs, `kubectl` among them.
    pub fn tools(&self) -> &Tools {
        &self.tools
    }

    pub(crate) fn token(&self, user: &str) -> String {
        self.access().token(user)
    }
}

fn make_dirs(dir: &Path) -> Result<()> {
    for dir in ["control-plane", "logs"].map(|name| dir.join(name)) {
        fs::create_dir_all(&dir).with_context(|| format!("creating {}", dir.display()))?;
    }
    Ok(())
}

/// Starts one of Kubernetes' programs.
fn spawn(tools: &Tools, dir: &Path, program: &str, flags: &[&str]) -> Result<Process> {
    let mut command = tools.command(program);
    command.current_dir(dir.join("control-plane")).args(flags).arg(FEATURE_GATES);
    Process::spawn(command, &dir.join(format!("logs/{program}.log")))
}
