//! The coordinator's command line.

use std::process::{Command, Output};

fn coordinator(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_bootc-coordinator")).args(arguments).env_clear().output().unwrap()
}

#[test]
fn it_tells_its_version() {
    let version = concat!("bootc-coordinator ", env!("CARGO_PKG_VERSION"), "\n");
    assert_eq!(String::from_utf8_lossy(&coordinator(&["--version"]).stdout), version);
}

#[test]
fn a_bad_flag_is_named() {
    for (flag, cause) in [
        ("--tag-resolution-interval=0s", "longer than zero"),
        ("--offer-timeout=9999y", "longer than a year"),
        ("--leader-elect=maybe", "--leader-elect"),
        ("--health-probe-bind-address=127.0.0.1:http", "--health-probe-bind-address"),
    ] {
        let output = coordinator(&["--kubeconfig=/dev/null", flag]);
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && stderr.contains(cause), "{flag}: {stderr}");
    }
}
