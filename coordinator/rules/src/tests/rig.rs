//! A cluster in memory: it applies each plan the way the API server would, and a test plays the agents.

use std::{cell::RefCell, time::Duration};

use bootc_model::{
    agent_pod::AgentPod,
    cause::Reason,
    claim::Claim,
    entry::{Entry, retry_of},
    feature::Feature,
    image::{Digest, PinnedImage, Resolved},
    names::POOL_FINALIZER,
    node::{ClaimRef, Node},
    object::Id,
    operation::{BootIdentity, Operation, OperationId, Stage},
    owned::Field,
    pool::{Pool, PoolCondition, PoolStatus},
    record::{Ending, Failure, Gate, Record},
    report::Phase,
    secret::Secret,
    slot::{Outcome, Slot},
    stored::{Stored, Unreadable},
    targets::TargetsConfigMap,
    time::after,
    workload::Standing,
};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    memory::Memory,
    plan::{Plan, plan},
    report::PoolReport,
    roster::Roster,
    step::{Step, Work},
    timers::Timers,
    world::{Lookup, QueryResult, World},
};

/// One row of a table.
pub type Change = fn(&mut Rig) -> &mut Rig;

pub fn digest(name: char) -> Digest {
    format!("sha256:{}", name.to_string().repeat(64)).parse().unwrap()
}

pub fn image(name: char) -> PinnedImage {
    format!("r.example/os@{}", digest(name)).parse().unwrap()
}

pub fn id(name: &str) -> Id {
    Id { name: name.into(), uid: name.into(), version: "1".into() }
}

pub fn record(node: &mut Node) -> &mut Record {
    let Stored::Present(record) = &mut node.ours.record else { panic!("no record") };
    record
}

pub struct Rig {
    pub world: World,
    pub memory: Memory,
    roster: RefCell<Roster>,
    pub timers: Timers,
    pub now: Timestamp,
    /// The node of each grant so far.
    pub grants: Vec<String>,
    pub stood_in: Vec<(String, Value)>,
    /// What Prometheus would say, and how often it has been asked.
    pub alert: Option<String>,
    pub queries: usize,
    /// What a read of any workload, and a look for work, would find.
    pub workload: Result<Standing, String>,
    pub work: Result<Work, String>,
}

impl Rig {
    /// Nodes `n1`… on image `a`, with the pool's target `b` staged. `spec` is added to the pool's.
    pub fn new(nodes: usize, spec: Value) -> Self {
        let timers = Timers::default();
        let (world, memory, roster, grants, stood_in) = Default::default();
        let mut rig = Self {
            world,
            memory,
            roster,
            timers,
            now: "2027-01-01T00:00:00Z".parse().unwrap(),
            grants,
            stood_in,
            alert: None,
            queries: 0,
            workload: Ok(Standing::default()),
            work: Ok(Work::NoPods),
        };
        rig.set_spec(spec).point_tag_at('b');
        for name in (1..=nodes).map(|number| format!("n{number}")) {
            rig.world.nodes.put(Node { id: id(&name), ready: true, ..Node::default() });
            rig.world.agents.put(AgentPod { id: id(&name), node: name.clone(), ready: true });
            let gate = Some(Gate::Admitted { registered: false });
            let (pool_uid, features) = (Some("workers".into()), Feature::known());
            let record = Record { node_uid: name.clone(), pool_uid, gate, features, ..Record::default() };
            rig.node(&name, |node| {
                (node.ours.record, node.ours.report.booted_image) =
                    (Stored::Present(record), Some(image('a').to_string()))
            });
            rig.stage(&name, 'b');
        }
        rig
    }

    pub fn set_spec(&mut self, extra: Value) -> &mut Self {
        let mut spec = json!({"nodeSelector": {}, "image": {"ref": "r.example/os:stable"}});
        spec.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        let metadata = json!({"name": "workers", "uid": "workers", "finalizers": [POOL_FINALIZER]});
        let status = self.world.pools.get("workers").map(|pool| pool.status.clone());
        self.world
            .pools
            .put(serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap());
        self
    }

    pub fn point_tag_at(&mut self, name: char) -> &mut Self {
        let resolved = Some(Resolved::from(digest(name)));
        self.world.lookups.insert("workers".into(), Lookup { resolved, ..Lookup::default() });
        self
    }

    pub fn pool(&mut self, change: impl FnOnce(&mut Pool)) -> &mut Self {
        let mut pool = self.world.pools.get("workers").unwrap().clone();
        change(&mut pool);
        self.world.pools.put(pool);
        self
    }

    pub fn node(&mut self, name: &str, change: impl FnOnce(&mut Node)) -> &mut Self {
        let mut node = self.world.nodes.get(name).unwrap().clone();
        change(&mut node);
        self.world.nodes.put(node);
        self
    }

