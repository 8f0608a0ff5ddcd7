//! Prometheus metrics. Only the leader has any but `bootc_rollout_leader`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::AtomicU64},
};

use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use bootc_coordinator_rules::{NodeReport, PoolReport, Transition, World};
use bootc_model::{cause::Reason, node::Node, record::Gate, report::Phase, slot::Lane, text::is_deceptive};
use jiff::Timestamp;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

type Labels = Vec<(&'static str, String)>;

const STEPS: [&str; 4] = ["staging", "drain", "reboot", "gate"];
/// A claim can give any reason, and a label must not.
const DISRUPTIONS: [&str; 9] = [
    "Drifted",
    "Empty",
    "Underutilized",
    "Unhealthy",
    "GarbageCollected",
    "Expired",
    "Terminated",
    "AutoscalerSignal",
    "Other",
];
const GAUGES: [(&str, &str); 14] = [
    ("bootcoperator_pool_nodes_total", "Nodes that the pool selects"),
    ("bootcoperator_pool_nodes_updated", "Nodes that run the target"),
    ("bootcoperator_pool_nodes_updating", "Nodes on their way to the target"),
    ("bootcoperator_pool_nodes_degraded", "Nodes that have failed or need a person"),
    ("bootcoperator_pool_rollout_paused", "1 while the pool is paused"),
    ("bootcoperator_node_booted_image_info", "The image that a node has booted"),
    ("bootc_rollout_pool_condition", "1 for a condition that is True, 0 for one that is False"),
    ("bootc_rollout_nodes", "Nodes by phase"),
    ("bootc_rollout_nodes_waiting", "Nodes that are not up to date, by what they wait for"),
    ("bootc_rollout_nodes_without_agent", "Ready nodes that have no Ready agent pod"),
    ("bootc_rollout_nodes_gated", "Nodes that have not been admitted"),
    ("bootc_rollout_oldest_gate_timestamp_seconds", "Since when the longest-gated node has waited"),
    ("bootc_rollout_slots", "Slots that are held"),
    ("bootc_rollout_slots_overdue", "Slots whose holder has gone silent"),
];

/// What the leader knew at one round.
#[derive(Default)]
pub struct Moment {
    pub world: World,
    pub reports: Vec<PoolReport>,
    pub now: Timestamp,
}

#[derive(Clone)]
pub struct Metrics(Arc<Inner>);

struct Inner {
    registry: Registry,
    leader: Gauge,
    gauges: BTreeMap<&'static str, Family<Labels, Gauge>>,
    durations: Family<Labels, Histogram, fn() -> Histogram>,
    failures: Family<Labels, Counter<u64, AtomicU64>>,
    lost: Family<Labels, Counter>,
    evicted: Family<Labels, Counter>,
    /// The pools that have series of those last four.
    pools: Mutex<BTreeSet<String>>,
    /// What the gauges do not show yet. Setting them reads every node, so that waits for a scrape.
    pending: Mutex<Option<Moment>>,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::default();
        let gauges: BTreeMap<_, _> = GAUGES.iter().map(|(name, _)| (*name, Family::default())).collect();
        for (name, help) in GAUGES {
            registry.register(name, help, gauges[name].clone());
        }
        let (leader, failures, lost, evicted): (Gauge, Family<_, _>, Family<_, _>, Family<_, _>) = Default::default();
        let durations = Family::<_, _, fn() -> Histogram>::new_with_constructor(|| {
            Histogram::new(exponential_buckets(1.0, 2.0, 14))
        });
        registry.register("bootc_rollout_leader", "1 on the coordinator that leads", leader.clone());
        registry.register(
            "bootc_rollout_step_duration_seconds",
            "How long staging, a drain, a reboot and the gate took",
            durations.clone(),
        );
        registry.register("bootc_rollout_node_failures", "Nodes that failed on a target", failures.clone());
        registry.register(
            "bootc_rollout_nodes_lost",
            "Nodes that an autoscaler took after their update had begun",
            lost.clone(),
        );
        registry.register(
            "bootc_rollout_lost_node_evictions",
            "Pods that we had evicted from those nodes",
            evicted.clone(),
        );
        let (pools, pending) = Default::default();
        Self(Arc::new(Inner { registry, leader, gauges, durations, failures, lost, evicted, pools, pending }))
    }
}

