//! One node and its pool, as the API and the host show them, put before both daemons' rules.

use std::sync::LazyLock;

use bootc_agent_rules::{
    Decision, Seen,
    host::{Facts, HostView, Status, System},
};
use bootc_coordinator_rules::{Lookup, Step, World};
use bootc_model::{
    image::Resolved,
    names,
    node::Node,
    operation::BootIdentity,
    pod::Pod,
    pool::Pool,
    slot::Slot,
    stored::{self, Stored},
    targets::{Targets, TargetsConfigMap},
};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::documents::assert_reads_back;

/// Soon after the times in the seeds, and the two ends of time.
pub const TIMES: [Timestamp; 3] = [Timestamp::constant(1_798_762_200, 5), Timestamp::MIN, Timestamp::MAX];
/// An update that is undone takes the most: one write for each thing that is given back.
const MOST_WRITES: usize = 10;

#[derive(Clone)]
pub struct Scene {
    pub node: Value,
    pub pool: Pool,
    pub targets: Stored<Targets>,
    pub slot: Slot,
    pub status: Status,
}

static START: LazyLock<Scene> = LazyLock::new(|| {
    let first = |text| serde_json::Deserializer::from_str(text).into_iter::<Value>().next().unwrap().unwrap();
    let slot = Slot::deserialize(first(include_str!("../../../shared/tests/formats/1/slot.json"))).unwrap();
    let mut scene = Scene {
        node: first(include_str!("../seeds/node.json")),
        pool: Deserialize::deserialize(first(include_str!("../seeds/pool.json"))).unwrap(),
        targets: Stored::Absent,
        slot: Slot { outcome: None, ..slot },
        status: Status::parse(&first(include_str!("../seeds/status.json")).to_string()).unwrap(),
    };
    scene.slot.id.uid = "slot-uid".into();
    scene.targets = scene.coordinate(TIMES[0]);
    assert!(scene.targets.present().is_some_and(|targets| targets.pools[0].target.is_some()));
    scene
});

impl Scene {
    /// The node is on image `a`, has `b` staged and holds a slot.
    pub fn new() -> Self {
        START.clone()
    }

    pub fn with_record(mut self, record: &str) -> Self {
        self.node["metadata"]["annotations"][names::RECORD] = record.into();
        self
    }

    /// The coordinator decides, and so does the agent before and after a reboot.
    pub fn play(&self, now: Timestamp) {
        self.coordinate(now);
        self.settle(false, now);
        self.settle(true, now);
    }

    /// Whatever the coordinator would write can be read. Returns the targets as it leaves them.
    pub fn coordinate(&self, now: Timestamp) -> Stored<Targets> {
        static TIMERS: LazyLock<bootc_coordinator_rules::Timers> = LazyLock::new(Default::default);
        let mut world = World::default();
        world.pools.put(self.pool.clone());
        world.nodes.put(Node::deserialize(&self.node).unwrap());
        world.slots.put(self.slot.clone());
        world.targets.put(TargetsConfigMap { id: Default::default(), targets: self.targets.clone() });
        let digest: bootc_model::image::Digest = format!("sha256:{}", "b".repeat(64)).parse().unwrap();
        let resolved = Some(Resolved::from(digest));
        world.lookups.insert(self.pool.id.uid.clone(), Lookup { resolved, ..Lookup::default() });

        let plan = bootc_coordinator_rules::plan(&world, &mut Default::default(), &Default::default(), &TIMERS, now);
        assert!(plan.wake.is_none_or(|wake| wake > now), "the coordinator would spin");
        let mut published = self.targets.clone();
        for step in plan.first.into_iter().chain(plan.chains.into_iter().flat_map(|(_, steps)| steps)) {
            match step {
                Step::Publish(targets) => {
                    published = Stored::parse(Some(&stored::to_json(&targets)));
                    assert_eq!(published, Stored::Present(targets));
                }
                Step::SetStatus(_, status) => assert_reads_back(&*status),
                _ => {}
            }
        }
        published
    }

    /// The agent reads back each of its writes to the Node, and soon has no more to make.
    fn settle(&self, rebooted: bool, now: Timestamp) {
        static TIMERS: LazyLock<bootc_agent_rules::Timers> = LazyLock::new(Default::default);
        let (mut node, mut status) = (self.node.clone(), self.status.clone());
        let boot = BootIdentity { id: if rebooted { "next" } else { "boot-id" }.into(), soft_reboots: Some(2) };
        node["status"]["nodeInfo"] = json!({"bootID": boot.id});
        if rebooted && let Some(staged) = status.staged.take() {
            status.rollback = status.booted.replace(staged);
        }
        let system = System { boot, started: Some(now), stopping: false };
        let mut seen = Seen {
            node: Node::deserialize(&node).unwrap(),
            ownership: Default::default(),
            targets: self.targets.clone(),
            slots: vec![self.slot.clone()],
            credentials: None,
            pods: Some(vec![Pod::default()]),
            budgets: Vec::new(),
            jobs: Vec::new(),
            kept_volumes: Vec::new(),
            active_units: Vec::new(),
            rivals: Default::default(),
            host: HostView { facts: Ok(Facts { status, system }), ..HostView::default() },
        };
        if !rebooted && let Some(image) = self.slot.image.clone() {
            let staging = json!({"version": 1, "image": image, "progress": "staged", "attempts": 0});
            seen.host.staging = Stored::parse(Some(&staging.to_string()));
        }
        for _ in 0..MOST_WRITES {
            let change = match bootc_agent_rules::decide(&seen, &Default::default(), &TIMERS, now) {
                Decision::WriteNode(change) => change,
                Decision::Run(_) => return,
                Decision::Wait { until } => {
                    return assert!(until.is_none_or(|wake| wake > now), "the agent would spin");
                }
            };
            let patch = seen.node.patch(&change.ours).expect("a write changes something");
            json_patch::merge(&mut node, &patch);
            seen.node = Node::deserialize(&node).unwrap();
            assert_eq!(seen.node.ours, change.ours, "the agent would repeat this write for ever");
        }
        panic!("the agent never stops writing: {node}");
    }
}
