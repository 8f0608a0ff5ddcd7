//! A host as a test holds it: its power switch, its faults and a person's shell.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Output;

use anyhow::{Context, Result, ensure};

use crate::etc::{self, Saved};
use crate::events::HostEvent;
use crate::power::{self, Power};
use crate::registry::{self, Reference};
use crate::settings::{Faults, HostOptions};
use crate::state::{Origin, State};
use crate::store::{Session, Store, unless_absent};
use crate::{journal, policy, programs, status, unit_file, update_timer};

/// A handle on a host's directory. Any number of them, in any processes, may share one.
///
/// Every method blocks. Nothing moves a host through a reboot by itself: once [`Host::power`] says
/// [`Power::ShuttingDown`], its owner calls [`Host::shut_down`] and then [`Host::boot`].
#[derive(Clone, Debug)]
pub struct Host {
    store: Store,
}

impl Host {
    /// Pulls `image`, installs it in `dir` and boots it. `exe` must call [`crate::dispatch`].
    pub fn install(dir: &Path, exe: &Path, image: &str, options: HostOptions) -> Result<Self> {
        let host = Self::lay_out(dir, exe, image, options)
            .with_context(|| format!("installing {image} in {}", dir.display()))?;
        host.store.update(|state| host.store.log(state.deployments()))?;
        host.boot()?;
        Ok(host)
    }

    fn lay_out(dir: &Path, exe: &Path, image: &str, options: HostOptions) -> Result<Self> {
        let reference = Reference::parse(image)?;
        let credentials = match &options.auth_json {
            Some(text) => registry::credentials(text, &reference)?,
            None => None,
        };
        let pulled = registry::pull(&reference, &options.architecture, credentials)?;
        let origin = Origin {
            reference: image.to_owned(),
            transport: options.transport.clone(),
            enforce_sigpolicy: options.enforce_sigpolicy,
        };
        let store = Store::create(dir, exe, &State::installed(options.clone(), origin, pulled))?;

        for path in ["etc/ostree", "etc/systemd/system", "ostree/bootc", "usr/lib/ostree", "var/lib"] {
            fs::create_dir_all(store.root().join(path))?;
        }
        if let Some(text) = &options.auth_json {
            store.write_host_file("etc/ostree/auth.json", text)?;
        }
        if options.transient_etc {
            let config = if options.composefs { "composefs/setup-root-conf.toml" } else { "ostree/prepare-root.conf" };
            store.write_host_file(&format!("usr/lib/{config}"), "[etc]\ntransient = true\n")?;
        }
        // The one real program in `bin`, for scripts.
        std::os::unix::fs::symlink("/bin/sleep", store.bin_dir().join("sleep"))?;
        policy::install(&store, &reference, options.enforce_sigpolicy)?;
        etc::save(&store, Saved::Installed)?;
        journal::clear(&store)?;

        let host = Self { store };
        for program in programs::NAMES {
            host.set_installed(program, program != "bootc" || !options.no_bootc)?;
        }
        Ok(host)
    }

    /// The host that was installed in `dir` earlier.
    pub fn open(dir: &Path) -> Result<Self> {
        Ok(Self { store: Store::open(dir)? })
    }

    /// The whole `PATH` of a process on this host.
    pub fn bin_dir(&self) -> PathBuf {
        self.store.bin_dir()
    }

    /// The host's `/`.
    pub fn root(&self) -> PathBuf {
        self.store.root()
    }

    /// The true status, whatever the faults. It waits for no lock and is not logged.
    pub fn status_json(&self) -> Result<String> {
        Ok(status::document(&self.store.state()?))
    }

    /// Runs a person's command to its end. It must be one of the host's programs.
    pub fn run(&self, argv: &[&str]) -> Result<Output> {
        let (program, args) = argv.split_first().context("the command is empty")?;
        let program = programs::resolve(&self.store, program)?;
        let output = self.store.command(&program, true).args(args).output();
        output.with_context(|| format!("running {}", program.display()))
    }

    /// Runs a person's `sh SCRIPT`, which must succeed.
    pub fn run_script(&self, script: &Path) -> Result<()> {
        unit_file::check_script(script)?;
        let output = self.store.command(unit_file::SHELL.as_ref(), true).arg(script).output()?;
        ensure!(output.status.success(), "{}: {}", script.display(), String::from_utf8_lossy(&output.stderr));
        Ok(())
    }

    /// Holds the sysroot lock until the file is dropped, as another tool does.
    pub fn lock_sysroot(&self) -> Result<fs::File> {
        Session::begin(self.store.clone(), true)?.lock_sysroot()
    }

    /// Reads one small file.
    pub fn power(&self) -> Result<Power> {
        Ok(power::of(&self.store.state()?))
    }

    /// A person's `systemctl reboot`, which no fault prevents.
    pub fn request_reboot(&self) -> Result<()> {
        self.store.update(|state| power::request_reboot(&self.store, state, false, true))
    }

    /// Lets the hours pass that bootc's own update timer waits. Its service may still be running afterwards.
    pub fn fire_update_timer(&self) -> Result<()> {
        let session = Session::begin(self.store.clone(), true)?;
        if session.state()?.options.update_timer { update_timer::start(&session) } else { Ok(()) }
    }

    /// Stops the units, finalizes the staged deployment unless it is locked, and turns off.
    pub fn shut_down(&self) -> Result<()> {
        power::shut_down(&self.store)
    }

    /// Kills the units' processes and turns off at once. What was staged is lost.
    pub fn cut_power(&self) -> Result<()> {
        power::cut(&self.store)
    }

    /// Boots a host that is off. It stays off under [`Faults::hold_boot`] or on a `no-boot` image.
    pub fn boot(&self) -> Result<Power> {
        power::boot(&self.store)
    }

    /// Boots the deployment that last ran, as a person at the console does after a failed boot.
    pub fn boot_previous(&self) -> Result<Power> {
        power::choose_previous(&self.store)?;
        self.boot()
    }

    pub fn set_faults(&self, change: impl FnOnce(&mut Faults)) -> Result<()> {
        self.store.set_faults(change)
    }

    /// Adds or removes the `bootc` executable.
    pub fn set_bootc_installed(&self, installed: bool) -> Result<()> {
        self.set_installed("bootc", installed)
    }

    /// Adds or removes layered packages in the booted deployment.
    pub fn set_layered_packages(&self, layered: bool) -> Result<()> {
        self.store.update(|state| {
            state.booted.layered_packages = layered;
            Ok(())
        })
    }

    /// Everything since the installation, in order.
    pub fn events(&self) -> Result<Vec<HostEvent>> {
        Ok(self.events_since(0)?.0)
    }

    /// The events after `cursor`, which is 0 at first, and the cursor for the next call.
    pub fn events_since(&self, cursor: u64) -> Result<(Vec<HostEvent>, u64)> {
        self.store.events_since(cursor)
    }

    fn set_installed(&self, program: &str, installed: bool) -> Result<()> {
        let link = self.bin_dir().join(program);
        if !installed {
            unless_absent(fs::remove_file(link))?;
        } else if !link.is_symlink() {
            std::os::unix::fs::symlink(self.store.exe(), link)?;
        }
        Ok(())
    }
}
