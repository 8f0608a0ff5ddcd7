//! A host booted into the image `v1`, with a registry of its own.

use std::path::Path;
use std::process::{Command, Output};
use std::time::{Duration, Instant, SystemTime};

use serde_json::Value;
use simhost::{Boot, Faults, Host, HostEventKind, HostOptions, Power};
use tempfile::TempDir;

use crate::registry::Registry;

pub const LOCK: &str = "ostree admin lock-finalization";

pub struct Fixture {
    pub host: Host,
    pub registry: Registry,
    pub v1: String,
    pub v2: String,
    _dir: TempDir,
}

impl Fixture {
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    pub fn with(choose: impl FnOnce(&mut HostOptions)) -> Self {
        let mut options = HostOptions::default();
        choose(&mut options);
        let (dir, registry) = (TempDir::new().unwrap(), Registry::start());
        let (v1, v2) = (registry.image("v1", &[]), registry.image("v2", &[]));
        let exe = Path::new(env!("CARGO_BIN_EXE_simhost"));
        let host = Host::install(dir.path(), exe, &v1, options).unwrap();
        Self { host, registry, v1, v2, _dir: dir }
    }

    /// A command as the agent runs it. It is named by its path, so it is never this machine's.
    pub fn command(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let mut command = Command::new(self.host.bin_dir().join(words.next().unwrap()));
        command.args(words).env_clear().env("PATH", self.host.bin_dir());
        command
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let output = self.command(line).output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn fails(&self, line: &str, code: i32, saying: &str) {
        let Output { status, stderr, .. } = self.command(line).output().unwrap();
        let stderr = String::from_utf8(stderr).unwrap();
        assert_eq!(status.code(), Some(code), "{line}: {stderr}");
        assert!(stderr.contains(saying), "{line}: {stderr}");
    }

    #[track_caller]
    pub fn switch(&self, image: &str) -> String {
        self.ok(&format!("bootc switch {image}"))
    }

    pub fn faulty_image(&self, fault: &str) -> String {
        self.registry.image(fault, &[("fault", fault)])
    }

    pub fn faults(&self, change: impl FnOnce(&mut Faults)) {
        self.host.set_faults(change).unwrap();
    }

    pub fn document(&self) -> Value {
        serde_json::from_str(&self.host.status_json().unwrap()).unwrap()
    }

    pub fn status(&self) -> Value {
        self.document()["status"].take()
    }

    /// The versions of the booted, staged and rollback entries, with `-` for none.
    pub fn versions(&self) -> String {
        let status = self.status();
        ["booted", "staged", "rollback"]
            .map(|entry| status[entry]["image"]["version"].as_str().unwrap_or("-"))
            .join(" ")
    }

    pub fn locked(&self) -> bool {
        self.status()["staged"]["downloadOnly"].as_bool().unwrap()
    }

    pub fn current_boot(&self) -> Boot {
        match self.host.power().unwrap() {
            Power::Up(boot) => boot,
            other => panic!("the host is {other:?}"),
        }
    }

    pub fn reboot(&self) -> Power {
        self.ok("systemctl reboot");
        self.finish_reboot()
    }

    pub fn finish_reboot(&self) -> Power {
        assert_eq!(self.host.power().unwrap(), Power::ShuttingDown);
        self.host.shut_down().unwrap();
        assert_eq!(self.host.power().unwrap(), Power::Off);
        self.host.boot().unwrap()
    }

    pub fn events(&self) -> Vec<HostEventKind> {
        self.host.events().unwrap().into_iter().map(|event| event.kind).collect()
    }

    pub fn has_run(&self, line: &str) -> bool {
        let is_it = |event: &_| matches!(event, HostEventKind::Command { argv, .. } if argv.join(" ") == line);
        self.events().iter().any(is_it)
    }

    pub fn write(&self, path: &str, content: &str) {
        let path = self.host.root().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    pub fn has(&self, path: &str) -> bool {
        self.host.root().join(path).exists()
    }

    /// Whether `action` touches `/ostree/bootc`.
    pub fn touched_by<T>(&self, action: impl FnOnce() -> T) -> bool {
        let dir = std::fs::File::open(self.host.root().join("ostree/bootc")).unwrap();
        dir.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        action();
        dir.metadata().unwrap().modified().unwrap() != SystemTime::UNIX_EPOCH
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        let _ = self.host.cut_power();
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
