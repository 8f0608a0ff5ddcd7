//! What a pull needs from the registry, and what it says when it doesn't get it.

use serde_json::json;

use crate::fixture::Fixture;
use crate::registry::{CREDENTIALS, Mode, digest};

#[test]
fn an_index_survives_only_in_the_reference() {
    let f = Fixture::new();
    let index = f.registry.index(&f.v2, "amd64");
    f.switch(&index);
    let image = &f.status()["staged"]["image"];
    assert_eq!(image["image"]["image"], index);
    assert_eq!(image["imageDigest"], digest(&f.v2));

    f.registry.set_mode(Mode::Failing(503));
    f.fails("bootc upgrade --download-only", 1, "503");
    f.fails(&format!("bootc switch {}", f.v2), 1, "503");
}

#[test]
fn a_stored_manifest_needs_no_registry_from_bootc_1_5() {
    for (version, offline) in [([1, 4, 0], false), ([1, 5, 0], true)] {
        let f = Fixture::with(|options| options.bootc_version = version);
        f.switch(&f.v2);
        f.reboot();
        f.registry.set_mode(Mode::Failing(503));
        assert_eq!(f.command(&format!("bootc switch {}", f.v1)).output().unwrap().status.success(), offline);
    }
}

#[test]
fn an_index_without_the_platform_is_refused() {
    let f = Fixture::new();
    let switch = format!("bootc switch {}", f.registry.index(&f.v2, "arm64"));
    f.fails(&switch, 1, "no image found in image index for architecture \"amd64\"");
}

#[test]
fn a_tag_is_resolved() {
    let f = Fixture::new();
    f.switch(&format!("localhost:{}/os:v2", f.registry.address.port()));
    assert_eq!(f.status()["staged"]["image"]["imageDigest"], digest(&f.v2));
}

#[test]
fn a_failure_names_the_registry_and_the_cause() {
    let f = Fixture::new();
    for (status, cause) in [
        (401, "unauthorized"),
        (404, "manifest unknown"),
        (429, "toomanyrequests"),
        (502, "received unexpected HTTP status: 502"),
    ] {
        f.registry.set_mode(Mode::Failing(status));
        f.fails(&format!("bootc switch {}", f.v2), 1, &format!("in {}/os: {cause}", f.registry.address));
    }
    assert_eq!(f.versions(), "v1 - -");
}

#[test]
fn the_first_auth_file_is_used_alone() {
    for mode in [Mode::Basic, Mode::Bearer] {
        let f = Fixture::new();
        f.registry.set_mode(mode);
        let right = json!({"auths": {f.registry.address.to_string(): {"auth": CREDENTIALS}}}).to_string();
        let switch = |name: &str| format!("bootc switch {}", f.registry.image(name, &[]));
        f.fails(&switch("a"), 1, "unauthorized");
        for (name, dir) in [("a", "usr/lib"), ("b", "etc"), ("c", "run")] {
            let path = format!("{dir}/ostree/auth.json");
            f.write(&path, r#"{"auths":{}}"#);
            f.fails(&switch(name), 1, "unauthorized");
            f.write(&path, &right);
            f.ok(&switch(name));
        }
    }
}

#[test]
fn a_full_disk_stages_nothing() {
    let f = Fixture::new();
    f.host.set_faults(|faults| faults.disk_full = true).unwrap();
    f.fails(&format!("bootc switch {}", f.v2), 1, "No space left on device");
    assert_eq!(f.versions(), "v1 - -");
}
