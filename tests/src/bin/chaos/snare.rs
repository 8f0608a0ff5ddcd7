//! Keeping a node in a phase, most of which pass in a moment, until its fault has struck.

use anyhow::Result;
use serde_json::json;
use simhost::HostEventKind;

use crate::cluster::{BLOCKING, Cluster, HOOK, Kind, PINNED, ours};
use crate::run::Rollout;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Snare {
    /// `Staging`, with nothing deployed yet.
    Pulling,
    /// `Staging`, with the image deployed and not yet locked.
    PullingBoundImages,
    /// Behind a blocking pod.
    Staged,
    /// Behind a disruption budget.
    Draining,
    /// Committed and unlocked, while systemd refuses the reboot.
    Rebooting,
    /// Behind an `afterBoot` hook.
    Verifying,
    UpToDate,
}

impl Snare {
    pub const STAGING: &[Self] = &[Self::Pulling, Self::PullingBoundImages];
    pub const IN_SLOT: &[Self] = &[Self::Draining, Self::Rebooting, Self::Verifying];
    pub const UNDER_WAY: &[Self] =
        &[Self::Pulling, Self::PullingBoundImages, Self::Staged, Self::Draining, Self::Rebooting, Self::Verifying];

    /// Before the rollout begins.
    pub async fn set(self, cluster: &Cluster, node: &str) -> Result<()> {
        match self {
            Self::Staged => cluster.run_pod(node, BLOCKING).await,
            Self::Draining => cluster.run_pod(node, PINNED).await,
            _ => self.hold_host(cluster, node, true),
        }
    }

    pub async fn has_caught(self, rollout: &Rollout<'_>, name: &str) -> Result<bool> {
        let node = rollout.cluster.get(Kind::Node, name).await?;
        let (phase, reason) = (ours(&node, "phase"), ours(&node, "reason"));
        let is_there = match self {
            Self::Pulling | Self::PullingBoundImages => {
                let events = rollout.cluster.machine(name)?.host().events()?;
                let switching = events.into_iter().rev().find_map(|event| match event.kind {
                    HostEventKind::Deployments { staged, switching, .. } => Some(switching.then_some(staged.is_some())),
                    _ => None,
                });
                phase == "Staging" && switching.flatten() == Some(self == Self::PullingBoundImages)
            }
            Self::Staged => phase == "Staged",
            Self::Draining => phase == "Draining" && reason == "PDBBlocked",
            Self::Rebooting => phase == "Rebooting" && reason == "HostCommandFailed",
            Self::Verifying => phase == "Verifying",
            Self::UpToDate => phase == "UpToDate",
        };
        Ok(is_there && ours(&node, "desired-image") == rollout.image.reference())
    }

    /// May be repeated.
    pub async fn release(self, rollout: &Rollout<'_>, node: &str) -> Result<()> {
        let cluster = rollout.cluster;
        match self {
            // The pod stays, for the agent to evict.
            Self::Staged | Self::Draining => {
                cluster.patch(Kind::Pod, node, json!({"metadata": {"labels": null}})).await.map(drop)
            }
            Self::Verifying => {
                let answer =
                    json!({"metadata": {"annotations": {format!("hook.bootc.dev/{HOOK}"): rollout.image.digest}}});
                cluster.patch(Kind::Node, node, answer).await.map(drop)
            }
            _ => self.hold_host(cluster, node, false),
        }
    }

    fn hold_host(self, cluster: &Cluster, node: &str, held: bool) -> Result<()> {
        cluster.machine(node)?.host().set_faults(|faults| match self {
            Self::Pulling => faults.hold_pulls = held,
            Self::PullingBoundImages => faults.hold_bound_images = held,
            Self::Rebooting => faults.ignore_reboot = held,
            Self::Staged | Self::Draining | Self::Verifying | Self::UpToDate => {}
        })
    }
}