impl Metrics {
    pub fn routes(&self) -> Router {
        let metrics = self.clone();
        let content_type = [(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
        Router::new().route("/metrics", get(async move || (content_type, metrics.encode())))
    }

    fn encode(&self) -> String {
        if let Some(moment) = lock(&self.0.pending).take() {
            self.refresh(&moment);
        }
        let mut text = String::new();
        // Writing to a string cannot fail.
        prometheus_client::encoding::text::encode(&mut text, &self.0.registry).ok();
        text
    }

    /// We lead until the result is dropped, and then leave the series to the next leader.
    pub fn lead(&self) -> impl Drop {
        struct Leading(Metrics);
        impl Drop for Leading {
            fn drop(&mut self) {
                *lock(&self.0.0.pending) = None;
                self.0.refresh(&Moment::default());
                self.0.follow_pools(&World::default());
                self.0.0.leader.set(0);
            }
        }
        self.0.leader.set(1);
        Leading(self.clone())
    }

    pub fn count(&self, transition: &Transition) {
        let Inner { durations, failures, lost, evicted: evictions, pools, .. } = &*self.0;
        let known = |pool: &String| lock(pools).contains(pool);
        match transition {
            Transition::Took { pool, step, time } if known(pool) => {
                durations.get_or_create(&labels(pool, &[("step", step)])).observe(time.as_secs_f64())
            }
            Transition::Failed { pool } if known(pool) => _ = failures.get_or_create(&labels(pool, &[])).inc(),
            Transition::Lost { pool, reason, evicted } if known(pool) => {
                let labels = labels(pool, &[("reason", &bounded(reason))]);
                lost.get_or_create(&labels).inc();
                evictions.get_or_create(&labels).inc_by((*evicted).into());
            }
            Transition::Event(_) | Transition::Took { .. } | Transition::Failed { .. } | Transition::Lost { .. } => {}
        }
    }

    pub fn show(&self, moment: Moment) {
        *lock(&self.0.pending) = Some(moment);
    }

    /// Sets every gauge anew, so that the series of deleted pools and nodes go away.
    fn refresh(&self, Moment { world, reports, now }: &Moment) {
        self.0.gauges.values().for_each(Family::clear);
        let add = |name: &str, labels: Labels, amount: i64| {
            _ = self.0.gauges.get(name).map(|gauge| gauge.get_or_create(&labels).inc_by(amount))
        };

        for pool in world.pools.iter() {
            let report = reports.iter().find(|report| report.uid == pool.id.uid);
            let (name, status) =
                (&pool.id.name, report.map_or(pool.status.clone(), |report| report.status(pool, *now)));
            for (gauge, value) in [
                ("bootcoperator_pool_nodes_total", status.node_count),
                ("bootcoperator_pool_nodes_updated", status.updated_count),
                ("bootcoperator_pool_nodes_updating", status.updating_count),
                ("bootcoperator_pool_nodes_degraded", status.degraded_count),
                ("bootcoperator_pool_rollout_paused", pool.paused.into()),
            ] {
                add(gauge, labels(name, &[]), value.into());
            }
            for condition in &status.conditions {
                add(
                    "bootc_rollout_pool_condition",
                    labels(name, &[("type", &condition.kind), ("reason", &condition.reason)]),
                    (condition.status == "True").into(),
                );
            }
            for (lane, label) in [(Lane::Update, "update"), (Lane::Join, "join")] {
                let held = world.slots.iter().filter(|slot| slot.pool_uid == pool.id.uid && slot.lane == lane);
                add("bootc_rollout_slots", labels(name, &[("lane", label)]), held.count() as i64);
            }
        }
        for pool in reports {
            add("bootc_rollout_slots_overdue", labels(&pool.name, &[]), pool.overdue.len() as i64);
            add("bootc_rollout_nodes_gated", labels(&pool.name, &[]), 0);
            add("bootc_rollout_nodes_without_agent", labels(&pool.name, &[]), 0);
            for NodeReport { node, turn, has_agent, .. } in &pool.nodes {
                let report = &node.ours.report;
                let phase = report.phase.map_or("Unknown".to_owned(), |phase| phase.to_string());
                add("bootc_rollout_nodes", labels(&pool.name, &[("phase", &phase)]), 1);
                add("bootc_rollout_nodes_without_agent", labels(&pool.name, &[]), (node.ready && !has_agent).into());
                if report.phase != Some(Phase::UpToDate) {
                    add(
                        "bootc_rollout_nodes_waiting",
                        labels(&pool.name, &[("reason", &bounded(&turn.reason(node)))]),
                        1,
                    );
                }
                if let Some((image, digest)) = report.booted_image.as_ref().and_then(|image| image.rsplit_once('@')) {
                    let version = report.booted_version.as_deref().unwrap_or_default();
                    let info =
                        [("node", node.id.name.as_str()), ("image", image), ("digest", digest), ("version", version)];
                    add("bootcoperator_node_booted_image_info", labels(&pool.name, &info), 1);
                }
            }
        }
        let mut oldest = BTreeMap::new();
        for (pool, since) in world.nodes.iter().filter_map(gated_since) {
            add("bootc_rollout_nodes_gated", labels(pool, &[]), 1);
            oldest.entry(pool).and_modify(|oldest: &mut i64| *oldest = since.min(*oldest)).or_insert(since);
        }
        oldest
            .into_iter()
            .for_each(|(pool, since)| add("bootc_rollout_oldest_gate_timestamp_seconds", labels(pool, &[]), since));
    }

    /// A new pool's counters start at zero, so that their first increase shows.
    pub fn follow_pools(&self, world: &World) {
        let now: BTreeSet<_> = world.pools.iter().map(|pool| pool.id.name.clone()).collect();
        let Inner { durations, failures, lost, evicted, pools, .. } = &*self.0;
        let mut pools = lock(pools);
        for pool in pools.symmetric_difference(&now) {
            let is_new = now.contains(pool);
            let counters = DISRUPTIONS
                .iter()
                .flat_map(|reason| [lost, evicted].map(|family| (family, labels(pool, &[("reason", reason)]))));
            for (family, labels) in counters.chain([(failures, labels(pool, &[]))]) {
                if is_new { drop(family.get_or_create(&labels)) } else { _ = family.remove(&labels) }
            }
            for labels in STEPS.map(|step| labels(pool, &[("step", step)])) {
                if is_new { drop(durations.get_or_create(&labels)) } else { _ = durations.remove(&labels) }
            }
        }
        *pools = now;
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A gated node in no pool has the pool "".
fn gated_since(node: &Node) -> Option<(&str, i64)> {
    let report = &node.ours.report;
    let since = match node.record().and_then(|record| record.gate.as_ref()) {
        Some(Gate::Closed { since }) => *since,
        Some(Gate::Admitted { .. }) => return None,
        None => report.since.filter(|_| node.ours.tainted)?,
    };
    Some((report.pool.as_deref().unwrap_or_default(), since.as_second()))
}

fn bounded(reason: &Reason) -> String {
    match reason {
        Reason::Other(name) if !DISRUPTIONS.contains(&name.as_str()) => "Other".to_owned(),
        known => known.to_string(),
    }
}

/// Values come from annotations, and the encoder does not escape them.
fn labels(pool: &str, more: &[(&'static str, &str)]) -> Labels {
    let plain = |value: &str| {
        value.chars().take(300).map(|c| if is_deceptive(c) || c == '"' || c == '\\' { '_' } else { c }).collect()
    };
    [("pool", pool)].iter().chain(more).map(|(key, value)| (*key, plain(value))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_lost_node_is_counted_under_a_bounded_reason_until_its_pool_goes() {
        let (metrics, mut world) = (Metrics::default(), World::default());
        world.pools.put(serde_json::from_value(json!({"metadata": {"name": "workers", "uid": "uid"}})).unwrap());
        metrics.follow_pools(&world);
        for reason in ["Drifted", "Anything\"at all"] {
            metrics.count(&Transition::Lost { pool: "workers".into(), reason: reason.into(), evicted: 3 });
        }
        let text = metrics.encode();
        assert!(text.contains("bootc_rollout_nodes_lost_total{pool=\"workers\",reason=\"Drifted\"} 1\n"), "{text}");
        assert!(
            text.contains("bootc_rollout_lost_node_evictions_total{pool=\"workers\",reason=\"Other\"} 3\n"),
            "{text}"
        );
        metrics.follow_pools(&World::default());
        assert!(!metrics.encode().contains("workers"));
    }
}
