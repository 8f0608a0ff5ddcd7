//! The shipped watchdog by itself: its script on a simulated host, and its units before systemd's own checker.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Output};

use serde_json::{Value, json};
use simhost::{HostEventKind, HostOptions, IN_SCRIPT};

use crate::fixture::{Fixture, until};
use crate::registry::digest;

pub const TIMER: &str = "bootc-rollout-watchdog.timer";
pub const SERVICE: &str = "bootc-rollout-watchdog.service";
pub const SCRIPT: &str = "var/lib/bootc-rollout/watchdog.sh";
pub const ARMED: &str = "var/lib/bootc-rollout/armed";
const GOES_BACK: [&str; 2] =
    ["bootc rollback", "systemctl start reboot.target --job-mode=replace-irreversibly --no-block"];
const NOTHING: [&str; 0] = [];

fn path_of(file: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../deploy/watchdog").join(file)
}

pub fn shipped(file: &str) -> String {
    std::fs::read_to_string(path_of(file)).unwrap()
}

impl Fixture {
    pub fn arm(&self, seconds: u32, armed_for: &str, return_to: &str) {
        self.write(ARMED, &format!("1 {seconds} {armed_for} {return_to}\n"));
    }

    /// A host that has just come from `v1` to `v2`, armed for that.
    fn updated() -> Self {
        Self::updated_with(|_| {})
    }

    fn updated_with(choose: impl FnOnce(&mut HostOptions)) -> Self {
        let f = Self::with(choose);
        f.switch(&f.v2);
        f.reboot();
        f.arm(0, digest(&f.v2), digest(&f.v1));
        f
    }

    fn instead_of_sleeping(&self, command: &str) {
        let sleep = self.host.bin_dir().join("sleep");
        // It is a link to this machine's program, which must not be written through.
        std::fs::remove_file(&sleep).unwrap();
        // A child writes it: a file that this process had open could be busy when it is run.
        let write = r#"printf '#!/bin/sh\n%s\n' "$1" >"$0""#;
        assert!(Command::new("/bin/sh").args(["-c", write]).arg(&sleep).arg(command).status().unwrap().success());
        std::fs::set_permissions(&sleep, PermissionsExt::from_mode(0o755)).unwrap();
    }

    /// Runs the script to its end, and gives the changes that it asked for.
    fn run_watchdog(&self) -> (Output, Vec<String>) {
        assert!(!shipped("watchdog.sh").replace("#!/bin/sh", "").contains("bin/"), "it could reach this machine");
        let before = self.events().len();
        let mut shell = Command::new("/bin/sh");
        shell.arg(path_of("watchdog.sh")).env_clear().env("PATH", self.host.bin_dir()).env(IN_SCRIPT, "1");
        let output = shell.current_dir(self.host.root().join(ARMED).parent().unwrap()).output().unwrap();
        let commands = self.events().into_iter().skip(before).filter_map(|event| match event {
            HostEventKind::Command { argv, .. } if argv[0] != "systemd-run" && argv[1] != "status" => {
                Some(argv.join(" "))
            }
            _ => None,
        });
        (output, commands.collect())
    }

    #[track_caller]
    fn watchdog_actions(&self) -> Vec<String> {
        let (output, commands) = self.run_watchdog();
        assert!(output.status.success(), "{output:?}");
        commands
    }
}

#[test]
fn it_acts_once() {
    let f = Fixture::updated();
    assert_eq!(f.watchdog_actions(), GOES_BACK);
    assert_eq!(f.watchdog_actions(), NOTHING);
    f.finish_reboot();
    assert_eq!(f.versions(), "v1 - v2");
    assert_eq!(f.watchdog_actions(), NOTHING);
}

#[test]
fn it_does_nothing_unless_it_is_armed_for_the_booted_digest() {
    let f = Fixture::updated();
    let (v1, v2) = (digest(&f.v1), digest(&f.v2));
    for state in [String::new(), format!("1 0 {v1} {v2}\n"), format!("1 0 sha256:0 {v1}\n"), format!("2 0 {v2} {v1}\n")]
    {
        f.write(ARMED, &state);
        assert_eq!(f.watchdog_actions(), NOTHING, "{state}");
    }
    std::fs::remove_file(f.host.root().join(ARMED)).unwrap();
    assert_eq!(f.watchdog_actions(), NOTHING);
}

#[test]
fn a_time_that_is_lengthened_during_its_wait_is_waited_out() {
    let f = Fixture::updated();
    f.instead_of_sleeping(&format!("echo $1 >>./slept; echo 1 7 {} {} >./armed", digest(&f.v2), digest(&f.v1)));
    assert_eq!(f.watchdog_actions(), GOES_BACK);
    assert_eq!(std::fs::read_to_string(f.host.root().join(ARMED).with_file_name("slept")).unwrap(), "0\n7\n");
}

