//! What each fault does to the cluster, when it can happen, and how it ends.

use bootc_model::{
    agent_pod::AgentPod,
    claim::{Claim, Expiry},
    names::{GATE_TAINT, TARGETS_CONFIG_MAP},
    owned::Field,
    pool::Pool,
    record::Gate,
    slot::Slot,
    stored::{Stored, Unreadable},
    targets::TargetsConfigMap,
};

use crate::{
    agent::Agent,
    cluster::Cluster,
    fault::{Fault, OnCoordinator, OnMachine, OnPool},
    host::Power,
    image::Image,
    machine::{Chore, taint},
    setup::MachineSetup,
};

fn damaged<T>() -> Stored<T> {
    Stored::Unreadable(Unreadable::Damaged("edited by hand".to_owned()))
}

impl Cluster {
    /// Whether `fault` can happen now, and would change anything.
    pub fn admits(&self, fault: Fault) -> bool {
        !self.suffers(fault)
            && match fault {
                Fault::Machine(index, fault) => self.machine_admits(index, fault),
                Fault::Coordinator(index, fault) => self.running_coordinators().any(|(running, it)| {
                    running == index
                        && match fault {
                            OnCoordinator::Write(_) => it.is_writing(),
                            OnCoordinator::Trickles => !it.is_writing() && !it.lagging.is_empty(),
                            _ => true,
                        }
                }),
                Fault::Pool(index, fault) => {
                    let pool = &self.pools[index];
                    self.api.pools.get(&pool.name).is_some_and(|pool| !pool.deleting)
                        && match fault {
                            OnPool::TagMoves(Image::UnitFails) if !self.setup().pools[index].checks_health() => false,
                            OnPool::TagMoves(Image::CrashesPods) if !self.setup().pods_serve => false,
                            OnPool::TagMoves(image) => image != pool.image,
                            OnPool::CapChanges(cap) => pool.caps.last() != Some(&cap),
                            _ => true,
                        }
                }
                Fault::Rival => true,
                Fault::Slowness => self.next_timer().is_some(),
                Fault::TargetsDeleted | Fault::TargetsDamaged => !self.api.targets.is_empty(),
            }
    }

    fn machine_admits(&self, index: usize, fault: OnMachine) -> bool {
        use OnMachine::*;
        let (machine, node) = (&self.machines[index], self.node(index));
        let (host, fields) = (&machine.host, &node.ours.fields);
        let any = |faults: &[OnMachine]| faults.iter().any(|fault| self.has_fault(index, *fault));
        let at_hand = host.is_up() && host.power == Power::On;
        match fault {
            AgentCrashes | AgentStops => machine.agent.is_some(),
            Write(_) => machine.agent.as_ref().is_some_and(|agent| agent.pending.is_some()),
            // The new Node would not show what is wrong with the old one.
            NodeRecreated => {
                at_hand
                    && !self
                        .active_faults
                        .iter()
                        .any(|(active, _)| matches!(active, Fault::Machine(on, _) if *on == index))
            }
            SlotDeleted => self.api.slots_of(node).next().is_some(),
            Uncordoned => fields.is_on(Field::Cordon),
            ProtectionRemoved => fields.are_on(machine.protection()),
            PodArrives => machine.pod.is_none(),
            RebootedByHand | KubeletStops => at_hand,
            RolledBackByHand => {
                at_hand && node.operation().is_none() && host.rollback().is_some_and(|back| !back.image.is_bad())
            }
            DiscardedByHand => at_hand && host.staged().is_some(),
            UnlockedByHand => at_hand && host.locked() && node.operation().is_none(),
            PowerFails => host.power != Power::Off,
            PodBlocks => machine.pod.as_ref().is_none_or(|pod| pod.do_not_disrupt.is_none()),
            ClaimUnreadable => machine.setup.karpenter,
            RecordDamaged => node.record().is_some(),
            // The same value as ours cannot be told from it, which P5 admits.
            Cordoned => {
                !fields.is_on(Field::Cordon) && node.record().is_some_and(|it| !it.owned.any_of(&[Field::Cordon]))
            }
            Skipped => !node.skip,
            // Outside a pool, only the agent's memory knows that the node was admitted.
            TaintedLate => {
                !node.ours.tainted
                    && node.record().is_some_and(|it| matches!(it.gate, Some(Gate::Admitted { .. })))
                    && !any(&[LeavesPool])
            }
            LeavesPool => !any(&[Contested, TaintedLate]),
            Contested => self.pools.len() > 1 && !any(&[LeavesPool]),
            Signalled | Disrupted => !any(&[Signalled, Disrupted, Expires]),
            Expires => machine.setup.karpenter && !any(&[Signalled, Disrupted]),
            ClockSteps(seconds) => (host.skew + seconds).abs() <= 3600,
            MachineReplaced | Retried | PullsFail | BootcHangs | BudgetRefuses | VolumeSticks => true,
        }
    }

