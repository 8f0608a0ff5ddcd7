//! A machine, and what happens on it without the agent: pulls, boots, the kubelet and its pods.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bootc_agent_rules::host::Arming;
use bootc_model::{
    agent_pod::AgentPod,
    claim::Claim,
    image::digest_in,
    labels::Labels,
    names::GATE_TAINT,
    node::{ClaimRef, Node, Ours, Taint},
    owned::Field,
    pod::{Controller, Pod},
    record::Record,
    report::Report,
    stored::Stored,
    subject::Subject,
    time::after,
};
use jiff::Timestamp;

use crate::{
    agent::Agent,
    api::id,
    cluster::{Cluster, skewed},
    fault::{Fault, OnMachine},
    host::{Host, Power},
    image::Image,
    promises::MachineWitness,
    setup::{CONDITION, CONTROL_PLANE, MachineSetup, Stubborn, ZONE, pool_name},
    workload,
};

/// How long a silent node stays Ready.
const GRACE: Duration = Duration::from_secs(40);

#[derive(Clone, Hash)]
pub struct Machine {
    pub setup: MachineSetup,
    /// Its Node's, and its claim's.
    pub name: String,
    pub host: Host,
    pub agent: Option<Agent>,
    /// Its one workload, if that is here.
    pub pod: Option<Pod>,
    pub chores: BTreeMap<Chore, Timestamp>,
    /// The record as it was before someone damaged it.
    pub backup: Stored<Record>,
    pub witness: MachineWitness,
    /// How many Nodes have had its name, and how many slots.
    pub nodes: u32,
    pub slots: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Chore {
    EndPull,
    GoDown,
    ComeUp,
    PostStatus,
    StartPod,
    EndPod,
    AnswerHook,
    Watchdog,
    WriteOff,
}

impl Machine {
    pub fn index(name: &str) -> usize {
        name[1..].parse().expect("a name is `n` and a number")
    }

    pub fn protection(&self) -> &'static [Field] {
        if self.setup.karpenter { Field::KARPENTER } else { Field::CLUSTER_AUTOSCALER }
    }

    /// `pools` are those that select it.
    pub fn labels(&self, pools: impl IntoIterator<Item = usize>) -> Labels {
        let role = self.setup.control_plane.then(|| (CONTROL_PLANE.to_owned(), String::new()));
        let pools = pools.into_iter().map(|pool| (pool_name(pool), "yes".to_owned()));
        pools.chain(role).chain([(ZONE.to_owned(), self.setup.zone.to_string())]).collect()
    }

    pub fn workload(&self) -> Pod {
        let blocking = self.setup.stubborn == Some(Stubborn::BlockingPod);
        let do_not_disrupt = blocking.then(|| "true".to_owned());
        let controller = match self.setup.stubborn {
            Some(Stubborn::BarePod) => Controller::None,
            _ => Controller::Other(workload::of_pool(self.setup.pool)),
        };
        Pod { id: id("web", "web"), namespace: "default".into(), do_not_disrupt, controller, ..Pod::default() }
    }
}

pub fn taint(key: &str) -> Taint {
    Taint { key: key.to_owned(), effect: "NoSchedule".into(), ..Taint::default() }
}

impl Cluster {
    pub fn node(&self, index: usize) -> &Arc<Node> {
        &self.api.nodes[&self.machines[index].name]
    }

    pub fn edit_node(&mut self, index: usize, change: impl FnOnce(&mut Node)) {
        self.api.edit(&self.machines[index].name, change);
    }

    pub fn has_fault(&self, index: usize, fault: OnMachine) -> bool {
        self.suffers(Fault::Machine(index, fault))
    }

    /// The time by the machine's own clock.
    pub fn clock(&self, index: usize) -> Timestamp {
        skewed(self.now, self.machines[index].host.skew)
    }

    /// Has `chore` done after so many of the machine's paces, unless it is due already.
    pub fn schedule(&mut self, index: usize, chore: Chore, paces: u64) {
        self.schedule_in(index, chore, Duration::from_secs(paces * self.machines[index].setup.pace));
    }

