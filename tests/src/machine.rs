//! One machine: a simulated host, whose power decides when its kubelet runs.

use std::path::PathBuf;
use std::process::Output;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use simhost::{Boot, Host, Power};
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

use crate::api_proxy::ApiProxy;
use crate::daemon::Daemon;
use crate::kubelet::{Kubelet, Program};
use crate::names::short;
use crate::wait;

/// From the end of a shutdown to the next boot.
const REBOOT_TIME: Duration = Duration::from_secs(2);
/// A host's programs cannot call the testbed, so it looks for a shutdown.
const POWER_POLL: Duration = Duration::from_millis(100);

/// A handle to a machine. Each action returns once it has taken effect.
#[derive(Clone)]
pub struct Machine(Arc<Inner>);

struct Inner {
    runtime: Handle,
    kubelet: Arc<Kubelet>,
    proxy: Option<ApiProxy>,
    /// Held throughout each change of power.
    activity: Mutex<Activity>,
    destroyed: AtomicBool,
}

#[derive(Default)]
struct Activity {
    kubelet: Option<JoinHandle<()>>,
    /// Set between the two halves of a reboot.
    boot_at: Option<Instant>,
}

impl Activity {
    /// Returns once the processes of the kubelet's pods are gone too.
    async fn stop_kubelet(&mut self) {
        if let Some(task) = self.kubelet.take() {
            task.abort();
            let _ = task.await;
        }
    }
}

impl Machine {
    pub(crate) fn start(runtime: &Handle, kubelet: Arc<Kubelet>, proxy: Option<ApiProxy>) -> Self {
        let machine = Self(Arc::new(Inner {
            runtime: runtime.clone(),
            kubelet,
            proxy,
            activity: Mutex::default(),
            destroyed: AtomicBool::default(),
        }));
        runtime.spawn(machine.clone().supervise());
        machine
    }

    async fn supervise(self) {
        while !self.is_destroyed() {
            if let Err(error) = self.follow_power(&mut *self.0.activity.lock().await).await {
                tracing::warn!(node = short(self.name()), "following the power: {error:#}");
            }
            tokio::time::sleep(POWER_POLL).await;
        }
    }

    /// Does what the host's state calls for.
    async fn follow_power(&self, activity: &mut Activity) -> Result<()> {
        match self.host().power()? {
            Power::Up(boot) if boot.kubelet_runs => {
                let start = || self.0.kubelet.start(&self.0.runtime, boot);
                activity.kubelet.get_or_insert_with(start);
            }
            Power::Up(_) => activity.stop_kubelet().await,
            Power::ShuttingDown => {
                activity.stop_kubelet().await;
                self.on_host(Host::shut_down).await?;
                activity.boot_at = Some(Instant::now() + REBOOT_TIME);
            }
            Power::Off => {
                activity.stop_kubelet().await;
                if activity.boot_at.take_if(|at| *at <= Instant::now()).is_some() {
                    self.on_host(Host::boot).await?;
                }
            }
        }
        Ok(())
    }

