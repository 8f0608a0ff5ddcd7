//! A pool's spec, checked and with its defaults.

use std::time::Duration;

use url::Url;

use super::{
    signer::Signer,
    spec::{PrometheusSpec, SecretRef},
};
use crate::{
    image::{Digest, ImageRef},
    labels::Selector,
    policy::Policy,
};

pub const DEFAULT_RECOVERY_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Settings {
    pub selector: Selector,
    /// The ref as typed.
    pub source: String,
    pub image: ImageRef,
    pub also_accept: Vec<Digest>,
    /// Empty if no signature is asked for.
    pub signers: Vec<Signer>,
    pub pull_secret: Option<SecretRef>,
    pub max_unavailable: Cap,
    pub max_joining: Cap,
    pub count_other_outages: bool,
    pub max_failures: usize,
    pub min_age: Duration,
    pub settle: Duration,
    pub recovery_timeout: Duration,
    pub topology_key: Option<String>,
    pub after: Vec<String>,
    pub canary: Option<Canary>,
    pub needs_approval: bool,
    pub prometheus: Option<Query>,
    pub roll_back_pool: bool,
    pub policy: Policy,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Canary {
    pub nodes: usize,
    pub soak: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Cap {
    Nodes(usize),
    Percent(usize),
}

impl Cap {
    pub fn of(self, nodes: usize) -> usize {
        match self {
            Self::Nodes(cap) => cap,
            Self::Percent(percent) => (nodes * percent).div_ceil(100),
        }
    }
}

/// The whole URL of a Prometheus query.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Query(pub Url);

impl TryFrom<PrometheusSpec> for Query {
    type Error = String;

    fn try_from(spec: PrometheusSpec) -> Result<Self, String> {
        // The URL may hold a password, so it is never quoted.
        let url = Url::parse(spec.url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url =
            url.ok_or("health.prometheus.url is not an HTTP URL; write it like http://prometheus.monitoring:9090")?;
        url.set_path(&format!("{}/api/v1/query", url.path().trim_end_matches('/')));
        url.query_pairs_mut().append_pair("query", &spec.query);
        Ok(Self(url))
    }
}
