//! Running the product's daemons as processes, with their timers shortened.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use http::StatusCode;
use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Pod;
use nix::sys::signal::Signal;
use simhost::Host;

use crate::access::Endpoint;
use crate::names::NAMESPACE;
use crate::net::{self, Port};
use crate::process::Process;
use crate::sync::lock;
use crate::wait;

/// Each is the name of a program, of its ServiceAccount and of its pods.
pub(crate) const AGENT: &str = "bootc-agent";
pub(crate) const COORDINATOR: &str = "bootc-coordinator";

/// How long a daemon has between SIGTERM and SIGKILL.
pub(crate) const GRACE: Duration = Duration::from_secs(30);
/// The least time between two starts of a daemon that keeps exiting.
pub(crate) const RESTART_INTERVAL: Duration = Duration::from_secs(1);

const AGENT_FLAGS: &[&str] = &[
    "--bootc-poll-interval=5s",
    "--host-command-timeout=20s",
    "--staging-backoff=500ms",
    "--drain-backoff=5s",
    "--eviction-retry-interval=500ms",
    "--protection-settle=1s",
    "--rescue-grace=15s",
];

const COORDINATOR_FLAGS: &[&str] = &[
    "--allow-insecure-registry",
    "--tag-resolution-interval=2s",
    "--registry-timeout=5s",
    "--leader-lease-duration=12s",
    "--offer-timeout=8s",
    "--slot-duration=6s",
    "--decline-backoff=1s",
    "--agent-gone-after=15s",
    "--rescue-grace=15s",
];

/// A released daemon would refuse these as flags.
const NEWER_TIMERS: [(&str, &str); 2] = [("BOOTC_POD_SETTLE", "0s"), ("BOOTC_RECOVERY_INTERVAL", "500ms")];

/// How to start a daemon.
#[derive(Clone)]
pub(crate) struct Launcher {
    /// Shared by all copies, so that it can be swapped.
    pub(crate) program: Arc<Mutex<PathBuf>>,
    pub(crate) endpoint: Endpoint,
    /// They follow the testbed's timers, and so override them.
    pub(crate) args: Vec<String>,
    /// Every flag overrides its variable, so these cannot redirect a daemon to another host or cluster.
    pub(crate) env: Vec<(String, String)>,
    /// The library that lets [`Daemon::set_clock`] work.
    pub(crate) clock_library: Option<PathBuf>,
}

impl Launcher {
    /// With the settings that `pod` gives its container as literal `BOOTC_` variables.
    pub(crate) fn in_pod(&self, pod: &Pod) -> Self {
        let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
        let variables = containers.flat_map(|container| container.env.iter().flatten());
        let settings = variables.filter(|variable| variable.name.starts_with("BOOTC_"));
        let env = settings.filter_map(|variable| Some((variable.name.clone(), variable.value.clone()?))).collect();
        Self { env, ..self.clone() }
    }

    pub(crate) fn agent(&self, files: &Files, token: &str, node: &str, host: &Host) -> Result<Daemon> {
        let mut command = self.command(AGENT_FLAGS);
        // Last, so that nothing can turn the agent on the real machine.
        command
            .env("PATH", host.bin_dir())
            .args(["--node-name", node, "--host-mount-ns", "none", "--host-root"])
            .arg(host.root());
        self.spawn(command, files, token)
    }

    pub(crate) fn coordinator(&self, files: &Files, token: &str) -> Result<Daemon> {
        self.spawn(self.command(COORDINATOR_FLAGS), files, token)
    }

    fn command(&self, timers: &[&str]) -> Command {
        let mut command = Command::new(&*lock(&self.program));
        command
            .env_clear()
            .envs(NEWER_TIMERS)
            .envs(self.env.iter().cloned())
            .envs(std::env::var_os("RUST_LOG").map(|filter| ("RUST_LOG", filter)))
            .args(["--namespace", NAMESPACE])
            .args(timers)
            .args(&self.args);
        command
    }

