//! A node in memory: it applies each plan the way the cluster and the host would.

use std::time::Duration;

use bootc_agent_rules::{
    Decision, Effect, Memory, Seen, Timers, decide,
    host::{Facts, HostAction},
    recall, units_to_check,
};
use bootc_model::{
    cause::Reason,
    claim::{Claim, Ownership},
    entry::{Entry, Hold, Retreat, Who},
    image::{Digest, PinnedImage},
    node::{ClaimRef, Node, Ours, Taint},
    object::Id,
    owned::Field,
    pod::Pod,
    policy::Policy,
    pool::WindowSpec,
    record::Record,
    report::Phase,
    slot::{Lane, Offer, Outcome, Slot, SlotChange},
    stored::Stored,
    targets::Targets,
    time::after,
    workload::Baseline,
};
use jiff::Timestamp;
use serde_json::{Value, json};

pub use hostmodel::deployment;

/// One row of a table.
pub type Change = fn(&mut Rig);

pub fn digest(name: char) -> Digest {
    format!("sha256:{}", name.to_string().repeat(64)).parse().unwrap()
}

pub fn image(name: char) -> PinnedImage {
    format!("r.example/os@{}", digest(name)).parse().unwrap()
}

#[derive(Clone)]
pub struct Rig {
    pub seen: Seen,
    pub memory: Memory,
    pub timers: Timers,
    pub now: Timestamp,
    pub actions: Vec<Effect>,
    pub pulls_fail: bool,
    pub evictions_refused: bool,
    pub commands_fail: bool,
    pub active_units: Vec<String>,
    claim_annotations: Value,
    model: hostmodel::Host,
    grants: u32,
    steps: u32,
}

impl Rig {
    /// A Ready node on image `a` with one pod, in a pool whose target is `b`.
    pub fn new() -> Self {
        let id = |name: &str| Id { name: name.into(), uid: format!("{name}-uid"), version: "1".into() };
        let pool = Entry {
            name: "workers".into(),
            uid: "pool".into(),
            target: Some(image('b').into()),
            policy: Policy { drain_timeout_seconds: 1800, reboot_timeout_seconds: 1200, ..Policy::default() },
            ..Entry::default()
        };
        let now: Timestamp = "2027-01-01T00:00:00Z".parse().unwrap();
        let model = hostmodel::Host::on(&image('a'), now);
        let boot_id = model.facts().system.boot.id.clone();
        let seen = Seen {
            node: Node { id: id("n1"), ready: true, boot_id, heartbeat: Some(now), ..Node::default() },
            targets: Stored::Present(Targets { pools: vec![pool] }),
            pods: Some(vec![Pod { id: id("web"), namespace: "default".into(), ..Pod::default() }]),
            host: model.state.clone(),
            ..Seen::default()
        };
        let timers = Timers::default();
        let (memory, actions) = Default::default();
        Self {
            seen,
            memory,
            timers,
            now,
            actions,
            pulls_fail: false,
            evictions_refused: false,
            commands_fail: false,
            active_units: Vec::new(),
            claim_annotations: json!({}),
            model,
            grants: 0,
            steps: 0,
        }
    }

    pub fn with_claim(mut self) -> Self {
        let id = Id { name: "claim".into(), uid: "claim-uid".into(), version: "1".into() };
        self.seen.node.claim = Some(ClaimRef { name: id.name.clone(), uid: id.uid.clone() });
        self.seen.ownership = Ownership::Claim(Box::new(Claim { id, registered: true, ..Claim::default() }));
        self
    }

    /// Staged, granted, and held in its drain by a budget.
    pub fn draining(mut self) -> Self {
        self.evictions_refused = true;
        self.settle().grant().settle();
        assert_eq!(self.says(), (Phase::Draining, Reason::PdbBlocked));
        self
    }

    /// Up to the moment at which the host has been asked to reboot.
    pub fn rebooting(mut self) -> Self {
        self.settle().grant().settle().wait(5);
        assert_eq!(self.reboots_asked(), 1);
        self
    }

    /// On the new image and Ready, with a unit that never becomes active.
    pub fn unhealthy() -> Self {
        let mut rig = Rig::new().with_claim();
        let policy = &mut rig.pool().policy;
        (policy.units, policy.roll_back_node, policy.watchdog) = (vec!["gpu.service".into()], true, true);
        let mut rig = rig.rebooting();
        assert_eq!(rig.reboot(false).post_ready().settle().says(), (Phase::Verifying, Reason::WaitingForHealth));
        rig
    }

