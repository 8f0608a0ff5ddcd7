//! The facts about one of a pool's nodes that the rules ask for.

use bootc_shared::{
    image::{Digest, Target},
    node::Node,
    record::{Retry, Stage, Update},
    report::Reason,
    signal::signal,
    slot::Slot,
    targets::{Entry, Membership, Targets},
};

use super::{Pass, memory::Fact};

#[derive(Clone, Debug)]
pub struct Member<'a> {
    pub node: &'a Node,
    pub gated: bool,
    /// Another pool selects it too.
    pub contested: bool,
    pub runs_target: bool,
    /// Its slot, of any pool.
    pub slot: Option<&'a Slot>,
    /// An autoscaler is taking it.
    pub signalled: bool,
    pub drifted: bool,
    /// It declined a slot a moment ago.
    pub backing_off: bool,
    /// The digest into which it has been rebooting for longer than the timeout.
    pub timed_out_on: Option<&'a Digest>,
}

impl<'a> Member<'a> {
    pub fn update(&self) -> Option<&'a Update> {
        self.node.record()?.update.as_deref()
    }

    pub fn is_busy(&self) -> bool {
        is_busy(self.node, self.slot)
    }

    /// Rebooted, and neither back in time nor healthy.
    pub fn is_stuck(&self) -> bool {
        self.timed_out_on.is_some()
            || self
                .update()
                .is_some_and(|update| matches!(update.stage, Stage::Broken { .. } | Stage::RollingBack { .. }))
    }
}

/// In an update, with or without its Lease.
pub fn is_busy(node: &Node, slot: Option<&Slot>) -> bool {
    slot.is_some()
        || node.record().is_some_and(|record| record.update.is_some())
        || node.ours.report.phase.is_some_and(|phase| phase.is_disruptive())
}

pub fn is_control_plane(node: &Node) -> bool {
    ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"]
        .iter()
        .any(|role| node.labels.get(role).is_some())
}

pub fn retry_of(node: &Node, entry: Option<&Entry>) -> Retry {
    Retry { pool: entry.and_then(|entry| entry.retry.clone()), node: node.retry.clone() }
}

impl<'a> Pass<'a> {
    /// In the order of their names.
    pub(super) fn members(&mut self, entry: &Entry, targets: &Targets) -> Vec<Member<'a>> {
        let Some(target) = &entry.target else { return Vec::new() };
        let image = target.image.to_string();
        let selected = self.world.nodes.iter().filter(|node| entry.selector.matches(&node.labels));
        let mut members: Vec<_> = selected
            .map(|node| {
                let claim = self.world.claim_of(node);
                Member {
                    node,
                    gated: node.is_gated(),
                    contested: targets.pools.len() > 1
                        && matches!(targets.membership(&node.labels), Membership::Conflict(_)),
                    runs_target: runs(node, target, &image),
                    slot: self.slots.get(node.id.uid.as_str()).copied(),
                    signalled: signal(node, claim, self.clock.now).is_some(),
                    drifted: claim.is_some_and(|claim| claim.drifted),
                    backing_off: self
                        .before
                        .declines
                        .get(&node.id.uid)
                        .is_some_and(|(_, until)| !self.clock.reached(*until)),
                    timed_out_on: self.reboot_timed_out(node, Some(entry)),
                }
            })
            .collect();
        members.sort_unstable_by_key(|member| &member.node.id.name);
        members
    }

    /// The timeout runs from the fence. The Node's record stands in for a Lease that was deleted.
    pub(super) fn reboot_timed_out(&mut self, node: &'a Node, entry: Option<&Entry>) -> Option<&'a Digest> {
        let update = node.record().and_then(|record| record.update.as_deref());
        let fenced = self.slots.get(node.id.uid.as_str()).copied().filter(|slot| slot.fenced && slot.outcome.is_none());
        let (image, policy) = match update {
            Some(update) => match update.stage {
                Stage::Committed { .. } | Stage::RollingBack { .. } | Stage::Broken { .. } => {
                    (&update.image, &update.policy)
                }
                Stage::Draining if fenced.is_some() => (&update.image, &update.policy),
                Stage::Protecting | Stage::Draining | Stage::Restoring { .. } => return None,
            },
            None if node.record().is_some() => return None,
            None => (fenced?.image.as_ref()?, &entry?.policy),
        };
        let fact =
            Fact::Rebooting { node: node.id.uid.clone(), into: image.digest.clone(), retry: retry_of(node, entry) };
        self.has_lasted(fact, policy.reboot_timeout()?).then_some(&image.digest)
    }
}

fn runs(node: &Node, target: &Target, image: &str) -> bool {
    let report = &node.ours.report;
    // The agent also knows the manifest behind the digest that it reports.
    (report.reason == Some(Reason::RunsTarget) && report.desired_image.as_deref() == Some(image))
        || report.booted_digest().is_some_and(|digest| target.includes(&digest))
}
