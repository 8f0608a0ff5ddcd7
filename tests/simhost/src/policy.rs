//! `containers-policy.json`, as `--enforce-container-sigpolicy` applies it. No image is signed.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::json;

use crate::registry::Reference;
use crate::store::Store;

const PATH: &str = "etc/containers/policy.json";
const ACCEPT: &str = "insecureAcceptAnything";

#[derive(Deserialize)]
struct Policy {
    default: Vec<Requirement>,
    #[serde(default)]
    transports: BTreeMap<String, BTreeMap<String, Vec<Requirement>>>,
}

#[derive(Deserialize)]
struct Requirement {
    r#type: String,
}

/// Writes a policy that accepts anything or, if `strict`, only the registry of `reference`.
pub fn install(store: &Store, reference: &Reference, strict: bool) -> Result<()> {
    let policy = if strict {
        json!({
            "default": [{"type": "reject"}],
            "transports": {"docker": {reference.registry: [{"type": ACCEPT}]}},
        })
    } else {
        json!({"default": [{"type": ACCEPT}]})
    };
    store.write_host_file(PATH, &policy.to_string())
}

pub fn check(store: &Store, reference: &Reference) -> Result<()> {
    let text = std::fs::read(store.root().join(PATH)).with_context(|| format!("reading /{PATH}"))?;
    let policy: Policy = serde_json::from_slice(&text).with_context(|| format!("parsing /{PATH}"))?;
    let accepts = |rule: &[Requirement]| rule.iter().all(|each| each.r#type == ACCEPT);
    ensure!(!accepts(&policy.default), "containers-policy.json specifies a default of `{ACCEPT}`; refusing usage");
    let rule =
        policy.transports.get("docker").and_then(|rules| reference.scopes().iter().find_map(|scope| rules.get(scope)));
    ensure!(
        rule.is_some_and(|rule| accepts(rule)),
        "Source image rejected: {}/{} has no signature that the policy accepts",
        reference.registry,
        reference.repository
    );
    Ok(())
}
