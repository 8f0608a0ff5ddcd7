//! Full and soft reboots, their failures, and rolling back.

use std::process::Stdio;

use simhost::{HostEventKind, Power};

use crate::fixture::{Fixture, LOCK, until};

const PREPARE: &str = "bootc upgrade --from-downloaded --soft-reboot auto";
const COUNTER: &str = "systemctl show --property=SoftRebootsCount";
const FINALIZE_LOG: &str = "journalctl --lines=5 --boot=-1 --unit=ostree-finalize-staged.service";
const BOOT_LOG: &str = "journalctl --boot=0 --unit=ostree-boot-complete.service";

#[test]
fn a_full_reboot_applies_what_is_unlocked_and_clears_run() {
    let f = Fixture::new();
    let before = f.current_boot();
    f.switch(&f.v2);
    f.reboot();
    assert_eq!(f.versions(), "v2 - v1");
    assert!(!f.has("run/reboot-required"));
    let boot_id = std::fs::read_to_string(f.host.root().join("proc/sys/kernel/random/boot_id")).unwrap();
    assert_eq!(boot_id.trim(), f.current_boot().boot_id);
    assert_ne!(boot_id.trim(), before.boot_id);
    let events = f.events();
    assert!(
        matches!(
            &events[..],
            [
                ..,
                HostEventKind::RebootRequested { by_hand: false },
                HostEventKind::Down,
                HostEventKind::Booted { soft: false, .. },
                HostEventKind::Deployments { booted: Some(booted), staged: None, .. },
            ] if booted.reference == f.v2
        ),
        "{events:#?}"
    );
}

#[test]
fn a_locked_deployment_survives_only_a_soft_reboot() {
    let f = Fixture::new();
    f.switch(&f.v2);
    f.ok(LOCK);
    f.ok("systemctl soft-reboot");
    f.finish_reboot();
    assert_eq!(f.versions(), "v1 v2 -");
    f.reboot();
    assert_eq!(f.versions(), "v1 - -");
}

#[test]
fn a_power_cut_loses_what_is_staged() {
    let f = Fixture::new();
    f.switch(&f.v2);
    f.ok(PREPARE);
    f.host.cut_power().unwrap();
    f.fails("bootc status", 1, "off");
    f.host.boot().unwrap();
    assert_eq!((f.versions().as_str(), f.current_boot().soft_reboots), ("v1 - -", 0));
}

#[test]
fn a_prepared_next_root_is_entered_even_if_locked() {
    let f = Fixture::new();
    let before = f.current_boot();
    f.switch(&f.v2);
    f.ok(PREPARE);
    f.ok(LOCK);
    f.reboot();
    assert_eq!(f.versions(), "v2 - v1");
    assert_eq!(f.current_boot().boot_id, before.boot_id);
    assert!(f.has("run/reboot-required") && !f.has("run/nextroot"));
    assert_eq!(f.ok(COUNTER), "SoftRebootsCount=1\n");
    f.faults(|faults| faults.no_soft_reboot_counter = true);
    assert_eq!(f.ok(COUNTER), "");
}

#[test]
fn next_root_is_prepared_only_when_it_can_be() {
    let f = Fixture::new();
    f.switch(&f.registry.image("v3", &[("kernel", "new")]));
    f.ok(PREPARE);
    f.fails("bootc upgrade --from-downloaded --soft-reboot required", 1, "not capable");
    f.switch(&f.v2);
    f.ok(&format!("bootc switch --soft-reboot auto {}", f.v2));
    assert!(!f.has("run/nextroot"));

    f.ok(PREPARE);
    assert!(f.has("run/nextroot"));
    f.ok("ostree admin prepare-soft-reboot --reset");
    f.ok(LOCK);
    f.faults(|faults| faults.soft_reboot_fails = true);
    f.fails(PREPARE, 1, "composefs");
    assert!(!f.locked() && !f.has("run/nextroot"));
}

