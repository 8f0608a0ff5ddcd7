//! A real etcd, API server, controller manager and scheduler on loopback.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::Client;
use tokio::runtime::Handle;

use crate::access::{Endpoint, write_private};
use crate::names::sha256;
use crate::net::{Port, retry_lost_port};
use crate::process::Process;
use crate::sync::lock;
use crate::tools::Tools;
use crate::wait;

/// All are administrators. They have names so that the audit policy can tell
/// them apart.
const ADMIN: &str = "admin";
pub(crate) const KUBELET: &str = "testbed:kubelet";
const CONTROLLER_MANAGER: &str = "system:kube-controller-manager";
const SCHEDULER: &str = "system:kube-scheduler";

const API_SERVER_FLAGS: &[&str] = &[
    "--bind-address=127.0.0.1",
    "--advertise-address=127.0.0.1",
    // A loopback address is accepted only without the reconciler.
    "--endpoint-reconciler-type=none",
    "--service-cluster-ip-range=10.0.0.0/24",
    "--cert-dir=certs",
    "--token-auth-file=tokens.csv",
    "--authorization-mode=Node,RBAC",
    "--allow-privileged",
    "--service-account-issuer=https://kubernetes.default.svc",
    "--service-account-key-file=sa.key",
    "--service-account-signing-key-file=sa.key",
    "--audit-policy-file=audit-policy.yaml",
    "--audit-log-path=../audit.log",
    // In megabytes: a reader of the log need not follow a rotation.
    "--audit-log-maxsize=100000",
    // The rest saves processor time.
    "--enable-priority-and-fairness=false",
    "--runtime-config=autoscaling/v1=false,autoscaling/v2=false,certificates.k8s.io/v1=false,\
     flowcontrol.apiserver.k8s.io/v1=false,resource.k8s.io/v1=false",
];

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

/// The certificate and key that this process's first API server made. The others are spared making their own.
static SERVING: std::sync::OnceLock<[String; 2]> = std::sync::OnceLock::new();

/// A control plane with no nodes. Dropping it stops its programs, the newest
/// first.
pub struct ControlPlane {
    // Fields are dropped in this order.
    controllers: Vec<Process>,
    api_server: Mutex<Option<Process>>,
    etcd: Mutex<Option<Process>>,
    api_port: Port,
    etcd_port: Port,
    peer_port: Port,
    tools: Tools,
    dir: PathBuf,
    /// Every user's token is derived from it.
    secret: String,
}

impl ControlPlane {
    /// Starts etcd and the API server in a directory of their own, and writes
    /// `kubeconfig` and `audit.log` there. Returns once the API server is ready.
    pub async fn start(dir: &Path) -> Result<Self> {
        Self::start_auditing(dir, include_str!("audit-policy.yaml")).await
    }

    pub(crate) async fn start_auditing(dir: &Path, policy: &str) -> Result<Self> {
        let tools = Tools::install().await?;
        let dir = std::path::absolute(dir)?;
        retry_lost_port(|| Self::start_once(tools.clone(), dir.clone(), policy)).await
    }

