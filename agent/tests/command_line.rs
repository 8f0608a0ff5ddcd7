//! The agent's command line, with a `bootc` that only prints a file.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Command, Output},
    sync::Mutex,
};

use serde_json::{Value, json};

/// A script that one thread is still writing cannot be run once another has forked.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

/// Runs the agent with a PATH that holds nothing but `bootc`, if there is a script for it.
fn agent(arguments: &[&str], script: Option<&str>) -> Output {
    let _turn = ONE_AT_A_TIME.lock();
    let bin = tempfile::tempdir().unwrap();
    if let Some(script) = script {
        let bootc = bin.path().join("bootc");
        fs::write(&bootc, format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(&bootc, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_bootc-agent"));
    command.args(arguments).env_clear().env("PATH", bin.path()).env("container", "oci").output().unwrap()
}

fn inspect(script: Option<&str>) -> Output {
    agent(&["inspect", "--host-mount-ns", "none", "--host-command-timeout", "2s"], script)
}

fn printing(status: &Value) -> Value {
    let script = format!("[ -z \"$container\" ] && printf %s '{status}'");
    let output = agent(&["inspect", "--host-mount-ns", "none"], Some(&script));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn inspect_describes_the_host_through_a_clean_environment() {
    let entry = |digit: &str, locked| {
        let image = json!({"image": {"image": "r.example/os:v"}, "imageDigest": format!("sha256:{}", digit.repeat(64)), "version": digit});
        json!({"image": image, "downloadOnly": locked, "fromTheFuture": 1})
    };
    let described = |digit: &str| json!({"image": "r.example/os:v", "digest": format!("sha256:{}", digit.repeat(64)), "version": digit});
    assert_eq!(
        printing(&json!({"status": {"booted": entry("a", false), "staged": entry("b", true)}})),
        json!({"booted": described("a"), "staged": described("b"), "rollback": null, "stagedLocked": true, "problem": null})
    );
}

#[test]
fn inspect_reads_every_sample_of_bootc() {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data/bootc/status");
    let samples = fs::read_dir(samples).expect("this test needs ../shared/data/bootc/status");
    let samples: Vec<_> = samples.map(|sample| sample.unwrap().path()).collect();
    assert!(!samples.is_empty());
    for sample in samples {
        let host: Value = serde_json::from_slice(&fs::read(&sample).unwrap()).unwrap();
        let seen = printing(&host);
        for slot in ["booted", "staged", "rollback"] {
            let image = &host["status"][slot]["image"];
            assert_eq!(seen[slot].is_null(), image.is_null(), "{sample:?}");
            assert_eq!(
                (&seen[slot]["image"], &seen[slot]["digest"]),
                (&image["image"]["image"], &image["imageDigest"]),
                "{sample:?}"
            );
        }
        assert_eq!(seen["stagedLocked"], sample.ends_with("staged-download-only.json"), "{sample:?}");
    }
}

#[test]
fn a_failure_names_its_cause() {
    for (output, cause) in [
        (inspect(None), "no `bootc` program"),
        (inspect(Some("echo 'error: no sysroot' >&2; exit 1")), "error: no sysroot"),
        (inspect(Some("echo '<html>'")), "Cannot understand the output"),
        (inspect(Some("exec /bin/sleep 60")), "did not finish within 2s"),
        (agent(&["inspect", "--host-mount-ns", "/dev/null"], Some("")), "must be privileged"),
        (agent(&["--host-mount-ns", "none"], None), "--node-name"),
        (agent(&["--node-name", "a,b=c"], None), "a node's name"),
        (agent(&["--node-name", "n", "--drain-backoff", "5"], None), "like `90s`"),
    ] {
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && stderr.contains(cause), "{cause}: {stderr}");
    }
}

#[test]
fn a_malformed_kubeconfig_is_not_quoted() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "users:\n- name: a\n  user:\n    token: hunter2\n   oops: [\n").unwrap();
    let kubeconfig = format!("--kubeconfig={}", file.path().display());
    let output = agent(&["--node-name=n", "--host-mount-ns=none", "--health-probe-bind-address=0", &kubeconfig], None);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(stderr.contains("malformed") && !stderr.contains("hunter2"), "{stderr}");
}

#[test]
fn it_tells_its_version() {
    assert_eq!(
        String::from_utf8_lossy(&agent(&["--version"], None).stdout),
        concat!("bootc-agent ", env!("CARGO_PKG_VERSION"), "\n")
    );
}
