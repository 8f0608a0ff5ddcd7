//! What an agent may do to its node.

use bootc_agent_rules::{
    Effect, Freshness,
    host::{HostAction, UpdateTimer},
};
use bootc_model::{
    entry::{Entry, Hold, Retreat},
    image::Target,
    node::{Node, Ours},
    operation::{Operation, Stage},
    owned::{Field, Fields},
    pod::Controller,
    record::Gate,
    report::Phase,
    slot::{Lane, Outcome, SlotChange},
};

use super::Promise::{self, *};
use crate::{
    agent::Deed,
    cluster::Cluster,
    fault::OnMachine,
    host::Power,
    image::Image,
    setup::{PoolSetup, seconds},
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Disruption {
    /// The drain begins, with a cordon unless someone else has set one.
    Cordon,
    Eviction,
    Commit,
    Reboot,
}

fn is_committed(update: Option<&Operation>) -> bool {
    update.is_some_and(|update| match update.stage {
        Stage::Protecting | Stage::Draining => false,
        Stage::Restoring { outcome, .. } => outcome == Outcome::Updated,
        Stage::Committed { .. } | Stage::RollingBack { .. } | Stage::Broken { .. } => true,
    })
}

fn disruption(node: &Node, deed: &Deed) -> Option<Disruption> {
    let drains =
        |ours: &Ours| ours.operation().is_some_and(|it| it.stage == Stage::Draining && it.lane == Lane::Update);
    let commits = |ours: &Ours| ours.operation().is_some_and(|it| matches!(it.stage, Stage::Committed { .. }));
    match deed {
        Deed::WriteNode(ours) if commits(ours) && !is_committed(node.operation()) => Some(Disruption::Commit),
        Deed::WriteNode(ours) => {
            let cordons = ours.fields.is_on(Field::Cordon) && !node.ours.fields.is_on(Field::Cordon);
            (cordons || (drains(ours) && !drains(&node.ours))).then_some(Disruption::Cordon)
        }
        Deed::Do(action) => match **action {
            Effect::Evict(_) => Some(Disruption::Eviction),
            Effect::Host(HostAction::Unlock { .. } | HostAction::RollBack { .. } | HostAction::Reboot { .. }) => {
                Some(Disruption::Reboot)
            }
            _ => None,
        },
    }
}

fn least_freshness(node: &Node, deed: &Deed) -> Freshness {
    let action = if let Deed::Do(action) = deed { Some(&**action) } else { None };
    match (action, disruption(node, deed)) {
        (Some(Effect::Host(HostAction::Unlock { .. })), _) => Freshness::Read,
        (Some(Effect::Host(HostAction::Reboot { .. })), _) | (_, Some(Disruption::Commit)) => {
            Freshness::ReadWithRecentPods
        }
        (Some(Effect::Slot(_, SlotChange::Fence)), _) | (_, Some(Disruption::Eviction | Disruption::Reboot)) => {
            Freshness::ReadWithPods
        }
        (_, Some(Disruption::Cordon)) => Freshness::ReadWithCachedPods,
        (_, None) => Freshness::Carried,
    }
}

fn is(target: &Option<Target>, image: Image) -> bool {
    target.as_ref().is_some_and(|target| target.digest() == image.digest())
}

fn is_paused_on_good(entry: &Entry) -> bool {
    entry.hold == Some(Hold::Paused) && entry.last_good == entry.target
}

/// Whether the entry lets a node start on `image`.
fn allows(entry: &Entry, node: &Node, image: Image, gated: bool) -> bool {
    let listed = entry.retreating.is_empty() || entry.retreating.contains(&node.id.uid);
    let goes_back = entry.hold.is_some() && (gated || (entry.retreat == Some(Retreat::Active) && listed));
    (is(&entry.target, image) && matches!(entry.hold, None | Some(Hold::Canary)))
        || (is(&entry.last_good, image) && goes_back)
}

impl Cluster {
    /// `deed` is what the agent has just decided on; `None` if it has nothing to do. `reads` is how
    /// recent the real loop would make its reads for that.
    pub fn witness_decision(&mut self, index: usize, deed: Option<&Deed>, reads: Freshness) {
        let node = self.node(index).clone();
        let mut faults = Vec::new();
        match deed {
            None => self.judge_rest(index, &node, &mut faults),
            Some(deed) => {
                if let Some(disruption) = disruption(&node, deed) {
                    self.judge_disruption(index, &node, disruption, &mut faults);
                }
                faults.push((P1, reads >= least_freshness(&node, deed), "it would act on old reads"));
                let host = &self.machines[index].host;
                let stages = matches!(deed, Deed::Do(it) if matches!(**it, Effect::Host(HostAction::Pull { .. })));
                faults.push((
                    P7,
                    !stages || host.model.state.update_timer == UpdateTimer::Held,
                    "it stages while bootc's timer is free",
                ));
                if let Deed::WriteNode(ours) = deed {
                    self.judge_write(index, &node, ours, &mut faults);
                    faults.push((
                        P6,
                        ours.tainted == node.ours.tainted || reads >= Freshness::Read,
                        "it would lift the taint on old reads",
                    ));
                }
            }
        }
        if let Some((promise, _, what)) = faults.into_iter().find(|(_, holds, _)| !holds) {
            let doing = deed.and_then(|deed| disruption(&node, deed)).map(|it| format!(", at its {it:?}"));
            self.require(promise, false, || format!("{}{}: {what}", node.id.name, doing.unwrap_or_default()));
        }
    }

    fn pool_of(&self, node: &Node) -> Option<(&PoolSetup, Option<&Entry>)> {
        let name = node.record()?.pool_uid.as_ref()?;
        Some((&self.setup().pools[self.pool_index(name)], self.api.entry(name)))
    }

    fn is_signalled(&self, index: usize) -> bool {
        [OnMachine::Signalled, OnMachine::Disrupted, OnMachine::Expires].into_iter().any(|it| self.has_fault(index, it))
    }

    fn judge_rest(&self, index: usize, node: &Node, checks: &mut Checks) {
        let (machine, host) = (&self.machines[index], &self.machines[index].host);
        let able = machine.agent.as_ref().is_some_and(|agent| agent.memory.host_retry.is_none())
            && ![OnMachine::BootcHangs, OnMachine::RecordDamaged].into_iter().any(|it| self.has_fault(index, it));
        let exposed = host.staged().is_some() && !host.locked() && node.operation().is_none();
        checks.push((P7, !(able && exposed), "the agent rests while its staged image is unlocked"));
        let overdue =
            node.operation().is_none() && node.ours.fields != machine.witness.on_node && !self.soaks(index, node);
        let informed = self.api.targets.values().any(|map| map.targets.present().is_some());
        checks.push((P5, !(able && informed && overdue), "the agent rests protected, and is no canary"));
    }

    /// Whether the node runs a target that is on trial.
    fn soaks(&self, index: usize, node: &Node) -> bool {
        let entry = self.pool_of(node).and_then(|(_, entry)| entry);
        let member = ![OnMachine::LeavesPool, OnMachine::Contested].into_iter().any(|it| self.has_fault(index, it));
        let booted = self.machines[index].host.booted().image;
        member && !node.skip && entry.is_some_and(|entry| entry.on_trial && is(&entry.target, booted))
    }

    /// Whether the node's fields are as others left them, but for the protection that a canary may keep.
    pub(super) fn is_given_back(&self, index: usize, node: &Node) -> bool {
        let updated = node.record().and_then(|it| it.ended.as_ref()).is_some_and(|it| it.outcome == Outcome::Updated);
        let canary = updated && self.setup().pools.iter().any(|pool| !pool.spec["rollout"]["canary"].is_null());
        node.ours.undone(if canary { Field::PROTECTION } else { &[] }).fields == self.machines[index].witness.on_node
    }

    fn judge_disruption(&self, index: usize, node: &Node, disruption: Disruption, checks: &mut Checks) {
        let machine = &self.machines[index];
        let (Some(update), Some((pool, entry))) = (node.operation(), self.pool_of(node)) else {
            return checks.push((P1, false, "no update is on record"));
        };
        let (committed, gated) = (is_committed(Some(update)), machine.witness.at_gate);
        let mut held = self.api.slots_of(node).filter(|slot| slot.renewed.is_some() && slot.outcome.is_none());
        let confirmed = held.any(|slot| {
            slot.image.as_ref() == Some(&update.image)
                && (slot.lane == Lane::Update || gated)
                && (slot.fenced || disruption != Disruption::Commit)
        });
        let protected = node.ours.fields.are_on(machine.protection())
            && self.api.claim_of(node).is_none_or(|claim| claim.fields.are_on(Field::KARPENTER));
        checks.extend([
            (P1, committed || confirmed, "it has no accepted slot for this image and lane, or has not fenced it"),
            (P1, committed || disruption != Disruption::Reboot, "it has not committed"),
            (P4, protected, "it is not protected from its autoscaler"),
            (P4, !self.is_signalled(index), "an autoscaler is taking it"),
        ]);

        let (image, spec) = (Image::of(&update.image.digest), &pool.spec);
        let running = machine.pod.as_ref().filter(|pod| !pod.terminating);
        let spares = spec["drain"]["mode"] != "Skip" && spec["drain"]["onTimeout"] != "Force";
        let bare = spares && running.is_some_and(|pod| pod.controller == Controller::None);
        let unnoted = running.is_some_and(|pod| pod.ready && pod.controller != Controller::None)
            && seconds(&spec["rollout"]["recoveryTimeout"]) != Some(0)
            && self.api.slots_of(node).all(|slot| slot.workloads.is_empty());
        let blocked = machine.pod.as_ref().is_some_and(|pod| pod.do_not_disrupt.is_some() && !pod.terminating);
        checks.extend([
            (
                P11,
                !bare || committed || (gated && disruption != Disruption::Eviction),
                "it has a pod that nothing would bring back",
            ),
            (
                P12,
                disruption != Disruption::Eviction || committed || gated || !unnoted,
                "it has not noted the pod's workload",
            ),
            (
                P13,
                committed || !entry.is_some_and(|it| it.hold == Some(Hold::Halted) && is(&it.target, image)),
                "the image is halted",
            ),
            (Policy, !blocked, "a pod says not to disrupt it"),
            (Policy, committed || !node.skip, "it is skipped"),
            (
                P13,
                committed
                    || !entry
                        .is_some_and(|it| is_paused_on_good(it) && is(&it.previous_good, machine.host.booted().image)),
                "the image is paused, and it runs a good one",
            ),
            (
                Policy,
                committed || entry.is_some_and(|entry| allows(entry, node, image, gated)),
                "the pool holds that image back",
            ),
        ]);
        if disruption == Disruption::Cordon && !committed {
            let hour = self.clock(index).to_zoned(jiff::tz::TimeZone::UTC).hour();
            let open =
                pool.window.is_none_or(|(start, end)| (hour - start).rem_euclid(24) < (end - start).rem_euclid(24));
            let expedited = entry.is_some_and(|entry| entry.expedited.as_ref() == Some(image.digest()));
            checks.push((Policy, open || expedited, "the window is shut"));
            checks.push((Policy, answered(node, &spec["hooks"]["beforeDrain"], image), "its hook has not answered"));
        }
        if matches!(disruption, Disruption::Commit | Disruption::Reboot) && !gated {
            let forced = spec["drain"]["onTimeout"] == "Force" && update.forced;
            let empty = (machine.pod.is_none() && node.volumes.is_empty()) || spec["drain"]["mode"] == "Skip" || forced;
            checks.push((Policy, node.ours.fields.is_on(Field::Cordon) && empty, "it is not cordoned and empty"));
        }
        if disruption == Disruption::Commit {
            let next = if update.by_rollback { machine.host.rollback() } else { machine.host.staged() };
            let staged = next.filter(|staged| staged.image == image);
            let signed = staged.is_some_and(|staged| staged.signed || spec["image"]["requireSignature"] != true);
            let excess = self.pools.iter().any(|pool| {
                self.api.slots_of(node).any(|slot| update.id.is_of(slot) && pool.witness.excess.contains(&slot.id.uid))
            });
            checks.extend([
                (Policy, machine.host.power == Power::On, "its host is shutting down already"),
                (Policy, signed, "the image is not staged as the pool asks"),
                (P8, machine.witness.tried != Some(image), "it has failed on this image, and nobody asked for a retry"),
                (P8, !excess, "its slot was granted after maxFailures nodes had failed"),
            ]);
        }
    }

    fn judge_write(&self, index: usize, node: &Node, ours: &Ours, checks: &mut Checks) {
        let (machine, host) = (&self.machines[index], &self.machines[index].host);
        let (before, after) = (node.operation(), ours.operation());
        let ready = node.ready && node.boot_id == host.boot_id();
        let pool = ours.record.present().and_then(|record| record.pool_uid.as_deref());

        if node.ours.tainted && !ours.tainted {
            let selecting = self.pools.iter().filter(|pool| node.labels.get(&pool.name).is_some());
            let mut entries = selecting.filter_map(|pool| self.api.entry(&pool.name));
            let accepted = entries.any(|entry| {
                let runs = |target: &Option<Target>| is(target, host.booted().image);
                let join = &self.setup().pools[self.pool_index(&entry.name)].spec["join"];
                // The agent counts from the whole second.
                let waited = self.clock(index).duration_since(machine.witness.joined).as_secs() + 1;
                (join["onTimeout"] == "Admit" && Some(waited) >= seconds(&join["timeout"]))
                    || (runs(&entry.target) && entry.hold != Some(Hold::Halted))
                    || (runs(&entry.last_good) && entry.hold.is_some())
                    || (runs(&entry.previous_good) && is_paused_on_good(entry))
            });
            // A node outside every pool has no record of its admission.
            let forgotten = node.record().is_none_or(|record| !matches!(record.gate, Some(Gate::Admitted { .. })));
            checks.extend([
                (
                    P6,
                    machine.witness.at_gate || (forgotten && self.api.pools.len() < self.pools.len()),
                    "it lifts a taint that it did not join with",
                ),
                (P6, accepted, "it lifts the taint on an image that is not accepted"),
                (P6, node.ready, "it lifts the taint before it is Ready"),
            ]);
        }
        let lifts =
            machine.protection().iter().any(|field| node.ours.fields.is_on(*field) && !ours.fields.is_on(*field));
        let cordoned = ours.fields.is_on(Field::Cordon) && !machine.witness.on_node.is_on(Field::Cordon);
        let rescued = ours.report.phase == Some(Phase::Failed);
        checks.push((
            P4,
            !lifts || rescued || !(cordoned || after.is_some()),
            "it lifts its protection before it is restored",
        ));
        let verified = ours.report.phase == Some(Phase::UpToDate) && !self.has_fault(index, OnMachine::BootcHangs);
        let updated = ours.record.present().and_then(|it| Some(it.ended.as_ref()?.outcome)) == Some(Outcome::Updated);
        checks.push((P4, !(lifts && verified && updated && self.soaks(index, node)), "a canary lifts its protection"));

        let Some(before) =
            before.filter(|before| is_committed(Some(before)) && !matches!(before.stage, Stage::Restoring { .. }))
        else {
            return;
        };
        let outcome = match after.map(|after| &after.stage) {
            Some(Stage::Restoring { outcome, .. }) => Some(*outcome),
            Some(_) => None,
            None => ours.record.present().and_then(|record| Some(record.ended.as_ref()?.outcome)),
        };
        let image = Image::of(&before.to);
        match outcome {
            Some(Outcome::Declined) => {
                checks.push((P1, host.staged().is_none_or(|it| it.image != image), "it takes a commit back"))
            }
            Some(Outcome::Updated) => {
                let spec = pool.map(|pool| &self.setup().pools[self.pool_index(pool)].spec);
                let posted = ready && node.heartbeat == host.started();
                checks.extend([
                    (
                        Policy,
                        host.booted().image == image && !image.fails_verification(),
                        "it is verified on the wrong image, or a bad one",
                    ),
                    (Policy, posted, "it is verified on a Ready from before its reboot"),
                    (
                        Policy,
                        spec.is_none_or(|spec| answered(node, &spec["hooks"]["afterBoot"], image)),
                        "its hook has not answered",
                    ),
                ]);
            }
            Some(Outcome::Failed) | None => {}
        }
    }

    pub fn witness_node_write(&mut self, index: usize, before: &Node, after: &Node) {
        if before.ours.tainted && !after.ours.tainted {
            self.machine(index).witness.at_gate = false;
        }
    }

    /// After any write of ours: others' values stand, and all of them are back once no update is on record.
    pub fn witness_marks(&mut self, index: usize) {
        let (node, witness) = (self.node(index).clone(), &self.machines[index].witness);
        let kept =
            |theirs: &Fields, now: &Fields| Field::ALL.iter().all(|field| !theirs.is_on(*field) || now.is_on(*field));
        let at_rest = node.operation().is_none() && !self.has_fault(index, OnMachine::RecordDamaged);
        let on_node = kept(&witness.on_node, &node.ours.fields) && (!at_rest || self.is_given_back(index, &node));
        let on_claim = self.api.claim_of(&node).is_none_or(|claim| {
            kept(&witness.on_claim, &claim.fields)
                && (claim.record.present().is_some() || witness.on_claim == claim.fields)
        });
        let theirs = witness.on_node.clone();
        self.require(P5, on_node, || {
            format!("{} has {:?}, where others had set {theirs:?}", node.id.name, node.ours.fields)
        });
        self.require(P5, on_claim, || {
            format!("the claim of {} does not have the values that others set", node.id.name)
        });
    }

    pub fn witness_shutdown(&mut self, index: usize, clean: bool) {
        let (node, host) = (self.node(index).clone(), &self.machines[index].host);
        let applies = host.staged().filter(|_| clean && !host.locked()).map(|staged| staged.image);
        let Some((image, update)) = applies.filter(|image| image.fails_verification()).zip(node.operation()) else {
            return;
        };
        let (pool, excused) = (self.pool_index(&update.pool), self.is_signalled(index));
        if self.pools[pool].witness.target == Some(image)
            && self
                .api
                .entry(&update.pool)
                .is_some_and(|it| it.retry == self.api.pools.get(&update.pool).and_then(|pool| pool.retry.clone()))
        {
            let member = ![OnMachine::LeavesPool, OnMachine::Contested].into_iter().any(|it| self.has_fault(index, it));
            self.machine(index).witness.tried = Some(image).filter(|_| member);
            if member && !excused && self.api.slots_of(&node).any(|slot| slot.fenced && slot.excused.is_none()) {
                self.pools[pool].witness.victims.insert(node.id.uid.clone());
            }
        }
    }
}

/// Each with its promise, whether it holds, and what is wrong if not.
type Checks = Vec<(Promise, bool, &'static str)>;

fn answered(node: &Node, hooks: &serde_json::Value, image: Image) -> bool {
    let mut hooks = hooks.as_array().into_iter().flatten().filter_map(|hook| hook.as_str());
    hooks.all(|hook| node.ours.hooks.get(hook) == Some(image.digest()))
}
