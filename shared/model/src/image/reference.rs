//! Image references and digests.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::text::one_line;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{text:?} {problem}")]
pub struct InvalidImage {
    text: String,
    problem: &'static str,
}

fn invalid(text: &str, problem: &'static str) -> InvalidImage {
    InvalidImage { text: one_line(text, 400), problem }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl FromStr for Digest {
    type Err = InvalidImage;

    fn from_str(text: &str) -> Result<Self, InvalidImage> {
        let hex = match text.split_once(':') {
            Some(("sha256", hex)) if hex.len() == 64 => Some(hex),
            Some(("sha512", hex)) if hex.len() == 128 => Some(hex),
            _ => None,
        };
        hex.filter(|hex| hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')))
            .map(|_| Self(text.to_owned()))
            .ok_or_else(|| invalid(text, "is not a digest; use `sha256:` and 64 lowercase hex digits"))
    }
}

/// The digest in an annotation, where people paste it bare or with its repository.
pub fn digest_in(text: &str) -> Option<Digest> {
    text.trim().rsplit('@').next()?.parse().ok()
}

impl TryFrom<String> for Digest {
    type Error = InvalidImage;

    fn try_from(text: String) -> Result<Self, InvalidImage> {
        text.parse()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A fully qualified reference as a user writes it: with a tag, a digest, both or neither.
///
/// It is kept as typed. Libraries fill in a public registry for a short name,
/// and a node must never boot an image from a registry that nobody named.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ImageRef {
    pub registry: String,
    pub path: String,
    pub tag: Option<String>,
    pub digest: Option<Digest>,
}

impl ImageRef {
    pub fn pinned_to(&self, digest: Digest) -> PinnedImage {
        PinnedImage { repository: format!("{}/{}", self.registry, self.path), digest }
    }
}

impl FromStr for ImageRef {
    type Err = InvalidImage;

    fn from_str(text: &str) -> Result<Self, InvalidImage> {
        let text = text.trim();
        let refuse = |problem| Err(invalid(text, problem));
        if text.contains("://") {
            return refuse("has a scheme; write it like `registry.example/os:stable`");
        }
        let (name, digest) = match text.split_once('@') {
            Some((name, digest)) => (name, Some(digest.parse()?)),
            None => (text, None),
        };
        let qualified = |(host, _): &(&str, &str)| host.contains(['.', ':']) || *host == "localhost";
        let Some((registry, rest)) = name.split_once('/').filter(qualified) else {
            return refuse("is not fully qualified; begin with the registry, like `registry.example/os:stable`");
        };
        let (path, tag) = rest.split_once(':').map_or((rest, None), |(path, tag)| (path, Some(tag)));
        if !is_registry(registry) {
            return refuse("has a malformed registry; use a host name with an optional port");
        }
        if registry.len() + path.len() >= 255 || !path.split('/').all(is_path_component) {
            return refuse(
                "has a malformed repository; use up to 255 lowercase letters and digits, \
                 with `.`, `_`, `-` or `/` between them",
            );
        }
        if !tag.is_none_or(is_tag) {
            return refuse("has a malformed tag; use up to 128 letters, digits, `_`, `.` and `-`");
        }
        Ok(Self { registry: registry.into(), path: path.into(), tag: tag.map(Into::into), digest })
    }
}

fn is_registry(registry: &str) -> bool {
    let host = match registry.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|b| b.is_ascii_digit()) && port.parse::<u16>().is_ok() => host,
        _ => registry,
    };
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => host.split('.').all(is_label),
    }
}

fn is_path_component(component: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_separator = |run: &str| matches!(run, "." | "_" | "__") || run.bytes().all(|byte| byte == b'-');
    component.starts_with(plain) && component.ends_with(plain) && component.split(plain).all(is_separator)
}

fn is_tag(tag: &str) -> bool {
    let word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    tag.len() <= 128 && tag.starts_with(word) && tag.chars().all(|c| word(c) || c == '.' || c == '-')
}

/// `repository@digest`: the only form that reaches a host.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PinnedImage {
    repository: String,
    pub digest: Digest,
}

impl PinnedImage {
    /// The same repository at another digest.
    pub fn with_digest(&self, digest: Digest) -> Self {
        Self { repository: self.repository.clone(), digest }
    }

    pub fn repository(&self) -> &str {
        &self.repository
    }

    pub fn registry(&self) -> &str {
        self.repository.split('/').next().unwrap_or_default()
    }
}

impl FromStr for PinnedImage {
    type Err = InvalidImage;

    fn from_str(text: &str) -> Result<Self, InvalidImage> {
        let image: ImageRef = text.parse()?;
        let digest = image.digest.clone().ok_or_else(|| invalid(text, "has no digest"))?;
        Ok(image.pinned_to(digest))
    }
}

impl TryFrom<String> for PinnedImage {
    type Error = InvalidImage;

    fn try_from(text: String) -> Result<Self, InvalidImage> {
        text.parse()
    }
}

impl From<PinnedImage> for String {
    fn from(image: PinnedImage) -> Self {
        image.to_string()
    }
}

impl fmt::Display for PinnedImage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.repository, self.digest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(digit: &str) -> Digest {
        format!("sha256:{}", digit.repeat(64)).parse().unwrap()
    }

    #[test]
    fn a_ref_has_a_tag_a_digest_both_or_neither() {
        let d = digest("a");
        for (text, registry, path, tag, pinned) in [
            ("r.example/os".to_owned(), "r.example", "os", None, false),
            (" r.example/a/b-c__d:V1.2 ".to_owned(), "r.example", "a/b-c__d", Some("V1.2"), false),
            (format!("localhost/os@{d}"), "localhost", "os", None, true),
            (format!("host:5000/os:v1@{d}"), "host:5000", "os", Some("v1"), true),
            ("[::1]:5000/os".to_owned(), "[::1]:5000", "os", None, false),
        ] {
            let image: ImageRef = text.parse().unwrap();
            let parts = (&*image.registry, &*image.path, image.tag.as_deref(), image.digest.is_some());
            assert_eq!(parts, (registry, path, tag, pinned));
        }
    }

    #[test]
    fn a_bad_ref_is_refused_with_its_cause() {
        for (text, cause) in [
            ("", "not fully qualified"),
            ("myos:latest", "not fully qualified"),
            ("library/myos", "not fully qualified"),
            ("docker://r.example/os", "scheme"),
            ("--apply.x/os", "malformed registry"),
            ("r.example:99999/os", "malformed registry"),
            ("r.example/OS", "malformed repository"),
            ("r.example/", "malformed repository"),
            ("r.example/a..b", "malformed repository"),
            ("r.example/os; reboot", "malformed repository"),
            ("r.example/os:", "malformed tag"),
            ("r.example/os:$HOME", "malformed tag"),
            ("r.example/os@sha256:abc", "not a digest"),
        ] {
            let error = text.parse::<ImageRef>().unwrap_err().to_string();
            assert!(error.contains(cause), "{text:?}: {error}");
        }
    }
}
