//! Checking a pool's spec, and filling in its defaults.

use std::time::Duration;

use super::{
    Canary, Cap, DEFAULT_RECOVERY_TIMEOUT, Settings,
    schema::IntOrString,
    settings::Query,
    signer::signers,
    spec::{Approval, OnDrainTimeout, OnJoinTimeout, PoolSpec, RebootPolicy, WantedCondition},
};
use crate::{
    image::{Digest, ImageRef},
    labels::{Selector, is_label_key, is_label_name, is_subdomain},
    names::{EXCLUDE_FROM_LOAD_BALANCERS, MANAGED_LABEL},
    policy::{DEFAULT_DRAIN_TIMEOUT_SECONDS, DEFAULT_REBOOT_TIMEOUT_SECONDS, Policy},
    time::parse_duration,
    window::Window,
};

impl TryFrom<PoolSpec> for Settings {
    type Error = String;

    /// The schema refuses much of this already, but the CRD may be an older one, or the user's own.
    fn try_from(spec: PoolSpec) -> Result<Self, String> {
        let policy = policy(spec.clone())?;
        let (delay, timeout) = (policy.load_balancer_delay_seconds, policy.drain_timeout_seconds);
        if timeout > 0 && delay >= timeout {
            return Err(format!(
                "drain.loadBalancerDelay: {delay} s leaves no time to drain; \
                 keep it below rollout.drainTimeoutSeconds, {timeout}"
            ));
        }
        let (rollout, join) = (spec.rollout.unwrap_or_default(), spec.join.unwrap_or_default());
        spec.node_selector.validate().map_err(at("nodeSelector"))?;
        if let Some(key) =
            spec.node_selector.keys().find(|key| [MANAGED_LABEL, EXCLUDE_FROM_LOAD_BALANCERS].contains(&key.as_str()))
        {
            return Err(format!(
                "nodeSelector: {key:?} is a label that agents write, so a node could choose its own pool; use another"
            ));
        }
        let image: ImageRef = spec.image.reference.parse().map_err(at("image.ref"))?;
        let also_accept = spec.image.also_accept.iter().flatten().map(|digest| digest.trim().parse());
        let also_accept = also_accept.collect::<Result<Vec<Digest>, _>>().map_err(at("image.alsoAccept"))?;
        if !also_accept.is_empty() && image.digest.is_none() {
            return Err("image.alsoAccept needs a digest in image.ref: \
                        when a tag moves, nodes on those digests would never update"
                .into());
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
        let canary = rollout.canary.map(|canary| {
            let nodes = count("rollout.canary.nodes", canary.nodes, 1)?.max(1) as usize;
            Ok::<_, String>(Canary {
                nodes,
                soak: duration("rollout.canary.soak", canary.soak)?.unwrap_or(Duration::from_secs(3600)),
            })
        });
        let topology_key = rollout.topology_key.map(|key| vec![key]);
        Ok(Self {
            selector: spec.node_selector,
            source: spec.image.reference.trim().to_owned(),
            image,
            also_accept,
            signers: signers(spec.image.verify)?,
            pull_secret: spec.pull_secret_ref,
            max_unavailable: cap("rollout.maxUnavailable", rollout.max_unavailable, Cap::Nodes(1))?,
            max_joining: cap("join.maxConcurrent", join.max_concurrent, Cap::Percent(100))?,
            count_other_outages: rollout.count_other_outages.unwrap_or(true),
            max_failures: count("rollout.maxFailures", rollout.max_failures, 2)?.max(1) as usize,
            min_age: duration("image.minAge", spec.image.min_age)?.unwrap_or_default(),
            settle: duration("rollout.settle", rollout.settle)?.unwrap_or_default(),
            recovery_timeout: recovery_timeout(rollout.recovery_timeout)?,
            topology_key: names_of(
                "rollout.topologyKey",
                topology_key,
                is_label_key,
                "a label key, such as topology.kubernetes.io/zone",
            )?
            .pop(),
            after: names_of("rollout.after", rollout.after, is_subdomain, "a pool's name, such as control-plane")?,
            canary: canary.transpose()?,
            needs_approval: rollout.approval == Some(Approval::Manual),
            prometheus: spec.health.and_then(|health| health.prometheus).map(Query::try_from).transpose()?,
            roll_back_pool: spec.rollback.and_then(|rollback| rollback.pool).unwrap_or(false),
            policy,
        })
    }
}

fn policy(spec: PoolSpec) -> Result<Policy, String> {
    let (rollout, drain, join) =
        (spec.rollout.unwrap_or_default(), spec.drain.unwrap_or_default(), spec.join.unwrap_or_default());
    let (health, hooks, rollback) =
        (spec.health.unwrap_or_default(), spec.hooks.unwrap_or_default(), spec.rollback.unwrap_or_default());
    drain.blocking_pods.as_ref().map_or(Ok(()), Selector::validate).map_err(at("drain.blockingPods"))?;
    let windows = rollout.windows.iter().flatten().enumerate();
    let windows = windows
        .map(|(index, window)| Window::try_from(window).map_err(|error| format!("rollout.windows[{index}].{error}")));
    let hook = "a hook's name, such as storage";
    let on_drain_timeout = drain.on_timeout.unwrap_or_default();
    Ok(Policy {
        yields_to_refusals: on_drain_timeout == OnDrainTimeout::Retry && rollout.drain_timeout_seconds.is_none(),
        awaits_recovery: !recovery_timeout(rollout.recovery_timeout)?.is_zero(),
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
        require_signature: spec.image.require_signature.unwrap_or(false),
        windows: windows.collect::<Result<_, _>>()?,
        drain_mode: drain.mode.unwrap_or_default(),
        on_drain_timeout,
        unmanaged_pods: drain.unmanaged_pods.unwrap_or_default(),
        wait_for_budgets: drain.wait_for_budgets.unwrap_or(false),
        load_balancer_delay_seconds: seconds("drain.loadBalancerDelay", drain.load_balancer_delay)?.unwrap_or(0),
        units: names_of(
            "health.units",
            health.units,
            is_unit,
            "the name of one systemd unit, such as kubelet.service",
        )?,
        node_conditions: health.node_conditions.into_iter().flatten().map(condition).collect::<Result<_, _>>()?,
        before_drain: names_of("hooks.beforeDrain", hooks.before_drain, is_label_name, hook)?,
        after_boot: names_of("hooks.afterBoot", hooks.after_boot, is_label_name, hook)?,
        roll_back_node: rollback.node.unwrap_or(true),
        // Whoever turns rollbacks off wants to find the node as it failed.
        watchdog: rollback.watchdog.or(rollback.node).unwrap_or(true),
    })
}

fn recovery_timeout(text: Option<String>) -> Result<Duration, String> {
    Ok(duration("rollout.recoveryTimeout", text)?.unwrap_or(DEFAULT_RECOVERY_TIMEOUT))
}

pub fn at<E: std::fmt::Display>(field: &str) -> impl Fn(E) -> String {
    move |error| format!("{field}: {error}")
}

fn cap(field: &str, value: Option<IntOrString>, default: Cap) -> Result<Cap, String> {
    let Some(value) = value else { return Ok(default) };
    let cap = match &value {
        IntOrString::Int(nodes) => usize::try_from(*nodes).ok().map(Cap::Nodes),
        IntOrString::String(text) => match text.trim().strip_suffix('%') {
            Some(percent) => percent.trim().parse().ok().filter(|percent| *percent <= 100).map(Cap::Percent),
            None => text.trim().parse().ok().map(Cap::Nodes),
        },
    };
    cap.ok_or_else(|| {
        format!(
            "{field}: {} is not a cap; use a number from 0, or a percentage from \"0%\" to \"100%\"",
            serde_json::json!(value)
        )
    })
}

fn count(field: &str, value: Option<IntOrString>, default: u32) -> Result<u32, String> {
    let count = match &value {
        None => Some(default),
        Some(IntOrString::Int(count)) => u32::try_from(*count).ok(),
        Some(IntOrString::String(text)) => text.trim().parse().ok(),
    };
    count.ok_or_else(|| format!("{field}: {} is not a count; use a whole number from 0", serde_json::json!(value)))
}

fn duration(field: &str, text: Option<String>) -> Result<Option<Duration>, String> {
    let parse = |text: String| {
        parse_duration(text.trim()).map_err(|error| format!("{field}: {text:?} is not a usable duration: {error}"))
    };
    text.map(parse).transpose()
}

fn seconds(field: &str, text: Option<String>) -> Result<Option<u32>, String> {
    Ok(duration(field, text)?.map(|duration| duration.as_secs_f64().ceil() as u32))
}

fn names_of(
    field: &str,
    names: Option<Vec<String>>,
    is_valid: fn(&str) -> bool,
    what: &str,
) -> Result<Vec<String>, String> {
    let checked = |name: String| {
        Some(name.trim().to_owned())
            .filter(|name| is_valid(name))
            .ok_or_else(|| format!("{field}: {name:?} is not {what}"))
    };
    names.into_iter().flatten().map(checked).collect()
}

/// It reaches `systemctl` on every host, so it can be neither an option nor a pattern.
fn is_unit(name: &str) -> bool {
    let word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    name.len() <= 255 && name.starts_with(word) && name.chars().all(|c| word(c) || "-:.@\\".contains(c))
}

fn condition(WantedCondition { kind, status }: WantedCondition) -> Result<WantedCondition, String> {
    let known = ["True", "False", "Unknown"].into_iter().find(|known| known.eq_ignore_ascii_case(status.trim()));
    let status = known.ok_or_else(|| {
        format!("health.nodeConditions: {status:?} is not a status; use \"True\", \"False\" or \"Unknown\"")
    })?;
    Ok(WantedCondition { kind: kind.trim().to_owned(), status: status.to_owned() })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::pool::Pool;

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
    fn the_watchdog_is_on_unless_rollbacks_are_off() {
        for (rollback, on) in [
            (json!({}), true),
            (json!({"watchdog": false}), false),
            (json!({"node": false}), false),
            (json!({"node": false, "watchdog": true}), true),
        ] {
            assert_eq!(settings(json!({"rollback": rollback})).unwrap().policy.watchdog, on, "{rollback}");
        }
    }

    #[test]
    fn only_a_drain_with_no_timeout_of_its_own_yields_to_refusals() {
        for (spec, yields) in [
            (json!({}), true),
            (json!({"rollout": {"drainTimeoutSeconds": 1800}}), false),
            (json!({"drain": {"onTimeout": "Fail"}}), false),
        ] {
            assert_eq!(settings(spec).unwrap().policy.yields_to_refusals, yields);
        }
    }

    #[test]
    fn ordinary_spellings_mean_the_same() {
        let plain = json!({
            "rollout": {"maxFailures": 3, "drainTimeoutSeconds": 60, "settle": "90m"},
            "health": {"nodeConditions": [{"type": "A", "status": "False"}]},
        });
        let typed = json!({
            "image": {"ref": " r.example/os "},
            "rollout": {"maxFailures": "3", "drainTimeoutSeconds": " 60", "settle": "1 hour 30min"},
            "health": {"nodeConditions": [{"type": "A", "status": "false"}]},
        });
        assert_eq!(settings(typed).unwrap(), settings(plain).unwrap());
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
            (
                json!({"nodeSelector": {"matchLabels": {MANAGED_LABEL: ""}}}),
                "nodeSelector: \"bootc.dev/managed\" is a label that",
            ),
            (
                json!({"nodeSelector": {"matchExpressions": [{"key": EXCLUDE_FROM_LOAD_BALANCERS, "operator": "Exists"}]}}),
                "nodeSelector: \"node.kubernetes.io/",
            ),
            (json!({"pullSecretRef": {"name": "a,b=c", "namespace": "n"}}), "pullSecretRef: \"n/a,b=c\""),
            (
                json!({"rollout": {"windows": [{"start": "1:00", "end": "2:00", "timeZone": "Mars"}]}}),
                "rollout.windows[0].timeZone: \"Mars\"",
            ),
            (json!({"rollout": {"canary": {"nodes": "one"}}}), "rollout.canary.nodes: \"one\""),
            (json!({"rollout": {"topologyKey": "a b"}}), "rollout.topologyKey: \"a b\""),
            (json!({"health": {"units": ["--all"]}}), "health.units: \"--all\""),
            (json!({"health": {"units": ["kube*"]}}), "health.units: \"kube*\""),
            (json!({"health": {"nodeConditions": [{"type": "A", "status": "no"}]}}), "health.nodeConditions: \"no\""),
            (json!({"health": {"prometheus": {"url": "prometheus:9090", "query": "up"}}}), "health.prometheus.url"),
            (json!({"hooks": {"afterBoot": ["a/b"]}}), "hooks.afterBoot: \"a/b\""),
            (json!({"drain": {"loadBalancerDelay": "30m"}}), "drain.loadBalancerDelay: 1800 s"),
            (json!({"image": 5}), "spec: invalid type"),
        ] {
            let error = settings(spec).unwrap_err();
            assert!(error.starts_with(start), "{error}");
        }
    }
}
