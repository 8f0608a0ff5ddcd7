//! Carrying out one write or effect, and remembering how it went.

use bootc_agent_rules::{Effect, Seen, host::HostAction};
use bootc_k8s::{ApiError, Objects, workloads};
use bootc_model::{
    cause::Reason,
    claim::{Claim, Ownership},
    node::{Node, Ours},
    slot::{Slot, SlotChange},
    workload::Workload,
};
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use serde_json::json;
use tracing::{info, warn};

use crate::{agent::Agent, host::Machine};

impl<M: Machine> Agent<M> {
    pub async fn write_node(&self, node: &Node, ours: &Ours) -> Result<Node, ApiError> {
        let patch = node.patch(ours).unwrap_or_else(|| json!({}));
        let written = self.cluster.nodes.patch(&node.id, patch).await?;
        let (before, report) = (&node.ours.report, &ours.report);
        if (before.phase, &before.reason) != (report.phase, &report.reason) {
            let (phase, reason) =
                (report.phase.map(tracing::field::debug), report.reason.as_ref().map(tracing::field::display));
            info!(phase, reason, "{}", report.message.as_deref().unwrap_or("in no pool"));
        }
        Ok(written)
    }

    /// What the API server answers to a write goes into `seen`.
    pub async fn act(&mut self, effect: Effect, seen: &mut Seen) -> Result<(), ApiError> {
        match effect {
            Effect::Host(action) => self.act_on_host(action).await,
            Effect::Slot(slot, change) => self.change_slot(&slot, change, seen).await?,
            Effect::NoteWorkloads(slot, controllers) => self.note_workloads(&slot, &controllers, seen).await?,
            Effect::PatchClaim(patch) => {
                if let Ownership::Claim(claim) = &mut seen.ownership {
                    **claim = Objects::<Claim>::all(&self.cluster.client).patch(&claim.id, patch).await?;
                }
            }
            Effect::Evict(pods) => self.evict(&pods, seen).await?,
            Effect::ReadFinalizeLog { soft } => self.memory.finalize_log = Some(self.host.finalize_log(soft).await),
        }
        Ok(())
    }

    async fn change_slot(&mut self, slot: &Slot, change: SlotChange, seen: &mut Seen) -> Result<(), ApiError> {
        let written = self.cluster.slots.patch(&slot.id, change.patch(Timestamp::now())).await?;
        if let Some(slot) = seen.slots.iter_mut().find(|slot| slot.id.uid == written.id.uid) {
            *slot = written;
        }
        Ok(())
    }

    /// What cannot be read holds the drain up, and must not keep the agent from renewing its slot.
    async fn note_workloads(&mut self, slot: &Slot, owners: &[Workload], seen: &mut Seen) -> Result<(), ApiError> {
        let reads = Vec::from_iter(owners.iter().map(|owner| workloads::baseline(&self.cluster.client, owner)));
        let read: Result<Vec<_>, _> = futures::stream::iter(reads).buffered(4).try_collect().await;
        let held_up = |error| (Reason::Evicting.because(format!("The drain is held up: {error}.")), Timestamp::now());
        self.memory.evictions.unreadable = read.as_ref().err().map(held_up);
        let Ok(new) = read else { return Ok(()) };
        self.change_slot(slot, SlotChange::NoteWorkloads([slot.workloads.clone(), new].concat()), seen).await
    }

    async fn act_on_host(&mut self, action: HostAction) {
        // Otherwise a command that exits 0 and changes nothing would be run in a tight loop.
        let outcome = if self.last_host_action.take().as_ref() == Some(&action) {
            Err(anyhow::anyhow!("{action} succeeded, but had no effect"))
        } else {
            info!("{action}");
            self.host.perform(&action).await
        };
        let outcome = outcome.map_err(|error| format!("{error:#}")).inspect_err(|error| warn!("{error}"));
        let worked = outcome.is_ok();
        self.memory.note_host_action(&action, outcome, &self.timers, Timestamp::now());
        self.last_host_action = worked.then_some(action);
    }
}
