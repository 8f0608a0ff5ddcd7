//! The targets as they are published, and how long a node at rest may take to answer a change in them.

use std::time::Duration;

use bootc_shared::{
    api::{Id, View},
    names,
    targets::TargetsConfigMap,
};
use serde::Deserialize;
use serde_json::Value;

/// An API server takes this many answers at once in its stride.
const AT_ONCE: u32 = 100;
const SPREAD_PER_NODE: Duration = Duration::from_millis(50);
const LONGEST_SPREAD: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Announcement {
    pub map: TargetsConfigMap,
    /// Every agent hears of a change in the same instant. Answering together, they would starve the nodes that hold
    /// slots, and the coordinator.
    pub spread: Duration,
}

impl TryFrom<Value> for Announcement {
    type Error = serde_json::Error;

    fn try_from(object: Value) -> Result<Self, Self::Error> {
        let nodes = object["metadata"]["annotations"][names::NODE_COUNT].as_str().and_then(|count| count.parse().ok());
        let spread = (SPREAD_PER_NODE * nodes.unwrap_or(0_u32).saturating_sub(AT_ONCE)).min(LONGEST_SPREAD);
        Ok(Self { map: serde_json::from_value(object)?, spread })
    }
}

impl View for Announcement {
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
        for (count, seconds) in
            [(None, 0), (Some("100"), 0), (Some("1000"), 45), (Some("4294967295"), 300), (Some("-"), 0)]
        {
            let object = json!({"metadata": {"annotations": {names::NODE_COUNT: count}}});
            assert_eq!(Announcement::try_from(object).unwrap().spread.as_secs(), seconds, "{count:?}");
        }
    }
}
