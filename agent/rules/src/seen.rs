//! Everything that the agent has read, of the cluster and of its host.

use bootc_model::{
    budget::Budget,
    cause::Cause,
    claim::{Claim, Ownership},
    job::Job,
    node::Node,
    operation::Operation,
    pod::Pod,
    slot::Slot,
    stored::Stored,
    targets::{Membership, Targets},
    volume::Attachment,
};

use crate::host::{AuthText, Deployment, Facts, HostView};

#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub node: Node,
    pub ownership: Ownership,
    pub targets: Stored<Targets>,
    /// The Leases that name this Node's UID.
    pub slots: Vec<Slot>,
    pub credentials: Option<AuthText>,
    /// These five are read only when a decision may rest on them.
    pub pods: Option<Vec<Pod>>,
    pub budgets: Vec<Budget>,
    pub jobs: Vec<Job>,
    /// The volumes of the pods that stay.
    pub kept_volumes: Vec<Attachment>,
    pub active_units: Vec<String>,
    /// `None` until the pods' watch has worked.
    pub rivals: Option<Vec<String>>,
    pub host: HostView,
}

impl Seen {
    /// `None` if the targets cannot be read.
    pub(crate) fn membership(&self) -> Option<Membership<'_>> {
        Some(self.targets.present()?.membership(&self.node.labels))
    }

    pub(crate) fn claim(&self) -> Option<&Claim> {
        self.ownership.claim()
    }

    /// Until then Karpenter puts a lifted taint back, and copies its claim's annotations over ours.
    pub(crate) fn is_registered(&self) -> bool {
        match &self.ownership {
            Ownership::None => !self.node.is_unregistered(),
            Ownership::NoCrd => true,
            Ownership::Claim(claim) => claim.registered,
            Ownership::Missing(_) | Ownership::Unknown(_) => false,
        }
    }

    pub(crate) fn pods(&self) -> &[Pod] {
        self.pods.as_deref().unwrap_or_default()
    }

    pub(crate) fn facts(&self) -> Option<&Facts> {
        self.host.facts.as_ref().ok()
    }

    /// The booted deployment of a host that we may update, or why there is none.
    pub(crate) fn booted(&self) -> Result<&Deployment, Cause> {
        self.host.facts.as_ref().map_err(Cause::clone)?.status.updatable()
    }

    pub(crate) fn staged(&self) -> Option<&Deployment> {
        self.facts()?.status.staged.as_ref()
    }

    /// The staged deployment, if it is the one that we asked for.
    pub(crate) fn our_staged(&self) -> Option<&Deployment> {
        let ours = self.host.staging.present()?;
        self.staged().filter(|staged| staged.is(&ours.image))
    }

    pub(crate) fn rollback(&self) -> Option<&Deployment> {
        self.facts()?.status.rollback.as_ref()
    }

    /// The deployment that the operation is to boot, if the host still has it.
    pub(crate) fn next_deployment(&self, operation: &Operation) -> Option<&Deployment> {
        if operation.by_rollback { self.rollback() } else { self.staged() }.filter(|next| next.digest == operation.to)
    }

    /// The slots that name this node and still wait for its answer, accepted ones first.
    pub(crate) fn open_slots(&self) -> Vec<&Slot> {
        let mut open = Vec::from_iter(self.slots.iter().filter(|slot| slot.outcome.is_none() && !slot.newer));
        open.sort_by_key(|slot| slot.renewed.is_none());
        open
    }

    pub(crate) fn slot_of(&self, operation: &Operation) -> Option<&Slot> {
        self.open_slots().into_iter().find(|slot| operation.id.is_of(slot))
    }
}
