//! Carrying out one action, and remembering how it went.

use bootc_shared::{
    api::{ApiError, Objects},
    claim::{Claim, Ownership},
};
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
            Action::Slot(slot, change) => {
                let written = self.cluster.slots.patch(&slot.id, change.patch(Timestamp::now())).await?;
                if let Some(slot) = seen.slots.iter_mut().find(|slot| slot.id.uid == written.id.uid) {
                    *slot = written;
                }
            }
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
