//! The planner: for every node of a pool, a slot or the reason for waiting.

use std::collections::BTreeSet;

use bootc_shared::{
    image::Target,
    node::Node,
    report::{Phase, Reason},
    slot::{Lane, Outcome, Slot},
    targets::{Entry, Hold, Who},
};

use super::{good_images::vouches_for_target, ledger::Ledger, member::Member};
use crate::pool::Settings;

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// With the slot's name.
    Grant(String),
    Wait(Wait),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    Updating,
    /// It is updated, and keeps its slot for the workloads that it moved.
    Recovering,
    UpToDate,
    Skipped,
    Contested,
    Failed,
    Held(Hold),
    /// An autoscaler is taking the node.
    Signalled,
    NotStaged,
    /// Its agent reports a blocker.
    Deferred(Reason),
    /// It holds a Ready pod of a workload that has not recovered from another node's drain.
    WorkloadDegraded,
    BackingOff,
    NoFreeSlot,
    /// There is a slot, but nodes that are down for other reasons use up the budget.
    BudgetUsed,
    OutsideWindow,
    /// The canary's places are taken.
    Canary,
    /// Nodes in another topology domain are updating.
    OtherDomain,
    /// Another control-plane node is down or updating.
    ControlPlane,
    /// The Prometheus query has results, or has not answered.
    HealthCheck,
}

impl Verdict {
    /// The one word for what `node` waits for: the planner's where it has the say, and otherwise the agent's.
    pub fn reason(&self, node: &Node) -> Reason {
        match self {
            Self::Grant(_) => Reason::WaitingForSlot,
            Self::Wait(wait) => match wait {
                Wait::Recovering => Reason::WaitingForRecovery,
                Wait::WorkloadDegraded => Reason::WorkloadDegraded,
                Wait::NoFreeSlot => Reason::NoFreeSlot,
                Wait::BudgetUsed => Reason::BudgetUsed,
                Wait::OtherDomain => Reason::OtherDomain,
                Wait::ControlPlane => Reason::ControlPlaneBusy,
                Wait::BackingOff => Reason::BackingOff,
                Wait::Canary => Reason::WaitingForCanary,
                Wait::HealthCheck => Reason::HealthCheckFailed,
                Wait::OutsideWindow => Reason::OutsideWindow,
                Wait::Contested => Reason::NodeConflict,
                Wait::Skipped => Reason::Skipped,
                Wait::Signalled if node.ours.report.reason == Some(Reason::WaitingForSlot) => Reason::AutoscalerSignal,
                Wait::Updating
                | Wait::UpToDate
                | Wait::Failed
                | Wait::Held(_)
                | Wait::Signalled
                | Wait::NotStaged
                | Wait::Deferred(_) => node.ours.report.reason.clone().unwrap_or(Reason::NoReport),
            },
        }
    }
}

pub struct Queue<'a> {
    pub settings: &'a Settings,
    pub entry: &'a Entry,
    pub members: &'a [Member<'a>],
    pub slots: Vec<&'a Slot>,
    pub ledger: &'a Ledger,
    pub window_shut: bool,
    /// The UIDs of the cluster's control-plane nodes that are not Ready, or are updating.
    pub control_planes_down: Vec<String>,
}

/// How many slots a lane has.
pub fn cap(lane: Lane, settings: &Settings, entry: &Entry, members: &[Member]) -> usize {
    match lane {
        // Gated nodes are not capacity, so a burst of them must not raise a percentage.
        Lane::Update => settings.max_unavailable.of(members.iter().filter(|member| !member.gated).count()),
        Lane::Join => {
            let proven =
                entry.goal(Who::JOINER).map(|goal| goal.digest()) == entry.last_good.as_ref().map(|good| good.digest());
            let tried = || entry.hold.is_none() && members.iter().any(vouches_for_target);
            settings.max_joining.of(members.len()).min(if proven || tried() { usize::MAX } else { 1 })
        }
    }
}

/// Down for a reason that is not ours.
pub fn is_other_outage(member: &Member) -> bool {
    member.is_down() && !member.is_busy() && !member.gated && !member.skip && !member.signalled
}

