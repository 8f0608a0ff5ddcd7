//! Staging, and the lock on what is staged.

use crate::fixture::{Fixture, LOCK};
use crate::registry::Mode;

#[test]
fn a_switch_stages_unlocked() {
    let f = Fixture::new();
    assert!(f.touched_by(|| f.switch(&f.v2)));
    assert_eq!(f.versions(), "v1 v2 -");
    assert!(!f.locked() && f.has("run/reboot-required"));
    assert_eq!(f.document()["spec"]["image"]["image"], f.v2);
}

#[test]
fn unknown_flags_exit_2() {
    let f = Fixture::with(|options| options.bootc_version = [1, 6, 0]);
    f.fails(&format!("bootc switch --download-only {}", f.v2), 2, "--download-only");
    f.fails("bootc status --colour", 2, "--colour");
    f.fails("bootc upgrade --from-downloaded", 2, "--from-downloaded");
}

#[test]
fn a_failed_bound_image_leaves_an_unlocked_deployment_that_no_repeat_repairs() {
    let f = Fixture::new();
    let image = f.faulty_image("bound-image-fails");
    assert!(!f.touched_by(|| f.fails(&format!("bootc switch {image}"), 1, "bound images")));
    assert!(!f.locked() && !f.has("run/reboot-required"));
    assert_eq!(f.switch(&image), "Image specification is unchanged.\n");
}

#[test]
fn switching_to_the_booted_image_stages_a_second_copy() {
    let f = Fixture::new();
    f.switch(&f.v2);
    f.switch(&f.v1);
    assert_eq!(f.versions(), "v1 v1 -");
}

#[test]
fn locking_and_unlocking_need_no_registry_and_touch_nothing() {
    let f = Fixture::new();
    f.fails(LOCK, 1, "No staged deployment");
    f.fails("bootc upgrade --from-downloaded", 1, "No staged deployment");
    f.switch(&f.v2);
    f.registry.set_mode(Mode::Failing(503));
    for (command, locked) in [
        (LOCK, true),
        ("bootc upgrade --from-downloaded", false),
        ("bootc upgrade --download-only", true),
        ("bootc upgrade", false),
        (LOCK, true),
        ("ostree admin lock-finalization --unlock", false),
    ] {
        assert!(!f.touched_by(|| f.ok(command)), "{command}");
        assert_eq!(f.locked(), locked, "{command}");
    }
}

#[test]
fn deployment_0_is_the_staged_one_only_while_there_is_one() {
    let f = Fixture::new();
    f.switch(&f.v2);
    f.ok("ostree admin undeploy 0");
    assert_eq!(f.versions(), "v1 - -");
    f.fails("ostree admin undeploy 0", 1, "booted");
    f.switch(&f.v2);
    f.reboot();
    f.ok("bootc rollback");
    f.ok("ostree admin undeploy 0");
    assert_eq!(f.versions(), "v2 - -");
}

#[test]
fn a_switch_silently_drops_layered_packages() {
    let f = Fixture::new();
    f.host.set_layered_packages(true).unwrap();
    assert_eq!(f.status()["booted"]["incompatible"], true);
    f.switch(&f.v2);
    f.reboot();
    assert_eq!(f.status()["booted"]["incompatible"], false);
}

#[test]
fn the_signature_policy_is_checked_once_and_dropped_without_the_flag() {
    let f = Fixture::with(|options| options.enforce_sigpolicy = true);
    let enforcing = |image: &str| format!("bootc switch --enforce-container-sigpolicy {image}");
    let signature = || f.document()["spec"]["image"]["signature"].take();
    f.ok(&enforcing(&f.v2));
    assert_eq!(signature(), "containerPolicy");
    f.switch(&f.v2);
    assert!(signature().is_null());
    for (default, saying) in [("insecureAcceptAnything", "refusing usage"), ("reject", "rejected")] {
        f.write("etc/containers/policy.json", &format!(r#"{{"default":[{{"type":"{default}"}}]}}"#));
        f.fails(&enforcing(&f.registry.image("v3", &[])), 1, saying);
    }
    f.ok(&enforcing(&f.v2));
}

#[test]
fn composefs_has_no_lock_and_stages_nothing_that_it_already_has() {
    let f = Fixture::with(|options| options.composefs = true);
    assert!(!f.touched_by(|| f.ok(&format!("bootc switch --enforce-container-sigpolicy {}", f.v2))));
    assert!(f.document()["spec"]["image"]["signature"].is_null());
    for command in [LOCK, "ostree admin undeploy 0"] {
        f.fails(command, 1, "Not currently booted");
    }
    f.reboot();
    f.fails(&format!("bootc switch {}", f.v1), 1, "same fs-verity digest");
}
