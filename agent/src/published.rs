//! The targets as they are published, and how long a node at rest may take to answer a change in them.

use std::time::Duration;

use bootc_model::{
    names,
    object::{Id, View},
    targets::TargetsConfigMap,
};
use serde::Deserialize;
use serde_json::Value;

/// An API server takes this many answers at once in its stride.
const AT_ONCE: f64 = 100.0;
const APART: Duration = Duration::from_millis(200);
const LONGEST_SPREAD: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct PublishedTargets {
    pub map: TargetsConfigMap,
    nodes: u32,
}

impl PublishedTargets {
    /// How long the node waits that draws this `place` in line, from 0 to 1.
    ///
    /// Every agent hears of a change in the same instant. Answering together, they would starve the nodes that hold
    /// slots, and the coordinator.
    pub fn delay(&self, place: f64) -> Duration {
        let ahead = |place: f64| (place * f64::from(self.nodes) - AT_ONCE).max(0.0);
        APART.mul_f64(ahead(1.0)).min(LONGEST_SPREAD).mul_f64(ahead(place) / ahead(1.0).max(1.0))
    }
}

impl TryFrom<Value> for PublishedTargets {
    type Error = serde_json::Error;

    fn try_from(object: Value) -> Result<Self, Self::Error> {
        let nodes = object["metadata"]["annotations"][names::NODE_COUNT].as_str().and_then(|count| count.parse().ok());
        Ok(Self { nodes: nodes.unwrap_or_default(), map: serde_json::from_value(object)? })
    }
}

impl View for PublishedTargets {
    const GROUP: &'static str = TargetsConfigMap::GROUP;
    const PLURAL: &'static str = TargetsConfigMap::PLURAL;

    fn id(&self) -> &Id {
        &self.map.id
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_large_cluster_spreads_its_answers() {
        for (count, seconds) in [
            (None, [0, 0, 0]),
            (Some("-"), [0, 0, 0]),
            (Some("100"), [0, 0, 0]),
            (Some("1000"), [0, 80, 180]),
            (Some("5000"), [24, 147, 300]),
            (Some("4294967295"), [30, 150, 300]),
        ] {
            let object = json!({"metadata": {"annotations": {names::NODE_COUNT: count}}});
            let published = PublishedTargets::try_from(object).unwrap();
            let delays = [0.1, 0.5, 1.0].map(|place| published.delay(place).as_secs_f64().round() as u64);
            assert_eq!(delays, seconds, "{count:?}");
        }
    }
}
