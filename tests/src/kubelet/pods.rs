//! Starting and ending the pods bound to a node.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, ResourceExt};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use simhost::Boot;

use super::Kubelet;
use super::cache::View;
use crate::access::service_account_token;
use crate::daemon::{AGENT, COORDINATOR, Daemon, GRACE, RESTART_INTERVAL};
use crate::names::{NAMESPACE, NEVER_READY, NEVER_TERMINATES, sha256};
use crate::sync::lock;

/// The programs that really run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Program {
    Agent,
    Coordinator,
}

impl Program {
    pub(super) fn of(pod: &Pod) -> Option<Self> {
        let name = pod.labels().get("app.kubernetes.io/name")?;
        let ours = pod.metadata.namespace.as_deref() == Some(NAMESPACE);
        [Self::Agent, Self::Coordinator].into_iter().find(|program| ours && program.name() == name)
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Agent => AGENT,
            Self::Coordinator => COORDINATOR,
        }
    }
}

/// The processes of one run of a kubelet, by their pods' UIDs.
#[derive(Default)]
pub(super) struct Pods(HashMap<String, Container>);

struct Container {
    daemon: Daemon,
    started: Instant,
    asked_to_stop: Option<Instant>,
}

impl Container {
    fn runs(&self) -> bool {
        self.daemon.exit_status().is_none()
    }

    fn stop(&mut self) {
        match self.asked_to_stop {
            None => {
                self.daemon.signal(Signal::SIGTERM);
                self.asked_to_stop = Some(Instant::now());
            }
            Some(asked) if asked.elapsed() > GRACE => self.daemon.kill(),
            Some(_) => {}
        }
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        // A test may hold a handle to the process too.
        self.daemon.kill();
    }
}

impl Pods {
    /// Kills the processes whose pods were deleted without a grace period.
    pub(super) fn kill_orphans(&mut self, view: &View) {
        self.0.retain(|uid, _| view.pods.contains_key(uid));
    }

    /// Takes one pod a step towards what it should be.
    pub(super) async fn sync(&mut self, kubelet: &Kubelet, pod: &Pod, boot: &Boot) -> Result<()> {
        let terminating = pod.metadata.deletion_timestamp.is_some();
        let phase = phase(pod);
        let finished = matches!(phase, "Succeeded" | "Failed");
        let program = Program::of(pod);
        let process_runs = match program {
            Some(program) => {
                let stopped = program == Program::Agent && kubelet.is_agent_stopped();
                let wanted = !(terminating || finished || stopped);
                self.sync_process(kubelet, pod, program, wanted).await?
            }
            None => false,
        };
        let annotated = |key| pod.annotations().contains_key(key);
        let crashes = boot.pods_crash && program.is_none();
        let ready = (process_runs || program.is_none()) && !annotated(NEVER_READY) && !crashes;
        // No container outlives a reboot, of either kind.
        let id = format!("containerd://{}", sha256(format!("{:?}{}{}", pod.uid(), boot.boot_id, boot.soft_reboots)));
        let restarts = container(pod).is_none_or(|old| old.container_id.as_ref() != Some(&id));

        if terminating {
            // With no grace period left, only a finalizer keeps the pod.
            let removed = pod.metadata.deletion_grace_period_seconds == Some(0);
            if !(process_runs || removed || annotated(NEVER_TERMINATES)) {
                remove(kubelet, pod).await?;
            }
        } else if !finished && (phase != "Running" || ready != is_ready(pod) || restarts) {
            let patch = Patch::Strategic(running(pod, &id, ready, crashes));
            api(kubelet, pod).patch_status(&pod.name_any(), &PatchParams::default(), &patch).await?;
        }
        Ok(())
    }

    /// Starts or stops a pod's process, and says whether it runs.
    async fn sync_process(&mut self, kubelet: &Kubelet, pod: &Pod, program: Program, wanted: bool) -> Result<bool> {
        let uid = pod.uid().unwrap_or_default();
        if let Some(container) = self.0.get_mut(&uid) {
            if container.runs() {
                if !wanted || container.asked_to_stop.is_some() {
                    container.stop();
                }
                return Ok(true);
            }
            if container.started.elapsed() < RESTART_INTERVAL {
                return Ok(false);
            }
        }
        if !wanted {
            return Ok(false);
        }
        let config = &kubelet.config;
        let token = service_account_token(&config.client, program.name(), Some(pod)).await?;
        let files = kubelet.files(program);
        let daemon = match program {
            Program::Agent => config.agent.in_pod(pod).agent(&files, &token, &config.name, &config.host)?,
            Program::Coordinator => config.coordinator.in_pod(pod).coordinator(&files, &token)?,
        };
        lock(&kubelet.daemons).insert(program, daemon.clone());
        let container = Container { daemon, started: Instant::now(), asked_to_stop: None };
        self.0.insert(uid, container);
        Ok(true)
    }
}

fn api(kubelet: &Kubelet, pod: &Pod) -> Api<Pod> {
    let namespace = pod.namespace().unwrap_or_default();
    Api::namespaced(kubelet.config.client.clone(), &namespace)
}

async fn remove(kubelet: &Kubelet, pod: &Pod) -> Result<()> {
    let this_pod = Preconditions { uid: pod.uid(), resource_version: None };
    let params = DeleteParams::default().grace_period(0).preconditions(this_pod);
    api(kubelet, pod).delete(&pod.name_any(), &params).await?;
    Ok(())
}

fn phase(pod: &Pod) -> &str {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    phase.unwrap_or_default()
}

pub(super) fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

fn container(pod: &Pod) -> Option<&ContainerStatus> {
    pod.status.as_ref()?.container_statuses.as_ref()?.first()
}

/// The patch that marks `pod` as running, in containers with this `id`.
fn running(pod: &Pod, id: &str, ready: bool, crashes: bool) -> Value {
    let now = Time(Timestamp::now());
    let started = pod.status.as_ref().and_then(|status| status.start_time.as_ref());
    let started = started.unwrap_or(&now);
    let status = if ready { "True" } else { "False" };
    let conditions =
        ["ContainersReady", "Ready"].map(|kind| json!({"type": kind, "status": status, "lastTransitionTime": now}));
    let same = container(pod).filter(|old| old.container_id.as_deref() == Some(id));
    let since = same.and_then(|old| old.state.as_ref()?.running.as_ref()?.started_at.as_ref()).unwrap_or(&now);
    let state = if crashes {
        json!({"waiting": {"reason": "CrashLoopBackOff"}})
    } else {
        json!({"running": {"startedAt": since}})
    };
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let containers = containers.map(|container| {
        json!({
            "name": container.name,
            "image": container.image,
            "ready": ready,
            "containerID": id,
            "restartCount": if crashes { 3 } else { 0 },
            "state": state,
        })
    });
    json!({
        "metadata": {"resourceVersion": pod.resource_version()},
        "status": {
            "phase": "Running",
            "startTime": started,
            "conditions": conditions,
            "containerStatuses": containers.collect::<Vec<_>>(),
        },
    })
}