    async fn on_host<T: Send + 'static>(&self, action: impl FnOnce(&Host) -> Result<T> + Send + 'static) -> Result<T> {
        let host = self.host().clone();
        self.0.runtime.spawn_blocking(move || action(&host)).await?
    }

    /// The Node's name.
    pub fn name(&self) -> &str {
        &self.0.kubelet.config.name
    }

    /// The simulated host, for its state, events and faults. Its methods block.
    pub fn host(&self) -> &Host {
        &self.0.kubelet.config.host
    }

    /// Runs a person's command on the host.
    pub async fn run(&self, argv: &[&str]) -> Result<Output> {
        let argv: Vec<String> = argv.iter().map(|&arg| arg.to_owned()).collect();
        self.on_host(move |host| host.run(&argv.iter().map(String::as_str).collect::<Vec<_>>())).await
    }

    /// The agent's process, if it runs.
    pub fn agent(&self) -> Option<Daemon> {
        self.0.kubelet.daemon(Program::Agent)
    }

    /// The log of all the agent's runs.
    pub fn agent_log_file(&self) -> PathBuf {
        self.0.kubelet.files(Program::Agent).log
    }

    /// The coordinator's process, if its pod runs here.
    pub fn coordinator(&self) -> Option<Daemon> {
        self.0.kubelet.daemon(Program::Coordinator)
    }

    /// The agent's way to the API server, with [`Options::proxy_agents`](crate::Options).
    pub fn api_proxy(&self) -> Option<&ApiProxy> {
        self.0.proxy.as_ref()
    }

    /// A clean reboot that the product did not ask for. Returns once the host
    /// has booted, or has failed to.
    pub async fn reboot(&self) -> Result<()> {
        let mut activity = self.0.activity.lock().await;
        ensure!(self.boot()?.is_some(), "{} is not up", self.name());
        self.on_host(Host::request_reboot).await?;
        self.follow_power(&mut activity).await?;
        drop(activity);
        wait::value("the reboot", || async { Ok(self.0.activity.lock().await.boot_at.is_none().then_some(())) })
            .await?;
        self.kubelet_started().await
    }

    /// Cuts the power: nothing is finalized, and the host stays off.
    pub async fn power_off(&self) -> Result<()> {
        let mut activity = self.0.activity.lock().await;
        activity.stop_kubelet().await;
        activity.boot_at = None;
        if self.host().power()? != Power::Off {
            self.on_host(Host::cut_power).await?;
        }
        Ok(())
    }

    /// Boots the host if it is off. An image that does not boot leaves it off.
    pub async fn power_on(&self) -> Result<()> {
        let mut activity = self.0.activity.lock().await;
        ensure!(!self.is_destroyed(), "{} was destroyed", self.name());
        if self.host().power()? == Power::Off {
            activity.boot_at = Some(Instant::now());
            self.follow_power(&mut activity).await?;
        }
        drop(activity);
        self.kubelet_started().await
    }

    /// Restarts the kubelet, and with it the pods' processes. If its Node was
    /// deleted it registers again, with its startup taints.
    pub async fn restart_kubelet(&self) -> Result<()> {
        let mut activity = self.0.activity.lock().await;
        activity.stop_kubelet().await;
        self.follow_power(&mut activity).await?;
        drop(activity);
        self.kubelet_started().await
    }

    /// Ends the agent with SIGTERM and keeps it down, across reboots too. Its
    /// pod is not Ready meanwhile.
    pub async fn stop_agent(&self) -> Result<()> {
        let kubelet = &self.0.kubelet;
        kubelet.set_agent_stopped(true);
        wait::until("the agent to stop", || {
            let unreported = kubelet.is_agent_pod_ready() && self.kubelet_boot()?.is_some();
            Ok(self.agent().is_none() && !unreported)
        })
        .await
    }

    /// Lets the agent run again, and waits for it if the kubelet runs.
    pub async fn start_agent(&self) -> Result<()> {
        let kubelet = &self.0.kubelet;
        kubelet.set_agent_stopped(false);
        wait::until("the agent to start", || {
            let runs = self.agent().is_some() && kubelet.is_agent_pod_ready();
            Ok(runs || self.kubelet_boot()?.is_none())
        })
        .await
    }

    /// While held, the kubelet posts no Node status, even after a reboot. Its
    /// heartbeats and pods go on, so the Node's last `Ready` stays, stale.
    pub fn hold_status(&self, held: bool) {
        self.0.kubelet.set_status_held(held);
    }

    /// Waits until the Node is Ready as of the current boot, and has lost the
    /// taints of a node that is not.
    pub async fn ready(&self) -> Result<()> {
        wait::until(&format!("{} to be Ready", self.name()), || {
            let boot = self.boot()?;
            Ok(boot.is_some_and(|boot| self.0.kubelet.is_ready_since(&boot.boot_id)))
        })
        .await
    }

    /// Waits for the agent's first run. Fails, quoting its log, if it ends.
    pub(crate) async fn agent_started(&self) -> Result<()> {
        let what = format!("the agent's pod on {}", self.name());
        let agent = || async { Ok(self.0.kubelet.last_daemon(Program::Agent)) };
        wait::value(&what, agent).await?.started().await?;
        self.start_agent().await
    }

    pub(crate) async fn registered(&self) -> Result<()> {
        let what = format!("{} to register", self.name());
        wait::until(&what, || Ok(self.0.kubelet.has_registered())).await
    }

    /// Whether [`Machines::destroy`](crate::Machines::destroy) has removed it.
    pub fn is_destroyed(&self) -> bool {
        self.0.destroyed.load(Ordering::SeqCst)
    }

    pub(crate) async fn destroy(&self) -> Result<()> {
        self.0.destroyed.store(true, Ordering::SeqCst);
        self.power_off().await
    }

    /// Waits until a kubelet that is going to post its status has done so.
    async fn kubelet_started(&self) -> Result<()> {
        let kubelet = &self.0.kubelet;
        wait::until(&format!("the kubelet of {}", self.name()), || {
            let boot = self.kubelet_boot()?;
            Ok(kubelet.is_status_held() || boot.is_none_or(|boot| kubelet.is_ready_since(&boot.boot_id)))
        })
        .await
    }

    fn boot(&self) -> Result<Option<Boot>> {
        Ok(match self.host().power()? {
            Power::Up(boot) => Some(boot),
            Power::ShuttingDown | Power::Off => None,
        })
    }

    /// The current boot, if it is one in which the kubelet runs.
    fn kubelet_boot(&self) -> Result<Option<Boot>> {
        Ok(self.boot()?.filter(|boot| boot.kubelet_runs))
    }
}