    fn spawn(&self, mut command: Command, files: &Files, token: &str) -> Result<Daemon> {
        self.endpoint.write_kubeconfig(&files.kubeconfig, token)?;
        let probe = Port::reserve()?;
        command.args(["--health-probe-bind-address", &probe.to_string(), "--kubeconfig"]).arg(&files.kubeconfig);
        let clock = self.clock_library.as_ref().map(|library| {
            let clock = files.log.with_extension("clock");
            command.env("LD_PRELOAD", library).env("SIMCLOCK_FILE", &clock);
            clock
        });
        let process = Process::spawn(command, &files.log)?;
        Ok(Daemon(Arc::new(Running { process, probe, clock })))
    }
}

/// Where one daemon's files go.
pub(crate) struct Files {
    kubeconfig: PathBuf,
    pub(crate) log: PathBuf,
}

impl Files {
    pub(crate) fn new(kubeconfig_dir: &Path, log_dir: &Path, name: &str) -> Self {
        Self { kubeconfig: kubeconfig_dir.join(format!("{name}.kubeconfig")), log: log_dir.join(format!("{name}.log")) }
    }
}

/// One process of the agent or the coordinator. After a restart there is
/// another `Daemon`, with the same log.
#[derive(Clone)]
pub struct Daemon(Arc<Running>);

struct Running {
    process: Process,
    probe: Port,
    clock: Option<PathBuf>,
}

impl Daemon {
    pub fn pid(&self) -> u32 {
        self.0.process.pid()
    }

    /// The file that has its standard output and error.
    pub fn log_file(&self) -> &Path {
        self.0.process.log()
    }

    /// Where it serves `/healthz` and `/readyz`.
    pub fn probe_address(&self) -> SocketAddr {
        self.0.probe.address()
    }

    /// The status that it answers a GET of `path` with.
    pub async fn probe(&self, path: &str) -> Result<StatusCode> {
        let client = net::http_client(self.probe_address())?;
        let request = http::Request::get(path).body(Vec::new().into())?;
        let answer = tokio::time::timeout(Duration::from_secs(10), client.send(request)).await;
        Ok(answer.context("the probe got no answer")??.status())
    }

    /// Waits until it listens for probes. Fails, quoting its log, if it ends first.
    pub async fn started(&self) -> Result<()> {
        self.0.probe.served_by(&self.0.process).await
    }

    /// Fails, quoting its log, if it has ended.
    pub fn check(&self) -> Result<()> {
        self.0.process.check()
    }

    /// How it ended; nothing while it runs.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.0.process.exit_status()
    }

    /// Waits for its end.
    pub async fn exited(&self) -> Result<ExitStatus> {
        wait::value("a daemon to exit", || async { Ok(self.exit_status()) }).await
    }

    /// Sets its wall clock, and that of its later runs, this far from the machine's.
    pub fn set_clock(&self, offset: SignedDuration) -> Result<()> {
        let clock = self.0.clock.as_ref().context("this testbed was started without `settable_clocks`")?;
        let draft = clock.with_extension("new");
        let set = fs::write(&draft, offset.as_secs().to_string()).and_then(|()| fs::rename(&draft, clock));
        set.with_context(|| format!("writing {}", clock.display()))
    }

    /// Sends a signal, such as SIGSTOP or SIGCONT, unless it has ended.
    pub fn signal(&self, signal: Signal) {
        self.0.process.signal(signal);
    }

    /// Sends SIGKILL, and returns once it is gone.
    pub fn kill(&self) {
        self.0.process.kill();
    }

    /// Sends SIGTERM, then SIGKILL if 30 seconds were not enough.
    pub async fn terminate(&self) -> Result<ExitStatus> {
        self.signal(Signal::SIGTERM);
        let _ = tokio::time::timeout(GRACE, self.exited()).await;
        self.kill();
        self.exited().await
    }
}
