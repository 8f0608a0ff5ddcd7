//! The targets: all that agents know about pools, in one ConfigMap that rarely changes.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use crate::{
    entry::{Entry, Hold},
    feature::Feature,
    labels::Labels,
    names,
    object::{Id, View},
    stored::{Stored, Unreadable},
};

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct Targets {
    #[serde(deserialize_with = "entries")]
    pub pools: Vec<Entry>,
}

/// Each is read apart, so that what a newer release says of one pool holds no other.
fn entries<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Entry>, D::Error> {
    let entries = Vec::<Value>::deserialize(deserializer)?;
    entries.iter().map(|stored| entry(stored).or_else(|_| salvage(stored)).map_err(serde::de::Error::custom)).collect()
}

fn entry(stored: &Value) -> serde_json::Result<Entry> {
    let mut ignored = Vec::new();
    let entry: Entry = serde_ignored::deserialize(stored, |path| ignored.push(path.to_string()))?;
    let feature = entry.needs.iter().find_map(|need| if let Feature::Unknown(name) = need { Some(name) } else { None });
    let field = ignored.iter().find(|path| path.starts_with("policy."));
    let unsupported =
        feature.map(|name| format!("the feature {name}")).or(field.map(|path| format!("the field {path}")));
    Ok(Entry { unsupported, ..entry })
}

/// Keeps the fields that can be read. Without its identity and selector, nobody could tell whom the entry holds.
fn salvage(stored: &Value) -> serde_json::Result<Entry> {
    let mut kept = json!({"name": stored["name"], "uid": stored["uid"], "selector": stored["selector"], "policy": {}});
    let mut lost = Vec::new();
    for (key, value) in stored.as_object().into_iter().flatten() {
        let mut tried = kept.clone();
        tried[key] = value.clone();
        if Entry::deserialize(&tried).is_ok() { kept = tried } else { lost.push(key.as_str()) }
    }
    let entry = Entry::deserialize(&kept)?;
    // For all we know, a hold that we cannot read is a halt.
    let hold = if lost.contains(&"hold") { Some(Hold::Halted) } else { entry.hold };
    Ok(Entry { hold, unsupported: Some(format!("the value of {}", lost.first().unwrap_or(&"policy"))), ..entry })
}

#[derive(Debug, PartialEq)]
pub enum Membership<'a> {
    None,
    /// Selected only by a pool that has never had a target. Such a pool adopts
    /// no node and contests none, so a mistake in it cannot stop another pool.
    Pending(&'a Entry),
    Member(&'a Entry),
    Conflict(Vec<&'a Entry>),
}

impl Targets {
    pub fn pool(&self, uid: &str) -> Option<&Entry> {
        self.pools.iter().find(|entry| entry.uid == uid)
    }

    pub fn membership(&self, labels: &Labels) -> Membership<'_> {
        let selecting = |resolved: bool| {
            // What we cannot read of an entry may be its target.
            let is_resolved = |entry: &Entry| entry.target.is_some() || entry.unsupported.is_some();
            self.pools.iter().filter(move |entry| is_resolved(entry) == resolved && entry.selector.matches(labels))
        };
        let mut pools = selecting(true);
        match (pools.next(), pools.next()) {
            (None, _) => selecting(false).next().map_or(Membership::None, Membership::Pending),
            (Some(pool), None) => Membership::Member(pool),
            (Some(_), Some(_)) => Membership::Conflict(selecting(true).collect()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Hash, Deserialize)]
#[serde(from = "RawConfigMap")]
pub struct TargetsConfigMap {
    pub id: Id,
    pub targets: Stored<Targets>,
}

#[derive(Deserialize)]
struct RawConfigMap {
    metadata: Id,
    #[serde(default)]
    data: BTreeMap<String, String>,
}

impl From<RawConfigMap> for TargetsConfigMap {
    fn from(raw: RawConfigMap) -> Self {
        let targets = match raw.data.get(names::TARGETS_KEY) {
            Some(text) => Stored::parse(Some(text)),
            None => Stored::Unreadable(Unreadable::Damaged(format!("it has no {}", names::TARGETS_KEY))),
        };
        Self { id: raw.metadata, targets }
    }
}

impl View for TargetsConfigMap {
    const GROUP: &'static str = "";
    const PLURAL: &'static str = "configmaps";

    fn id(&self) -> &Id {
        &self.id
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::{
        entry::{Entry, Hold, Who},
        image::{PinnedImage, Target},
    };

    fn image(digit: &str) -> Target {
        format!("r.example/os@sha256:{}", digit.repeat(64)).parse::<PinnedImage>().unwrap().into()
    }

    #[test]
    fn a_held_rollout_sends_joining_nodes_to_the_last_good_image() {
        for (hold, last_good, goal, held, accepted) in [
            (None, Some("a"), "b", false, vec!["b"]),
            (Some(Hold::Paused), Some("a"), "a", false, vec!["b", "a"]),
            (Some(Hold::Paused), None, "b", true, vec!["b"]),
            (Some(Hold::Halted), Some("a"), "a", false, vec!["a"]),
            (Some(Hold::Halted), None, "b", true, vec![]),
        ] {
            let entry = Entry { target: Some(image("b")), last_good: last_good.map(image), hold, ..Entry::default() };
            assert_eq!((entry.goal(Who::JOINER), entry.hold_on(Who::JOINER).is_some()), (Some(&image(goal)), held));
            assert_eq!(
                entry.accepted().cloned().collect::<Vec<_>>(),
                accepted.into_iter().map(image).collect::<Vec<_>>()
            );
            assert_eq!((entry.goal(entry.any_mover()), entry.hold_on(entry.any_mover())), (Some(&image("b")), hold));
        }
    }

    #[test]
    fn only_pools_with_a_target_adopt_or_contest_a_node() {
        let (resolved, pending) = (Entry { target: Some(image("a")), ..Entry::default() }, Entry::default());
        for (pools, expected) in [
            (vec![], Membership::None),
            (vec![&pending], Membership::Pending(&pending)),
            (vec![&pending, &resolved], Membership::Member(&resolved)),
            (vec![&resolved, &resolved], Membership::Conflict(vec![&resolved, &resolved])),
        ] {
            let targets = Targets { pools: pools.into_iter().cloned().collect() };
            assert_eq!(targets.membership(&Labels::default()), expected);
        }
    }
}