    pub fn inject(&mut self, fault: Fault) {
        self.note("FAULT", || format!("{fault:?}"));
        self.faults += 1;
        self.active_faults.extend(fault.lasts().then_some((fault, self.now)));
        self.witness_fault(fault);
        self.switch(fault, true);
    }

    pub fn heal(&mut self, fault: Fault) {
        self.note("HEALED", || format!("{fault:?}"));
        self.active_faults.retain(|(active, _)| *active != fault);
        self.switch(fault, false);
    }

    fn switch(&mut self, fault: Fault, on: bool) {
        match fault {
            Fault::Machine(index, fault) => {
                self.befall_machine(index, fault, on);
                // Budgets are not watched.
                if fault != OnMachine::BudgetRefuses {
                    self.wake_agent(index);
                }
            }
            Fault::Coordinator(index, fault) => self.befall_coordinator(index, fault, on),
            Fault::Pool(index, fault) => self.befall_pool(index, fault, on),
            Fault::Rival if on => self.start_coordinator(1),
            Fault::Rival => {
                self.coordinators = [self.coordinators[1].take(), None];
                self.active_faults.retain(|(active, _)| !matches!(active, Fault::Coordinator(0, _)));
                for (active, _) in &mut self.active_faults {
                    if let Fault::Coordinator(index, _) = active {
                        *index = 0;
                    }
                }
            }
            Fault::Slowness => self.now = self.next_timer().unwrap_or(self.now),
            Fault::TargetsDeleted => self.api.remove::<TargetsConfigMap>(TARGETS_CONFIG_MAP),
            Fault::TargetsDamaged => {
                self.api.edit(TARGETS_CONFIG_MAP, |map: &mut TargetsConfigMap| map.targets = damaged())
            }
        }
        self.call_operator();
    }

    fn befall_machine(&mut self, index: usize, fault: OnMachine, on: bool) {
        use OnMachine::*;
        let (machine, now) = (self.machines[index].clone(), self.now);
        let (name, pool) = (&machine.name, machine.setup.pool);
        let set_taint = |cluster: &mut Self, key: &str| {
            cluster.edit_node(index, |node| {
                node.taints.retain(|taint| taint.key != key);
                node.taints.extend(on.then(|| taint(key)));
                node.ours.tainted = node.taints.iter().any(|taint| taint.is_gate());
            });
        };
        match fault {
            AgentCrashes => self.machine(index).agent = Some(Agent::default()),
            Write(fate) => self.act(index, fate),
            NodeRecreated => self.register(index),
            MachineReplaced => self.replace_machine(index),
            SlotDeleted => {
                let slots: Vec<_> = self.api.slots_of(self.node(index)).map(|slot| slot.id.name.clone()).collect();
                slots.iter().for_each(|slot| self.api.remove::<Slot>(slot));
            }
            Uncordoned => self.set_by_hand(index, Field::Cordon, false),
            // We may have cordoned it since someone else's cordon went.
            Cordoned if !on && !machine.witness.on_node.is_on(Field::Cordon) => {}
            Cordoned => self.set_by_hand(index, Field::Cordon, on),
            ProtectionRemoved => self.set_by_hand(index, machine.protection()[0], false),
            PodArrives => self.place_pod(index, machine.workload()),
            PodBlocks => {
                let mut pod = machine.workload();
                pod.do_not_disrupt = on.then(|| "true".to_owned()).or(pod.do_not_disrupt);
                self.place_pod(index, pod);
            }
            RebootedByHand => self.go_down(index, true),
            RolledBackByHand => {
                self.machine(index).host.model.queue_rollback();
                self.go_down(index, true);
            }
            DiscardedByHand => self.machine(index).host.model.discard(),
            UnlockedByHand => self.machine(index).host.model.set_lock(false),
            Retried => {
                let value = Some(self.faults.to_string());
                self.edit_node(index, |node| node.retry = value);
            }
            ClockSteps(seconds) => {
                self.machine(index).host.skew += seconds;
                let now = self.clock(index);
                let machine = self.machine(index);
                machine.witness.joined = now.min(machine.witness.joined);
                machine.agent.iter_mut().for_each(|agent| agent.memory.note_clock_step(now));
            }
            AgentStops => {
                self.api.edit(name, |pod: &mut AgentPod| pod.ready = !on);
                self.witness_absence(index);
                self.supervise_agent(index);
            }
            KubeletStops if on => self.fall_silent(index),
            KubeletStops => self.schedule(index, Chore::PostStatus, 1),
            PowerFails if on => self.go_down(index, false),
            PowerFails => self.schedule(index, Chore::ComeUp, 3),
            PullsFail | BootcHangs | BudgetRefuses | ClaimUnreadable => {}
            VolumeSticks => {
                let volume = on.then(|| bootc_model::node::Volume { name: "data".into(), mounted: false });
                self.edit_node(index, |node| node.volumes = Vec::from_iter(volume))
            }
            RecordDamaged => {
                self.machine(index).backup = if on { self.node(index).ours.record.clone() } else { Stored::Absent };
                self.edit_node(index, |node| node.ours.record = if on { damaged() } else { machine.backup.clone() });
            }
            Skipped => self.edit_node(index, |node| node.skip = on),
            TaintedLate => set_taint(self, GATE_TAINT),
            LeavesPool => self.edit_node(index, |node| node.labels = machine.labels((!on).then_some(pool))),
            Contested => {
                self.edit_node(index, |node| node.labels = machine.labels(if on { 0..=1 } else { pool..=pool }))
            }
            Disrupted | Expires if !on => self.replace_machine(index),
            Signalled | Disrupted if machine.setup.karpenter => set_taint(self, "karpenter.sh/disrupted"),
            Signalled | Disrupted => set_taint(self, "ToBeDeletedByClusterAutoscaler"),
            Expires => {
                self.api.edit(name, |claim: &mut Claim| (claim.expiry, claim.deleted_at) = (Expiry::At(now), Some(now)))
            }
        }
    }

