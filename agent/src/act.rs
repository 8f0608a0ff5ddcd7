//! Carrying out one action, and remembering how it went.

use bootc_shared::{
    api::{ApiError, Objects, workloads},
    claim::{Claim, Ownership},
    report::Reason,
    slot::{Slot, SlotChange},
    workload::Workload,
};
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use tracing::{info, warn};

use crate::{
    decide::{Action, Snapshot},
    host::{HostAction, Machine},
    run::Agent,
};

impl<M: Machine> Agent<M> {
    /// What the API server answers to a write goes into `seen`.
    pub async fn act(&mut self, action: Action, seen: &mut Snapshot) -> Result<(), ApiError> {
        match action {
            Action::Host(action) => self.act_on_host(action).await,
            Action::Slot(slot, change) => self.change_slot(&slot, change, seen).await?,
            Action::NoteWorkloads(slot, controllers) => self.note_workloads(&slot, &controllers, seen).await?,
            Action::PatchClaim(patch) => {
                if let Ownership::Claim(claim) = &mut seen.ownership {
                    **claim = Objects::<Claim>::all(&self.cluster.client).patch(&claim.id, patch).await?;
                }
            }
            Action::Evict(pods) => self.evict(&pods, seen).await?,
            Action::ReadFinalizeLog { soft } => self.memory.finalize_log = Some(self.host.finalize_log(soft).await),
        }
        Ok(())
    }

    async fn change_slot(&mut self, slot: &Slot, change: SlotChange, seen: &mut Snapshot) -> Result<(), ApiError> {
        let written = self.cluster.slots.patch(&slot.id, change.patch(Timestamp::now())).await?;
        if let Some(slot) = seen.slots.iter_mut().find(|slot| slot.id.uid == written.id.uid) {
            *slot = written;
        }
        Ok(())
    }

    /// What cannot be read holds the drain up, and must not keep the agent from renewing its slot.
    async fn note_workloads(&mut self, slot: &Slot, owners: &[Workload], seen: &mut Snapshot) -> Result<(), ApiError> {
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
