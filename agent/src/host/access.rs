//! Which of the pod's settings is missing when the host cannot be reached.

use std::fs;

/// The capabilities that entering a mount namespace and reading `/proc/1` need, by bit.
const CAPABILITIES: [(u32, &str); 3] = [(18, "CAP_SYS_CHROOT"), (19, "CAP_SYS_PTRACE"), (21, "CAP_SYS_ADMIN")];

/// What keeps us from reaching the host through PID 1, if anything does.
pub fn obstacle() -> Option<String> {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    diagnose(std::process::id(), &read("/proc/1/comm"), &read("/proc/self/status"))
}

fn diagnose(our_pid: u32, first_process: &str, our_status: &str) -> Option<String> {
    if our_pid == 1 || first_process.trim() == "pause" {
        return Some("PID 1 is not the host's; the agent's pod needs `hostPID: true`".to_owned());
    }
    let effective = our_status.lines().find_map(|line| line.strip_prefix("CapEff:"))?;
    let effective = u64::from_str_radix(effective.trim(), 16).ok()?;
    let missing: Vec<_> =
        CAPABILITIES.iter().filter(|(bit, _)| effective >> bit & 1 == 0).map(|(_, name)| *name).collect();
    (!missing.is_empty()).then(|| {
        format!("the agent lacks {}; its container needs `privileged: true` and `runAsUser: 0`", missing.join(", "))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_missing_setting_is_named() {
        let (all, usual) = ("Name:\ta\nCapEff:\t000001ffffffffff\n", "CapEff:\t00000000a80425fb\n");
        for (pid, first, status, named) in [
            (900, "systemd\n", all, None),
            (1, "bootc-agent\n", all, Some("hostPID")),
            (7, "pause\n", all, Some("hostPID")),
            (
                900,
                "systemd\n",
                usual,
                Some("lacks CAP_SYS_PTRACE, CAP_SYS_ADMIN; its container needs `privileged: true`"),
            ),
        ] {
            let found = diagnose(pid, first, status);
            assert!(
                found.as_deref().map_or(named.is_none(), |found| named.is_some_and(|named| found.contains(named))),
                "{found:?}"
            );
        }
    }
}