    fn schedule_in(&mut self, index: usize, chore: Chore, wait: Duration) {
        let due = after(self.now, wait);
        self.machine(index).chores.entry(chore).and_modify(|at| *at = due.min(*at)).or_insert(due);
    }

    pub fn add_machine(&mut self, setup: MachineSetup) {
        let index = self.machines.len();
        self.machines.push(Arc::new(Machine {
            setup,
            name: format!("n{index}"),
            host: Host::new(self.now),
            agent: None,
            pod: None,
            chores: BTreeMap::new(),
            backup: Stored::Absent,
            witness: MachineWitness::default(),
            nodes: 0,
            slots: 0,
        }));
        self.register(index);
    }

    /// The machine is terminated, and a fresh one joins at the gate under its name.
    pub fn replace_machine(&mut self, index: usize) {
        self.active_faults.retain(|(active, _)| !matches!(active, Fault::Machine(on, _) if *on == index));
        let now = self.now;
        let machine = self.machine(index);
        (machine.host, machine.agent, machine.chores) = (Host::new(now), None, BTreeMap::new());
        machine.setup.gated = machine.setup.stubborn.is_none();
        self.register(index);
    }

    /// The kubelet makes a new Node, in place of any that has its name.
    pub fn register(&mut self, index: usize) {
        let joined = self.clock(index);
        let machine = self.machine(index);
        machine.nodes += 1;
        machine.pod = Some(machine.workload());
        machine.witness = MachineWitness::new(machine, joined);
        let machine = self.machines[index].clone();
        let (name, setup) = (&machine.name, machine.setup);
        let id = id(name, &format!("{name}.{}", machine.nodes));
        self.api.remove::<Node>(name);
        self.api.remove::<Claim>(name);
        self.api.remove::<AgentPod>(name);
        if setup.karpenter {
            let fields = machine.witness.on_claim.clone();
            self.api
                .create(Claim {
                    id: id.clone(),
                    registered: true,
                    starts_gated: setup.gated,
                    fields,
                    ..Claim::default()
                })
                .ok();
        }
        let node = Node {
            labels: machine.labels([setup.pool]),
            taints: Vec::from_iter(setup.gated.then(|| taint(GATE_TAINT))),
            claim: setup.karpenter.then(|| ClaimRef { name: name.clone(), uid: id.uid.clone() }),
            skip: setup.stubborn == Some(Stubborn::Skipped),
            ours: Ours { tainted: setup.gated, fields: machine.witness.on_node.clone(), ..Ours::default() },
            id: id.clone(),
            ..Node::default()
        };
        let node = self.with_status(index, node);
        self.api.create(node).ok();
        self.api.create(AgentPod { id, node: name.clone(), ready: !self.has_fault(index, OnMachine::AgentStops) }).ok();
        self.witness_absence(index);
        self.start_pod(index);
        self.supervise_agent(index);
    }

    fn with_status(&self, index: usize, mut node: Node) -> Node {
        let host = &self.machines[index].host;
        let posts = host.is_up() && host.booted().image.runs_pods() && !self.has_fault(index, OnMachine::KubeletStops);
        node.ready = posts && host.booted().image != Image::NeverReady;
        if posts {
            (node.boot_id, node.heartbeat) = (host.boot_id(), host.started());
            let broken = if host.booted().image == Image::UnitFails { "True" } else { "False" };
            node.conditions = [(CONDITION, broken)].into_iter().collect();
        }
        node
    }

    /// The Node says NotReady only after a while, so a quick reboot never shows.
    pub fn fall_silent(&mut self, index: usize) {
        self.machine(index).chores.remove(&Chore::PostStatus);
        self.schedule_in(index, Chore::PostStatus, GRACE);
    }

