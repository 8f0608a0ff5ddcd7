//! Acting on a Node for an agent that is presumed gone: the only writes that the coordinator makes there.

use bootc_model::{
    node::{Node, Ours},
    operation::Stage,
    owned::Field,
    slot::Outcome,
    targets::{Membership, Targets},
};

use super::{Step, memory::Fact};
use crate::{context::Context, member::reboot_timed_out};

fn is_former_canary(node: &Node, targets: &Targets) -> bool {
    node.record().is_some_and(|record| {
        let pool = record.pool_uid.as_ref().and_then(|uid| targets.pool(uid));
        let on_trial = !node.skip && pool.is_some_and(|pool| pool.is_tried_on(&node.ours.report));
        let updated = record.ended.as_ref().is_some_and(|ending| ending.outcome == Outcome::Updated);
        updated && record.operation.is_none() && record.owned.any_of(Field::PROTECTION) && !on_trial
    })
}

/// For a node that is unattended.
pub fn stand_in(cx: Context, node: &Node, targets: &Targets) -> Option<Vec<Step>> {
    let last_step = node.operation().map(|operation| (operation.started, node.ours.report.since));
    let absent = cx.has_lasted(Fact::AgentAbsent { node: node.id.uid.clone(), last_step }, cx.timers.agent_gone_after);
    let abandoned = is_abandoned(cx, node, targets);
    let needs_rescue = needs_rescue(cx, node, targets);
    // An agent can outlive its kubelet. One that still renews its slot is not gone.
    let slot = cx.slot_of(node).filter(|slot| slot.renewed.is_some());
    let silent = slot.is_none_or(|slot| cx.is_silent(slot));
    if !absent || !silent {
        return None;
    }

    let (ours, why): (Ours, _) = if abandoned {
        (node.ours.erased(), "the node has left its pool")
    } else if needs_rescue {
        (node.ours.undone(Field::PROTECTION), "lifting the protection of a broken node")
    } else if is_former_canary(node, targets) {
        (node.ours.undone(Field::PROTECTION), "lifting the protection of a canary whose soak has ended")
    } else {
        return None;
    };

    let claim = node.claim.as_ref().and_then(|owner| cx.world.claims.get(&owner.uid));
    let changes = ours != node.ours || claim.is_some_and(|claim| claim.release().is_some());
    // The claim goes first, and its version says nothing of whether the agent has come back.
    let confirm = node.claim.as_ref().map(|_| Step::ConfirmNode(node.id.clone()));
    let stand_in = || Step::StandIn { node: Box::new(node.clone()), ours: Box::new(ours), why };
    changes.then(|| confirm.into_iter().chain([stand_in()]).collect())
}

/// Whether the node carries things of ours that no pool has a use for.
fn is_abandoned(cx: Context, node: &Node, targets: &Targets) -> bool {
    let record = node.record();
    let pool = match record.map(|record| &record.pool_uid) {
        Some(uid) => uid.as_ref().map(|uid| cx.world.pools.get(uid)),
        None => node.ours.report.pool.as_ref().map(|name| cx.world.pools.iter().find(|pool| pool.id.name == *name)),
    };
    let unselected = || targets.membership(&node.labels) == Membership::None;
    match pool {
        // It says only that it is contested, or gated with no pool.
        None => record.is_some() && unselected(),
        Some(None) => true,
        Some(Some(pool)) if pool.deleting => true,
        // While the pool exists, only the node's return ends its update.
        Some(Some(pool)) => {
            let at_rest = record.is_some_and(|record| record.operation.is_none()) && cx.slot_of(node).is_none();
            at_rest && targets.pool(&pool.id.uid).is_some() && unselected()
        }
    }
}

/// A node that died in its drain is broken at once; one that is rebooting, after its timeout.
fn needs_rescue(cx: Context, node: &Node, targets: &Targets) -> bool {
    let Some((record, operation)) = node.record().and_then(|record| Some((record, record.operation.as_ref()?))) else {
        return false;
    };
    let broken = match operation.stage {
        Stage::Committed { .. } => {
            reboot_timed_out(cx, node, record.pool_uid.as_ref().and_then(|uid| targets.pool(uid))).is_some()
        }
        Stage::Protecting
        | Stage::Draining
        | Stage::RollingBack { .. }
        | Stage::Broken { .. }
        | Stage::Restoring { .. } => true,
    };
    broken && cx.has_lasted(Fact::Broken { node: node.id.uid.clone() }, cx.timers.rescue_grace)
}
