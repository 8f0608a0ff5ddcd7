//! The loop around the coordinator's `plan`: its caches, and one write at a time.

use std::{
    cell::RefCell,
    collections::VecDeque,
    hash::{Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use bootc_coordinator_rules::{Lookup, Memory, QueryResult, Roster, Step, World, plan};
use bootc_model::{
    image::Resolved,
    names,
    node::Node,
    pool::Pool,
    secret::Secret,
    slot::{Slot, SlotChange},
    stored::Stored,
    targets::TargetsConfigMap,
    time::after,
};
use jiff::Timestamp;

use crate::{
    api::{AnyObject, Api, Change, Kind, Refused, hash_cache, id},
    cluster::{Cluster, Fate, skewed},
    fault::{Fault, OnCoordinator, OnPool},
    machine::Machine,
};

const CREDENTIALS: &[u8] = br#"{"auths":{"r.example":{"auth":"dXNlcjpwYXNz"}}}"#;

thread_local! {
    /// A roster can follow any world, so all coordinators share one and no state has to carry it.
    static ROSTER: RefCell<Roster> = RefCell::default();
}

#[derive(Clone, Default)]
pub struct Coordinator {
    pub world: World,
    memory: Memory,
    /// The events that its watches have yet to show.
    pub inbox: Vec<Change>,
    /// The kinds whose watches are silent.
    pub lagging: Vec<Kind>,
    /// What is left of its plan, each step with the number of its chain. All rely on chain 0.
    steps: VecDeque<(usize, Step)>,
    /// It has begun to carry its plan out, and looks at no change until that is done.
    begun: bool,
    pub wake: Option<Timestamp>,
    /// Its clock, less the true time, in seconds.
    pub skew: i64,
}

/// A cache that does not lag is as the API server is by the next plan, so its content tells no two
/// states apart. Only what it keeps of deleted objects does, and the targets, which a write looks at.
impl Hash for Coordinator {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Self { world, memory, inbox, lagging, steps, begun, wake, skew } = self;
        (world.slots_in_doubt, &world.health, memory, lagging, begun, wake, skew).hash(state);
        steps.iter().for_each(|(_, step)| hash_step(step, state));
        world.lookups.values().for_each(|lookup| lookup.resolved.as_ref().map(|it| &it.digest).hash(state));
        lagging.iter().chain([&Kind::Targets]).for_each(|kind| hash_cache(world, *kind, state));
        let departs =
            |change: &Change| change.deleted && matches!(change.object, AnyObject::Nodes(_) | AnyObject::Claims(_));
        inbox
            .iter()
            .filter(|change| lagging.contains(&change.kind()) || departs(change))
            .for_each(|change| change.hash(state));
        for slot in world.slots.iter().filter(|slot| world.nodes.get(&slot.node_uid).is_none()) {
            world.nodes.last_seen(&slot.node_uid).map(|node| (&node.taints, world.claim_of(node))).hash(state);
        }
    }
}

fn hash_step(step: &Step, state: &mut impl Hasher) {
    std::mem::discriminant(step).hash(state);
    match step {
        Step::ListSlots => {}
        Step::CopyCredentials(copies) => copies.keys().for_each(|pool| pool.hash(state)),
        Step::Publish(targets) => targets.hash(state),
        Step::SetFinalizers(pool, finalizers) => (pool, finalizers).hash(state),
        Step::SetStatus(pool, status) => (pool, status).hash(state),
        Step::Grant(offer) => offer.hash(state),
        Step::ReadHolder(slot) => slot.hash(state),
        Step::ConfirmNode(node) => node.hash(state),
        Step::Excuse(slot, why) => (slot, why).hash(state),
        Step::ReadWorkloads { scope, baselines, .. } => (scope, baselines).hash(state),
        Step::PollWork { pool, trial, updated, .. } => (pool, trial, updated).hash(state),
        Step::Free { slot, why } => (slot, why).hash(state),
        Step::StandIn { node, ours, .. } => (node, ours).hash(state),
    }
}

impl Coordinator {
    pub fn hear(&mut self, change: Change) {
        if !self.lagging.contains(&change.kind()) {
            self.wake = Some(Timestamp::MIN);
        }
        self.inbox.push(change);
    }

    pub fn may_plan(&self, now: Timestamp) -> bool {
        !self.begun && self.wake.is_some_and(|wake| wake <= now)
    }

    pub fn next_step(&self) -> Option<&Step> {
        self.steps.front().map(|(_, step)| step)
    }

    /// Whether its next write only tells people of progress.
    pub fn only_reports(&self) -> bool {
        let Some(Step::SetStatus(pool, new)) = self.next_step() else { return false };
        self.world.pools.get(&pool.uid).map(|pool| &pool.status).is_some_and(|old| {
            (&old.target_digest, &old.failures, &old.halt_reason, &old.degraded_workloads)
                == (&new.target_digest, &new.failures, &new.halt_reason, &new.degraded_workloads)
        })
    }

    /// Shows the oldest event of a watch that lags.
    pub fn trickle(&mut self) {
        if let Some(oldest) = self.inbox.iter().position(|change| self.lagging.contains(&change.kind())) {
            self.inbox.remove(oldest).deliver(&mut self.world);
            self.wake = Some(Timestamp::MIN);
        }
    }

    /// How many events its lagging watches are behind.
    pub fn backlog(&self) -> usize {
        self.inbox.iter().filter(|change| self.lagging.contains(&change.kind())).count()
    }

    pub fn is_writing(&self) -> bool {
        !self.steps.is_empty()
    }

    pub fn skip_step(&mut self) {
        self.steps.pop_front();
        self.begun &= self.is_writing();
    }

    pub fn stick_to_plan(&mut self) {
        self.begun = self.is_writing();
    }

    fn wake_by(&mut self, time: Timestamp) {
        self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
    }
}

impl Cluster {
    pub fn start_coordinator(&mut self, index: usize) {
        let mut coordinator = Coordinator { wake: Some(Timestamp::MIN), ..Coordinator::default() };
        self.api.list_into(&mut coordinator.world);
        self.coordinators[index] = Some(Arc::new(coordinator));
        self.active_faults.retain(|(active, _)| !matches!(active, Fault::Coordinator(on, _) if *on == index));
    }

    pub fn coordinator(&mut self, index: usize) -> &mut Coordinator {
        Arc::make_mut(self.coordinators[index].as_mut().expect("only a coordinator that exists has moves"))
    }

    pub fn running_coordinators(&self) -> impl Iterator<Item = (usize, &Coordinator)> {
        let all = self.coordinators.iter().enumerate().filter_map(|(index, it)| Some((index, it.as_deref()?)));
        all.filter(|(index, _)| !self.suffers(Fault::Coordinator(*index, OnCoordinator::Freezes)))
    }

    pub fn wake_coordinators(&mut self) {
        self.coordinators.iter_mut().flatten().for_each(|it| Arc::make_mut(it).wake = Some(Timestamp::MIN));
    }

    pub fn plan(&mut self, index: usize) {
        let Some(mut coordinator) = self.coordinators[index].take() else { return };
        let this = Arc::make_mut(&mut coordinator);
        let lagging = &this.lagging;
        this.inbox
            .extract_if(.., |change| !lagging.contains(&change.kind()))
            .for_each(|it| it.deliver(&mut this.world));
        if !self.suffers(Fault::Coordinator(index, OnCoordinator::RegistryLags)) {
            self.look_up(&mut this.world);
        }
        this.world.forget_departed();
        let now = skewed(self.now, this.skew);
        let plan =
            ROSTER.with_borrow_mut(|roster| plan(&this.world, roster, &this.memory, &self.setup().coordinator, now));
        self.witness_plan(&this.world, &plan, now);

        this.wake =
            if plan.asks.is_empty() { plan.wake.map(|wake| skewed(wake, -this.skew)) } else { Some(Timestamp::MIN) };
        for (pool, query) in plan.asks {
            let firing = self.suffers(Fault::Pool(self.pool_index(&pool), OnPool::AlertFires));
            this.world.health.insert(
                pool,
                QueryResult {
                    query,
                    asked: now,
                    problem: firing.then(|| "The health.prometheus query has results".to_owned()),
                },
            );
        }
        let chains = std::iter::once(plan.first).chain(plan.chains.into_iter().map(|(_, steps)| steps));
        let chains = chains.enumerate().filter(|(chain, steps)| *chain == 0 || !steps.is_empty());
        this.steps = chains.flat_map(|(chain, steps)| steps.into_iter().map(move |step| (chain, step))).collect();
        this.memory = plan.memory;
        self.coordinators[index] = Some(coordinator);
    }

    pub fn pool_index(&self, name: &str) -> usize {
        self.pools.iter().position(|pool| pool.name == name).expect("no other pool ever exists")
    }

    fn look_up(&self, world: &mut World) {
        for pool in &self.pools {
            let resolved = Some(Resolved::from(pool.image.digest().clone()));
            world.lookups.insert(pool.name.clone(), Lookup { resolved, ..Lookup::default() });
        }
        for secret in world.pools.iter().filter_map(|pool| pool.settings.as_ref().ok()?.pull_secret.clone()) {
            if let Ok(secret) = world.secrets.entry(secret).or_insert_with(|| Ok(Default::default())) {
                secret.bytes = CREDENTIALS.to_vec();
            }
        }
    }

    pub fn write(&mut self, index: usize, fate: Fate) {
        let Some(mut coordinator) = self.coordinators[index].take() else { return };
        let this = Arc::make_mut(&mut coordinator);
        if let Some((chain, step)) = this.steps.pop_front() {
            let described = self.trace.0.is_some().then(|| describe(&step));
            let outcome = self.carry_out(this, step, fate);
            self.note(format_args!("coordinator {index}"), || {
                format!("{}{}", described.unwrap_or_default(), if outcome.is_ok() { "" } else { ": failed" })
            });
            if outcome.is_err() {
                this.steps.retain(|(other, _)| chain != 0 && *other != chain);
            }
            this.wake_by(if outcome.is_ok() { Timestamp::MIN } else { after(self.now, Duration::from_secs(5)) });
            this.stick_to_plan();
        }
        self.coordinators[index] = Some(coordinator);
    }

    /// Follows the coordinator's `write.rs`, step for step.
    fn carry_out(&mut self, this: &mut Coordinator, step: Step, fate: Fate) -> Result<(), Refused> {
        let (setup, now) = (self.setup.0.clone(), skewed(self.now, this.skew));
        let Coordinator { world, memory, .. } = this;
        match step {
            Step::ListSlots => {
                world.slots.replace(self.request(fate, |api| Ok(api.list()))?);
                world.slots_in_doubt = false;
            }
            Step::CopyCredentials(data) => match world.copies.only().map(|secret| secret.id.clone()) {
                Some(secret) if data.is_empty() => {
                    self.request(fate, |api| api.delete::<Secret>(&secret))?;
                    world.copies.remove(&secret.uid);
                }
                Some(secret) => {
                    world.copies.put(self.send(fate, |api| api.patch(&secret, |it: &mut Secret| it.data = data))?)
                }
                None => {
                    let id = id(names::PULL_SECRETS, &format!("secret.{}", self.age().as_millis()));
                    world.copies.put(self.send(fate, |api| api.create(Secret { id, data }))?);
                }
            },
            Step::Publish(targets) => {
                let (targets, id) =
                    (Stored::Present(targets), id(names::TARGETS_CONFIG_MAP, &format!("targets.{}", self.faults)));
                let written = self.send(fate, |api| match world.targets.only() {
                    Some(map) => api.patch(&map.id, |map: &mut TargetsConfigMap| map.targets = targets),
                    None => api.create(TargetsConfigMap { id, targets }),
                });
                self.witness_targets();
                world.targets.put(written?);
            }
            Step::SetFinalizers(pool, finalizers) => {
                let written = self.send(fate, |api| {
                    let written = api.patch(&pool, |pool: &mut Pool| pool.finalizers = finalizers)?;
                    if written.deleting && written.finalizers.is_empty() {
                        api.remove::<Pool>(&pool.name);
                    }
                    Ok(written)
                })?;
                if written.deleting { world.pools.remove(&pool.uid) } else { world.pools.put(written) }
            }
            Step::SetStatus(pool, status) => {
                let before = self.api.pools.get(&pool.name).cloned();
                let written = self.send(fate, |api| api.patch(&pool, |pool: &mut Pool| pool.status = *status));
                before.inspect(|before| self.witness_status(before));
                world.pools.put(written?);
                memory.status_written.extend((!setup.prompt_status).then_some((pool.uid, now)));
            }
            Step::Grant(offer) => {
                let lease = offer.lease(setup.coordinator.slot_duration, now);
                let mut slot: Slot =
                    serde_json::from_value(lease).expect("the product reads the Leases that it writes");
                let holder = Machine::index(&offer.node);
                slot.id.uid = format!("{}.slot.{}", offer.node, self.machines[holder].slots);
                world.slots_in_doubt = true;
                let written = self.send(fate, |api| api.create(slot.clone()));
                if self.api.slots.get(&offer.name).is_some_and(|it| it.id.uid == slot.id.uid) {
                    self.machine(holder).slots += 1;
                    self.witness_grant(&slot);
                }
                world.slots.put(written?);
                world.slots_in_doubt = false;
            }
            Step::ReadHolder(slot) => {
                let node = self.request(fate, |api| Ok(api.nodes.get(&slot.node).cloned()))?;
                match node.filter(|node| node.id.uid == slot.node_uid) {
                    Some(node) => world.nodes.put(Arc::unwrap_or_clone(node)),
                    None => world.nodes.remove(&slot.node_uid),
                }
                memory.holder_read.insert(slot.id.uid, slot.id.version);
            }
            Step::ConfirmNode(node) => {
                self.request(fate, |api| {
                    api.nodes.get(&node.name).filter(|fresh| fresh.id == node).map(drop).ok_or(Refused)
                })?;
            }
            Step::Excuse(slot, why) => {
                world.slots.put(self.send(fate, |api| api.change_slot(&slot, SlotChange::Excuse(why), now))?);
            }
            Step::ReadWorkloads { scope, baselines, .. } => {
                for baseline in baselines {
                    let standing = self.standing(&baseline.workload);
                    self.witness_standing(&scope, &standing);
                    let found = Some(standing).filter(|_| fate == Fate::Normal).ok_or("no answer".to_owned());
                    memory.note_workload(&scope, &baseline, found, now);
                }
            }
            Step::PollWork { pool, trial, updated, .. } => {
                let found = Some(self.work_on(&updated)).filter(|_| fate == Fate::Normal).ok_or("no answer".to_owned());
                memory.note_work(pool, trial, found, now);
            }
            Step::Free { slot, why } => {
                let existed = self.api.slots.get(&slot.id.name).is_some_and(|it| it.id == slot.id);
                let deleted = self.request(fate, |api| api.delete::<Slot>(&slot.id));
                if existed && fate != Fate::Dropped {
                    self.witness_free(&slot);
                }
                deleted?;
                world.slots.remove(&slot.id.uid);
                memory.note_freed(&slot.node_uid, &why, &setup.coordinator, now);
            }
            Step::StandIn { node, ours, .. } => {
                let index = Machine::index(&node.id.name);
                let claim = self.api.claim_of(&node).filter(|claim| claim.id.uid == node.id.uid);
                if let Some((claim, patch)) = claim.and_then(|claim| Some((claim.id.clone(), claim.release()?))) {
                    world.claims.put(self.send(fate, |api| api.patch_claim(&claim, &patch))?);
                }
                if *ours != node.ours {
                    world.nodes.put(self.send(fate, |api| api.patch(&node.id, |node: &mut Node| node.ours = *ours))?);
                    self.reschedule_pod(index);
                }
                self.witness_marks(index);
            }
        }
        Ok(())
    }

    fn request<T>(&mut self, fate: Fate, call: impl FnOnce(&mut Api) -> Result<T, Refused>) -> Result<T, Refused> {
        match fate {
            Fate::Normal => call(&mut self.api),
            Fate::Dropped => Err(Refused),
            Fate::Unacknowledged => call(&mut self.api).and(Err(Refused)),
        }
    }

    fn send<T: Clone>(
        &mut self,
        fate: Fate,
        call: impl FnOnce(&mut Api) -> Result<Arc<T>, Refused>,
    ) -> Result<T, Refused> {
        self.request(fate, call).map(Arc::unwrap_or_clone)
    }
}

fn describe(step: &Step) -> String {
    match step {
        Step::ListSlots => "lists the slots".to_owned(),
        Step::CopyCredentials(_) => "copies the credentials".to_owned(),
        Step::Publish(targets) => {
            let entries = targets.pools.iter().map(|entry| {
                let [target, good] =
                    [&entry.target, &entry.last_good].map(|it| it.as_ref().map(|it| it.digest().to_string()));
                format!("{}: {target:?}, good {good:?}, hold {:?}, retreat {:?}", entry.name, entry.hold, entry.retreat)
            });
            format!("publishes [{}]", entries.collect::<Vec<_>>().join("; "))
        }
        Step::SetFinalizers(pool, finalizers) => format!("sets the finalizers of {} to {finalizers:?}", pool.name),
        Step::SetStatus(pool, status) => {
            let ready = status.conditions.iter().find(|condition| condition.kind == "Ready");
            let failed: Vec<_> = status.failures.iter().map(|failure| &failure.uid).collect();
            format!("status of {}: failed {failed:?}, {}", pool.name, ready.map_or("", |it| &it.message))
        }
        Step::Grant(offer) => format!("grants {} to {} for {}", offer.name, offer.node_uid, offer.image),
        Step::ReadHolder(slot) => format!("reads {}", slot.node),
        Step::ConfirmNode(node) => format!("reads {}", node.name),
        Step::Excuse(slot, why) => format!("excuses {}: {why:?}", slot.name),
        Step::ReadWorkloads { scope, .. } => format!("reads the workloads of {scope}"),
        Step::PollWork { updated, .. } => format!("looks for a Ready pod on {updated:?}"),
        Step::Free { slot, why } => format!("frees {} of {}: {why:?}", slot.id.name, slot.node_uid),
        Step::StandIn { node, why, .. } => format!("stands in for {}: {why}", node.id.name),
    }
}
