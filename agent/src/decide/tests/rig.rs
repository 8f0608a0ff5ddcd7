//! A node in memory: it applies each plan the way the cluster and the host would.

use std::time::Duration;

use bootc_shared::{
    api::Id,
    claim::{Claim, Ownership},
    image::{Digest, PinnedImage},
    node::{ClaimRef, Node, Taint},
    owned::Field,
    pod::Pod,
    pool::WindowSpec,
    record::{BootIdentity, Record},
    report::{Phase, Reason},
    slot::{Lane, Offer, Outcome, Slot, SlotChange},
    stored::Stored,
    targets::{Entry, Hold, Policy, Retreat, Targets, Who},
    time::after,
    workload::Baseline,
};
use clap::Parser;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    decide::{Action, Memory, Plan, Snapshot, decide, units_to_check},
    flags::{Flags, Timers},
    host::{Deployment, Facts, HostAction, HostView, Status, System, Unit, UpdateTimer},
};

/// One row of a table.
pub type Change = fn(&mut Rig);

pub fn digest(name: char) -> Digest {
    format!("sha256:{}", name.to_string().repeat(64)).parse().unwrap()
}

pub fn image(name: char) -> PinnedImage {
    format!("r.example/os@{}", digest(name)).parse().unwrap()
}

pub fn deployment(image: &PinnedImage, locked: bool) -> Deployment {
    Deployment {
        reference: image.to_string(),
        follows: None,
        digest: image.digest.clone(),
        version: None,
        architecture: Some("amd64".into()),
        locked: Some(locked),
        soft_reboot_capable: true,
        enforces_signatures: false,
        uses_remote: false,
        composefs: false,
    }
}

#[derive(Clone)]
pub struct Rig {
    pub seen: Snapshot,
    pub memory: Memory,
    pub timers: Timers,
    pub now: Timestamp,
    pub actions: Vec<Action>,
    pub pulls_fail: bool,
    pub evictions_refused: bool,
    pub commands_fail: bool,
    pub active_units: Vec<String>,
    claim_annotations: Value,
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
        let system = System {
            boot: BootIdentity { id: "boot".into(), soft_reboots: Some(0) },
            started: Some(now),
            stopping: false,
        };
        let status = Status { booted: Some(deployment(&image('a'), false)), ..Status::default() };
        let facts = Ok(Facts { status, system });
        let seen = Snapshot {
            node: Node { id: id("n1"), ready: true, boot_id: "boot".into(), heartbeat: Some(now), ..Node::default() },
            ownership: Ownership::None,
            targets: Stored::Present(Targets { pools: vec![pool] }),
            slots: Vec::new(),
            credentials: None,
            pods: Some(vec![Pod { id: id("web"), namespace: "default".into(), ..Pod::default() }]),
            host: HostView { facts, update_timer: UpdateTimer::Free, ..HostView::default() },
            rivals: Default::default(),
            budgets: Vec::new(),
            jobs: Vec::new(),
            kept_volumes: Vec::new(),
            active_units: Vec::new(),
        };
        let timers = Flags::parse_from(["bootc-agent", "--node-name=n1"]).timers;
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
    pub fn ailing() -> Self {
        let mut rig = Rig::new().with_claim();
        let policy = &mut rig.pool().policy;
        (policy.units, policy.roll_back_node, policy.watchdog) = (vec!["gpu.service".into()], true, true);
        let mut rig = rig.rebooting();
        assert_eq!(rig.reboot(false).post_ready().settle().says(), (Phase::Verifying, Reason::WaitingForHealth));
        rig
    }

    /// Past its timeout, with nothing to roll back to.
    pub fn broken() -> Self {
        let mut rig = Self::ailing();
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
        self.actions.iter().filter(|action| matches!(action, Action::Host(action) if such(action))).count()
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
        let Facts { status, system, .. } = self.facts();
        if let Some(staged) = status.staged.take_if(|staged| staged.locked == Some(false)) {
            status.rollback = status.booted.replace(staged);
        } else if status.rollback_queued {
            std::mem::swap(&mut status.booted, &mut status.rollback);
        }
        status.rollback_queued = false;
        system.started = Some(now);
        if soft {
            system.boot.soft_reboots = system.boot.soft_reboots.map(|count| count + 1);
        } else {
            system.boot.id.push('+');
            status.staged = None;
            (self.seen.host.staging, self.seen.host.pull, self.seen.host.auth.runtime) = Default::default();
        }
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
        assert!((0..60).any(|_| !self.step()), "the rules do not settle: {:#?}", self.plan());
        self
    }

    pub fn plan(&self) -> Plan {
        decide(&self.seen, &self.memory, &self.timers, self.now)
    }