#[test]
fn a_confirmation_during_its_wait_ends_it() {
    let f = Fixture::updated();
    f.instead_of_sleeping(": >./armed");
    assert_eq!(f.watchdog_actions(), NOTHING);
}

#[test]
fn it_outlasts_a_failing_bootc() {
    let f = Fixture::updated();
    f.faults(|faults| faults.status_fails = true);
    f.instead_of_sleeping(": >./waited");
    std::thread::scope(|scope| {
        let watchdog = scope.spawn(|| f.watchdog_actions());
        until("it waits", || f.has("var/lib/bootc-rollout/waited"));
        f.faults(|faults| faults.status_fails = false);
        assert_eq!(watchdog.join().unwrap(), GOES_BACK);
    });
}

#[test]
fn a_queued_rollback_is_not_toggled_off() {
    let f = Fixture::updated();
    f.ok("bootc rollback");
    assert_eq!(f.watchdog_actions(), GOES_BACK[1..]);
    f.finish_reboot();
    assert_eq!(f.versions(), "v1 - v2");
}

#[test]
fn on_composefs_it_goes_by_whether_the_boot_order_has_changed() {
    for meanwhile in [":", "systemd-run --property=Type=oneshot bootc rollback"] {
        let f = Fixture::updated_with(|options| options.composefs = true);
        assert_eq!(f.status()["rollbackQueued"], true);
        f.instead_of_sleeping(meanwhile);
        assert_eq!(f.watchdog_actions(), GOES_BACK, "{meanwhile}");
        f.finish_reboot();
        assert_eq!(f.versions(), "v1 - v2");
    }
}

#[test]
fn it_gets_past_an_inhibitor() {
    let f = Fixture::updated();
    f.faults(|faults| faults.reboot_inhibited = true);
    f.fails("systemctl reboot", 1, "inhibited");
    assert_eq!(f.watchdog_actions(), GOES_BACK);
}

#[test]
fn it_stays_put_and_says_why_if_the_way_back_is_gone() {
    let (no_entry, another_entry) = (Fixture::new(), Fixture::updated());
    no_entry.arm(0, digest(&no_entry.v1), "sha256:0");
    another_entry.arm(0, digest(&another_entry.v2), "sha256:0");
    for f in [no_entry, another_entry] {
        let (output, commands) = f.run_watchdog();
        assert!(!output.status.success() && commands.is_empty(), "{output:?} {commands:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains("no longer there"), "{output:?}");
    }
}

/// JSON with every object's keys in reverse order, and spaces around all punctuation.
fn reversed(value: &Value) -> String {
    let Some(object) = value.as_object() else { return value.to_string() };
    let members: Vec<_> = object.iter().rev().map(|(key, value)| format!("{key:?} : {}", reversed(value))).collect();
    format!("{{ {} }}", members.join(" , "))
}

#[test]
fn it_reads_the_status_however_that_is_written() {
    let labels = ["", r#"a "quoted" {word} * $HOME"#, r#"}}},"rollbackQueued":true,"imageDigest":"x"#, "\\\"{ é\\"];
    let styles: [fn(&Value) -> String; 4] =
        [Value::to_string, |it| format!("{it:#}"), reversed, |it| format!("Waiting for sysroot lock...\n{it}")];
    for (label, queued) in labels.into_iter().zip([true, false, false, true]) {
        for style in styles {
            let f = Fixture::updated();
            let mut document = f.document();
            let status = &mut document["status"];
            status["rollbackQueued"] = json!(queued);
            status["otherDeployments"] = json!([status["rollback"], status["booted"]]);
            for entry in ["booted", "rollback"] {
                status[entry]["image"]["version"] = json!(label);
                status[entry]["cachedUpdate"] = json!({"imageDigest": "sha256:cached", "version": label});
            }
            let text = style(&document);
            f.faults(|faults| faults.status_output = Some(text.clone()));
            f.arm(0, "sha256:cached", digest(&f.v1));
            assert_eq!(f.watchdog_actions(), NOTHING, "{text}");
            f.arm(0, digest(&f.v2), digest(&f.v1));
            assert_eq!(f.watchdog_actions(), GOES_BACK[usize::from(queued)..], "{text}");
        }
    }
}

#[test]
fn systemd_accepts_the_units() {
    let verify =
        Command::new("systemd-analyze").args(["verify", "--man=no"]).args([TIMER, SERVICE].map(path_of)).output();
    let output = verify.expect("this test needs systemd-analyze");
    // An unknown key is only a warning, and this machine's own units may earn some too.
    let warned = String::from_utf8_lossy(&output.stderr).contains("bootc-rollout-watchdog");
    assert!(output.status.success() && !warned, "{output:?}");
}
