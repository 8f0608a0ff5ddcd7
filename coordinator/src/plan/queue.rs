//! The planner: for every node of a pool, a slot or the reason for waiting.

use std::collections::BTreeSet;

use bootc_shared::{
    image::Target,
    node::Node,
    owned::Field,
    report::{Phase, Reason},
    slot::{Lane, Slot},
    targets::{Entry, Hold},
};

use super::{
    ledger::Ledger,
    member::{Member, is_control_plane},
};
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
                entry.goal(true).map(|goal| goal.digest()) == entry.last_good.as_ref().map(|good| good.digest());
            settings.max_joining.of(members.len()).min(if proven { usize::MAX } else { 1 })
        }
    }
}

fn is_down(node: &Node) -> bool {
    !node.ready || node.ours.fields.is_on(Field::Cordon)
}

/// Down for a reason that is not ours.
pub fn is_other_outage(member: &Member) -> bool {
    is_down(member.node) && !member.is_busy() && !member.gated && !member.node.skip && !member.signalled
}

impl<'a> Queue<'a> {
    /// A verdict for each member, those that are granted in the order of their turns.
    pub fn verdicts(&mut self) -> Vec<(&'a Member<'a>, Verdict)> {
        let mut verdicts = Vec::with_capacity(self.members.len());
        let mut line = Vec::new();
        let goals = [false, true].map(|gated| self.entry.goal(gated).map(|goal| goal.image.to_string()));
        for member in self.members {
            match self.obstacle(member, &goals[usize::from(member.gated)]) {
                Some(wait) => verdicts.push((member, Verdict::Wait(wait))),
                None => line.push(member),
            }
        }
        // Karpenter will replace a drifted node anyway. Members come in name order, which breaks ties.
        let begun: BTreeSet<_> = self
            .members
            .iter()
            .filter(|member| member.runs_target && !member.gated)
            .map(|member| self.domain(member))
            .collect();
        line.sort_by_key(|member| {
            let waiting_since = member.node.record().and_then(|record| record.waiting_since);
            (!is_other_outage(member), !begun.contains(self.domain(member)), member.drifted, waiting_since)
        });

        let mut domains: BTreeSet<_> = self
            .members
            .iter()
            .filter(|member| member.is_busy() && self.counts(member))
            .map(|member| self.domain(member))
            .collect();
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
                } else if is_control_plane(member.node) && self.control_planes_down.iter().any(|down| down != uid) {
                    Some(Wait::ControlPlane)
                } else if lane == Lane::Update && domains.iter().any(|domain| *domain != self.domain(member)) {
                    Some(Wait::OtherDomain)
                } else {
                    (cost > 0 && unavailable >= cap && free.peek().is_some()).then_some(Wait::BudgetUsed)
                };
                let verdict = wait
                    .map_or_else(|| free.next().map_or(Verdict::Wait(Wait::NoFreeSlot), Verdict::Grant), Verdict::Wait);
                if matches!(verdict, Verdict::Grant(_)) {
                    unavailable += cost;
                    canary_room -= usize::from(tries_target);
                    domains.extend((lane == Lane::Update).then(|| self.domain(member)));
                    self.control_planes_down.extend(is_control_plane(member.node).then(|| uid.clone()));
                }
                verdicts.push((member, verdict));
            }
        }
        verdicts
    }

    /// Without a `topologyKey` there is one domain; nodes that lack the label share one too.
    fn domain(&self, member: &Member<'a>) -> &'a str {
        self.settings.topology_key.as_ref().and_then(|key| member.node.labels.get(key)).unwrap_or_default()
    }

    /// As opposed to the last good image.
    pub fn aims_at_target(&self, member: &Member) -> bool {
        self.entry.goal(member.gated).map(Target::digest) == self.entry.target.as_ref().map(Target::digest)
    }

    /// What keeps a node out of the line, most important first.
    fn obstacle(&self, member: &Member, goal: &Option<String>) -> Option<Wait> {
        let (node, report) = (member.node, &member.node.ours.report);
        let aims_at_target = self.aims_at_target(member);
        let adopted = node.record().is_some_and(|record| record.pool_uid.as_ref() == Some(&self.entry.uid));
        Some(if member.is_busy() {
            Wait::Updating
        } else if member.contested {
            Wait::Contested
        } else if member.runs_target && aims_at_target {
            Wait::UpToDate
        } else if node.skip {
            Wait::Skipped
        } else if aims_at_target && self.ledger.has_failed(&node.id.uid) {
            Wait::Failed
        } else if let Some(hold) = self.entry.hold_on(member.gated) {
            Wait::Held(hold)
        } else if member.signalled {
            Wait::Signalled
        } else if !adopted || report.phase != Some(Phase::Staged) || report.desired_image != *goal {
            Wait::NotStaged
        } else if self.window_shut && !member.gated {
            Wait::OutsideWindow
        // When a window opens, the turn goes to the longest waiting, not to the first to notice.
        } else if !matches!(report.reason, Some(Reason::WaitingForSlot | Reason::OutsideWindow)) {
            report.reason.clone().map_or(Wait::NotStaged, Wait::Deferred)
        } else if member.backing_off {
            Wait::BackingOff
        } else {
            return None;
        })
    }

    /// Whether a node counts against `maxUnavailable`.
    fn counts(&self, member: &Member) -> bool {
        // One that has just been admitted may still hold its join slot, and is no outage for that.
        let only_joining = member.update().is_none()
            && member.slot.is_some_and(|slot| slot.lane == Lane::Join)
            && !is_down(member.node);
        let ours = member.is_busy() && !only_joining && (member.slot.is_some() || !member.signalled);
        !member.gated && !member.node.skip && (ours || (self.settings.count_other_outages && is_other_outage(member)))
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