    pub fn go_down(&mut self, index: usize, clean: bool) {
        self.witness_shutdown(index, clean);
        let machine = self.machine(index);
        if machine.host.power != Power::Booting {
            machine.host.go_down(clean);
        }
        machine.chores.retain(|chore, _| matches!(chore, Chore::WriteOff | Chore::EndPod | Chore::AnswerHook));
        self.fall_silent(index);
        self.start_pod(index);
        self.supervise_agent(index);
        if clean {
            self.schedule(index, Chore::ComeUp, 3);
        }
    }

    fn come_up(&mut self, index: usize) {
        let now = self.clock(index);
        let machine = self.machine(index);
        machine.host.come_up(now);
        machine.chores.remove(&Chore::WriteOff);
        let (image, pool) = (machine.host.booted().image, machine.setup.pool);
        let timeout = self.setup().pools[pool].spec["rollout"]["rebootTimeoutSeconds"].as_u64().unwrap_or(1200);
        if image != Image::NoBoot && self.machines[index].host.is_watched(timeout as u32) {
            self.schedule_in(index, Chore::Watchdog, Duration::from_secs(timeout));
        }
        // With no timeout nothing gives up on a bad image, and a node that falls back onto one is never Ready again.
        let fell_back = self.node(index).operation().is_some_and(|update| update.from == *image.digest());
        if !image.runs_pods() || (image.fails_verification() && (timeout == 0 || fell_back)) {
            self.schedule_in(index, Chore::WriteOff, self.setup().write_off);
        }
        if image.runs_pods() {
            self.schedule(index, Chore::PostStatus, 1);
            self.start_pod(index);
        }
        self.supervise_agent(index);
    }

    pub fn do_chore(&mut self, index: usize, chore: Chore) {
        self.machine(index).chores.remove(&chore);
        match chore {
            Chore::EndPull => {
                let fails = self.has_fault(index, OnMachine::PullsFail);
                self.machine(index).host.model.end_pull(fails.then_some("no space left on device"));
            }
            Chore::GoDown => self.go_down(index, true),
            Chore::ComeUp => self.come_up(index),
            Chore::PostStatus => {
                let posted = self.with_status(index, Node::clone(self.node(index)));
                self.edit_node(index, |node| *node = posted);
                self.witness_absence(index);
            }
            Chore::StartPod => self.start_pod(index),
            Chore::EndPod => {
                self.machine(index).pod.take_if(|pod| pod.terminating);
                self.reschedule_pod(index);
            }
            Chore::AnswerHook => self.edit_node(index, |node| {
                let Report { subject, desired_image, .. } = node.ours.report.clone();
                if let Some((Subject::Hook { name }, digest)) = subject.zip(desired_image.and_then(|it| digest_in(&it)))
                {
                    node.ours.hooks.insert(name, digest);
                }
            }),
            Chore::Watchdog => {
                let host = &mut self.machine(index).host;
                if host.model.state.watchdog.armed.as_ref().is_some_and(|armed| *armed != Arming::spent())
                    && host.power == Power::On
                {
                    host.model.queue_rollback();
                    (host.model.state.watchdog.armed, host.power) = (Some(Arming::spent()), Power::Stopping);
                    self.schedule(index, Chore::GoDown, 1);
                }
            }
            Chore::WriteOff => self.replace_machine(index),
        }
        let (name, host) = (self.machines[index].name.clone(), &self.machines[index].host);
        let (power, image, ready) = (host.power, host.booted().image, self.node(index).ready);
        self.note(name, || format!("{chore:?} ({power:?}, on {image:?}, Ready: {ready})"));
        self.wake_agent(index);
    }

    /// The workload comes back as soon as the node lets it.
    pub fn reschedule_pod(&mut self, index: usize) {
        let node = self.node(index);
        let shut = node.ours.fields.is_on(Field::Cordon) || (node.ours.tainted && node.operation().is_some());
        if self.machines[index].pod.is_none() && !shut {
            self.place_pod(index, self.machines[index].workload());
        }
    }

    pub fn place_pod(&mut self, index: usize, pod: Pod) {
        self.machine(index).pod = Some(pod);
        if self.setup().pods_serve {
            self.schedule(index, Chore::StartPod, 2);
        }
    }
}