impl<'a> Queue<'a> {
    /// A verdict for each member, those that are granted in the order of their turns.
    pub fn verdicts(&mut self) -> Vec<(&'a Member<'a>, Verdict)> {
        let mut verdicts = Vec::with_capacity(self.members.len());
        let mut line = Vec::new();
        let sheltering = BTreeSet::from_iter(self.ledger.degraded.iter().flat_map(|it| &it.deferred_nodes));
        for member in self.members {
            match self.obstacle(member, &sheltering) {
                Some(wait) => verdicts.push((member, Verdict::Wait(wait))),
                None => line.push(member),
            }
        }
        // Karpenter will replace a drifted node anyway. Members come in name order, which breaks ties.
        let begun = self.domains(|member| member.runs_target && !member.gated);
        line.sort_by_cached_key(|member| {
            (!is_other_outage(member), !begun.contains(&member.domain), member.drifted, member.waiting_since)
        });

        let mut domains = self.domains(|member| member.is_busy() && self.counts(member));
        let canary = self.ledger.canary.as_ref().filter(|canary| !canary.passed).zip(self.settings.canary.as_ref());
        let mut canary_room =
            canary.map_or(usize::MAX, |(canary, wanted)| wanted.nodes.saturating_sub(canary.nodes.len()));
        let mut unavailable = self.unavailable();
        let taken: BTreeSet<_> = self.slots.iter().map(|slot| &slot.id.name).collect();
        for lane in [Lane::Update, Lane::Join] {
            let cap = cap(lane, self.settings, self.entry, self.members);
            // A holder counts even where its index is above a cap that has shrunk.
            let room = cap.saturating_sub(self.slots.iter().filter(|slot| slot.lane == lane).count());
            let names = (0..cap).map(|index| lane.slot_name(&self.entry.name, index));
            let mut free = names.filter(|name| !taken.contains(name)).take(room).peekable();
            for &member in line.iter().filter(|member| Lane::of(member.gated) == lane) {
                let cost = usize::from(lane == Lane::Update && !self.counts(member));
                let (uid, tries_target) = (&member.node.id.uid, self.aims_at_target(member));
                let wait = if tries_target && canary_room == 0 {
                    Some(Wait::Canary)
                } else if member.control_plane && self.control_planes_down.iter().any(|down| down != uid) {
                    Some(Wait::ControlPlane)
                } else if lane == Lane::Update && domains.iter().any(|domain| *domain != member.domain) {
                    Some(Wait::OtherDomain)
                } else {
                    (cost > 0 && unavailable >= cap && free.peek().is_some()).then_some(Wait::BudgetUsed)
                };
                let verdict = wait
                    .map_or_else(|| free.next().map_or(Verdict::Wait(Wait::NoFreeSlot), Verdict::Grant), Verdict::Wait);
                if matches!(verdict, Verdict::Grant(_)) {
                    unavailable += cost;
                    canary_room -= usize::from(tries_target);
                    domains.extend((lane == Lane::Update).then_some(member.domain));
                    self.control_planes_down.extend(member.control_plane.then(|| uid.clone()));
                }
                verdicts.push((member, verdict));
            }
        }
        verdicts
    }

    fn domains(&self, of: impl Fn(&&Member) -> bool) -> BTreeSet<u64> {
        let mut domains = BTreeSet::new();
        domains.extend(self.members.iter().filter(of).map(|member| member.domain));
        domains
    }

    /// As opposed to the last good image.
    pub fn aims_at_target(&self, member: &Member) -> bool {
        self.entry.goal(member.who()).map(Target::digest) == self.entry.target.as_ref().map(Target::digest)
    }

    fn has_staged_goal(&self, member: &Member) -> bool {
        let goal = self.entry.goal(member.who()).map(|goal| &goal.image);
        let desires_goal = || {
            if goal == self.entry.target.as_ref().map(|target| &target.image) {
                member.desires_target
            } else {
                member.node.ours.report.desired_image == goal.map(ToString::to_string)
            }
        };
        member.adopted && member.phase == Some(Phase::Staged) && desires_goal()
    }

    /// What keeps a node out of the line, most important first.
    fn obstacle(&self, member: &Member, sheltering: &BTreeSet<&String>) -> Option<Wait> {
        let aims_at_target = self.aims_at_target(member);
        Some(if member.slot.is_some_and(|slot| slot.awaits_recovery() && slot.outcome == Some(Outcome::Updated)) {
            Wait::Recovering
        } else if member.is_busy() {
            Wait::Updating
        } else if member.contested {
            Wait::Contested
        } else if member.runs_target && aims_at_target {
            Wait::UpToDate
        } else if member.skip {
            Wait::Skipped
        } else if aims_at_target && self.ledger.has_failed(&member.node.id.uid) {
            Wait::Failed
        } else if let Some(hold) = self.entry.hold_on(member.who()) {
            Wait::Held(hold)
        } else if member.signalled {
            Wait::Signalled
        } else if !self.has_staged_goal(member) {
            Wait::NotStaged
        } else if self.window_shut && !member.gated {
            Wait::OutsideWindow
        // When a window opens, the turn goes to the longest waiting, not to the first to notice.
        } else if !matches!(member.reason, Some(Reason::WaitingForSlot | Reason::OutsideWindow)) {
            member.reason.clone().map_or(Wait::NotStaged, Wait::Deferred)
        } else if aims_at_target && !member.gated && sheltering.contains(&member.node.id.name) {
            Wait::WorkloadDegraded
        } else if member.backing_off {
            Wait::BackingOff
        } else {
            return None;
        })
    }

    /// Whether a node counts against `maxUnavailable`.
    fn counts(&self, member: &Member) -> bool {
        // One that has just been admitted may still hold its join slot, and is no outage for that.
        let only_joining =
            !member.has_update && member.slot.is_some_and(|slot| slot.lane == Lane::Join) && !member.is_down();
        let ours = member.is_busy() && !only_joining && (member.slot.is_some() || !member.signalled);
        !member.gated && !member.skip && (ours || (self.settings.count_other_outages && is_other_outage(member)))
    }

    fn unavailable(&self) -> usize {
        let inside = self.members.iter().filter(|member| self.counts(member)).count();
        let is_member = |slot: &Slot| {
            let found = self.members.binary_search_by(|member| member.node.id.name.cmp(&slot.node));
            found.is_ok_and(|index| self.members[index].node.id.uid == slot.node_uid)
        };
        inside + self.slots.iter().filter(|slot| slot.lane == Lane::Update && !is_member(slot)).count()
    }
}
