//! Our view of a BootcNodePool, with its spec checked and its defaults filled in.

use bootc_shared::{
    api::{Id, Metadata, View},
    daemon,
    image::{Digest, ImageRef},
    labels::{Selector, is_subdomain},
    names,
    node::retry_value,
    pool::{IntOrString, OnJoinTimeout, PoolSpec, PoolStatus, RebootPolicy, SecretRef},
    targets::{DEFAULT_DRAIN_TIMEOUT_SECONDS, DEFAULT_REBOOT_TIMEOUT_SECONDS, Policy},
    text::is_on,
};
use serde::Deserialize;
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "RawPool")]
pub struct Pool {
    pub id: Id,
    pub generation: i64,
    pub deleting: bool,
    pub finalizers: Vec<String>,
    /// By its spec or by its annotation.
    pub paused: bool,
    pub retry: Option<String>,
    /// The error names the field, its value and what would be right.
    pub settings: Result<Settings, String>,
    pub status: PoolStatus,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub selector: Selector,
    /// The ref as typed.
    pub source: String,
    pub image: ImageRef,
    pub also_accept: Vec<Digest>,
    pub pull_secret: Option<SecretRef>,
    pub max_unavailable: Cap,
    pub max_joining: Cap,
    pub count_other_outages: bool,
    pub max_failures: usize,
    pub policy: Policy,
}

#[derive(Clone, Copy, Debug, PartialEq)]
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

    fn parse(field: &str, value: Option<IntOrString>, default: Self) -> Result<Self, String> {
        let Some(value) = value else { return Ok(default) };
        let cap = match &value {
            IntOrString::Int(nodes) => usize::try_from(*nodes).ok().map(Self::Nodes),
            IntOrString::String(text) => match text.trim().strip_suffix('%') {
                Some(percent) => percent.trim().parse().ok().filter(|percent| *percent <= 100).map(Self::Percent),
                None => text.trim().parse().ok().map(Self::Nodes),
            },
        };
        cap.ok_or_else(|| {
            format!(
                "{field}: {} is not a cap; use a number from 0, or a percentage from \"0%\" to \"100%\"",
                serde_json::json!(value)
            )
        })
    }
}

impl TryFrom<PoolSpec> for Settings {
    type Error = String;

    fn try_from(spec: PoolSpec) -> Result<Self, String> {
        let (rollout, drain, join) =
            (spec.rollout.unwrap_or_default(), spec.drain.unwrap_or_default(), spec.join.unwrap_or_default());
        spec.node_selector.validate().map_err(at("nodeSelector"))?;
        drain.blocking_pods.as_ref().map_or(Ok(()), Selector::validate).map_err(at("drain.blockingPods"))?;
        let image: ImageRef = spec.image.reference.parse().map_err(at("image.ref"))?;
        let also_accept = spec.image.also_accept.iter().flatten().map(|digest| digest.trim().parse());
        let also_accept = also_accept.collect::<Result<Vec<Digest>, _>>().map_err(at("image.alsoAccept"))?;
        if !also_accept.is_empty() && image.digest.is_none() {
            return Err("image.alsoAccept needs a digest in image.ref: when a tag moves, nodes on those digests would never update".into());
        }
        if let Some(secret) = spec
            .pull_secret_ref
            .as_ref()
            .filter(|secret| !is_subdomain(&secret.name) || !is_subdomain(&secret.namespace))
        {
            return Err(format!(
                "pullSecretRef: {:?} cannot name a Secret; use lowercase letters, digits, `-` and `.`",
                secret.to_string()
            ));
        }
        Ok(Self {
            selector: spec.node_selector,
            source: spec.image.reference.trim().to_owned(),
            image,
            also_accept,
            pull_secret: spec.pull_secret_ref,
            max_unavailable: Cap::parse("rollout.maxUnavailable", rollout.max_unavailable, Cap::Nodes(1))?,
            max_joining: Cap::parse("join.maxConcurrent", join.max_concurrent, Cap::Percent(100))?,
            count_other_outages: rollout.count_other_outages.unwrap_or(true),
            max_failures: count("rollout.maxFailures", rollout.max_failures, 2)?.max(1) as usize,
            policy: Policy {
                drain_timeout_seconds: count(
                    "rollout.drainTimeoutSeconds",
                    rollout.drain_timeout_seconds,
                    DEFAULT_DRAIN_TIMEOUT_SECONDS,
                )?,
                reboot_timeout_seconds: count(
                    "rollout.rebootTimeoutSeconds",
                    rollout.reboot_timeout_seconds,
                    DEFAULT_REBOOT_TIMEOUT_SECONDS,
                )?,
                allow_soft_reboot: spec.disruption.unwrap_or_default().reboot_policy == RebootPolicy::AllowSoftReboot,
                staging_spread_seconds: seconds("rollout.stagingSpread", rollout.staging_spread)?.unwrap_or(0),
                blocking_pods: drain.blocking_pods,
                join_timeout_seconds: seconds("join.timeout", join.timeout)?,
                admit_on_timeout: join.on_timeout == Some(OnJoinTimeout::Admit),
            },
        })
    }
}

