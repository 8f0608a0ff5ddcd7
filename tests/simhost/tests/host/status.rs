//! What `bootc status` prints, and when it doesn't.

use std::process::Stdio;

use serde_json::{Value, json};
use simhost::{HostEventKind, HostOptions};

use crate::fixture::{Fixture, LOCK, until};

const STATUS: &str = "bootc status --json --format-version 1";

#[test]
fn in_a_container_the_status_is_null_and_writes_are_refused() {
    let f = Fixture::new();
    let output = f.command(STATUS).env("container", "oci").output().unwrap();
    assert!(output.status.success());
    let document: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(document["status"]["booted"], Value::Null);
    let mut switch = f.command(&format!("bootc switch {}", f.v2));
    assert!(!switch.env("container", "oci").output().unwrap().status.success());
}

#[test]
fn status_waits_for_a_running_switch() {
    let f = Fixture::new();
    f.faults(|faults| faults.hold_pulls = true);
    let mut switch = f.command(&format!("bootc switch {}", f.v2)).stdout(Stdio::null()).spawn().unwrap();
    until("the switch runs", || matches!(f.events().last(), Some(HostEventKind::Deployments { switching: true, .. })));
    let mut status = f.command(STATUS).stdout(Stdio::piped()).spawn().unwrap();
    until("the status is asked for", || f.has_run(STATUS));
    assert!(status.try_wait().unwrap().is_none());
    f.faults(|faults| faults.hold_pulls = false);
    assert!(switch.wait().unwrap().success());
    assert!(String::from_utf8(status.wait_with_output().unwrap().stdout).unwrap().contains(&f.v2));
}

#[test]
fn unusual_hosts_show_in_the_status() {
    let field = |choose: fn(&mut HostOptions), pointer| Fixture::with(choose).status().pointer(pointer).cloned();
    assert_eq!(field(|o| o.not_ostree = true, "/booted"), Some(Value::Null));
    assert_eq!(field(|o| o.plain_ostree = true, "/booted/image"), Some(Value::Null));
    assert_eq!(field(|o| o.read_only = true, "/readOnly"), Some(json!(true)));
    assert_eq!(field(|o| o.layered_packages = true, "/booted/incompatible"), Some(json!(true)));
    assert_eq!(field(|o| o.bootc_version = [1, 6, 0], "/booted/downloadOnly"), None);
    assert_eq!(field(|o| o.transport = "oci".into(), "/booted/image/image/transport"), Some(json!("oci")));
}

#[test]
fn the_status_can_be_replaced_or_fail() {
    let f = Fixture::new();
    f.faults(|faults| faults.status_output = Some("not JSON".into()));
    assert_eq!(f.ok(STATUS), "not JSON\n");
    f.faults(|faults| faults.status_fails = true);
    f.fails(STATUS, 1, "error: ");
}

#[test]
fn bootc_can_be_installed_and_removed() {
    let f = Fixture::with(|options| options.no_bootc = true);
    assert!(f.command(STATUS).output().is_err());
    f.host.set_bootc_installed(true).unwrap();
    f.ok(STATUS);
    f.host.set_bootc_installed(false).unwrap();
    assert!(f.host.run(&["bootc", "status"]).is_err());
}

#[test]
fn the_status_fits_the_schema_of_bootc() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/data/bootc/host-v1.schema.json");
    let schema = std::fs::read(path).expect("this test needs ../shared/data/bootc/host-v1.schema.json");
    let schema: Value = serde_json::from_slice(&schema).unwrap();
    let f = Fixture::with(|options| options.enforce_sigpolicy = true);
    f.switch(&f.v2);
    f.reboot();
    f.ok("bootc rollback");
    f.switch(&f.v1);
    f.ok(LOCK);
    let mut document: Value = serde_json::from_str(&f.ok(STATUS)).unwrap();
    assert!(fits(&document, &schema, &schema), "{document:#}");
    document["status"]["staged"]["image"]["architecture"] = Value::Null;
    assert!(!fits(&document, &schema, &schema));
}

/// Knows the keywords that this schema uses, and also refuses fields that it doesn't list.
fn fits(value: &Value, schema: &Value, root: &Value) -> bool {
    if let Some(pointer) = schema["$ref"].as_str() {
        return fits(value, root.pointer(&pointer[1..]).unwrap(), root);
    }
    if let Some(choices) = schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
        return choices.iter().any(|choice| fits(value, choice, root));
    }
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    let mut required = schema["required"].as_array().into_iter().flatten();
    let mut fields = value.as_object().into_iter().flatten();
    (schema["type"] == kind || schema["type"].as_array().is_some_and(|kinds| kinds.contains(&json!(kind))))
        && schema.get("const").is_none_or(|constant| constant == value)
        && required.all(|name| value.get(name.as_str().unwrap()).is_some())
        && fields.all(|(name, field)| fits(field, &schema["properties"][name], root))
}