    fn set_by_hand(&mut self, index: usize, field: Field, on: bool) {
        let value = on.then(|| "true".to_owned());
        self.machine(index).witness.on_node.set(field, value.clone());
        self.edit_node(index, |node| node.ours.fields.set(field, value));
        self.reschedule_pod(index);
    }

    fn befall_coordinator(&mut self, index: usize, fault: OnCoordinator, on: bool) {
        match fault {
            OnCoordinator::Crashes => self.start_coordinator(index),
            OnCoordinator::Succeeded(skew) => {
                self.start_coordinator(index);
                self.coordinator(index).skew = skew;
            }
            OnCoordinator::Write(fate) => self.write(index, fate),
            OnCoordinator::Trickles => self.coordinator(index).trickle(),
            OnCoordinator::WatchLags(kind) if on => self.coordinator(index).lagging.push(kind),
            OnCoordinator::WatchLags(kind) => self.coordinator(index).lagging.retain(|lagging| *lagging != kind),
            OnCoordinator::Freezes => self.coordinator(index).stick_to_plan(),
            OnCoordinator::RegistryLags => {}
        }
        if !on {
            self.wake_coordinators();
        }
    }

    pub fn befall_pool(&mut self, index: usize, fault: OnPool, on: bool) {
        let (name, digest) = (self.pools[index].name.clone(), Some(self.pools[index].image.digest().clone()));
        match fault {
            OnPool::TagMoves(image) => {
                self.pools[index].image = image;
                self.wake_coordinators();
            }
            OnPool::CapChanges(cap) => {
                self.pools[index].caps.push(cap);
                let edited: Pool =
                    serde_json::from_value(self.setup().pools[index].manifest(&name, cap)).expect("it parses");
                self.api.edit(&name, |pool: &mut Pool| {
                    (pool.settings, pool.generation) = (edited.settings, pool.generation + 1)
                });
            }
            OnPool::Retried => {
                let value = Some((self.faults + self.operator.remedies).to_string());
                self.api.edit(&name, |pool: &mut Pool| pool.retry = value);
            }
            OnPool::Rejected => self.api.edit(&name, |pool: &mut Pool| pool.rejected = Vec::from_iter(digest)),
            OnPool::Expedited => self.api.edit(&name, |pool: &mut Pool| pool.expedited = digest),
            OnPool::NodeJoins => {
                let like = self.machines[self.faults as usize % self.machines.len()].setup;
                self.add_machine(MachineSetup {
                    pool: index,
                    gated: true,
                    stubborn: None,
                    control_plane: false,
                    ..like
                });
            }
            OnPool::Deleted if self.api.pools.get(&name).is_some_and(|pool| pool.finalizers.is_empty()) => {
                self.api.remove::<Pool>(&name);
            }
            OnPool::Deleted => self.api.edit(&name, |pool: &mut Pool| pool.deleting = true),
            OnPool::Paused => {
                self.api.edit(&name, |pool: &mut Pool| (pool.paused, pool.paused_by_annotation) = (on, on))
            }
            OnPool::AlertFires => {}
        }
    }
}
