//! The loop around the agent's `decide`, with its read and its write as two moves.

use std::{sync::Arc, time::Duration};

use bootc_agent_rules::{
    Decision, Effect, Memory, Seen, decide,
    host::{AuthText, HostAction},
    needs_pods, recall, units_to_check,
};
use bootc_model::{
    budget::Budget,
    cause::Reason,
    claim::{Claim, Ownership},
    labels::Selector,
    names,
    node::{Node, Ours},
    object::Id,
    slot::SlotChange,
    stored::Stored,
    targets::Membership,
    time::after,
};
use jiff::Timestamp;

use crate::{
    api::id,
    cluster::{Cluster, Fate, skewed},
    fault::OnMachine,
    image::Image,
    machine::Chore,
    setup::Stubborn,
};

#[derive(Clone, Default, Hash)]
pub struct Agent {
    pub memory: Memory,
    pub pending: Option<Arc<Pending>>,
    /// When it reads again, in true time. A change makes that at once.
    pub wake: Option<Timestamp>,
}

/// What an agent has decided to do, with the versions that it read.
#[derive(Hash)]
pub struct Pending {
    pub node: Arc<Node>,
    claim: Option<Id>,
    pub deed: Deed,
}

#[derive(Hash)]
pub enum Deed {
    WriteNode(Box<Ours>),
    Do(Box<Effect>),
}

impl Deed {
    fn describe(&self) -> String {
        match self {
            Self::WriteNode(ours) => {
                let stage = ours
                    .record
                    .present()
                    .and_then(|record| record.operation.as_ref())
                    .map(|it| format!("{:?}", it.stage));
                let stage = stage.as_ref().and_then(|stage| stage.split(' ').next()).unwrap_or("at rest");
                let said = ours.report.phase.zip(ours.report.reason.as_ref());
                let said = said.map_or("nothing".to_owned(), |(phase, reason)| format!("{phase:?}/{reason}"));
                let gated = if ours.tainted { ", tainted" } else { "" };
                format!("says {said} ({stage}{gated}) {:?}", ours.fields)
            }
            Self::Do(action) => match &**action {
                Effect::Host(action) => action.to_string(),
                Effect::Slot(slot, change) => format!("{change:?} {}", slot.id.name),
                Effect::PatchClaim(patch) => format!("patches its claim: {}", patch["metadata"]["annotations"]),
                Effect::NoteWorkloads(..) => "notes its workloads".to_owned(),
                Effect::Evict(_) => "evicts".to_owned(),
                Effect::ReadFinalizeLog { .. } => "reads the journal".to_owned(),
            },
        }
    }
}

impl Cluster {
    /// Starts or ends the agent, according to whether it can run.
    pub fn supervise_agent(&mut self, index: usize) {
        let host = &self.machines[index].host;
        let runs = host.is_up() && host.booted().image.runs_pods() && !self.has_fault(index, OnMachine::AgentStops);
        let machine = self.machine(index);
        machine.agent = machine.agent.take().or(Some(Agent::default())).filter(|_| runs);
        self.wake_agent(index);
    }

    pub fn wake_agent(&mut self, index: usize) {
        if self.machines[index].agent.as_ref().is_some_and(|agent| agent.wake != Some(Timestamp::MIN)) {
            self.agent(index).wake = Some(Timestamp::MIN);
        }
    }

    fn agent(&mut self, index: usize) -> &mut Agent {
        self.machine(index).agent.as_mut().expect("only an agent that runs has moves")
    }

    pub fn decide(&mut self, index: usize) {
        let (node, seen) = (self.node(index).clone(), self.read(index));
        let (setup, now, skew) = (self.setup.0.clone(), self.clock(index), self.machines[index].host.skew);
        let reread = matches!(seen.ownership, Ownership::Unknown(_)).then(|| after(self.now, Duration::from_secs(30)));
        let agent = self.agent(index);
        agent.memory = recall(std::mem::take(&mut agent.memory), &seen, now);
        let decision = decide(&seen, &agent.memory, &setup.agent, now);
        let reads = decision.reads().cluster;
        let (deed, wake) = match decision {
            Decision::WriteNode(change) => (Some(Deed::WriteNode(Box::new(change.ours))), None),
            Decision::Run(effect) => (Some(Deed::Do(Box::new(effect))), None),
            Decision::Wait { until } => (None, until.map(|wake| skewed(wake, -skew)).into_iter().chain(reread).min()),
        };
        agent.wake = wake;
        let claim = seen.ownership.claim().map(|claim| claim.id.clone());
        let pending = deed.map(|deed| Arc::new(Pending { node, claim, deed }));
        agent.pending = pending.clone();
        self.witness_decision(index, pending.as_ref().map(|pending| &pending.deed), reads);
    }

