//! Timers that start at boot, shown on the watchdog's shipped units.

use simhost::Power;

use crate::fixture::{Fixture, until};
use crate::registry::digest;
use crate::watchdog::{ARMED, SCRIPT, SERVICE, TIMER, shipped};

const ETC: &str = "etc/systemd/system";
const BAKED: &str = "usr/lib/systemd/system";

impl Fixture {
    /// Enables the watchdog in `directory`, arms it for `image`, and stages that.
    fn stage_with_watchdog(&self, directory: &str, image: &str, seconds: u32) {
        for unit in [TIMER, SERVICE] {
            self.write(&format!("{directory}/{unit}"), &shipped(unit));
        }
        let wants = self.host.root().join(directory).join("timers.target.wants");
        std::fs::create_dir_all(&wants).unwrap();
        std::os::unix::fs::symlink(format!("../{TIMER}"), wants.join(TIMER)).unwrap();
        self.write(SCRIPT, &shipped("watchdog.sh"));
        self.arm(seconds, digest(image), digest(&self.v1));
        self.switch(image);
    }

    fn states(&self, unit: &str) -> String {
        self.ok(&format!("systemctl show --value --property=LoadState,ActiveState,SubState -- {unit}"))
            .trim()
            .replace('\n', " ")
    }

    fn goes_back_by_itself(&self) {
        until("the host reboots", || self.host.power().unwrap() == Power::ShuttingDown);
        self.finish_reboot();
        assert_eq!(self.status()["booted"]["image"]["version"], "v1");
        assert_eq!(self.states(TIMER), "loaded inactive dead");
    }
}

#[test]
fn a_timer_fires_after_a_soft_reboot_into_an_image_without_a_kubelet() {
    let f = Fixture::new();
    assert_eq!(f.states("kubelet.service"), "loaded active running");
    f.stage_with_watchdog(ETC, &f.faulty_image("not-ready"), 0);
    f.ok("bootc upgrade --from-downloaded --soft-reboot auto");
    assert!(matches!(f.reboot(), Power::Up(boot) if boot.soft_reboots == 1 && !boot.kubelet_runs));
    assert_eq!(f.states("kubelet.service"), "loaded inactive dead");
    f.goes_back_by_itself();
}

#[test]
fn only_baked_units_survive_a_transient_etc() {
    let [lost, baked] = [ETC, BAKED].map(|directory| {
        let f = Fixture::with(|options| options.transient_etc = true);
        f.stage_with_watchdog(directory, &f.v2, 0);
        f.reboot();
        f
    });
    assert_eq!(lost.states(TIMER), "not-found inactive dead");
    baked.goes_back_by_itself();
}

#[test]
fn a_timer_and_its_service_stop_without_failing() {
    let f = Fixture::new();
    f.stage_with_watchdog(ETC, &f.v2, 600);
    f.reboot();
    until("the service runs", || f.states(SERVICE) == "loaded active running");
    until("the timer has elapsed", || f.states(TIMER) == "loaded active elapsed");
    for unit in [TIMER, SERVICE, SERVICE] {
        f.ok(&format!("systemctl stop -- {unit}"));
        assert_eq!(f.states(unit), "loaded inactive dead");
    }
    assert!(!f.has_run("bootc rollback") && f.has(ARMED));
}

#[test]
fn bootcs_update_timer_applies_a_locked_image_unless_systemd_has_read_a_drop_in_against_it() {
    let held = include_str!("../../../../deploy/update-timer/bootc-rollout.conf");
    for (reloaded, in_pool, applied) in [(false, true, true), (true, false, true), (true, true, false)] {
        let f = Fixture::new();
        f.switch(&f.v2);
        f.ok(crate::fixture::LOCK);
        f.write(&format!("{ETC}/bootc-fetch-apply-updates.service.d/a.conf"), held);
        f.write(if in_pool { "var/lib/bootc-rollout-host/in-pool" } else { "var/lib/other" }, "");
        if reloaded {
            f.ok("systemctl daemon-reload");
        }
        f.host.fire_update_timer().unwrap();
        if applied {
            until("the host reboots", || f.host.power().unwrap() == Power::ShuttingDown);
            f.finish_reboot();
        }
        assert_eq!(f.states("bootc-fetch-apply-updates.service"), "loaded inactive dead");
        assert_eq!(f.versions(), if applied { "v2 - v1" } else { "v1 v2 -" });
    }
}

#[test]
fn a_unit_that_cannot_be_simulated_keeps_the_host_off() {
    let f = Fixture::new();
    f.stage_with_watchdog(ETC, &f.v2, 600);
    f.host.cut_power().unwrap();
    let service = shipped(SERVICE);
    for (text, complaint) in [
        (format!("{service}Restart=always\n"), "[Service]Restart is not simulated"),
        (service.replace("/bin/sh", "/bin/true"), "ExecStart=/bin/true ./watchdog.sh is not simulated"),
        (service.replace("Directory=/", "Directory=/../"), "is not a plain absolute path"),
    ] {
        f.write(&format!("{ETC}/{SERVICE}"), &text);
        let error = format!("{:#}", f.host.boot().unwrap_err());
        assert!(error.contains(complaint), "{error}");
        assert_eq!(f.host.power().unwrap(), Power::Off);
    }
}

#[test]
fn a_script_that_names_a_program_by_its_path_is_not_run() {
    let f = Fixture::new();
    f.stage_with_watchdog(ETC, &f.v2, 600);
    f.write(SCRIPT, "/bin/true\n");
    f.reboot();
    until("the service fails", || f.states(SERVICE) == "loaded failed failed");
    assert!(f.ok(&format!("journalctl --unit={SERVICE}")).contains("through the PATH"));
}
