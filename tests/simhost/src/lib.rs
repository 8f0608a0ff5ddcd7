//! A simulated bootc host: `bootc`, `ostree` and systemd's tools as executables.

mod events;
mod settings;

use std::path::{Path, PathBuf};
use std::process::{ExitCode, Output};

use anyhow::{Result, bail};

pub use events::{Deployment, HostEvent, HostEventKind};
pub use settings::{Faults, HostOptions};

pub fn dispatch() -> Option<ExitCode> {
    None
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Power {
    Up(Boot),
    ShuttingDown,
    Off,
}
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Boot {
    pub boot_id: String,
    pub soft_reboots: u32,
    pub kubelet_runs: bool,
}

#[derive(Clone, Debug)]
pub struct Host {
    dir: PathBuf,
}

impl Host {
    pub fn install(dir: &Path, _exe: &Path, _image: &str, _options: HostOptions) -> Result<Host> {
        Ok(Self {
            dir: dir.to_owned(),
        })
    }
    pub fn open(dir: &Path) -> Result<Host> {
        Ok(Self {
            dir: dir.to_owned(),
        })
    }
    pub fn bin_dir(&self) -> PathBuf {
        self.dir.join("bin")
    }
    pub fn root(&self) -> PathBuf {
        self.dir.join("root")
    }
    pub fn status_json(&self) -> Result<String> {
        bail!("not simulated")
    }
    pub fn run(&self, _argv: &[&str]) -> Result<Output> {
        bail!("not simulated")
    }
    pub fn power(&self) -> Result<Power> {
        bail!("not simulated")
    }
    pub fn shut_down(&self) -> Result<()> {
        bail!("not simulated")
    }
    pub fn boot(&self) -> Result<Power> {
        bail!("not simulated")
    }
    pub fn cut_power(&self) -> Result<()> {
        bail!("not simulated")
    }
    pub fn request_reboot(&self) -> Result<()> {
        bail!("not simulated")
    }
    pub fn set_faults(&self, _change: impl FnOnce(&mut Faults)) -> Result<()> {
        bail!("not simulated")
    }
    pub fn set_bootc_installed(&self, _installed: bool) -> Result<()> {
        bail!("not simulated")
    }
    pub fn set_layered_packages(&self, _layered: bool) -> Result<()> {
        bail!("not simulated")
    }
    pub fn events(&self) -> Result<Vec<HostEvent>> {
        bail!("not simulated")
    }
}
