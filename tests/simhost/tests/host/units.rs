//! Transient units, as the agent uses them.

use simhost::HostEventKind;

use crate::fixture::{Fixture, LOCK, until};

const TASK: &str = "systemd-run --quiet --unit=task.service --property=Type=oneshot";

impl Fixture {
    fn start_staging(&self, image: &str, timeout_seconds: u32) {
        let status = self
            .command("systemd-run --quiet --no-block --unit=stage.service --property=Type=oneshot")
            .arg("--property=RemainAfterExit=yes")
            .arg(format!("--property=TimeoutStartSec={timeout_seconds}"))
            .arg(format!("--property=ExecStartPost=-{LOCK}"))
            .arg(format!("--property=ExecStopPost=-{LOCK}"))
            .args(["--", "bootc", "switch", image])
            .status();
        assert!(status.unwrap().success());
    }

    fn property(&self, name: &str) -> String {
        self.ok(&format!("systemctl show --value --property={name} -- stage.service")).trim().to_owned()
    }

    fn wait_for_unit(&self, active_state: &str) {
        until(active_state, || self.property("ActiveState") == active_state);
    }

    /// Leaves the unit running, with `v2` staged and not yet locked.
    fn stall_after_staging(&self) {
        self.faults(|faults| faults.hold_bound_images = true);
        self.start_staging(&self.v2, 600);
        until("v2 is staged", || self.versions() == "v1 v2 -");
        assert_eq!((self.property("ActiveState").as_str(), self.locked()), ("activating", false));
    }

    fn was_ever_left_unlocked(&self) -> bool {
        self.events().iter().any(|event| {
            matches!(event, HostEventKind::Deployments { staged: Some(_), staged_locked: false, switching: false, .. })
        })
    }
}

#[test]
fn a_unit_outlives_its_starter_and_remains_until_stopped() {
    let f = Fixture::new();
    f.start_staging(&f.v2, 600);
    f.wait_for_unit("active");
    assert!(f.locked() && !f.was_ever_left_unlocked());
    f.fails("systemd-run --unit=stage --property=Type=oneshot bootc status", 1, "already loaded");

    f.ok("bootc upgrade --from-downloaded");
    f.ok("systemctl stop -- stage.service");
    assert!(f.locked());
    assert_eq!(f.property("LoadState"), "not-found");
    f.fails("systemctl stop -- stage.service", 5, "not loaded");
    f.fails("systemctl reset-failed -- stage.service", 1, "not loaded");
}

#[test]
fn a_failed_unit_cleans_up_and_stays_and_its_journal_keeps_earlier_runs() {
    let f = Fixture::new();
    f.start_staging(&f.faulty_image("bound-image-fails"), 600);
    f.wait_for_unit("failed");
    assert!(f.locked() && !f.was_ever_left_unlocked());
    assert_eq!(f.property("Result"), "exit-code");
    f.ok("systemctl reset-failed -- stage.service");

    f.start_staging(&f.v2, 600);
    f.wait_for_unit("active");
    assert!(f.ok("journalctl --unit=stage.service").contains("bound images"));
    let this_run = f.ok(&format!("journalctl _SYSTEMD_INVOCATION_ID={}", f.property("InvocationID")));
    assert!(this_run.contains("Queued") && !this_run.contains("bound images"), "{this_run}");
}

#[test]
fn stopping_a_running_unit_kills_it_and_cleans_up() {
    let f = Fixture::new();
    f.stall_after_staging();
    f.ok("systemctl stop -- stage.service");
    assert!(f.locked() && !f.was_ever_left_unlocked());
    assert_eq!([f.property("ActiveState"), f.property("Result")], ["failed", "signal"]);
    assert!(matches!(
        f.events().iter().rfind(|event| matches!(event, HostEventKind::Deployments { .. })),
        Some(HostEventKind::Deployments { switching: false, .. })
    ));
}

#[test]
fn a_shutdown_stops_units_before_it_finalizes() {
    let f = Fixture::new();
    f.stall_after_staging();
    f.reboot();
    assert_eq!(f.versions(), "v1 - -");
    assert_eq!(f.property("LoadState"), "not-found");
}

#[test]
fn a_power_cut_runs_no_cleanup() {
    let f = Fixture::new();
    f.stall_after_staging();
    f.host.cut_power().unwrap();
    f.host.boot().unwrap();
    f.ok("bootc status");
    assert!(!f.has_run(LOCK));
    assert_eq!(f.property("LoadState"), "not-found");
}

#[test]
fn a_unit_times_out() {
    let f = Fixture::new();
    f.faults(|faults| faults.hold_pulls = true);
    f.start_staging(&f.v2, 1);
    f.wait_for_unit("failed");
    assert_eq!(f.property("Result"), "timeout");
}

#[test]
fn a_blocking_unit_is_collected_only_if_it_succeeds() {
    let f = Fixture::new();
    f.fails(&format!("{TASK} -- {LOCK}"), 1, "Job for task.service failed");
    f.switch(&f.v2);
    f.fails(&format!("{TASK} -- {LOCK}"), 1, "already loaded");
    f.ok("systemctl reset-failed -- task.service");
    f.ok(&format!("{TASK} -- {LOCK}"));
    f.ok(&format!("{TASK} -- {LOCK} --unlock"));
}

#[test]
fn only_the_hosts_own_programs_run() {
    let f = Fixture::new();
    for program in ["true", "/bin/true", "../exe"] {
        f.fails(&format!("{TASK} -- {program}"), 1, "Failed to find executable");
        f.fails(&format!("{TASK} --property=ExecStopPost={program} -- {LOCK}"), 1, "Failed to find executable");
        assert!(f.host.run(&[program]).is_err());
    }
}

#[test]
fn a_persons_unit_is_logged_as_theirs() {
    let f = Fixture::new();
    let line = format!("{TASK} -- bootc status");
    assert!(f.host.run(&line.split(' ').collect::<Vec<_>>()).unwrap().status.success());
    let argv = vec!["bootc".to_owned(), "status".to_owned()];
    assert_eq!(f.events().last(), Some(&HostEventKind::Command { argv, by_hand: true }));
}