fn at<E: std::fmt::Display>(field: &str) -> impl Fn(E) -> String {
    move |error| format!("{field}: {error}")
}

fn count(field: &str, value: Option<i32>, default: u32) -> Result<u32, String> {
    value.map_or(Ok(default), |value| {
        value.try_into().map_err(|_| format!("{field}: {value} is negative; use 0 or more"))
    })
}

fn seconds(field: &str, text: Option<String>) -> Result<Option<u32>, String> {
    let parse = |text: String| {
        daemon::duration(text.trim()).map_err(|error| format!("{field}: {text:?} is not a usable duration: {error}"))
    };
    Ok(text.map(parse).transpose()?.map(|duration| duration.as_secs_f64().ceil() as u32))
}

/// Spec and status are parsed apart, so that one odd pool cannot break the watch of them all.
#[derive(Deserialize)]
struct RawPool {
    metadata: Metadata,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

impl From<RawPool> for Pool {
    fn from(RawPool { metadata, spec, status }: RawPool) -> Self {
        Self {
            id: metadata.id(),
            generation: metadata.generation,
            deleting: metadata.deletion_timestamp.is_some(),
            paused: spec["rollout"]["paused"] == true || is_on(metadata.annotations.get(names::PAUSED)),
            retry: retry_value(&metadata),
            settings: PoolSpec::deserialize(spec).map_err(at("spec")).and_then(Settings::try_from),
            status: PoolStatus::deserialize(status).unwrap_or_default(),
            finalizers: metadata.finalizers,
        }
    }
}

impl View for Pool {
    const GROUP: &'static str = "node.bootc.dev";
    const VERSION: &'static str = "v1alpha1";
    const PLURAL: &'static str = "bootcnodepools";

    fn id(&self) -> &Id {
        &self.id
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn settings(extra: Value) -> Result<Settings, String> {
        let mut spec = json!({"nodeSelector": {}, "image": {"ref": "r.example/os"}});
        spec.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        serde_json::from_value::<Pool>(json!({"metadata": {}, "spec": spec})).unwrap().settings
    }

    #[test]
    fn a_pool_of_two_fields_is_safe() {
        let settings = settings(json!({})).unwrap();
        assert_eq!((settings.max_unavailable, settings.max_joining), (Cap::Nodes(1), Cap::Percent(100)));
        assert_eq!((settings.count_other_outages, settings.max_failures), (true, 2));
        assert_eq!((settings.policy.drain_timeout_seconds, settings.policy.reboot_timeout_seconds), (1800, 1200));
    }

    #[test]
    fn percentages_round_up() {
        for (cap, nodes, slots) in
            [(json!("25%"), 10, 3), (json!("10%"), 1, 1), (json!("0%"), 9, 0), (json!(0), 9, 0), (json!(" 2"), 9, 2)]
        {
            assert_eq!(settings(json!({"rollout": {"maxUnavailable": cap}})).unwrap().max_unavailable.of(nodes), slots);
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_field_and_value() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (spec, start) in [
            (json!({"rollout": {"maxUnavailable": "many"}}), "rollout.maxUnavailable: \"many\""),
            (json!({"rollout": {"maxUnavailable": -1}}), "rollout.maxUnavailable: -1"),
            (json!({"rollout": {"maxUnavailable": "101%"}}), "rollout.maxUnavailable: \"101%\""),
            (json!({"rollout": {"stagingSpread": "soon"}}), "rollout.stagingSpread: \"soon\""),
            (json!({"join": {"maxConcurrent": "-5%"}}), "join.maxConcurrent: \"-5%\""),
            (json!({"join": {"timeout": "900y"}}), "join.timeout: \"900y\""),
            (json!({"image": {"ref": "myos:latest"}}), "image.ref: \"myos:latest\""),
            (json!({"image": {"ref": "r.example/os:v1", "alsoAccept": [digest]}}), "image.alsoAccept needs a digest"),
            (
                json!({"image": {"ref": format!("r.example/os@{digest}"), "alsoAccept": ["abc"]}}),
                "image.alsoAccept: \"abc\"",
            ),
            (json!({"nodeSelector": {"matchLabels": {"a b": "c"}}}), "nodeSelector: \"a b\""),
            (json!({"pullSecretRef": {"name": "a,b=c", "namespace": "n"}}), "pullSecretRef: \"n/a,b=c\""),
            (json!({"image": 5}), "spec: invalid type"),
        ] {
            let error = settings(spec).unwrap_err();
            assert!(error.starts_with(start), "{error}");
        }
    }
}
