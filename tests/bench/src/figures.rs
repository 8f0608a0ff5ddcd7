//! The results, as a table and as JSON.

use std::{cell::RefCell, collections::BTreeMap, fmt, time::Duration};

use serde_json::Value;

pub const AGENT_RSS: &str = "agent_rss_mib";
pub const IDLE_REQUESTS: &str = "agent_idle_requests_per_hour";
pub const COORDINATOR_RSS: &str = "coordinator_rss_mib";
pub const WRITES: &str = "writes_per_update";
pub const HANDOFF: &str = "handoff_ratio";
pub const ROLLOUT: &str = "rollout_ratio";
pub const GATE: &str = "gate_ratio";
pub const CPU_GROWTH: &str = "cpu_growth_10x";

/// The most that each figure should be.
const GOALS: [(&str, f64); 8] = [
    (AGENT_RSS, 8.0),
    (IDLE_REQUESTS, 0.0),
    (COORDINATOR_RSS, 48.0),
    (WRITES, 18.0),
    (HANDOFF, 2.0),
    (ROLLOUT, 1.1),
    (GATE, 2.0),
    (CPU_GROWTH, 1.5),
];

#[derive(Default)]
pub struct Figures {
    values: RefCell<BTreeMap<&'static str, f64>>,
    details: RefCell<Vec<String>>,
    failures: RefCell<Vec<String>>,
}

impl Figures {
    /// Of several measurements of one figure, the worst counts.
    pub fn record(&self, key: &'static str, value: f64) {
        self.values.borrow_mut().entry(key).and_modify(|worst| *worst = worst.max(value)).or_insert(value);
    }

    pub fn detail(&self, line: String) {
        eprintln!("  {line}");
        self.details.borrow_mut().push(line);
    }

    /// A goal that has no key.
    pub fn claim(&self, line: &str, holds: bool) {
        self.detail(format!("{line}: {}", verdict(holds)));
    }

    pub fn note_outcome(&self, run: &str, outcome: anyhow::Result<()>) {
        self.failures.borrow_mut().extend(outcome.err().map(|error| format!("FAILED {run}: {error:#}")));
    }

    pub fn is_complete(&self) -> bool {
        self.failures.borrow().is_empty()
    }

    pub fn json(&self) -> Value {
        let value = |key| self.values.borrow().get(key).map(|value| (value * 1000.0).round() / 1000.0);
        GOALS.into_iter().map(|(key, _)| (key, value(key))).collect()
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.details.borrow().iter().try_for_each(|line| writeln!(f, "{line}"))?;
        writeln!(f, "\n{:30}{:>10}{:>10}", "FIGURE", "MEASURED", "AT MOST")?;
        for (key, goal) in GOALS {
            match self.values.borrow().get(key) {
                Some(value) => writeln!(f, "{key:30}{value:10.3}{goal:10}  {}", verdict(*value <= goal))?,
                None => writeln!(f, "{key:30}{:>10}{goal:10}  not measured", "-")?,
            }
        }
        self.failures.borrow().iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}

fn verdict(holds: bool) -> &'static str {
    if holds { "met" } else { "MISSED" }
}

/// In milliseconds.
pub fn median(times: impl IntoIterator<Item = Duration>) -> f64 {
    let mut times = Vec::from_iter(times);
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1000.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_is_its_worst_measurement_and_null_without_one() {
        let figures = Figures::default();
        [13.0, 19.0, 14.0].into_iter().for_each(|writes| figures.record(WRITES, writes));
        assert_eq!((&figures.json()[WRITES], &figures.json()[GATE]), (&19.0.into(), &Value::Null));
        assert!(figures.to_string().contains("18  MISSED"));
    }
}