    /// One write or one action. False if there was neither.
    pub fn step(&mut self) -> bool {
        self.steps += 1;
        assert!(self.steps < 3000, "the rules go round in a circle");
        let asked = units_to_check(&self.seen).iter();
        self.seen.active_units = asked.filter(|unit| self.active_units.contains(unit)).cloned().collect();
        self.memory.follow(&self.seen);
        let plan = self.plan();
        if plan.ours != self.seen.node.ours {
            self.seen.node.ours = plan.ours;
            return true;
        }
        self.memory.gate = plan.gate.map(|gate| (self.seen.node.id.uid.clone(), gate));
        let Some(action) = plan.action else { return false };
        self.actions.push(action.clone());
        match action {
            Action::Host(action) => {
                let outcome = if self.commands_fail { Err("it failed".into()) } else { Ok(()) };
                self.memory.note_host_action(&action, outcome, &self.timers, self.now);
                if !self.commands_fail {
                    self.on_host(action)
                }
            }
            Action::Slot(slot, change) => {
                let slot = self.seen.slots.iter_mut().find(|it| it.id == slot.id).unwrap();
                match change {
                    SlotChange::Renew => slot.renewed = Some(self.now),
                    SlotChange::Fence => slot.fenced = true,
                    SlotChange::Retarget(image) => (slot.image, slot.fenced) = (Some(image), false),
                    SlotChange::Finish(outcome) => slot.outcome = Some(outcome),
                    SlotChange::Excuse(_) | SlotChange::NoteWorkloads(_) => panic!("no rule asks for {change:?}"),
                }
            }
            Action::NoteWorkloads(_, owners) => {
                let baselines = owners.into_iter().map(|it| Baseline {
                    controller: it.uid.clone(),
                    workload: it,
                    ..Baseline::default()
                });
                self.seen.slots[0].workloads.extend(baselines);
            }
            Action::PatchClaim(patch) => {
                let annotations = self.claim_annotations.as_object_mut().unwrap();
                annotations.extend(patch["metadata"]["annotations"].as_object().unwrap().clone());
                annotations.retain(|_, value| !value.is_null());
                let patched: Claim = serde_json::from_value(json!({"metadata": {"annotations": annotations}})).unwrap();
                let claim = self.claim();
                (claim.fields, claim.record) = (patched.fields, patched.record);
            }
            Action::Evict(pods) => {
                let refusal = |pod: &Pod| Reason::PdbBlocked.because(format!("A budget holds {pod}."));
                let answer = |pod: &Pod| if self.evictions_refused { Err(refusal(pod)) } else { Ok(()) };
                let answers = Vec::from_iter(pods.iter().map(|pod| (pod, answer(pod))));
                self.memory.evictions.note(&self.seen.node, self.seen.pods.as_ref().unwrap(), &answers, self.now);
                self.seen.pods.as_mut().unwrap().retain(|pod| self.evictions_refused || !pods.contains(pod));
            }
            Action::ReadFinalizeLog { .. } => self.memory.finalize_log = Some("no space left in /boot".into()),
        }
        true
    }

    fn on_host(&mut self, action: HostAction) {
        match action {
            HostAction::WriteAuth(text) => self.seen.host.auth.runtime = text,
            HostAction::Remember(staging) => self.seen.host.staging = staging.map_or(Stored::Absent, Stored::Present),
            // A failure is that of a bound image, which leaves the deployment behind.
            HostAction::Pull { image, enforce_signatures, .. } => {
                let composefs = self.facts().status.booted.as_ref().is_some_and(|booted| booted.composefs);
                self.facts().status.staged =
                    Some(Deployment { enforces_signatures: enforce_signatures, composefs, ..deployment(&image, true) });
                self.seen.host.pull =
                    if self.pulls_fail { Unit::Failed { log: "bound image".into() } } else { Unit::Succeeded };
            }
            HostAction::Arm(arming) => {
                (self.seen.host.watchdog.armed, self.seen.host.watchdog.present) = (Some(arming), true)
            }
            HostAction::Disarm => (self.seen.host.watchdog.armed, self.seen.host.watchdog.present) = (None, false),
            HostAction::HoldUpdateTimer => self.seen.host.update_timer = UpdateTimer::Held,
            HostAction::ReleaseUpdateTimer => self.seen.host.update_timer = UpdateTimer::Free,
            HostAction::WriteUnpin(script) => self.seen.host.unpin = script,
            HostAction::RollBack { .. } => self.facts().status.rollback_queued ^= true,
            HostAction::ClearPull => self.seen.host.pull = Unit::Absent,
            HostAction::Lock => self.facts().status.staged.as_mut().unwrap().locked = Some(true),
            HostAction::Discard(_) => self.facts().status.staged = None,
            HostAction::Unlock { .. } => self.facts().status.staged.as_mut().unwrap().locked = Some(false),
            HostAction::Reboot { .. } => {}
        }
    }
}
