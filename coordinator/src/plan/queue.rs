//! The planner: for every node of a pool, a slot or the reason for waiting.

use bootc_shared::{
    owned::Field,
    report::{Phase, Reason},
    slot::{Lane, Slot},
    targets::{Entry, Hold},
};

use super::{entry::Draft, holders::Holder, ledger::Ledger, member::Member};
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
}

pub struct Queue<'a> {
    pub settings: &'a Settings,
    pub entry: &'a Entry,
    pub members: &'a [Member<'a>],
    pub slots: Vec<&'a Slot>,
    pub ledger: &'a Ledger,
}

impl Draft<'_> {
    /// `None` while we do not know the caps, or what the spec's latest edit means.
    pub(super) fn queue<'a>(
        &'a self,
        members: &'a [Member],
        holders: &[Holder<'a>],
        ledger: &'a Ledger,
    ) -> Option<Queue<'a>> {
        let settings = self.pool.settings.as_ref().ok().filter(|_| !self.pending)?;
        Some(Queue {
            settings,
            entry: self.entry.as_ref()?,
            members,
            slots: holders.iter().map(|holder| holder.slot).collect(),
            ledger,
        })
    }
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

/// Down for a reason that is not ours.
pub fn is_other_outage(member: &Member) -> bool {
    let down = !member.node.ready || member.node.ours.fields.is_on(Field::Cordon);
    down && !member.is_busy() && !member.gated && !member.node.skip && !member.signalled
}

impl<'a> Queue<'a> {
    /// A verdict for each member, those that are granted in the order of their turns.
    pub fn verdicts(&self) -> Vec<(&'a Member<'a>, Verdict)> {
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
        line.sort_by_key(|member| {
            (!is_other_outage(member), member.drifted, member.node.record().and_then(|record| record.waiting_since))
        });

        let mut unavailable = self.unavailable();
        for lane in [Lane::Update, Lane::Join] {
            let cap = cap(lane, self.settings, self.entry, self.members);
            // A holder counts even where its index is above a cap that has shrunk.
            let room = cap.saturating_sub(self.slots.iter().filter(|slot| slot.lane == lane).count());
            let names = (0..cap).map(|index| lane.slot_name(&self.entry.name, index));
            let mut free =
                names.filter(|name| self.slots.iter().all(|slot| slot.id.name != *name)).take(room).peekable();
            for &member in line.iter().filter(|member| Lane::of(member.gated) == lane) {
                let cost = usize::from(lane == Lane::Update && !self.counts(member));
                let verdict = match free.next_if(|_| cost == 0 || unavailable < cap) {
                    Some(name) => {
                        unavailable += cost;
                        Verdict::Grant(name)
                    }
                    None if free.peek().is_some() => Verdict::Wait(Wait::BudgetUsed),
                    None => Verdict::Wait(Wait::NoFreeSlot),
                };
                verdicts.push((member, verdict));
            }
        }
        verdicts
    }

    /// What keeps a node out of the line, most important first.
    fn obstacle(&self, member: &Member, goal: &Option<String>) -> Option<Wait> {
        let (node, report) = (member.node, &member.node.ours.report);
        let aims_at_target = self.entry.goal(member.gated) == self.entry.target.as_ref();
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
        } else if !adopted || report.phase != Some(Phase::Staged) || report.staged_image != *goal {
            Wait::NotStaged
        } else if report.reason != Some(Reason::WaitingForSlot) {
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
        let only_joining =
            member.update().is_none() && member.slot.is_some_and(|slot| slot.lane == Lane::Join) && member.node.ready;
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