    fn read(&self, index: usize) -> Seen {
        let (machine, node) = (&self.machines[index], Node::clone(self.node(index)));
        let targets = self.api.targets.get(names::TARGETS_CONFIG_MAP).map_or(Stored::Absent, |map| map.targets.clone());
        let pool = match targets.present().map(|targets| targets.membership(&node.labels)) {
            Some(Membership::Member(pool)) => Some(pool),
            _ => None,
        };
        let credentials = pool.and_then(|pool| self.api.copies.get(names::PULL_SECRETS)?.data.get(&pool.uid));
        let host = machine.host.view(self.has_fault(index, OnMachine::BootcHangs));
        let budget = || Budget {
            id: id("budget", "budget"),
            namespace: "default".into(),
            selector: Some(Selector::default()),
            needs_survivor: true,
            ..Budget::default()
        };
        let asks_budgets = pool.is_some_and(|pool| pool.alone || pool.policy.wait_for_budgets);
        let mut seen = Seen {
            ownership: match self.api.claim_of(&node) {
                None => Ownership::None,
                Some(_) if self.has_fault(index, OnMachine::ClaimUnreadable) => {
                    Ownership::Unknown("cannot read: 403".into())
                }
                Some(claim) => Ownership::Claim(Box::new(claim.clone())),
            },
            slots: self.api.slots_of(&node).cloned().collect(),
            credentials: credentials.map(|bytes| AuthText(String::from_utf8_lossy(&bytes.0).into_owned())),
            pods: needs_pods(node.operation(), &host).then(|| Vec::from_iter(machine.pod.clone())),
            budgets: Vec::from_iter((asks_budgets && self.budget_refuses(index)).then(budget)),
            jobs: Vec::new(),
            kept_volumes: Vec::new(),
            active_units: Vec::new(),
            rivals: None,
            host,
            targets,
            node,
        };
        if machine.host.booted().image != Image::UnitFails {
            seen.active_units = units_to_check(&seen).to_vec();
        }
        seen
    }

    fn budget_refuses(&self, index: usize) -> bool {
        self.machines[index].setup.stubborn == Some(Stubborn::Budget) || self.has_fault(index, OnMachine::BudgetRefuses)
    }

    pub fn act(&mut self, index: usize, fate: Fate) {
        let Some(pending) = self.agent(index).pending.take() else { return };
        let Pending { node, claim, deed } = &*pending;
        let (now, lands) = (self.clock(index), fate != Fate::Dropped);
        let landed = match deed {
            Deed::WriteNode(ours) => lands && self.write_node(index, node, ours),
            Deed::Do(action) => match &**action {
                Effect::Host(action) => self.act_on_host(index, action, fate),
                Effect::Slot(slot, change) => lands && self.api.change_slot(&slot.id, change.clone(), now).is_ok(),
                Effect::PatchClaim(patch) => {
                    lands && claim.as_ref().is_some_and(|claim| self.api.patch_claim(claim, patch).is_ok())
                }
                Effect::NoteWorkloads(slot, owners) => {
                    let all = slot.workloads.iter().cloned().chain(owners.iter().map(|it| self.baseline(it))).collect();
                    lands && self.api.change_slot(&slot.id, SlotChange::NoteWorkloads(all), now).is_ok()
                }
                Effect::Evict(_) => self.evict(index, node, fate),
                Effect::ReadFinalizeLog { .. } => {
                    self.agent(index).memory.finalize_log = Some(String::new());
                    true
                }
            },
        };
        self.note(&node.id.name, || format!("{}{}", deed.describe(), if landed { "" } else { ": refused" }));
        self.witness_marks(index);
        self.wake_agent(index);
    }

    fn write_node(&mut self, index: usize, seen: &Node, ours: &Ours) -> bool {
        let written = self.api.patch(&seen.id, |node: &mut Node| {
            node.taints.retain(|taint| ours.tainted || !taint.is_gate());
            node.ours = ours.clone();
        });
        let Ok(written) = written else { return false };
        self.witness_node_write(index, seen, &written);
        self.reschedule_pod(index);
        if seen.ours.tainted && !ours.tainted {
            self.api.edit(&seen.id.name, |claim: &mut Claim| claim.initialized = true);
        }
        if ours.report.reason == Some(Reason::WaitingForHook) {
            self.schedule(index, Chore::AnswerHook, 1);
        }
        true
    }

    fn act_on_host(&mut self, index: usize, action: &HostAction, fate: Fate) -> bool {
        let outcome = if fate == Fate::Dropped { Err("it failed") } else { self.machine(index).host.perform(action) };
        match (action, outcome) {
            (HostAction::Pull { .. }, Ok(())) => self.schedule(index, Chore::EndPull, 2),
            (HostAction::Reboot { .. }, Ok(())) => self.schedule(index, Chore::GoDown, 1),
            (HostAction::Disarm, Ok(())) => _ = self.machine(index).chores.remove(&Chore::Watchdog),
            (HostAction::ClearPull, Ok(())) => _ = self.machine(index).chores.remove(&Chore::EndPull),
            _ => {}
        }
        let told = if fate == Fate::Unacknowledged { Err("it timed out") } else { outcome };
        let (setup, now) = (self.setup.0.clone(), self.clock(index));
        self.agent(index).memory.note_host_action(action, told.map_err(str::to_owned), &setup.agent, now);
        outcome.is_ok()
    }

    fn evict(&mut self, index: usize, seen: &Node, fate: Fate) -> bool {
        let refused = self.budget_refuses(index);
        let evicts = !refused && fate != Fate::Dropped;
        if evicts && let Some(pod) = &mut self.machine(index).pod {
            pod.terminating = true;
            self.schedule(index, Chore::EndPod, 1);
        }
        let reason =
            if refused { Some(Reason::PdbBlocked) } else { (fate != Fate::Normal).then_some(Reason::Evicting) };
        let answer = reason.map_or(Ok(()), |reason| Err(reason.because("It was refused.")));
        let (pod, now) = (self.machines[index].workload(), self.clock(index));
        self.agent(index).memory.evictions.note(seen, std::slice::from_ref(&pod), &[(&pod, answer)], now);
        evicts
    }
}
