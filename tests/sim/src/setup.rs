//! What a run starts from: the machines, the pools and the daemons' timers.

use std::{sync::LazyLock, time::Duration};

use bootc_model::time::parse_duration;
use serde_json::{Value, json};

use crate::image::Image;

#[derive(Clone, Debug)]
pub struct Setup {
    pub machines: Vec<MachineSetup>,
    pub pools: Vec<PoolSetup>,
    pub agent: bootc_agent_rules::Timers,
    pub coordinator: bootc_coordinator_rules::Timers,
    /// Timers fire on multiples of this, which is late but never early.
    pub quantum: Duration,
    /// How long the operator takes to notice that a pool needs help.
    pub reaction: Duration,
    /// How long a machine that no agent can bring back is left before it is replaced.
    pub write_off: Duration,
    /// The coordinator never holds a status back, which makes the status follow from the rest of the state.
    pub prompt_status: bool,
    /// Pods become Ready, so that drains have something to recover.
    pub pods_serve: bool,
}

impl Setup {
    /// The daemons' default timers, and no machine or pool yet.
    pub fn empty() -> Self {
        static EMPTY: LazyLock<Setup> = LazyLock::new(|| Setup {
            machines: Vec::new(),
            pools: Vec::new(),
            agent: Default::default(),
            coordinator: Default::default(),
            quantum: Duration::from_secs(1),
            reaction: Duration::ZERO,
            write_off: Duration::from_secs(3600),
            prompt_status: false,
            pods_serve: false,
        });
        EMPTY.clone()
    }
}

#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct MachineSetup {
    pub pool: usize,
    pub zone: u8,
    pub karpenter: bool,
    pub gated: bool,
    pub control_plane: bool,
    /// Someone has already set the annotations that we use for protection, to `true` or `false`.
    pub protected: Option<bool>,
    pub stubborn: Option<Stubborn>,
    /// The seconds that a pod takes to end. Pulls and boots take a multiple of it.
    pub pace: u64,
}

/// A reason for which a node never updates.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Stubborn {
    Skipped,
    BlockingPod,
    BarePod,
    Budget,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Cap {
    Nodes(usize),
    Percent(usize),
}

impl Cap {
    pub fn of(self, nodes: usize) -> usize {
        match self {
            Self::Nodes(cap) => cap,
            Self::Percent(percent) => (nodes * percent).div_ceil(100),
        }
    }

    pub fn json(self) -> Value {
        match self {
            Self::Nodes(cap) => json!(cap),
            Self::Percent(percent) => json!(format!("{percent}%")),
        }
    }
}

pub const UNIT: &str = "app.service";
pub const CONDITION: &str = "AppBroken";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

/// A pool's name, which is also its UID and the label that it selects.
pub fn pool_name(index: usize) -> String {
    format!("pool{index}")
}

#[derive(Clone, Debug)]
pub struct PoolSetup {
    pub image: Image,
    pub cap: Cap,
    pub join_cap: Cap,
    /// The hours, in UTC, from and until which the daily window is open.
    pub window: Option<(i8, i8)>,
    /// The rest of the spec. The promises read it here, and not as the product has understood it.
    pub spec: Value,
}

impl PoolSetup {
    pub fn new(image: Image, cap: Cap, spec: Value) -> Self {
        Self { image, cap, join_cap: Cap::Percent(100), window: None, spec }
    }

    pub fn manifest(&self, name: &str, cap: Cap) -> Value {
        let mut spec = self.spec.clone();
        spec["nodeSelector"] = json!({"matchLabels": {name: "yes"}});
        spec["image"]["ref"] = json!(format!("r.example/os:{name}"));
        spec["rollout"]["maxUnavailable"] = cap.json();
        spec["join"]["maxConcurrent"] = self.join_cap.json();
        if let Some((start, end)) = self.window {
            spec["rollout"]["windows"] = json!([{"start": format!("{start:02}:00"), "end": format!("{end:02}:00")}]);
        }
        json!({"metadata": {"name": name, "uid": name, "generation": 1}, "spec": spec})
    }

    pub fn max_failures(&self) -> usize {
        self.spec["rollout"]["maxFailures"].as_u64().unwrap_or(2) as usize
    }

    pub fn checks_health(&self) -> bool {
        !self.spec["health"]["units"].is_null() || !self.spec["health"]["nodeConditions"].is_null()
    }
}

/// A duration of a spec, if it is set.
pub fn seconds(duration: &Value) -> Option<i64> {
    Some(parse_duration(duration.as_str()?).ok()?.as_secs() as i64)
}