    pub fn claim(&mut self, name: &str, claim: Claim) -> &mut Self {
        self.world.claims.put(Claim { id: id(name), ..claim });
        self.node(name, |node| node.claim = Some(ClaimRef { name: name.into(), uid: name.into() }))
    }

    pub fn slot(&mut self, node: &str, change: impl FnOnce(&mut Slot)) -> &mut Self {
        let mut slot = self.slot_of(node).unwrap();
        change(&mut slot);
        slot.id.version.push('0');
        self.world.slots.put(slot);
        self
    }

    pub fn label(&mut self, name: &str, key: &str, value: &str) -> &mut Self {
        self.node(name, |node| node.labels = [(key, value)].into_iter().collect())
    }

    pub fn boot(&mut self, name: &str, booted: char) -> &mut Self {
        self.node(name, |node| node.ours.report.booted_image = Some(image(booted).to_string()))
    }

    pub fn damage_record(&mut self, name: &str) -> &mut Self {
        self.node(name, |node| {
            node.ours.record = Stored::Unreadable(Unreadable::Damaged(String::new()));
            node.ours.report.pool = Some("workers".into());
        })
    }

    pub fn delete_slot(&mut self, node: &str) -> &mut Self {
        self.world.slots.remove(&self.slot_of(node).unwrap().id.uid);
        self
    }

    pub fn stop_agent(&mut self, name: &str) -> &mut Self {
        self.world.agents.remove(name);
        self
    }

    /// Every test thereby checks that a roster which is kept makes no difference.
    pub fn plan(&self) -> Plan {
        let (mut kept, mut new) = (self.roster.borrow_mut(), Roster::default());
        let [plan, _] =
            [&mut *kept, &mut new].map(|roster| plan(&self.world, roster, &self.memory, &self.timers, self.now));
        if plan.blocked.is_none() && !self.world.slots_in_doubt {
            assert_eq!(kept.findings(), new.findings(), "the roster has missed a change");
        }
        plan
    }

    pub fn report(&self) -> PoolReport {
        self.plan().reports.remove(0)
    }

    pub fn slot_of(&self, node: &str) -> Option<Slot> {
        self.world.slots.iter().find(|slot| slot.node == node).cloned()
    }

    pub fn holders(&self) -> Vec<&str> {
        let mut holders: Vec<_> = self.world.slots.iter().map(|slot| slot.node.as_str()).collect();
        holders.sort_unstable();
        holders
    }

    pub fn status(&self) -> &PoolStatus {
        &self.world.pools.get("workers").unwrap().status
    }

    pub fn condition(&self, kind: &str) -> &PoolCondition {
        self.status().conditions.iter().find(|condition| condition.kind == kind).unwrap()
    }

    pub fn entry(&self) -> &Entry {
        &self.world.targets.only().unwrap().targets.present().unwrap().pools[0]
    }

    pub fn say(&mut self, name: &str, phase: Phase, reason: Reason) -> &mut Self {
        self.node(name, |node| (node.ours.report.phase, node.ours.report.reason) = (Some(phase), Some(reason)))
    }

    pub fn stage(&mut self, name: &str, staged: char) -> &mut Self {
        self.node(name, |node| node.ours.report.desired_image = Some(image(staged).to_string())).say(
            name,
            Phase::Staged,
            Reason::WaitingForSlot,
        )
    }

    pub fn gate(&mut self, name: &str) -> &mut Self {
        let since = self.now;
        self.node(name, |node| record(node).gate = Some(Gate::Closed { since }))
    }

    /// The agent accepts its slot, protects its node and drains it.
    pub fn accept(&mut self, name: &str) -> &mut Self {
        let (slot, now, policy) = (self.slot_of(name).unwrap(), self.now, self.entry().policy.clone());
        let (id, image) = (OperationId::of(&slot), slot.image.unwrap());
        let (lane, pool, to) = (slot.lane, "workers".into(), image.digest.clone());
        let update = Operation {
            id,
            kind: Default::default(),
            lane,
            pool,
            image,
            to,
            from: digest('a'),
            policy,
            started: now,
            evicted: 0,
            cordoned: None,
            forced: false,
            excused: false,
            daemon_pods: Vec::new(),
            mends: None,
            by_rollback: false,
            stage: Stage::Draining,
        };
        self.slot(name, |slot| slot.renewed = Some(now)).say(name, Phase::Draining, Reason::Evicting).node(
            name,
            |node| {
                let Stored::Present(record) = &mut node.ours.record else { return };
                record.owned.switch_on(&[Field::ScaleDownDisabled, Field::Cordon], &mut node.ours.fields);
                record.operation = Some(Box::new(update));
            },
        )
    }

    /// It fences, commits and goes down.
    pub fn reboot(&mut self, name: &str) -> &mut Self {
        let stage = Stage::Committed { boot: BootIdentity { id: "old".into(), soft_reboots: None }, at: self.now };
        self.slot(name, |slot| slot.fenced = true).say(name, Phase::Rebooting, Reason::RebootRequested);
        self.node(name, |node| (record(node).operation.as_mut().unwrap().stage, node.ready) = (stage, false))
    }