#[test]
fn apply_does_not_return_while_the_host_runs() {
    let f = Fixture::new();
    let mut command = f.command(&format!("bootc switch --apply {}", f.v2));
    let mut switch = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    until("it reboots", || f.host.power().unwrap() == Power::ShuttingDown);
    assert_eq!(f.ok("systemctl show --property=SystemState"), "SystemState=stopping\n");
    assert!(switch.try_wait().unwrap().is_none());
    f.finish_reboot();
    assert!(!switch.wait().unwrap().success());
    assert_eq!(f.versions(), "v2 - v1");
}

#[test]
fn a_failed_finalization_leaves_its_cause_in_the_previous_boot() {
    let f = Fixture::new();
    f.switch(&f.faulty_image("finalize-fails"));
    f.reboot();
    assert_eq!(f.versions(), "v1 - -");
    assert!(f.ok(FINALIZE_LOG).contains("No space left"));
    assert_eq!(f.ok(BOOT_LOG), "");
    f.reboot();
    assert_eq!(f.ok(FINALIZE_LOG), "");
}

#[test]
fn with_a_volatile_journal_only_a_saved_cause_is_left() {
    let f = Fixture::with(|options| options.volatile_journal = true);
    f.faults(|faults| faults.finalize_error_saved = true);
    f.switch(&f.faulty_image("finalize-fails"));
    f.reboot();
    f.fails(FINALIZE_LOG, 1, "No journal boot entry");
    assert!(f.ok(BOOT_LOG).contains("No space left"));
}

#[test]
fn bad_images_boot_badly() {
    let f = Fixture::new();
    f.switch(&f.faulty_image("no-boot"));
    assert_eq!(f.reboot(), Power::Off);
    f.host.boot_previous().unwrap();
    assert_eq!(f.versions(), "v1 - no-boot");
    f.switch(&f.faulty_image("not-ready"));
    f.reboot();
    assert!(!f.current_boot().kubelet_runs);
}

#[test]
fn reboots_and_boots_can_be_held() {
    let f = Fixture::new();
    f.faults(|faults| (faults.ignore_reboot, faults.hold_boot) = (true, true));
    f.fails("systemctl reboot", 1, "Reboot failed");
    assert!(f.has_run("systemctl reboot"));
    f.current_boot();
    f.host.request_reboot().unwrap();
    assert_eq!(f.finish_reboot(), Power::Off);
    f.faults(|faults| faults.hold_boot = false);
    assert!(matches!(f.host.boot().unwrap(), Power::Up(_)));
}

#[test]
fn rollback_is_a_toggle_that_drops_what_is_staged() {
    let f = Fixture::new();
    let queued = || f.status()["rollbackQueued"] == true;
    f.fails("bootc rollback", 1, "No rollback");
    f.switch(&f.v2);
    f.reboot();
    f.switch(&f.v1);
    for expected in [true, false, true] {
        assert!(f.touched_by(|| f.ok("bootc rollback")));
        assert_eq!((f.versions().as_str(), queued()), ("v2 - v1", expected));
    }
    f.switch(&f.registry.image("v3", &[]));
    f.ok(LOCK);
    assert!(queued());
    f.reboot();
    assert_eq!((f.versions().as_str(), queued()), ("v1 - v2", false));
}

#[test]
fn an_earlier_deployment_comes_back_with_its_own_etc() {
    let f = Fixture::new();
    f.switch(&f.v2);
    f.write("etc/before", "");
    f.reboot();
    std::fs::remove_file(f.host.root().join("etc/before")).unwrap();
    f.write("etc/after", "");
    f.write("var/after", "");
    f.ok("bootc rollback");
    f.reboot();
    assert!(f.has("etc/before") && !f.has("etc/after") && f.has("var/after"));
}

#[test]
fn a_transient_etc_keeps_nothing() {
    let f = Fixture::with(|options| options.transient_etc = true);
    f.write("etc/ours", "");
    f.reboot();
    assert!(!f.has("etc/ours") && f.has("etc/containers/policy.json"));
}