    /// Past its timeout, with nothing to roll back to.
    pub fn broken() -> Self {
        let mut rig = Self::unhealthy();
        rig.facts().status.rollback = None;
        assert_eq!(rig.wait(1200).says().0, Phase::Failed);
        rig
    }

    pub fn window(&mut self, start: &str, end: &str) {
        let spec = WindowSpec { start: start.into(), end: end.into(), ..WindowSpec::default() };
        self.pool().policy.windows = vec![(&spec).try_into().unwrap()];
    }

    /// The pool halts on its target, and goes back to `good`.
    pub fn retreat_to(&mut self, good: char) -> &mut Self {
        let pool = self.pool();
        (pool.hold, pool.retreat, pool.last_good) =
            (Some(Hold::Halted), Some(Retreat::Active), Some(image(good).into()));
        self
    }

    pub fn pool(&mut self) -> &mut Entry {
        let Stored::Present(targets) = &mut self.seen.targets else { panic!("no targets") };
        &mut targets.pools[0]
    }

    pub fn claim(&mut self) -> &mut Claim {
        let Ownership::Claim(claim) = &mut self.seen.ownership else { panic!("no claim") };
        claim
    }

    pub fn facts(&mut self) -> &mut Facts {
        self.seen.host.facts.as_mut().unwrap()
    }

    pub fn pod(&mut self) -> &mut Pod {
        &mut self.seen.pods.as_mut().unwrap()[0]
    }

    pub fn record(&self) -> &Record {
        self.seen.node.record().unwrap()
    }

    pub fn says(&self) -> (Phase, Reason) {
        let report = &self.seen.node.ours.report;
        (report.phase.unwrap(), report.reason.clone().unwrap())
    }

    pub fn message(&self) -> &str {
        self.seen.node.ours.report.message.as_deref().unwrap()
    }

    pub fn is_on(&self, field: Field) -> bool {
        self.seen.node.ours.fields.is_on(field)
    }

    pub fn is_restored(&self) -> bool {
        let claim_restored = self.seen.ownership.claim().is_none_or(|claim| claim.release().is_none());
        claim_restored && !Field::ALL.iter().any(|field| self.is_on(*field))
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.seen.slots.first()?.outcome
    }

    pub fn reboots_asked(&self) -> usize {
        self.ran(|action| matches!(action, HostAction::Reboot { .. }))
    }

    pub fn pulls(&self) -> usize {
        self.ran(|action| matches!(action, HostAction::Pull { .. }))
    }

    /// How many such commands the host has been given.
    pub fn ran(&self, such: impl Fn(&HostAction) -> bool) -> usize {
        self.actions.iter().filter(|action| matches!(action, Effect::Host(action) if such(action))).count()
    }

    /// Steps until `reached`, which must come before the rules rest.
    pub fn until(&mut self, reached: impl Fn(&Self) -> bool) -> &mut Self {
        while !reached(self) {
            assert!(self.step(), "the rules rest first: {:?}", self.seen.node.ours.report);
        }
        self
    }

    pub fn taint(&mut self, key: &str) {
        self.seen.node.taints.push(Taint { key: key.into(), effect: "NoSchedule".into(), ..Taint::default() });
    }

    /// Offers a slot as the coordinator would, in place of any finished one.
    pub fn grant(&mut self) -> &mut Self {
        let gated = self.seen.node.is_gated();
        let image = self.pool().goal(Who { uid: "n1-uid", gated }).unwrap().image.clone();
        let Id { name: node, uid: node_uid, .. } = self.seen.node.id.clone();
        let name = Lane::of(gated).slot_name("workers", 0);
        let offer =
            Offer { name, pool: "workers".into(), pool_uid: "pool".into(), node, node_uid, claimed: false, image };
        let mut slot: Slot = serde_json::from_value(offer.lease(Duration::from_secs(60), self.now)).unwrap();
        self.grants += 1;
        slot.id.uid = format!("slot-{}", self.grants);
        self.seen.slots = vec![slot];
        self
    }

    /// A clean reboot, which applies what is staged unless that is locked. The agent restarts, and the kubelet has yet to.
    pub fn reboot(&mut self, soft: bool) -> &mut Self {
        self.now = after(self.now, Duration::from_secs(30));
        self.memory = Memory::default();
        let now = self.now;
        self.on_host(|host| {
            host.go_down(true, soft);
            host.come_up(now);
        });
        self
    }

