//! The coordinator as a process outside the nodes.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use tokio::runtime::Handle;

use crate::api_proxy::ApiProxy;
use crate::daemon::{Daemon, Files, Launcher, RESTART_INTERVAL};
use crate::sync::lock;

/// The testbed's coordinator. As under a Deployment it is started again when
/// it exits, unless it was ended with [`stop`](Self::stop) or
/// [`kill`](Self::kill).
pub struct Coordinator {
    launcher: Launcher,
    token: String,
    dir: PathBuf,
    proxy: Option<ApiProxy>,
    /// Nothing while it is meant to be down.
    current: Mutex<Option<Daemon>>,
    rivals: Mutex<Vec<Daemon>>,
}

impl Coordinator {
    pub(crate) fn new(
        runtime: &Handle,
        launcher: Launcher,
        token: String,
        dir: &Path,
        proxy: Option<ApiProxy>,
    ) -> Arc<Self> {
        let this = Arc::new(Self {
            launcher,
            token,
            dir: dir.to_owned(),
            proxy,
            current: Mutex::default(),
            rivals: Mutex::default(),
        });
        runtime.spawn(Arc::clone(&this).supervise());
        this
    }

    async fn supervise(self: Arc<Self>) {
        loop {
            tokio::time::sleep(RESTART_INTERVAL).await;
            let mut current = lock(&self.current);
            if let Some(Err(exit)) = current.as_ref().map(Daemon::check) {
                tracing::warn!("{exit:#}");
                match self.launch() {
                    Ok(daemon) => *current = Some(daemon),
                    Err(error) => tracing::warn!("{error:#}"),
                }
            }
        }
    }

    fn launch(&self) -> Result<Daemon> {
        self.launcher.coordinator(&self.files("coordinator"), &self.token)
    }

    fn files(&self, name: &str) -> Files {
        Files::new(&self.dir.join("control-plane"), &self.dir.join("logs"), name)
    }

    /// Starts it unless it runs, and waits until it listens for probes.
    pub async fn start(&self) -> Result<Daemon> {
        let daemon = {
            let mut current = lock(&self.current);
            match current.clone().filter(|daemon| daemon.check().is_ok()) {
                Some(daemon) => daemon,
                None => current.insert(self.launch()?).clone(),
            }
        };
        daemon.started().await?;
        Ok(daemon)
    }

    /// Ends it with SIGTERM, until [`start`](Self::start).
    pub async fn stop(&self) -> Result<()> {
        let current = lock(&self.current).take();
        if let Some(daemon) = current {
            daemon.terminate().await?;
        }
        Ok(())
    }

    /// Ends it with SIGKILL, until [`start`](Self::start).
    pub fn kill(&self) {
        if let Some(daemon) = lock(&self.current).take() {
            daemon.kill();
        }
    }

    /// Its process, if it runs.
    pub fn daemon(&self) -> Option<Daemon> {
        let current = lock(&self.current).clone();
        current.filter(|daemon| daemon.exit_status().is_none())
    }

    /// The log of all its runs.
    pub fn log_file(&self) -> PathBuf {
        self.files("coordinator").log
    }

    /// Its way to the API server, with [`Options::proxy_coordinator`](crate::Options).
    pub fn api_proxy(&self) -> Option<&ApiProxy> {
        self.proxy.as_ref()
    }

    /// Starts one more coordinator, which is never restarted. It has the first
    /// one's flags followed by `args`, and the first one's way to the API server
    /// unless it goes `through` a proxy of its own.
    pub fn spawn_rival(&self, args: &[&str], through: Option<&ApiProxy>) -> Result<Daemon> {
        let mut launcher = self.launcher.clone();
        launcher.args.extend(args.iter().map(|&arg| arg.to_owned()));
        if let Some(proxy) = through {
            launcher.endpoint = proxy.endpoint().clone();
        }
        let mut rivals = lock(&self.rivals);
        let files = self.files(&format!("coordinator-{}", rivals.len() + 2));
        let daemon = launcher.coordinator(&files, &self.token)?;
        rivals.push(daemon.clone());
        Ok(daemon)
    }

    pub(crate) fn kill_all(&self) {
        lock(&self.rivals).iter().rev().for_each(Daemon::kill);
        self.kill();
    }
}
