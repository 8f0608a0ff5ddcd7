//! A simulated kubelet: it keeps its Node alive and runs the pods bound to it.
//!
//! Only the product's own pods have a process. The others are a status.

mod cache;
mod node;
mod pods;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use kube::Client;
use simhost::{Boot, Host};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

pub(crate) use self::cache::Cache;
use self::pods::Pods;
pub(crate) use self::pods::Program;
use crate::daemon::{Daemon, Files, Launcher};
use crate::names::short;
use crate::sync::lock;

/// Events wake the kubelet too; this is for retries and for processes that end.
const RESYNC: Duration = Duration::from_millis(250);
/// Two may be lost within the controller manager's grace period of 10 s.
const HEARTBEAT: Duration = Duration::from_secs(3);
const API_DEADLINE: Duration = Duration::from_secs(30);

/// What stays the same from one run of a node's kubelet to the next.
pub(crate) struct Kubelet {
    pub(crate) config: Config,
    agent_stopped: AtomicBool,
    status_held: AtomicBool,
    /// Whether the newest run has posted its status.
    posted: AtomicBool,
    registered: AtomicBool,
    /// The newest process of each program.
    daemons: Mutex<HashMap<Program, Daemon>>,
}

pub(crate) struct Config {
    pub(crate) name: String,
    /// What it registers, whenever it starts and finds no Node.
    pub(crate) node: Node,
    pub(crate) architecture: String,
    pub(crate) host: Host,
    pub(crate) dir: PathBuf,
    pub(crate) client: Client,
    pub(crate) cache: Cache,
    pub(crate) agent: Launcher,
    pub(crate) coordinator: Launcher,
}

impl Kubelet {
    pub(crate) fn new(config: Config) -> Arc<Self> {
        Arc::new(Self {
            config,
            agent_stopped: AtomicBool::default(),
            status_held: AtomicBool::default(),
            posted: AtomicBool::default(),
            registered: AtomicBool::default(),
            daemons: Mutex::default(),
        })
    }

    /// Starts a run. Aborting it kills the processes of its pods.
    pub(crate) fn start(self: &Arc<Self>, runtime: &Handle, boot: Boot) -> JoinHandle<()> {
        self.posted.store(false, Ordering::SeqCst);
        runtime.spawn(Arc::clone(self).run(boot))
    }

    async fn run(self: Arc<Self>, boot: Boot) {
        while !self.attempt("registering", self.register(&boot)).await {
            tokio::time::sleep(RESYNC).await;
        }
        let heartbeats = async {
            loop {
                self.attempt("renewing the Lease", self.heartbeat()).await;
                tokio::time::sleep(HEARTBEAT).await;
            }
        };
        tokio::join!(heartbeats, self.sync(&boot));
    }

    async fn sync(&self, boot: &Boot) {
        let mut pods = Pods::default();
        loop {
            let view = self.view();
            if let Some(node) = view.node()
                && !self.is_status_held()
                && !(self.posted.load(Ordering::SeqCst) && node::is_ready(node))
            {
                let post = self.post_status(node, boot);
                if self.attempt("posting the status", post).await {
                    self.posted.store(true, Ordering::SeqCst);
                }
            }
            pods.kill_orphans(&view);
            for pod in view.pods.values() {
                self.attempt("syncing a pod", pods.sync(self, pod, boot)).await;
            }
            let _ = tokio::time::timeout(RESYNC, view.wake.notified()).await;
        }
    }

    /// Whether `call` succeeded. A failure is logged; the caller's loop retries.
    async fn attempt(&self, what: &str, call: impl Future<Output = Result<()>>) -> bool {
        let error = match tokio::time::timeout(API_DEADLINE, call).await {
            Ok(Ok(())) => return true,
            Ok(Err(error)) => error,
            Err(elapsed) => elapsed.into(),
        };
        // These only mean that the cache is behind, and an event is on its way.
        let stale = matches!(
            error.downcast_ref(),
            Some(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found()
        );
        if !stale {
            tracing::warn!(node = short(&self.config.name), "{what}: {error:#}");
        }
        false
    }

    fn view(&self) -> cache::View {
        self.config.cache.view(&self.config.name)
    }

    pub(crate) fn files(&self, program: Program) -> Files {
        Files::new(&self.config.dir, &self.config.dir, program.name())
    }

    pub(crate) fn set_agent_stopped(&self, stopped: bool) {
        self.agent_stopped.store(stopped, Ordering::SeqCst);
        self.view().wake.notify_one();
    }

    pub(crate) fn is_agent_stopped(&self) -> bool {
        self.agent_stopped.load(Ordering::SeqCst)
    }

    pub(crate) fn set_status_held(&self, held: bool) {
        self.status_held.store(held, Ordering::SeqCst);
        self.view().wake.notify_one();
    }

    pub(crate) fn is_status_held(&self) -> bool {
        self.status_held.load(Ordering::SeqCst)
    }

    /// The newest process of `program`, which may have ended.
    pub(crate) fn last_daemon(&self, program: Program) -> Option<Daemon> {
        lock(&self.daemons).get(&program).cloned()
    }

    /// The process of `program`, if one runs.
    pub(crate) fn daemon(&self, program: Program) -> Option<Daemon> {
        self.last_daemon(program).filter(|daemon| daemon.exit_status().is_none())
    }

    /// True even if the Node has been deleted since, which may be at once.
    pub(crate) fn has_registered(&self) -> bool {
        self.registered.load(Ordering::SeqCst)
    }

    /// Whether the Node is Ready as of this boot, and no longer tainted as not ready.
    pub(crate) fn is_ready_since(&self, boot_id: &str) -> bool {
        let posted = self.posted.load(Ordering::SeqCst);
        let view = self.view();
        posted && view.node().is_some_and(|node| node::is_ready_since(node, boot_id))
    }

    pub(crate) fn is_agent_pod_ready(&self) -> bool {
        let is_agent = |pod| Program::of(pod) == Some(Program::Agent);
        let view = self.view();
        view.pods.values().any(|pod| is_agent(pod) && pods::is_ready(pod))
    }
}
