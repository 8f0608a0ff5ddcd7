//! What a cause is about.

use serde::Serialize;

use crate::labels::{is_label_name, is_subdomain};

/// Its names are checked as it is made, so they read back and are safe in a command.
#[derive(Clone, Debug, PartialEq, Hash, Serialize)]
#[serde(into = "String")]
pub enum Subject {
    Pod { namespace: String, name: String },
    Budget { namespace: String, name: String },
    Hook { name: String },
    Node { name: String },
}

impl Subject {
    pub fn pod(namespace: &str, name: &str) -> Option<Self> {
        (is_subdomain(namespace) && is_subdomain(name))
            .then(|| Self::Pod { namespace: namespace.into(), name: name.into() })
    }

    pub fn budget(namespace: &str, name: &str) -> Option<Self> {
        (is_subdomain(namespace) && is_subdomain(name))
            .then(|| Self::Budget { namespace: namespace.into(), name: name.into() })
    }

    pub fn hook(name: &str) -> Option<Self> {
        is_label_name(name).then(|| Self::Hook { name: name.into() })
    }

    pub fn node(name: &str) -> Option<Self> {
        is_subdomain(name).then(|| Self::Node { name: name.into() })
    }

    pub fn parse(text: &str) -> Option<Self> {
        match Vec::from_iter(text.splitn(4, '/'))[..] {
            ["pod", namespace, name] => Self::pod(namespace, name),
            ["budget", namespace, name] => Self::budget(namespace, name),
            ["hook", name] => Self::hook(name),
            ["node", name] => Self::node(name),
            _ => None,
        }
    }
}

impl From<Subject> for String {
    fn from(subject: Subject) -> Self {
        match subject {
            Subject::Pod { namespace, name } => format!("pod/{namespace}/{name}"),
            Subject::Budget { namespace, name } => format!("budget/{namespace}/{name}"),
            Subject::Hook { name } => format!("hook/{name}"),
            Subject::Node { name } => format!("node/{name}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_reads_back_and_holds_only_names() {
        for text in ["pod/shop/db-0", "budget/shop/db", "hook/Smoke_1", "node/n1.example"] {
            assert_eq!(Subject::parse(text).map(String::from).as_deref(), Some(text));
        }
        for text in
            ["", "pod/shop", "pod/shop/--all", "pod/shop/a;reboot", "pod/a b/c", "pod/a/b/c", "hook/$x", "disk/a"]
        {
            assert_eq!(Subject::parse(text), None, "{text}");
        }
    }
}
