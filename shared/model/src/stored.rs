//! Versioned JSON that we keep in the cluster or on a host.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::text::one_line;

/// The format that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Hash, thiserror::Error)]
pub enum Unreadable {
    #[error("is damaged ({0})")]
    Damaged(String),
    #[error("has format version {0}, which is newer than this release's {FORMAT_VERSION}")]
    Newer(u32),
}

/// What we found where a document belongs.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub enum Stored<T> {
    #[default]
    Absent,
    Unreadable(Unreadable),
    Present(T),
}

impl<T: DeserializeOwned> Stored<T> {
    pub fn parse(text: Option<&str>) -> Self {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let Some(text) = text else { return Self::Absent };
        let document = match serde_json::from_str::<Header>(text) {
            Ok(Header { version }) if version > FORMAT_VERSION => return Self::Unreadable(Unreadable::Newer(version)),
            header => header.and_then(|_| serde_json::from_str(text)),
        };
        document.map_or_else(
            |error| Self::Unreadable(Unreadable::Damaged(one_line(&error.to_string(), 200))),
            Self::Present,
        )
    }
}

impl<T> Stored<T> {
    pub fn present(&self) -> Option<&T> {
        match self {
            Self::Present(document) => Some(document),
            Self::Absent | Self::Unreadable(_) => None,
        }
    }
}

/// `document`, a struct, as JSON with the format version in front.
pub fn to_json(document: &impl Serialize) -> String {
    #[derive(Serialize)]
    struct Versioned<T> {
        version: u32,
        #[serde(flatten)]
        document: T,
    }
    serde_json::to_string(&Versioned { version: FORMAT_VERSION, document })
        .expect("our documents are structs with string keys")
}

/// For fields that are left out of what is stored.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Note {
        text: String,
    }

    #[test]
    fn a_newer_version_is_told_apart_from_damage() {
        let note = Note { text: "a".into() };
        assert_eq!(to_json(&note), r#"{"version":1,"text":"a"}"#);
        assert_eq!(Stored::parse(Some(&to_json(&note))), Stored::Present(note));
        assert_eq!(Stored::<Note>::parse(None), Stored::Absent);
        assert_eq!(Stored::<Note>::parse(Some(r#"{"version":2}"#)), Stored::Unreadable(Unreadable::Newer(2)));
        for damaged in ["", "{", r#"{"text":"a"}"#, r#"{"version":1}"#] {
            assert!(
                matches!(Stored::<Note>::parse(Some(damaged)), Stored::Unreadable(Unreadable::Damaged(_))),
                "{damaged}"
            );
        }
    }
}
