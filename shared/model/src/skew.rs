//! Kubernetes' version skew policy, between a kubelet and its API server.

use std::fmt;

/// A minor release of Kubernetes 1.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Minor(pub u16);

impl Minor {
    /// From `1.34`, `v1.34.3` or `v1.34.3-eks-abc`.
    pub fn parse(version: &str) -> Option<Self> {
        let rest = version.trim().trim_start_matches(['v', 'V']).strip_prefix("1.")?;
        rest.split(['.', '-', '+']).next()?.parse().ok().map(Self)
    }

    /// What is wrong with a kubelet of this release, in words that follow "the kubelet".
    pub fn skew_from(self, api_server: Self) -> Option<String> {
        match api_server.0.checked_sub(self.0) {
            None => Some(format!("{self} is newer than the API server, {api_server}")),
            Some(4..) => Some(format!("{self} is more than three minor releases behind the API server, {api_server}")),
            Some(_) => None,
        }
    }
}

impl fmt::Display for Minor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubelet_is_never_newer_and_at_most_three_releases_older() {
        for (kubelet, allowed) in [
            ("v1.35.0", Some(false)),
            (" 1.34\n", Some(true)),
            ("v1.34.9-eks-1a2b", Some(true)),
            ("1.31+", Some(true)),
            ("1.30.14", Some(false)),
            ("34", None),
            ("1.x", None),
        ] {
            assert_eq!(Minor::parse(kubelet).map(|it| it.skew_from(Minor(34)).is_none()), allowed, "{kubelet}");
        }
    }
}
