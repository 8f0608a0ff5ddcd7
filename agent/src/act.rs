//! Carrying out one action, and remembering how it went.

use std::collections::BTreeMap;

use bootc_shared::{
    api::{self, ApiError, Objects},
    claim::{Claim, Ownership},
    node::Node,
    pod::Pod,
    report::Reason,
};
use futures::StreamExt;
use jiff::Timestamp;
use kube::{
    Api,
    api::{DeleteParams, EvictParams, Preconditions},
};
use tracing::{info, warn};

use crate::{
    decide::{Action, Snapshot},
    host::{HostAction, Machine},
    run::Agent,
};

const EVICTIONS_AT_ONCE: usize = 4;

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
            Action::Evict(pods) => self.evict(&seen.node, &pods).await,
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

    async fn evict(&mut self, node: &Node, pods: &[Pod]) {
        let client = &self.cluster.client;
        let requests = pods.iter().map(async |pod| {
            // By UID, so that a pod re-created under the same name elsewhere is safe.
            let preconditions = Preconditions { uid: Some(pod.id.uid.clone()), resource_version: None };
            let params = EvictParams {
                delete_options: Some(DeleteParams::default().preconditions(preconditions)),
                ..EvictParams::default()
            };
            let pods = Api::<k8s_openapi::api::core::v1::Pod>::namespaced(client.clone(), &pod.namespace);
            (pod, api::call(format!("evict pod {pod}"), pods.evict(&pod.id.name, &params)).await)
        });
        let mut answers = futures::stream::iter(requests).buffer_unordered(EVICTIONS_AT_ONCE);
        let (mut evicted, mut refusals) = (0, BTreeMap::new());
        while let Some((pod, answer)) = answers.next().await {
            match answer {
                Ok(_) => {
                    info!(%pod, "evicted");
                    evicted += 1;
                }
                // A 404 or 409 is kept too. If the pod is gone it is never shown, and if not we must not spin.
                Err(error) => {
                    let text = error.to_string();
                    let by_budget = text.contains("disruption budget") || text.contains("PodDisruptionBudget");
                    let reason = if by_budget { Reason::PdbBlocked } else { Reason::Evicting };
                    refusals.insert(pod.id.uid.clone(), reason.because(format!("The drain is held up: {text}.")));
                }
            }
        }
        self.memory.note_evictions(node, evicted, refusals, Timestamp::now());
    }
}
