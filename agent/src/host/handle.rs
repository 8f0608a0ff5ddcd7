//! The way to the host, on which the other files here build.

use super::{
    access,
    command::{self, CommandError},
};
use crate::flags::HostFlags;

pub const STATE_DIRECTORY: &str = "run/bootc-rollout";
/// For what outlasts an update. The watchdog has a directory of its own, which is there only while it is.
pub const PERSISTENT_DIRECTORY: &str = "var/lib/bootc-rollout-host";

pub struct Host {
    pub(super) flags: HostFlags,
}

impl Host {
    pub(super) fn check_access(&self) -> anyhow::Result<()> {
        let obstacle = self.flags.host_mount_ns.starts_with("/proc/1").then(access::obstacle).flatten();
        obstacle.map_or(Ok(()), |obstacle| Err(anyhow::anyhow!(obstacle)))
    }

    pub fn new(flags: HostFlags) -> Self {
        Self { flags }
    }

    pub(super) async fn run(&self, program: &str, arguments: &[&str]) -> Result<String, CommandError> {
        command::run(&self.flags.host_mount_ns, program, arguments, self.flags.host_command_timeout).await
    }
}