    /// It restores its node and finishes.
    pub fn finish(&mut self, name: &str, outcome: Outcome) -> &mut Self {
        let retry = retry_of(self.world.nodes.get(name).unwrap(), Some(self.entry()));
        self.node(name, |node| {
            (node.ours, node.ready) = (node.ours.undone(Field::ALL), true);
            let update = record(node).operation.take().unwrap();
            record(node).ended = Some(Ending { operation: update.id, outcome, evicted: None, backoff: None });
            match outcome {
                Outcome::Updated => node.ours.report.booted_image = Some(update.image.to_string()),
                Outcome::Failed => record(node).failures.push(Failure {
                    digest: update.to,
                    cause: Reason::BootedOldImage.because(""),
                    retry,
                }),
                Outcome::Declined => {}
            }
        });
        match outcome {
            Outcome::Updated => self.say(name, Phase::UpToDate, Reason::RunsTarget),
            Outcome::Failed => self.say(name, Phase::Failed, Reason::BootedOldImage),
            Outcome::Declined => self.say(name, Phase::Staged, Reason::WaitingForSlot),
        };
        if self.slot_of(name).is_some() { self.slot(name, |slot| slot.outcome = Some(outcome)) } else { self }
    }

    pub fn update(&mut self, name: &str, outcome: Outcome) -> &mut Self {
        self.settle().accept(name).reboot(name).finish(name, outcome).wait(1)
    }

    pub fn wait(&mut self, seconds: u64) -> &mut Self {
        self.settle().now = after(self.now, Duration::from_secs(seconds));
        self.settle()
    }

    /// Plans until there is nothing to write, which must be soon.
    pub fn settle(&mut self) -> &mut Self {
        assert!((0..30).any(|_| !self.round()), "the rules do not settle");
        self
    }

    pub fn round(&mut self) -> bool {
        self.world.forget_departed();
        let plan = self.plan();
        self.memory = plan.memory;
        let mut busy = !plan.first.is_empty() || !plan.asks.is_empty();
        for (pool, query) in plan.asks {
            self.queries += 1;
            self.world.health.insert(
                pool,
                QueryResult {
                    query,
                    asked: self.now,
                    problem: self.alert.as_ref().map(|it| format!("The health.prometheus query {it}")),
                },
            );
        }
        plan.first.into_iter().for_each(|step| self.apply(step));
        for step in plan.chains.into_iter().flat_map(|(_, steps)| steps) {
            busy = true;
            self.apply(step);
        }
        busy
    }

    fn apply(&mut self, step: Step) {
        match step {
            Step::ListSlots => self.world.slots_in_doubt = false,
            Step::CopyCredentials(data) => {
                self.world.copies.replace(Vec::from_iter((!data.is_empty()).then(|| Secret { id: id("copies"), data })))
            }
            Step::Publish(targets) => {
                self.world.targets.put(TargetsConfigMap { id: id("targets"), targets: Stored::Present(targets) })
            }
            Step::SetFinalizers(_, finalizers) => _ = self.pool(|pool| pool.finalizers = finalizers),
            Step::SetStatus(id, status) => {
                let pool = self.world.pools.get(&id.uid).unwrap().clone();
                self.world.pools.put(Pool { status: *status, ..pool });
            }
            Step::Grant(offer) => {
                assert!(self.world.slots.iter().all(|slot| slot.id.name != offer.name), "{} is taken", offer.name);
                let mut slot: Slot = serde_json::from_value(offer.lease(self.timers.slot_duration, self.now)).unwrap();
                (slot.id.uid, slot.id.version) = (format!("slot-{}", self.grants.len()), "1".into());
                self.grants.push(offer.node);
                self.world.slots.put(slot);
            }
            Step::ReadHolder(slot) => _ = self.memory.holder_read.insert(slot.id.uid, slot.id.version),
            Step::ConfirmNode(_) => {}
            Step::ReadWorkloads { scope, baselines, .. } => {
                baselines.iter().for_each(|it| self.memory.note_workload(&scope, it, self.workload.clone(), self.now))
            }
            Step::PollWork { pool, trial, .. } => self.memory.note_work(pool, trial, self.work.clone(), self.now),
            Step::Excuse(id, why) => {
                let node = self.world.slots.get(&id.uid).unwrap().node.clone();
                self.slot(&node, |slot| slot.excused = why);
            }
            Step::Free { slot, why } => {
                self.world.slots.remove(&slot.id.uid);
                self.memory.note_freed(&slot.node_uid, &why, &self.timers, self.now);
            }
            Step::StandIn { node, ours, .. } => {
                let patch = node.patch(&ours).unwrap();
                self.node(&node.id.uid, |node| node.ours = *ours).stood_in.push((node.id.name, patch));
            }
        }
    }
}
