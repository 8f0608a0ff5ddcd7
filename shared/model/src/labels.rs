//! Labels, and the selectors that match them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An object's labels as `key=value` lines in one allocation: the coordinator
/// holds those of every node, and a map would cost it several times as much.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(Box<str>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(labels: I) -> Self {
        let mut lines = String::new();
        for (key, value) in labels {
            lines.extend([key.as_ref(), "=", value.as_ref(), "\n"]);
        }
        Self(lines.into())
    }
}

/// A Kubernetes label selector. An empty one selects everything.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Selector {
    /// Labels that must all be present with these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, String>,
    /// Requirements that must all hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Requirement {
    /// The label's key.
    pub key: String,
    /// In, NotIn, Exists or DoesNotExist.
    pub operator: String,
    /// The values for In and NotIn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

impl Selector {
    /// An unknown operator matches nothing.
    pub fn matches(&self, labels: &Labels) -> bool {
        let holds = |requirement: &Requirement| {
            let value = labels.get(&requirement.key);
            let listed = || requirement.values.iter().any(|listed| Some(listed.as_str()) == value);
            match requirement.operator.as_str() {
                "In" => listed(),
                "NotIn" => !listed(),
                "Exists" => value.is_some(),
                "DoesNotExist" => value.is_none(),
                _ => false,
            }
        };
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(holds)
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.match_labels.keys().chain(self.match_expressions.iter().map(|requirement| &requirement.key))
    }

    /// Applies the rules that Kubernetes applies to its own selectors.
    pub fn validate(&self) -> Result<(), String> {
        for Requirement { key, operator, values } in &self.match_expressions {
            match (operator.as_str(), values.is_empty()) {
                ("In" | "NotIn", false) | ("Exists" | "DoesNotExist", true) => {}
                ("In" | "NotIn", true) => return Err(format!("{operator} on {key:?} needs at least one value")),
                ("Exists" | "DoesNotExist", false) => return Err(format!("{operator} on {key:?} takes no values")),
                _ => return Err(format!("{operator:?} is not an operator; use In, NotIn, Exists or DoesNotExist")),
            }
        }
        if let Some(key) = self.keys().find(|key| !is_label_key(key)) {
            return Err(format!("{key:?} is not a label key; use a name like `role` or `example.com/role`"));
        }
        let listed = self.match_expressions.iter().flat_map(|requirement| &requirement.values);
        match self.match_labels.values().chain(listed).find(|value| !value.is_empty() && !is_label_name(value)) {
            Some(value) => {
                Err(format!("{value:?} is not a label value; use up to 63 letters, digits, `-`, `_` and `.`"))
            }
            None => Ok(()),
        }
    }
}

pub fn is_label_name(name: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    name.len() <= 63
        && name.starts_with(plain)
        && name.ends_with(plain)
        && name.chars().all(|c| plain(c) || "-_.".contains(c))
}

/// Whether `name` can name a Kubernetes object.
pub fn is_subdomain(name: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_part =
        |part: &str| part.starts_with(plain) && part.ends_with(plain) && part.chars().all(|c| plain(c) || c == '-');
    name.len() <= 253 && name.split('.').all(is_part)
}

pub fn is_label_key(key: &str) -> bool {
    match key.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_label_name(name),
        None => is_label_name(key),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn expression(key: &str, operator: &str, values: &[&str]) -> Value {
        json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]})
    }

    #[test]
    fn selectors_match_as_in_kubernetes() {
        let labels: Labels = [("role", "worker"), ("roles", "x"), ("bare", "")].into_iter().collect();
        for (selector, matches) in [
            (json!({}), true),
            (json!({"matchLabels": {"role": "worker", "bare": ""}}), true),
            (json!({"matchLabels": {"role": "work"}}), false),
            (json!({"matchLabels": {"absent": ""}}), false),
            (expression("role", "In", &["a", "worker"]), true),
            (expression("role", "NotIn", &["worker"]), false),
            (expression("absent", "NotIn", &["worker"]), true),
            (expression("bare", "Exists", &[]), true),
            (expression("rol", "Exists", &[]), false),
            (expression("role", "DoesNotExist", &[]), false),
        ] {
            let parsed: Selector = serde_json::from_value(selector.clone()).unwrap();
            assert_eq!((parsed.validate(), parsed.matches(&labels)), (Ok(()), matches), "{selector}");
        }
    }

    #[test]
    fn a_malformed_selector_is_refused_with_its_cause() {
        for (selector, cause) in [
            (expression("role", "Equals", &["a"]), "not an operator"),
            (expression("role", "In", &[]), "at least one value"),
            (expression("role", "Exists", &["a"]), "takes no values"),
            (expression("a/b/c", "Exists", &[]), "not a label key"),
            (json!({"matchLabels": {"role": "two words"}}), "not a label value"),
        ] {
            let error = serde_json::from_value::<Selector>(selector).unwrap().validate().unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
