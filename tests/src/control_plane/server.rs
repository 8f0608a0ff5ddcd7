//! An etcd and the API server on top of it.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::Client;
use serde::{Deserialize, Serialize};

use super::{ADMIN, USERS, make_dirs, spawn};
use crate::access::{Endpoint, write_private};
use crate::names::sha256;
use crate::net::{Port, retry_lost_port};
use crate::process::Process;
use crate::sync::lock;
use crate::tools::Tools;
use crate::wait;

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

/// All that it takes to use an API server, from any process.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Access {
    dir: PathBuf,
    address: SocketAddr,
    /// Every user's token is derived from it.
    secret: String,
}

impl Access {
    pub(super) fn endpoint(&self) -> Result<Endpoint> {
        let certificate = self.dir.join("control-plane/certs/apiserver.crt");
        Ok(Endpoint { url: format!("https://{}", self.address), authority: Some(fs::read_to_string(certificate)?) })
    }

    pub(super) fn token(&self, user: &str) -> String {
        sha256(format!("{}{user}", self.secret))
    }

    pub(super) fn client(&self) -> Result<Client> {
        self.endpoint()?.client(Some(&self.token(ADMIN)))
    }

    pub(super) fn dir(&self) -> &Path {
        &self.dir
    }
}

pub(super) struct Server {
    // Fields are dropped in this order.
    api_server: Mutex<Option<Process>>,
    etcd: Mutex<Option<Process>>,
    api_port: Port,
    pub(super) etcd_port: Port,
    peer_port: Port,
    tools: Tools,
    pub(super) access: Access,
}

impl Server {
    /// Returns once the API server is ready. `dir` is absolute.
    pub(super) async fn start(tools: &Tools, dir: &Path, audit_policy: &str) -> Result<Self> {
        retry_lost_port(|| Self::start_once(tools, dir, audit_policy)).await
    }

    async fn start_once(tools: &Tools, dir: &Path, audit_policy: &str) -> Result<Self> {
        let api_port = Port::reserve()?;
        let secret = sha256(rand::random::<[u8; 32]>());
        let this = Self {
            api_server: Mutex::default(),
            etcd: Mutex::default(),
            access: Access { dir: dir.to_owned(), address: api_port.address(), secret },
            api_port,
            etcd_port: Port::reserve()?,
            peer_port: Port::reserve()?,
            tools: tools.clone(),
        };

        make_dirs(dir)?;
        let state = dir.join("control-plane");
        let tokens = USERS.map(|user| format!("{},{user},{user},system:masters\n", this.access.token(user)));
        write_private(&state.join("tokens.csv"), &tokens.concat())?;
        write_private(&state.join("sa.key"), &signing_key())?;
        fs::write(state.join("audit-policy.yaml"), audit_policy)?;

        this.start_etcd().await?;
        this.start_api_server().await?;
        Ok(this)
    }

    pub(super) fn stop_etcd(&self) {
        lock(&self.etcd).take();
    }

    pub(super) async fn start_etcd(&self) -> Result<()> {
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
        etcd.current_dir(self.access.dir.join("control-plane"))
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
        Process::spawn(etcd, &self.access.dir.join("logs/etcd.log"))
    }

    pub(super) fn stop_api_server(&self) {
        lock(&self.api_server).take();
    }

    pub(super) async fn start_api_server(&self) -> Result<()> {
        {
            let mut api_server = lock(&self.api_server);
            if api_server.is_none() {
                let etcd = format!("--etcd-servers=http://{}", self.etcd_port);
                let port = format!("--secure-port={}", self.api_port.address().port());
                let flags = [&[etcd.as_str(), &port], API_SERVER_FLAGS].concat();
                *api_server = Some(spawn(&self.tools, &self.access.dir, "kube-apiserver", &flags)?);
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
        let client = self.access.client()?;
        let request = http::Request::get("/readyz").body(Vec::new().into())?;
        let answer = tokio::time::timeout(Duration::from_secs(5), client.send(request)).await??;
        ensure!(answer.status().is_success(), "not ready");
        Ok(())
    }

    /// Fails if one of the two has ended by itself.
    pub(super) fn check(&self) -> Result<()> {
        let (etcd, api_server) = (lock(&self.etcd), lock(&self.api_server));
        etcd.iter().chain(&*api_server).try_for_each(Process::check)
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