    async fn start_once(tools: Tools, dir: PathBuf, policy: &str) -> Result<Self> {
        let state = dir.join("control-plane");
        for dir in [&state, &dir.join("logs")] {
            fs::create_dir_all(dir).with_context(|| format!("creating {}", dir.display()))?;
        }
        let this = Self {
            controllers: Vec::new(),
            api_server: Mutex::default(),
            etcd: Mutex::default(),
            api_port: Port::reserve()?,
            etcd_port: Port::reserve()?,
            peer_port: Port::reserve()?,
            tools,
            dir,
            secret: sha256(rand::random::<[u8; 32]>()),
        };

        let tokens = [ADMIN, KUBELET, CONTROLLER_MANAGER, SCHEDULER]
            .map(|user| format!("{},{user},{user},system:masters\n", this.token(user)));
        write_private(&state.join("tokens.csv"), &tokens.concat())?;
        write_private(&state.join("sa.key"), &signing_key())?;
        fs::write(state.join("audit-policy.yaml"), policy)?;

        let serving = ["apiserver.crt", "apiserver.key"].map(|name| state.join("certs").join(name));
        fs::create_dir_all(state.join("certs"))?;
        for (path, text) in serving.iter().zip(SERVING.get().into_iter().flatten()) {
            write_private(path, text)?;
        }

        this.start_etcd().await?;
        this.start_api_server().await?;
        SERVING.set([fs::read_to_string(&serving[0])?, fs::read_to_string(&serving[1])?]).ok();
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
            let process = self.spawn(program, &flags)?;
            self.controllers.push(process);
        }
        Ok(())
    }

    /// Kills etcd. Its data and its ports are kept.
    pub fn stop_etcd(&self) {
        lock(&self.etcd).take();
    }

    /// Starts etcd unless it runs, and waits until it listens.
    pub async fn start_etcd(&self) -> Result<()> {
        {
            let mut etcd = lock(&self.etcd);
            if etcd.is_none() {
                *etcd = Some(self.spawn_etcd()?);
            }
        }
        wait::value("etcd", || async {
            let connection = tokio::net::TcpStream::connect(self.etcd_port.address()).await;
            self.check()?;
            Ok(connection.ok().map(drop))
        })
        .await
    }

    fn spawn_etcd(&self) -> Result<Process> {
        let Self { etcd_port, peer_port, .. } = self;
        let mut etcd = self.tools.command("etcd");
        etcd.current_dir(self.dir.join("control-plane"))
            // This etcd refuses to start on Arm without it.
            .env("ETCD_UNSUPPORTED_ARCH", "arm64")
            .arg(format!("--data-dir=etcd-{}", peer_port.address().port()))
            .arg("--unsafe-no-fsync")
            // A lone member still waits out an election before it serves.
            .args(["--heartbeat-interval=50", "--election-timeout=250"])
            .arg(format!("--listen-client-urls=http://{etcd_port}"))
            .arg(format!("--advertise-client-urls=http://{etcd_port}"))
            .arg(format!("--listen-peer-urls=http://{peer_port}"))
            .arg(format!("--initial-advertise-peer-urls=http://{peer_port}"))
            .arg(format!("--initial-cluster=default=http://{peer_port}"));
        Process::spawn(etcd, &self.dir.join("logs/etcd.log"))
    }

    /// Kills the API server. Its data and its port are kept.
    pub fn stop_api_server(&self) {
        lock(&self.api_server).take();
    }

    /// Starts the API server unless it runs, and waits until it is ready.
    pub async fn start_api_server(&self) -> Result<()> {
        {
            let mut api_server = lock(&self.api_server);
            if api_server.is_none() {
                let etcd = format!("--etcd-servers=http://{}", self.etcd_port);
                let port = format!("--secure-port={}", self.api_port.address().port());
                let flags = [&[etcd.as_str(), &port], API_SERVER_FLAGS].concat();
                *api_server = Some(self.spawn("kube-apiserver", &flags)?);
            }
        }
        wait::value("the API server", || async {
            self.check()?;
            Ok(self.readiness().await.ok())
        })
        .await
    }

    async fn readiness(&self) -> Result<()> {
        // Until the server has written its certificate there is no client.
        let client = self.client()?;
        let request = http::Request::get("/readyz").body(Vec::new().into())?;
        let answer = tokio::time::timeout(Duration::from_secs(5), client.send(request)).await??;
        ensure!(answer.status().is_success(), "not ready");
        Ok(())
    }

    fn spawn(&self, program: &str, flags: &[&str]) -> Result<Process> {
        let mut command = self.tools.command(program);
        command.current_dir(self.dir.join("control-plane")).args(flags).arg(FEATURE_GATES);
        Process::spawn(command, &self.dir.join(format!("logs/{program}.log")))
    }

    /// Fails if one of the programs has ended by itself.
    pub fn check(&self) -> Result<()> {
        let (etcd, api_server) = (lock(&self.etcd), lock(&self.api_server));
        etcd.iter().chain(&*api_server).chain(&self.controllers).try_for_each(Process::check)
    }

    /// The API server's address and certificate.
    pub fn endpoint(&self) -> Result<Endpoint> {
        let certificate = self.dir.join("control-plane/certs/apiserver.crt");
        Ok(Endpoint { url: format!("https://{}", self.api_port), authority: Some(fs::read_to_string(certificate)?) })
    }

    /// A new administrator's client, on the current runtime.
    pub fn client(&self) -> Result<Client> {
        self.endpoint()?.client(Some(&self.token(ADMIN)))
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
        self.dir.join("audit.log")
    }

    /// The installed programs, `kubectl` among them.
    pub fn tools(&self) -> &Tools {
        &self.tools
    }

    pub(crate) fn token(&self, user: &str) -> String {
        sha256(format!("{}{user}", self.secret))
    }
}

/// A new P-256 key for ServiceAccount tokens, as RFC 5915 encodes it. The
/// public half is optional there, so random bytes are all that it takes.
fn signing_key() -> String {
    const BEFORE_SCALAR: &[u8] = b"\x30\x31\x02\x01\x01\x04\x20";
    const CURVE: &[u8] = b"\xa0\x0a\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07";
    let mut scalar: [u8; 32] = rand::random();
    // Keeps it below the curve's order.
    scalar[0] &= 0x7f;
    let der = BASE64_STANDARD.encode([BEFORE_SCALAR, &scalar, CURVE].concat());
    format!("-----BEGIN EC PRIVATE KEY-----\n{der}\n-----END EC PRIVATE KEY-----\n")
}