    pub fn post_ready(&mut self) -> &mut Self {
        self.seen.node.boot_id = self.facts().system.boot.id.clone();
        (self.seen.node.ready, self.seen.node.heartbeat) = (true, Some(self.now));
        self
    }

    pub fn wait(&mut self, seconds: u64) -> &mut Self {
        self.now = after(self.now, Duration::from_secs(seconds));
        self.settle()
    }

    /// Runs until there is nothing to do, which must be soon.
    pub fn settle(&mut self) -> &mut Self {
        assert!((0..60).any(|_| !self.step()), "the rules do not settle: {:#?}", self.decide());
        self
    }

    pub fn decide(&self) -> Decision {
        decide(&self.seen, &self.memory, &self.timers, self.now)
    }

    /// Our part of the Node after the next decision.
    pub fn next(&self) -> Ours {
        if let Decision::WriteNode(change) = self.decide() { change.ours } else { self.seen.node.ours.clone() }
    }

    /// One write or one action. False if there was neither.
    pub fn step(&mut self) -> bool {
        self.steps += 1;
        assert!(self.steps < 3000, "the rules go round in a circle");
        let asked = units_to_check(&self.seen).iter();
        self.seen.active_units = asked.filter(|unit| self.active_units.contains(unit)).cloned().collect();
        self.memory = recall(self.memory.clone(), &self.seen, self.now);
        let action = match self.decide() {
            Decision::WriteNode(change) => {
                self.seen.node.ours = change.ours;
                return true;
            }
            Decision::Run(effect) => effect,
            Decision::Wait { .. } => return false,
        };
        self.actions.push(action.clone());
        match action {
            Effect::Host(action) => {
                let outcome = if self.commands_fail { Err("it failed".into()) } else { Ok(()) };
                self.memory.note_host_action(&action, outcome, &self.timers, self.now);
                if !self.commands_fail {
                    self.perform(&action)
                }
            }
            Effect::Slot(slot, change) => {
                let slot = self.seen.slots.iter_mut().find(|it| it.id == slot.id).unwrap();
                match change {
                    SlotChange::Renew => slot.renewed = Some(self.now),
                    SlotChange::Fence => slot.fenced = true,
                    SlotChange::Retarget(image) => (slot.image, slot.fenced) = (Some(image), false),
                    SlotChange::Finish(outcome) => slot.outcome = Some(outcome),
                    SlotChange::Excuse(_) | SlotChange::NoteWorkloads(_) => panic!("no rule asks for {change:?}"),
                }
            }
            Effect::NoteWorkloads(_, owners) => {
                let baselines = owners.into_iter().map(|it| Baseline {
                    controller: it.uid.clone(),
                    workload: it,
                    ..Baseline::default()
                });
                self.seen.slots[0].workloads.extend(baselines);
            }
            Effect::PatchClaim(patch) => {
                let annotations = self.claim_annotations.as_object_mut().unwrap();
                annotations.extend(patch["metadata"]["annotations"].as_object().unwrap().clone());
                annotations.retain(|_, value| !value.is_null());
                let patched: Claim = serde_json::from_value(json!({"metadata": {"annotations": annotations}})).unwrap();
                let claim = self.claim();
                (claim.fields, claim.record) = (patched.fields, patched.record);
            }
            Effect::Evict(pods) => {
                let refusal =
                    |pod: &Pod| Reason::PdbBlocked.because(format!("A budget holds {pod}.")).about(pod.subject());
                let answer = |pod: &Pod| if self.evictions_refused { Err(refusal(pod)) } else { Ok(()) };
                let answers = Vec::from_iter(pods.iter().map(|pod| (pod, answer(pod))));
                self.memory.evictions.note(&self.seen.node, self.seen.pods.as_ref().unwrap(), &answers, self.now);
                self.seen.pods.as_mut().unwrap().retain(|pod| self.evictions_refused || !pods.contains(pod));
            }
            Effect::ReadFinalizeLog { .. } => self.memory.finalize_log = Some("no space left in /boot".into()),
        }
        true
    }

    /// Tests change the host through `seen`.
    fn on_host(&mut self, change: impl FnOnce(&mut hostmodel::Host)) {
        self.model.state = self.seen.host.clone();
        change(&mut self.model);
        self.seen.host = self.model.state.clone();
    }

    fn perform(&mut self, action: &HostAction) {
        let failure = self.pulls_fail.then_some("bound image");
        // The host goes down only when a test says so.
        if !matches!(action, HostAction::Reboot { .. }) {
            self.on_host(|host| {
                host.perform(action).unwrap();
                host.end_pull(failure);
            });
        }
    }
}
